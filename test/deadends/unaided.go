package deadends

import (
	"strings"
)

// needsNobody reports whether the case has to converge without a person. That is so if every pod is Ready, is outdated
// under a good template, or is to leave and can do so.
func (c Case) needsNobody() bool {
	if (c.options.on(badTemplate) && c.createsPods()) || c.restartsLastCopy() || c.groupNeedsPerson() {
		return false
	}
	for zone, pods := range c.zones {
		for ordinal := range len(pods) {
			p := podStart(pods[ordinal])
			broken := p.state() != ready || p.behind()
			if p.state() == lost || (broken && !c.isReplaced(zone, ordinal) && !c.canLeave(zone, ordinal)) {
				return false
			}
		}
	}
	return true
}

// isReplaced reports whether the new template has to fix a pod that is down. A running pod is not interrupted in its
// decommission, even if it has stopped answering. Under OrderedReady, no replacement is created above a pod that stays
// down or drains.
func (c Case) isReplaced(zone, ordinal int) bool {
	p := podStart(c.zones[zone][ordinal])
	decommissioned := c.options.on(decommission) && !c.scaledByHand(zone) && ordinal >= c.kept(zone)
	lower, on := c.zones[zone][:ordinal], c.options.on
	lowerDrains := ordinal > c.kept(zone) && on(delay) && (on(unreadyWhenDraining) || strings.Contains(lower, "u"))
	blocked := on(ordered) && (lowerDrains || strings.ContainsAny(lower, "UCP"))
	return p.outdated() && !blocked && (p.state() != notReady || !decommissioned)
}

// createsPods reports whether a pod may be created from the new template.
func (c Case) createsPods() bool {
	_, _, creates := c.drained()
	for zone, pods := range c.zones {
		creates = creates || c.target(zone) > len(pods) || pods != strings.ToUpper(pods)
	}
	return creates
}

// restartsLastCopy reports whether an outdated pod stays as the only copy of a data partition. It needs a promotion.
// In a zone that is scaled by hand, Echelon takes every pod to stay.
func (c Case) restartsLastCopy() bool {
	for zone, pods := range c.zones {
		for ordinal := range len(pods) {
			stays := ordinal < c.target(zone)
			alone := (stays && c.copies(ordinal) == 1) || (!stays && c.scaledByHand(zone) && c.copies(ordinal) == 0)
			if c.budget() == partitionBudget && podStart(pods[ordinal]).outdated() && alone {
				return true
			}
		}
	}
	return false
}

// canLeave reports whether a pod that is down is to leave, and either can be prepared or does not have to be.
func (c Case) canLeave(zone, ordinal int) bool {
	on, pods, target := c.options.on, c.zones[zone], c.target(zone)
	if ordinal < target {
		return false
	}
	// Echelon learns of a target that is set by hand only from the write, and until then takes every pod to stay.
	// That holds the write up if it also removes a pod that serves, or that will once it is replaced.
	if c.scaledByHand(zone) && on(prepare) && strings.ContainsAny(pods[target:], "rRucp") {
		return false
	}
	// The same holds for its follower zones, where a new pod that is broken then holds up the replacement of an old one.
	if on(byHand) && c.follows(zone) && !podStart(pods[ordinal]).outdated() && strings.Contains(pods[:target], "u") {
		return false
	}
	called := on(prepare) || (!c.scaledByHand(zone) && ((on(delay) && !c.follows(zone)) || on(decommission)))
	answers := podStart(pods[ordinal]).state() == notReady && !on(hung)
	empty := c.options[upscale] == upscaleSeen && ordinal >= c.served(zone) && !c.ranInFollower(zone, ordinal)
	return !called || answers || empty
}

// ranInFollower reports whether one of the zone's follower zones has, or may get, a pod that runs with that ordinal.
func (c Case) ranInFollower(zone, ordinal int) bool {
	for other, pods := range c.zones {
		if zone == 0 && c.follows(other) && (ordinal >= len(pods) || pods[ordinal] != 'P' || ordinal < c.served(other)) {
			return true
		}
	}
	return false
}
