// Draws one group.

import { el, keepingFocus } from "./dom.js";
import { drawReasons } from "./reasons.js";
import { drawRolloutGroup } from "./rolloutgroup.js";
import { countdown, duration, since, tick, withLocalTimes } from "./time.js";
import { drawZone } from "./zone.js";

const nameOf = (group) => (group.solo ? `statefulset/${group.name}` : group.name);
export const keyOf = (group) => `${group.namespace}/${nameOf(group)}`;
export const hasFault = (group) => Boolean(group.reasons?.some((r) => r.fault));

// labelOf is the group's state, and mentions a fault that the state does not imply.
export function labelOf(group) {
  const implied = group.state === "Stalled" || group.state === "Blocked";
  return hasFault(group) && !implied ? `${group.state} with a fault` : group.state;
}

const toneOf = (group) => (labelOf(group) === group.state ? group.state : "faulty");
export const badge = (group, text) => el("span", `state ${toneOf(group)}`, text);

function drawFacts(group) {
  const { lastOperation: last, lastPromotion: promotion } = group;
  const gate = promotion?.gate ? `past ${promotion.gate} in ${promotion.zone}` : "at no gate";
  const took = last && duration(Date.parse(last.ended) - Date.parse(last.began));
  const link = el("a", "", "Link to this group");
  link.href = `?group=${encodeURIComponent(keyOf(group)).replace(/%2F/g, "/")}`;
  link.id = `link/${keyOf(group)}`;
  return el("p", "faint",
    group.stallsAt && countdown("Stalls in ", group.stallsAt, " if nothing moves. "),
    group.budgets && `Budget: ${group.budgets.join(", ")}${group.guardsDeletes ? "; guards deletes too" : ""}. `,
    promotion && [`${promotion.by} promoted the rollout ${gate}, `, since(promotion.at), " ago. "],
    last && [`Last: ${last.summary}; took ${took}, ended `, since(last.ended), " ago. "],
    link);
}

// A Card lasts as long as its group, so that it remembers what the reader has opened. It keeps its elements while the
// group is unchanged, so that a selection lasts too.
export class Card {
  constructor() {
    this.summary = el("summary");
    this.node = el("details", "", this.summary);
    this.expandedZones = new Set();
    this.summary.addEventListener("click", () => { this.chosen = true; });
    this.node.addEventListener("toggle", () => this.refresh());
  }

  show(group, open, words) {
    this.group = group;
    this.words = words;
    const heading = JSON.stringify([labelOf(group), group.cause]);
    if (this.heading !== heading) {
      this.heading = heading;
      this.node.className = toneOf(group);
      this.summary.replaceChildren(badge(group, labelOf(group)),
        el("h2", "", el("span", "faint", `${group.namespace}/`), nameOf(group)),
        el("span", group.reasons ? "cause repeated" : "cause", withLocalTimes(group.cause)));
    }
    if (!this.chosen && !this.node.contains(document.activeElement)) this.node.open = open;
    this.drawBody();
  }

  refresh() {
    keepingFocus(() => this.drawBody());
    tick();
  }

  toggleZone(name) {
    this.chosen = true;
    if (!this.expandedZones.delete(name)) this.expandedZones.add(name);
    this.refresh();
  }

  drawBody() {
    const { group, words } = this;
    const content = this.node.open ? JSON.stringify([group, words, [...this.expandedZones]]) : "";
    if (this.content === content) return;
    this.content = content;
    this.summary.nextSibling?.remove();
    if (!content) return;
    const zones = group.zones.map((zone) => drawZone(zone, {
      id: `pods/${keyOf(group)}/${zone.name}`,
      words,
      expanded: this.expandedZones.has(zone.name),
      toggle: () => this.toggleZone(zone.name),
    }));
    this.node.append(el("div", "body", group.reasons && drawReasons(group.reasons), zones,
      group.rolloutGroup && drawRolloutGroup(group), drawFacts(group)));
  }
}
