package budget

import (
	"slices"
	"time"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
	"echelon.dev/echelon/internal/zpdb"
)

// Downscale is a write that removes pods from a zone.
type Downscale struct {
	To int
	workload.Move
	// ObeysZonePause applies the pause between zones even without the prepare-downscale
	// label, and the zone's own pause as well as the other zones'. That is so for
	// Echelon's own downscales, except that of a follower zone with a forced count. It is not so for a person's.
	ObeysZonePause bool
}

// Kept is the ordinals that the zone has after the write.
func (d Downscale) Kept(z *group.Zone) workload.Ordinals { return z.Moved(d.To, d.Move) }

// NextRemoval returns the downscale that removes only the pod that is next to leave the zone.
func NextRemoval(z *group.Zone) Downscale {
	next := z.WithoutNextToLeave()
	return Downscale{To: next.Replicas, Move: z.MoveTo(next), ObeysZonePause: true}
}

// DenyIfProtected refuses if the labels of a StatefulSet allow no decrease at all.
func DenyIfProtected(name string, s *settings.Settings) *reason.Reason {
	if s.NoDownscale {
		return reason.New(reason.DownscaleForbidden, name, settings.KeyNoDownscale,
			"the label %s=true forbids it; remove the label to allow a downscale", settings.KeyNoDownscale)
	}
	if problem := s.ProblemWith(settings.KeyNoDownscale); problem != nil {
		return problem.Reason(name)
	}
	return nil
}

// Leaving returns the ordinals that a decrease removes and that may hold data.
// It refuses if no decrease to that count can be made, however long one waits.
func Leaving(snap *group.Snapshot, z *group.Zone, downscale Downscale) ([]int, *reason.Reason) {
	if refusal := DenyIfProtected(z.Name, &z.Settings); refusal != nil {
		return nil, refusal
	}
	if problem := z.BlockingProblem(settings.BlocksDownscale); problem != nil {
		return nil, problem.Reason(z.Name)
	}
	if refusal := DenyIfFrozen(snap, z.Name); refusal != nil {
		return nil, refusal
	}
	leaving, ok := StartedOutside(snap, z, downscale.Kept(z))
	if !ok {
		return nil, reason.New(reason.TooManyReplicas, z.Name, "spec.replicas",
			"more than %d pods would leave at once; lower spec.replicas in smaller steps", settings.MaxReplicas)
	}
	return leaving, nil
}

// MayScaleDown decides whether a zone may be scaled down now. It returns the
// ordinals that have to be prepared.
func MayScaleDown(snap *group.Snapshot, z *group.Zone, downscale Downscale, now time.Time) ([]int, *reason.Reason) {
	leaving, refusal := Leaving(snap, z, downscale)
	if refusal != nil || len(leaving) == 0 {
		return nil, refusal
	}
	if until := snap.Ledger.Zones[z.Name].CancellingUntil; now.Before(until) {
		return nil, cancellingWithWayOut(snap, z, leaving).Ending(until)
	}
	if refusal := DenyIfInterruptingDecommission(snap, z, downscale); refusal != nil {
		return nil, refusal
	}
	if top := z.NextToLeave(); Decommissioning(snap, z, top) && slices.Equal(leaving, []int{top}) {
		return leaving, nil // the pod has counted as down since its decommission began
	}
	if refusal := denyShrinking(snap, z, downscale, leaving, now); refusal != nil {
		return nil, refusal
	}
	for _, other := range slices.Concat(snap.Members(), snap.ForgottenZones) {
		if other != z && (downscale.ObeysZonePause || z.Prepare) {
			if refusal := denyIfTooSoonAfter(snap, z, other, downscale.ObeysZonePause, now); refusal != nil {
				return nil, refusal
			}
		}
	}
	if z.Prepare && removesServingPod(z, downscale.Kept(z)) {
		if refusal := denyIfOtherZonesBusy(snap, z, downscale.To, now); refusal != nil {
			return nil, refusal
		}
		// A write whose intent was recorded before the reservation was made has to pass the admission webhook too.
		if refusal := denyIfReserved(snap, z, now); refusal != nil && !HasIntent(snap, z, downscale) {
			return nil, refusal
		}
	}
	return leaving, nil
}

// DenyIfInterruptingDecommission refuses to remove a pod that has neither finished its decommission nor returned to
// service. That is a pod whose decommission is queued, or whose decommission URL has been removed.
func DenyIfInterruptingDecommission(snap *group.Snapshot, z *group.Zone, downscale Downscale) *reason.Reason {
	for _, d := range snap.Ledger.Decommissions() {
		ordinal := workload.OrdinalOf(d.Pod)
		removed := d.Zone() == z.Name && z.Wants(ordinal) && !downscale.Kept(z).Wants(ordinal)
		if removed && (z.DecommissionURL == "" || d.Pod != snap.Ledger.Decommission.Pod) {
			return reason.New(reason.CancellationRunning, z.Name, "pod/"+d.Pod,
				"pod %s has begun to hand its data off, and has yet to be put back in service", d.Pod)
		}
	}
	return nil
}

// Cancelling explains that a downscale waits for an earlier one to be cancelled.
func Cancelling(z *group.Zone) *reason.Reason {
	return reason.New(reason.CancellationRunning, z.Name, workload.Object(z.Name),
		"the pods of an earlier downscale of %s are being put back in service", z.Name)
}

// cancellingWithWayOut is like Cancelling, and also names a leaving pod that is down and has not answered. The calls to
// a lost pod time out again and again, so this may be the only refusal that a person sees.
func cancellingWithWayOut(snap *group.Snapshot, z *group.Zone, leaving []int) *reason.Reason {
	why, prepared := Cancelling(z), snap.Ledger.Zones[z.Name].Shutdown
	for _, ordinal := range slices.Backward(leaving) {
		if pod := z.Pod(ordinal); prepared.Lists(ordinal) && (pod == nil || !pod.Ready) {
			why.Object = "pod/" + z.PodName(ordinal)
			why.Message += ", and pod " + z.PodName(ordinal) + " has yet to confirm that"
			return podcall.WithWayOut(why, z, ordinal)
		}
	}
	return why
}

// denyIfOtherZonesBusy refuses unless the rest of the group, and the zones that share a budget with z, are fully
// available. It also refuses while another zone of the group has pods that need an update.
func denyIfOtherZonesBusy(snap *group.Snapshot, z *group.Zone, to int, now time.Time) *reason.Reason {
	peers := slices.DeleteFunc(snap.RelevantZones(), func(other *group.Zone) bool {
		return (other.Unnumbered || !slices.Contains(snap.Members(), other)) &&
			!slices.ContainsFunc(snap.Budgets, func(b *zpdb.Budget) bool {
				return b.Covers(z.Workload) && b.Covers(other.Workload)
			})
	})
	availability := AvailabilityOf(snap, ledger.Downscale, now)
	if !z.Managed() {
		availability.expectFollowers(z, to)
	}
	if refusal := availability.DenyIfOtherZoneDown(z, peers, OneZoneAtATime); refusal != nil {
		return refusal
	}
	if slices.ContainsFunc(peers, availability.holdsUpRestarts) {
		return nil // A rollout would wait for this downscale.
	}
	for _, other := range snap.Present() {
		if other != z && other.NeedsRollout() && !availability.rollsOnlyLastCopies(other) {
			return reason.New(reason.OtherZoneRolling, z.Name, workload.Object(other.Name),
				"%s has pods on an old revision, and its rollout has to finish first", other.Name)
		}
	}
	return nil
}

// Changed is the refusal of a request that was made for another state of the StatefulSet.
func Changed(zone string) *reason.Reason {
	return reason.New(reason.ObjectChanged, zone, workload.Object(zone), "%s has changed since this request was made",
		zone)
}
