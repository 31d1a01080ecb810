// Draws a zone and its pods.

import { el } from "./dom.js";
import { countdown } from "./time.js";

const MAX_LISTED_PODS = 4;

const describe = (pod) => [
  pod.detail || pod.state, pod.leaving && "leaving", pod.outdated && "old revision",
  pod.topologyZone && `in zone ${pod.topologyZone}`,
].filter(Boolean).join(", ");

function drawSquares(zone, progress) {
  const row = el("div", "pods");
  row.setAttribute("role", "img");
  row.setAttribute("aria-label", progress);
  for (const pod of zone.pods) {
    const classes = ["pod", pod.state, pod.outdated && "outdated", pod.leaving && "leaving"];
    const cell = el("i", classes.filter(Boolean).join(" "));
    cell.title = `${pod.name}: ${describe(pod)}`;
    row.append(cell);
  }
  return row;
}

// notablePods returns the pods that the filter names, then those that fail, then the others that are down or leaving.
function notablePods(zone, words) {
  const podWords = words.filter((word) => !zone.name.includes(word));
  const rank = (pod) => [
    podWords.some((word) => pod.name.includes(word)), pod.state === "Failing", pod.detail, pod.leaving,
  ].findIndex(Boolean);
  return zone.pods.filter((pod) => rank(pod) >= 0).sort((a, b) => rank(a) - rank(b));
}

function drawNames(zone, { id, words, expanded, toggle }) {
  const notable = notablePods(zone, words);
  const listed = expanded ? zone.pods : notable.slice(0, MAX_LISTED_PODS);
  const more = notable.length > listed.length && `and ${notable.length - listed.length} more; `;
  const button = el("button", "", expanded ? "list fewer pods" : [more, "list all pods"]);
  button.id = id;
  button.setAttribute("aria-expanded", expanded);
  button.setAttribute("aria-label", `${button.textContent} of ${zone.name}`);
  button.addEventListener("click", toggle);
  return [
    el("ul", "", listed.map((pod) => el("li", "", el("b", "", pod.name), " is ", describe(pod)))),
    (expanded || listed.length < zone.pods.length) && button,
  ];
}

function sourceOf(zone) {
  if (zone.desiredByAnnotation) return `the annotation desired-replicas asks for ${zone.desired}`;
  if (zone.cluster && zone.reference && zone.referenceReplicas === undefined) return `mirrors ${zone.reference}`;
  const source = zone.reference
    ? `${zone.reference} asks for ${zone.referenceReplicas ?? "an unknown count"}`
    : zone.leader && `follows ${zone.leader}`;
  return [source, zone.heldBy && `${zone.heldBy} holds the count at ${zone.desired}`].filter(Boolean).join(", but ");
}

// drawZone takes the state of the zone's list of pods: the id of its button, the words of the filter, whether it is
// expanded, and the function that changes that.
export function drawZone(zone, list) {
  if (zone.unseen) {
    return el("section", "zone", el("div", "", el("h3", "", zone.name)),
      el("div", "", el("p", "", `Cluster ${zone.cluster} is out of sight, so this zone counts as down.`)));
  }
  const progress = `${zone.ready}/${zone.replicas} ready, ${zone.updated}/${zone.replicas} updated`;
  const moving = zone.desired !== undefined && zone.desired !== zone.replicas;
  return el("section", "zone",
    el("div", "",
      el("h3", "", zone.name, zone.paused && [" ", el("span", "state Paused", "paused")]),
      el("p", "", progress),
      moving && el("p", "", el("b", "", `${zone.replicas} → ${zone.desired}`),
        zone.shrinksAt && countdown(" in ", zone.shrinksAt, " or later")),
      zone.volumes?.map((v) => el("p", "", `volume ${v.template}: ${v.grown}/${v.claims} claims at ${v.size}`)),
      el("p", "faint", sourceOf(zone))),
    el("div", "", drawSquares(zone, progress), zone.rules && el("p", "faint", zone.rules.join(", ")),
      (zone.updates ?? []).map((update) => el("p", "", update.message)),
      drawNames(zone, list)));
}
