package rollout

import (
	"cmp"
	"slices"
	"time"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/workload"
)

// roll picks the next wave in the zone that rolls now. Unless advance is set, it only replaces pods that count as down.
func (pl *planner) roll(z *group.Zone, advance bool) {
	if z.IsRemote() {
		pl.awaitCluster(z)
		return
	}
	candidates := pl.candidates(z)
	// A stuck pod counts as down, so the zones that precede its own cannot roll before it has gone.
	advance = advance || (len(candidates) > 0 && pl.isStuck(z, candidates[0]))
	// A pod that was claimed before is either chosen again, ahead of the others, or counts as down.
	pl.markClaimedDown(z, func(pod *workload.Pod) bool {
		return !advance || !z.NeedsUpdate(pod) || pl.availability.Down(z, pod) || !slices.Contains(candidates, pod)
	})
	pl.replaceDown(z, z.NeedsUpdate)
	if len(pl.Wave) == 0 && pl.needEachOther(z, candidates) {
		pl.replaceLongDown([]*group.Zone{z})
	}
	var refusal *reason.Reason
	if advance && len(candidates) > 0 {
		if !pl.mayStart(z) || pl.awaitsComparison(z, candidates) {
			return
		}
		refusal = pl.yield(z)
		if refusal == nil {
			var wave []*workload.Pod
			wave, refusal = pl.choose(z, candidates)
			pl.start(z, wave)
			if len(wave) > 0 {
				return
			}
			if refusal != nil && refusal.Code == reason.LastCopy {
				pl.blockAtGate(reason.LastCopy, refusal, false)
				return
			}
		}
	}
	// A refusal that names an outdated pod which is down would hide the pod that keeps it from being replaced.
	if outage := pl.availability.Zone(z); outage.Count > 0 && (refusal == nil || pl.namesWaitingPod(z, refusal)) {
		refusal = pl.blocker(z, outage).Reason(reason.ZoneRecovering, z.Name, "the rollout waits for "+z.Name+" to recover")
	}
	if len(pl.Wave) == 0 && refusal != nil {
		pl.explain(refusal)
	}
}

// start adds the pods of a wave that the gates let through. It asks no pod that goes on serving whether it may
// stop.
func (pl *planner) start(z *group.Zone, wave []*workload.Pod) {
	var serving, stopping []*workload.Pod
	for _, pod := range pl.allowedByHealth(z, wave) {
		if pl.keepsServing(z, pod) {
			serving = append(serving, pod)
		} else {
			stopping = append(stopping, pod)
		}
	}
	for _, pod := range pl.awaitOrder(z, append(serving, pl.allowedByChecks(z, pl.safeToStop(z, stopping))...)) {
		pl.Wave = append(pl.Wave, pl.disruptionOf(z, pod))
		if !slices.Contains(serving, pod) {
			pl.Verdicts = append(pl.Verdicts, pl.admitted[pod])
		}
	}
}

func (pl *planner) namesWaitingPod(z *group.Zone, refusal *reason.Reason) bool {
	named := z.PodNamed(refusal.Pod())
	return z.OwnBudget && named != nil && pl.awaitsReplacement(z, named)
}

// blocker returns the outage that a person has to look at. An outdated pod that is down waits for the pods that are
// down on the new revision, so one of those is named in its place.
func (pl *planner) blocker(z *group.Zone, outage budget.Outage) budget.Outage {
	named := z.PodNamed(outage.Pod)
	if named == nil || named.Ready || named.Terminating || outage.Cause != "" || !z.NeedsUpdate(named) {
		return outage
	}
	for _, pod := range z.WantedPods() {
		if updated, down := pl.availability.Inspect(z, pod); down && !pod.Ready && z.HasNewRevision(pod) {
			return updated
		}
	}
	return outage
}

// choose picks as many candidates as the batch, max-unavailable and the budget allow. It also returns the budget's
// first refusal.
func (pl *planner) choose(z *group.Zone, candidates []*workload.Pod) (wave []*workload.Pod, refusal *reason.Reason) {
	rank := func(pod *workload.Pod) int {
		switch {
		case pl.isClaimed(pod) || pod.Update != nil:
			return 0
		case z.HasAnalysis() && !hasPassed(pl.release(z), pod.Revision):
			return 1 // The pod is on a revision that has not passed its analysis.
		case z.OwnBudget && z.OnUnfinishedRevision(pod):
			return 1 // The pod may be the one that the new revision is meant to fix.
		}
		return 2
	}
	slices.SortStableFunc(candidates, func(a, b *workload.Pod) int {
		return cmp.Or(rank(a)-rank(b),
			cmp.Compare(pl.Snapshot.TopologyZone(z, a.Ordinal), pl.Snapshot.TopologyZone(z, b.Ordinal)))
	})
	size := pl.batchSize(z)
	if pl.failsToCatchUp(z, candidates[0]) || pl.isStuck(z, candidates[0]) {
		size = len(candidates) // No batch can end before these are replaced.
	}
	pl.admitted = map[*workload.Pod]budget.Verdict{}
	for _, pod := range candidates {
		if len(wave) < size && !pl.availability.AtLimit(z, pod) {
			switch verdict := pl.admit(z, pod); {
			case verdict.Refusal == nil:
				wave = append(wave, pod)
				pl.admitted[pod] = verdict
			case refusal == nil || (refusal.Code == reason.LastCopy && verdict.Refusal.Code != reason.LastCopy):
				refusal = verdict.Refusal
				pl.Verdicts = append(pl.Verdicts, verdict)
			}
		}
		if _, chosen := pl.admitted[pod]; chosen || pl.isClaimed(pod) {
			pl.availability.MarkDown(z, pod)
		}
	}
	return wave, refusal
}

// admit applies the budget. A promotion lets one wave take last copies down.
func (pl *planner) admit(z *group.Zone, pod *workload.Pod) budget.Verdict {
	if pl.keepsServing(z, pod) {
		return budget.Allowed
	}
	verdict := pl.availability.Admit(z, pod)
	if verdict.Refusal != nil && verdict.Refusal.Code == reason.LastCopy && pl.promoted(z, reason.LastCopy) {
		return budget.Allowed
	}
	return verdict
}

func (pl *planner) markClaimedDown(z *group.Zone, match func(*workload.Pod) bool) {
	for _, pod := range z.Pods {
		if pl.isClaimed(pod) && match(pod) {
			pl.availability.MarkDown(z, pod)
		}
	}
}

// restart deletes a pod that is down.
func (pl *planner) restart(z *group.Zone, pod *workload.Pod) {
	d := group.Disruption{Zone: z, Pod: pod, Action: group.Delete, Cause: ledger.Restart}
	if z.InPlace != "" {
		d.NotInPlace = cmp.Or(givenUp(pl.Snapshot, z, pod, pl.Now), "the pod is already down")
	}
	pl.Wave = append(pl.Wave, d)
}

// Record stores the gates' progress, drops the expired claims of restarts, and updates the reservation. It has
// to get the snapshot that the plan was made from.
func (plan Plan) Record(snap *group.Snapshot, now time.Time) error {
	snap.Ledger, snap.Shared = plan.progress.Ledger, plan.progress.Shared
	snap.EditLedgers(func(l *ledger.Ledger) {
		l.DropClaims(func(claim ledger.Claim) bool {
			_, pod := snap.Find(claim.Pod)
			return claim.Cause == ledger.Restart && !now.Before(claim.ExpiresAt()) && pod != nil && !pod.Terminating
		})
	})
	if plan.needsRoom {
		budget.AskForRoom(snap, 0, now)
	}
	switch reservation := snap.ActiveReservation(now); {
	case slices.ContainsFunc(plan.Wave, func(d group.Disruption) bool { return d.Action.Rolls() && d.Pod.Up() }):
		snap.Ledger.Promotion.Open = nil
		snap.Reserve(ledger.Reservation{})
	case plan.Reserve.For != "":
		snap.Reserve(plan.Reserve)
	case reservation.For == ledger.Restart && snap.Zone(reservation.Zone) != nil && !plan.Waiting:
		snap.Reserve(ledger.Reservation{})
	}
	return nil
}
