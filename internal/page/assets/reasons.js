// Draws a group's reasons.

import { el } from "./dom.js";
import { TIMESTAMP, countdown, elapsed, since, withLocalTimes } from "./time.js";

const SAME_END_MS = 5000;

const pattern = (r) => r.message.split(r.zone).join("*").replace(TIMESTAMP, "*");
const end = (r) => (r.until ? Date.parse(r.until) : 0);

// shareParagraph is true of a stall and its cause, and of what two zones say in the same words about themselves.
function shareParagraph(first, r) {
  if (first.message === r.message || (first.code === "Stalled" && first.message.endsWith(r.message))) return true;
  return first.code === r.code && first.zone !== r.zone && pattern(first) === pattern(r) &&
    Math.abs(end(first) - end(r)) <= SAME_END_MS;
}

function paragraphsOf(reasons) {
  const paragraphs = [];
  for (const r of reasons) {
    const alike = paragraphs.find(([first]) => shareParagraph(first, r));
    if (alike) alike.push(r);
    else paragraphs.push([r]);
  }
  return paragraphs;
}

const zonesOf = (reasons) => [...new Set(reasons.map((r) => r.zone))].join(", ");

export function drawReasons(reasons) {
  const advised = new Set();
  return el("ul", "", paragraphsOf(reasons).map((alike) => {
    const [first, last] = [alike[0], alike[alike.length - 1]];
    const same = alike.filter((r) => first.message.endsWith(r.message));
    const similar = alike.filter((r) => !same.includes(r));
    const next = last.next && !advised.has(last.next) && el("p", "", el("b", "", "Next: "), last.next);
    advised.add(last.next);
    return el("li", first.fault ? "reason fault" : "reason",
      el("p", "", withLocalTimes(first.message)),
      el("p", "faint", el("code", "", last.code), first.zone && [" in ", zonesOf(same)],
        first.since && [", for ", since(first.since)],
        first.until && countdown(", ends in ", first.until, first.since && [" ", elapsed(first.since, first.until)])),
      similar.length > 0 && el("p", "faint", "Likewise in ", zonesOf(similar)),
      next);
  }));
}
