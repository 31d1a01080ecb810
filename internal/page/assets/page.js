// Fetches status.json, has it drawn, and says when it is out of date.

import { byId, el, replace } from "./dom.js";
import { drawGroups, drawTally } from "./groups.js";
import { age, setOperatorTime, stopClocks, tick, withLocalTimes } from "./time.js";

const POLL_MS = 2000;
// The page says that the operator does not answer after OVERDUE_MS, and gives the request up after TIMEOUT_MS.
const OVERDUE_MS = 3000;
const TIMEOUT_MS = 15000;

let report;

function staleCause() {
  if (!report?.stale) return "";
  return report.observedAt ? "The operator is cut off from the API server." : "Waiting for the cluster to be read.";
}

// drawFreshness takes what went wrong with the last request, if anything did.
function drawFreshness(failure) {
  const cause = failure || staleCause();
  const observedAt = cause ? report?.observedAt : undefined;
  byId("stale").hidden = !cause;
  replace(byId("stale-cause"), [el("span", "", cause)]);
  byId("stale-age").replaceChildren(
    el("span", "", observedAt && ["This is the cluster as it was ", age(observedAt), " ago."]));
  if (!report) byId("empty").hidden = true;
  document.body.classList.toggle("stale", Boolean(cause));
  const headline = cause ? "Out of date" : byId("tally").firstChild?.textContent;
  document.title = headline ? `${headline} · Echelon` : "Echelon";
  stopClocks(observedAt);
  tick();
}

// draw returns what went wrong, if anything did.
function draw() {
  try {
    drawTally(report);
    replace(byId("warnings"), (report.warnings ?? []).map((warning) => el("p", "notice", withLocalTimes(warning))));
    drawGroups(report);
    return "";
  } catch (error) {
    return `This browser cannot draw the report (${error.message}). Use a newer one, or the JSON link.`;
  }
}

// fetchReport returns what went wrong, if anything did.
async function fetchReport() {
  const silent = "The operator does not answer.";
  const request = new AbortController();
  const overdue = setTimeout(() => drawFreshness(silent), OVERDUE_MS);
  const timeout = setTimeout(() => request.abort(), TIMEOUT_MS);
  try {
    const reply = await fetch("status.json", { signal: request.signal });
    clearTimeout(overdue);
    if (!reply.ok) return `The operator does not answer (HTTP ${reply.status}).`;
    report = await reply.json();
    setOperatorTime(report.time);
    return "";
  } catch (error) {
    return error instanceof SyntaxError ? "The answer is not the operator's report." : silent;
  } finally {
    clearTimeout(overdue);
    clearTimeout(timeout);
  }
}

async function poll() {
  const began = performance.now();
  const failure = await fetchReport();
  drawFreshness(failure || draw());
  // A large report is fetched less often, and a tab that nobody sees gets no frame, so it fetches none.
  const pause = failure ? POLL_MS : Math.min(Math.max(POLL_MS, 4 * (performance.now() - began)), TIMEOUT_MS);
  setTimeout(() => requestAnimationFrame(poll), pause);
}

byId("filter").value = new URLSearchParams(location.search).get("filter") ?? "";
byId("filter").addEventListener("input", ({ target }) => {
  const address = target.value ? `?${new URLSearchParams({ filter: target.value })}` : location.pathname;
  history.replaceState(null, "", address);
  if (report) drawGroups(report);
  tick();
});
setInterval(tick, 1000);
poll();
