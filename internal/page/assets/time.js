// Shows times, and keeps the countdowns running.

import { el } from "./dom.js";

export const TIMESTAMP = /(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ)/g;

// The operator's clock less the browser's, so that a wrong clock here shifts no countdown.
let skew = 0;
// The moment at which the countdowns stand still, while the report is out of date.
let stoppedAt;

export function setOperatorTime(moment) {
  skew = Date.parse(moment) - Date.now();
}

// stopClocks holds the countdowns at a moment. Without one, it lets them run again.
export function stopClocks(moment) {
  stoppedAt = moment && Date.parse(moment);
}

export function duration(ms) {
  const s = Math.max(0, Math.round(ms / 1000));
  const parts = [[s / 86400, "d"], [(s / 3600) % 24, "h"], [(s / 60) % 60, "m"], [s % 60, "s"]]
    .map(([n, unit]) => [Math.floor(n), unit]);
  const first = parts.findIndex(([n]) => n > 0);
  return first < 0 ? "0s" : parts.slice(first, first + 2).filter(([n]) => n > 0).flat().join("");
}

function time(className, moment, text) {
  const node = el("time", className, text);
  node.dateTime = node.title = moment;
  return node;
}

// since shows the time since a moment. So does age, which also runs while the other clocks stand still.
export const since = (moment) => time("since", moment);
export const age = (moment) => time("age", moment);

// countdown shows the time until a moment between two texts. All of it disappears once the moment has passed.
export const countdown = (before, moment, after) => el("span", "", before, time("until", moment), after);

export function elapsed(from, until) {
  const node = el("progress");
  node.max = Math.max(1, Date.parse(until) - Date.parse(from));
  node.dataset.since = from;
  node.setAttribute("aria-label", "Time waited");
  return node;
}

// withLocalTimes returns a message with its UTC timestamps in the reader's time zone.
export function withLocalTimes(message) {
  return message.split(TIMESTAMP).map((part, i) => {
    const date = new Date(part);
    if (i % 2 === 0 || Number.isNaN(date.getTime())) return part;
    const today = date.toDateString() === new Date(Date.now() + skew).toDateString();
    return time("", part, today ? date.toLocaleTimeString() : date.toLocaleString());
  });
}

export function tick() {
  const running = Date.now() + skew;
  const now = stoppedAt || running;
  for (const node of document.querySelectorAll("time[class]")) {
    const moment = Date.parse(node.dateTime);
    const ms = { since: now - moment, until: moment - now, age: running - moment }[node.className];
    const text = duration(ms);
    if (node.textContent !== text) node.textContent = text;
    if (node.className === "until") node.parentNode.hidden = ms < 500;
  }
  for (const node of document.querySelectorAll("progress")) node.value = now - Date.parse(node.dataset.since);
}
