package rollout

import (
	"cmp"
	"slices"
	"time"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/workload"
)

// Request plans the restart of pods that a person asks for, within the rollout's own limits. It returns those that may
// restart now, and the refusal of the first pod that has to wait. The pods have to come from the snapshot.
//
// The restarts are claimed as evictions. The elected replica takes every restart's claim for its own, and its
// waves ignore them. An eviction's claim counts for everyone, and expires if its delete is never
// sent.
func Request(
	snap *group.Snapshot, pods []*workload.Pod, now time.Time,
) (wave []group.Disruption, refusal *reason.Reason) {
	snap = snap.Numbered()
	pl := planner{Input: Input{Snapshot: snap, Now: now}, Plan: Plan{Calls: podcall.NewScheduler(nil, now)}}
	pl.loadAvailability()
	for _, z := range snap.Zones {
		pl.markClaimedDown(z, func(*workload.Pod) bool { return true })
		pl.replaceDown(z, func(pod *workload.Pod) bool { return slices.Contains(pods, pod) })
	}
	for _, pod := range pods {
		z, _ := snap.Find(pod.Name)
		why := pl.denyRestart(z, pod)
		if why == nil {
			pl.availability.MarkDown(z, pod)
			wave = append(wave, group.Disruption{Zone: z, Pod: pod, Action: group.Delete, Cause: ledger.Eviction})
		}
		refusal = cmp.Or(refusal, why)
	}
	return wave, refusal
}

func (pl *planner) denyRestart(z *group.Zone, pod *workload.Pod) *reason.Reason {
	refusal := cmp.Or(budget.DenyIfFrozen(pl.Snapshot, z.Name), pl.availability.DenyIfDecommissioning(z, pod))
	otherDown := pl.availability.DenyIfOtherZoneDown(z, pl.Snapshot.Members(), budget.OneZoneAtATime)
	replaceable := slices.ContainsFunc(pl.Wave, func(d group.Disruption) bool { return d.Pod == pod })
	switch reservation := pl.Snapshot.ActiveReservation(pl.Now); {
	case refusal != nil:
		return refusal
	case replaceable && (otherDown == nil || unlikelyToRecover(z, pod)):
		return nil
	case otherDown != nil:
		return otherDown
	case reservation.For != "" && !pl.availability.AtLimit(z, pod):
		return reason.New(reason.GivingWay, z.Name, workload.Object(reservation.Zone),
			"the %s that has been waiting in %s goes first", reservation.For, reservation.Zone).Ending(reservation.Until)
	}
	return cmp.Or(pl.availability.DenyIfAtLimit(z, pod), pl.availability.Admit(z, pod).Refusal)
}
