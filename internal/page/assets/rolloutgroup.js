// Draws what a RolloutGroup adds to its group.

import { el } from "./dom.js";

const MAX_PODS_BY_ZONE = 10;

const count = (n, noun) => `${n} ${noun}${n === 1 ? "" : "s"}`;
const describeCheck = (check) => `${check.name} (${check.type}${check.fromPeers ? ", from peers" : ""})`;

function describeTopology(group) {
  const pods = new Map();
  for (const pod of group.zones.flatMap((zone) => zone.pods)) {
    const zone = pod.topologyZone ?? "(unknown)";
    if (!pods.has(zone)) pods.set(zone, []);
    pods.get(zone).push(pod.name);
  }
  return [...pods.keys()].sort().map((zone) => {
    const names = pods.get(zone);
    const more = names.length > MAX_PODS_BY_ZONE ? ` and ${names.length - MAX_PODS_BY_ZONE} more` : "";
    return `${zone}: ${names.slice(0, MAX_PODS_BY_ZONE).join(", ")}${more}`;
  });
}

export function drawRolloutGroup(group) {
  const { quorum, topologyKey, checks, leaders, guardsDeletes } = group.rolloutGroup;
  const fact = (label, text) => el("p", "", el("b", "", `${label}: `), text);
  return el("section", "zone",
    el("div", "", el("h3", "", `RolloutGroup ${group.name}`), guardsDeletes && el("p", "faint", "guards deletes too")),
    el("div", "",
      quorum?.voters > 0 &&
        fact("Quorum", `${quorum.up} of ${count(quorum.voters, "voter")} up; the majority is ${quorum.majority}`),
      topologyKey && [fact("Zones", `by ${topologyKey}`), describeTopology(group).map((line) => el("p", "faint", line))],
      checks && fact("Checks", checks.map(describeCheck).join(", ")),
      leaders && fact("Leader", `${leaders.join(", ")}, when last asked`)));
}
