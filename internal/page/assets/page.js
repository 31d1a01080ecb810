// Draws status.json. Text from the cluster only ever becomes text nodes and attribute values.

const URGENCY = ["Stalled", "Blocked", "Degraded", "Paused", "Rolling", "Scaling", "Settled"];
const POLL_MS = 2000;
const TIMEOUT_MS = 15000;
// A closed group draws no pods, so this bounds the page however many are in trouble.
const MAX_OPENED = 8;
const MAX_LISTED_PODS = 4;

const byId = (id) => document.getElementById(id);
const cards = new Map();
// The operator's clock less the browser's, so that a wrong clock here shifts no countdown.
let skew = 0;
let report;

function el(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.flat(Infinity).filter(Boolean));
  return node;
}

function duration(ms) {
  const s = Math.max(0, Math.round(ms / 1000));
  const parts = [[Math.floor(s / 86400), "d"], [Math.floor(s / 3600) % 24, "h"], [Math.floor(s / 60) % 60, "m"], [s % 60, "s"]];
  const first = parts.findIndex(([n]) => n > 0);
  return first < 0 ? "0s" : parts.slice(first, first + 2).filter(([n]) => n > 0).map((part) => part.join("")).join("");
}

// clock shows the time since a moment, or for a direction of -1 until it. tick keeps it current.
function clock(moment, direction = 1) {
  const node = el("time");
  node.dateTime = node.title = moment;
  node.dataset.direction = direction;
  return node;
}

function elapsed(since, until) {
  const node = el("progress");
  node.max = Date.parse(until) - Date.parse(since);
  node.dataset.since = since;
  node.ariaLabel = "Time waited";
  return node;
}

function tick() {
  const now = Date.now() + skew;
  for (const node of document.querySelectorAll("time")) {
    const text = duration((now - Date.parse(node.dateTime)) * node.dataset.direction);
    if (node.textContent !== text) node.textContent = text;
  }
  for (const node of document.querySelectorAll("progress")) node.value = now - Date.parse(node.dataset.since);
}

function drawReasons(reasons) {
  const advised = new Set();
  // What several zones say in the same words takes one paragraph, and so does a stall with its cause.
  const stall = reasons.find((r) => r.code === "Stalled")?.message;
  return el("ul", "", [...Map.groupBy(reasons, (r) => (stall?.endsWith(r.message) ? stall : r.message)).values()].map((alike) => {
    const [r, last] = [alike[0], alike.at(-1)];
    const next = last.next && !advised.has(last.next) && el("p", "", el("b", "", "Next: "), last.next);
    advised.add(last.next);
    return el("li", r.fault ? "reason fault" : "reason",
      el("p", "", r.message),
      el("p", "faint", el("code", "", last.code), " in ", [...new Set(alike.map((other) => other.zone))].join(", "),
        r.since && [", for ", clock(r.since)],
        r.until && [", ends in ", clock(r.until, -1), " ", r.since && elapsed(r.since, r.until)]),
      next);
  }));
}

const describe = (pod) => [pod.detail || pod.state, pod.leaving && "leaving", pod.outdated && "old revision"].filter(Boolean).join(", ");

function drawPods(zone, progress) {
  const row = el("div", "pods");
  row.role = "img";
  row.ariaLabel = progress;
  for (const pod of zone.pods) {
    const cell = el("i", ["pod", pod.state, pod.outdated && "outdated", pod.leaving && "leaving"].filter(Boolean).join(" "));
    cell.title = `${pod.name}: ${describe(pod)}`;
    row.append(cell);
  }
  const down = zone.pods.filter((pod) => pod.detail).sort((a, b) => (b.state === "Failing") - (a.state === "Failing"));
  return [row, el("ul", "",
    down.slice(0, MAX_LISTED_PODS).map((pod) => el("li", "", el("b", "", pod.name), " is ", describe(pod))),
    down.length > MAX_LISTED_PODS && el("li", "faint", `and ${down.length - MAX_LISTED_PODS} more`))];
}

function drawZone(zone) {
  const progress = `${zone.ready}/${zone.replicas} ready, ${zone.updated}/${zone.replicas} updated`;
  const source = zone.reference ? `${zone.reference} asks for ${zone.referenceReplicas ?? "an unknown count"}` : zone.leader && `follows ${zone.leader}`;
  const moving = zone.desired !== undefined && zone.desired !== zone.replicas;
  return el("section", "zone",
    el("div", "",
      el("h3", "", zone.name, zone.paused && [" ", el("span", "state Paused", "paused")]),
      el("p", "", progress, moving && [", ", el("b", "", `${zone.replicas} → ${zone.desired}`), zone.delayEnds && [" in ", clock(zone.delayEnds, -1)]]),
      source && el("p", "faint", source)),
    el("div", "", drawPods(zone, progress), zone.rules && el("p", "faint", zone.rules.join(", "))));
}

function drawBody(group) {
  const { lastOperation: last, lastPromotion: promotion } = group;
  const facts = [
    group.stallsAt && ["Stalls in ", clock(group.stallsAt, -1), " if nothing moves."],
    group.budgets && `Budget: ${group.budgets.join(", ")}${group.guardsDeletes ? "; guards deletes too" : ""}.`,
    promotion && [`${promotion.by} promoted the rollout ${promotion.gate ? `past ${promotion.gate} in ${promotion.zone}` : "at no gate"}, `, clock(promotion.at), " ago."],
    last && [`Last: ${last.summary}; took ${duration(Date.parse(last.ended) - Date.parse(last.began))}, ended `, clock(last.ended), " ago."],
  ].filter(Boolean);
  return el("div", "body", group.reasons && drawReasons(group.reasons), group.zones.map(drawZone),
    facts.length > 0 && el("p", "faint", facts.map((fact) => [fact, " "])));
}

// A Card keeps its elements between reports, so that focus and selection last while its group is unchanged.
class Card {
  summary = el("summary");
  node = el("details", "", this.summary);

  constructor() {
    this.summary.addEventListener("click", () => { this.chosen = true; });
    this.node.addEventListener("toggle", () => { this.drawBody(); tick(); });
  }

  show(group, name, open) {
    this.group = group;
    const heading = JSON.stringify([group.state, group.cause]);
    if (this.heading !== heading) {
      this.heading = heading;
      this.node.className = group.state;
      this.summary.replaceChildren(el("span", `state ${group.state}`, group.state),
        el("h2", "", el("span", "faint", `${group.namespace}/`), name),
        el("span", group.reasons ? "cause repeated" : "cause", group.cause));
    }
    if (!this.chosen) this.node.open = open;
    this.drawBody();
  }

  drawBody() {
    const content = this.node.open ? JSON.stringify(this.group) : "";
    if (this.content === content) return;
    this.content = content;
    this.summary.nextSibling?.remove();
    if (content) this.node.append(drawBody(this.group));
  }
}

function matches(group, words) {
  const text = [`${group.namespace}/${group.name}`, group.state, ...group.zones.map((z) => z.name), ...(group.reasons ?? []).map((r) => r.code)].join(" ").toLowerCase();
  return words.every((word) => text.includes(word));
}

function drawGroups() {
  const words = byId("filter").value.toLowerCase().split(/\s+/);
  const groups = report.groups.filter((group) => matches(group, words)).sort((a, b) => URGENCY.indexOf(a.state) - URGENCY.indexOf(b.state));
  const main = byId("groups");
  const before = new Map(cards);
  cards.clear();
  groups.forEach((group, i) => {
    const name = group.solo ? `statefulset/${group.name}` : group.name;
    const key = `${group.namespace}/${name}`;
    const card = before.get(key) ?? new Card();
    cards.set(key, card);
    card.show(group, name, groups.length <= MAX_OPENED || (i < MAX_OPENED && group.state !== "Settled"));
  });
  for (const [key, card] of before) if (!cards.has(key)) card.node.remove();
  [...cards.values()].forEach((card, i) => {
    if (main.children[i] !== card.node) main.insertBefore(card.node, main.children[i] ?? null);
  });
  byId("empty").hidden = groups.length > 0;
  byId("empty").textContent = report.groups.length > 0 ? "No group matches the filter." : "No StatefulSet has the label rollout-group or a setting of Echelon's.";
  tick();
}

// replace leaves equal content alone, so that a screen reader does not announce it again.
function replace(parent, children) {
  if (parent.textContent !== children.map((child) => child.textContent).join("")) parent.replaceChildren(...children);
}

function draw() {
  const states = Map.groupBy(report.groups, (group) => group.state);
  const tally = URGENCY.filter((state) => states.has(state)).map((state) => el("span", `state ${state}`, `${states.get(state).length} ${state}`));
  replace(byId("tally"), tally);
  replace(byId("warnings"), (report.warnings ?? []).map((warning) => el("p", "notice", warning)));
  document.title = tally.length > 0 ? `${tally[0].textContent} · Echelon` : "Echelon";
  drawGroups();
}

async function poll() {
  const began = performance.now();
  let failure = "";
  try {
    const reply = await fetch("status.json", { signal: AbortSignal.timeout(TIMEOUT_MS) });
    if (!reply.ok) throw new Error(`HTTP ${reply.status}`);
    report = await reply.json();
    skew = Date.parse(report.time) - Date.now();
    draw();
  } catch (error) {
    failure = `The operator does not answer (${error.message}).` + (report ? ` This is its report of ${new Date(report.time).toLocaleString()}.` : "");
  }
  replace(byId("offline"), [el("span", "", failure)]);
  byId("offline").hidden = !failure;
  document.body.classList.toggle("stale", Boolean(failure));
  // A large report is fetched less often, and a tab that nobody sees gets no frame, so it fetches none.
  setTimeout(() => requestAnimationFrame(poll), Math.min(Math.max(POLL_MS, 4 * (performance.now() - began)), TIMEOUT_MS));
}

byId("filter").value = new URLSearchParams(location.search).get("filter") ?? "";
byId("filter").addEventListener("input", ({ target }) => {
  history.replaceState(null, "", target.value ? `?${new URLSearchParams({ filter: target.value })}` : location.pathname);
  if (report) drawGroups();
});
setInterval(tick, 1000);
poll();
