// Filters, orders and counts the groups.

import { Card, badge, hasFault, keyOf, labelOf } from "./card.js";
import { byId, keepingFocus, replace } from "./dom.js";

const URGENCY = ["Stalled", "Blocked", "Degraded", "Paused", "Rolling", "Scaling", "Growing", "Settled"];
// A closed group draws no pods, so this bounds the page however many are in trouble.
const MAX_OPENED = 8;

const cards = new Map();

const inTrouble = (group) => hasFault(group) || URGENCY.indexOf(group.state) <= URGENCY.indexOf("Degraded");
const rank = (group) => (inTrouble(group) ? 0 : URGENCY.length) + URGENCY.indexOf(group.state);
const byUrgency = (groups) => [...groups].sort((a, b) => rank(a) - rank(b) || hasFault(b) - hasFault(a));

function matches(group, words) {
  if (words.length === 0) return true;
  const text = [
    keyOf(group), labelOf(group), inTrouble(group) && "trouble",
    group.state === "Stalled" && "Blocked", // A link to the blocked groups must not lose one when it gets worse.
    group.rolloutGroup && "RolloutGroup",
    (group.reasons ?? []).map((r) => [r.code, r.message]),
    group.zones.map((zone) => [zone.name, zone.pods.map((pod) => [pod.name, pod.detail, pod.topologyZone])]),
  ].flat(Infinity).filter(Boolean).join(" ").toLowerCase();
  return words.every((word) => text.includes(word));
}

function explainEmpty(report, linked) {
  if (report.stale && !report.observedAt) return "";
  if (linked && !cards.has(linked)) return `The operator knows no group ${linked}.`;
  if (report.groups.length > 0) return "No group matches the filter.";
  return "No StatefulSet has the label rollout-group or a setting of Echelon's.";
}

function place(nodes) {
  const main = byId("groups");
  const wanted = new Set(nodes);
  for (const node of [...main.children]) if (!wanted.has(node)) node.remove();
  nodes.forEach((node, i) => {
    if (main.children[i] !== node) main.insertBefore(node, main.children[i] ?? null);
  });
}

export function drawGroups(report) {
  const keys = new Set(report.groups.map(keyOf));
  for (const key of cards.keys()) if (!keys.has(key)) cards.delete(key);
  for (const key of keys) if (!cards.has(key)) cards.set(key, new Card());

  const linked = new URLSearchParams(location.search).get("group");
  const words = byId("filter").value.toLowerCase().split(/\s+/).filter(Boolean);
  const groups = byUrgency(report.groups.filter((g) => (!linked || keyOf(g) === linked) && matches(g, words)));
  keepingFocus(() => place(groups.map((group, i) => {
    const card = cards.get(keyOf(group));
    card.show(group, groups.length <= MAX_OPENED || (i < MAX_OPENED && labelOf(group) !== "Settled"), words);
    return card.node;
  })));
  byId("all").hidden = !linked;
  byId("empty").hidden = groups.length > 0;
  byId("empty").textContent = explainEmpty(report, linked);
}

// drawTally counts the groups in each state, with the most urgent first.
export function drawTally(report) {
  const counts = new Map();
  for (const group of byUrgency(report.groups)) {
    counts.set(labelOf(group), { group, count: (counts.get(labelOf(group))?.count ?? 0) + 1 });
  }
  replace(byId("tally"), [...counts].map(([label, { group, count }]) => badge(group, `${count} ${label}`)));
}
