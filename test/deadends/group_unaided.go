package deadends

import "strings"

// groupNeedsPerson reports whether a case with a RolloutGroup may need a person for a cause that only such groups have.
func (c Case) groupNeedsPerson() bool {
	if !c.hasRolloutGroup() {
		return false
	}
	return (c.options.on(laggingTemplate) && c.createsPods()) || c.hasRemovedVoters() || c.keepsLagging() ||
		c.shrinksPastBrokenPod()
}

// keepsLagging reports whether a pod that is Ready and never catches up may stay. Echelon treats it as serving, unless
// its own answer shows that it comes from a failed release.
func (c Case) keepsLagging() bool {
	replaced := c.options.on(failedRelease) && c.options[caughtUp] != byPeers && c.options[safeToStop] != byPeers
	return strings.Contains(c.pods(), "B") || (strings.Contains(c.pods(), "b") && !replaced)
}

// shrinksPastBrokenPod reports whether the group may have to remove a pod that serves while another is broken on the
// new revision. A quorum keeps its majority, and under OrderedReady the pod that was removed last stays and is down.
func (c Case) shrinksPastBrokenPod() bool {
	return (c.hasQuorum() || c.options.on(ordered)) && c.target(0) < len(c.zones[0]) &&
		strings.ContainsAny(c.pods(), "UCP") && strings.ContainsAny(c.pods(), "rRucpb")
}

// hasRemovedVoters reports whether a quorum has, or gets, a voter that left without being prepared.
func (c Case) hasRemovedVoters() bool {
	shrinks := c.target(0) < len(c.zones[0])
	told := c.options.on(prepare) || (c.options.on(decommission) && !c.options.on(byHand))
	return c.hasQuorum() && (c.options.on(removedVoters) || (shrinks && !told))
}
