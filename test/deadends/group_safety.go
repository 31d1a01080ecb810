package deadends

// The checks in this file are for a group that is its own budget. They read only the model.

// checkOwnBudget checks the rules of the quorum and of the topology zones, before a pod goes that serves.
func (w *world) checkOwnBudget(victim *pod, cause string) {
	if !victim.serves() {
		return
	}
	voters, staying := w.voters(), len(w.podsWhere((*pod).serves))-1
	if w.hasQuorum() && voters > 2 && 2*staying <= voters {
		w.reportUnsafe(victim.name(), cause+" breaks the majority")
	}
	own := w.topologyZone(victim.set.index, victim.ordinal)
	for _, set := range w.sets {
		for ordinal := range w.staying(set) {
			if set.pod(ordinal).serves() {
				continue
			}
			if w.hasQuorum() && (voters <= 2 || !w.hasTopology()) {
				w.reportUnsafe(victim.name(), cause+" takes a second pod of a quorum down")
			}
			if w.hasTopology() && (own == "" || own != w.topologyZone(set.index, ordinal)) {
				w.reportUnsafe(victim.name(), cause+" takes a second topology zone down")
			}
		}
	}
}

// checkHandOver checks that a leader has stepped down before its restart or eviction, if it could.
func (w *world) checkHandOver(victim *pod) {
	if victim == w.leader && w.group.StepDown != nil && victim.serves() && len(w.podsWhere((*pod).serves)) > 1 {
		w.reportUnsafe(victim.name(), "a leader goes without stepping down")
	}
}

// checkGrowth checks that a quorum with a majority gains one voter at a time, and keeps that majority.
func (w *world) checkGrowth(set *statefulSet, replicas int) {
	// A peer that answers for a member that lags says no about every member.
	if !w.hasQuorum() || (w.options[caughtUp] == byPeers && len(w.podsWhere(func(p *pod) bool { return p.behind })) > 0) {
		return
	}
	voters, up := w.voters(), len(w.podsWhere((*pod).serves))
	if 2*up <= voters {
		return
	}
	if next := set.ordinals[set.Replicas]; !next.staysVoter || next.givenUp {
		voters++
	}
	if replicas > set.Replicas+1 || (voters > 2 && 2*up <= voters) {
		w.reportUnsafe(set.Name, "an upscale breaks the majority, or adds several voters")
	}
}
