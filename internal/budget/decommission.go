package budget

import (
	"cmp"
	"fmt"
	"time"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/reason"
)

// Decommissioning reports whether the pod is being decommissioned, and that has not been cancelled.
func Decommissioning(snap *group.Snapshot, z *group.Zone, ordinal int) bool {
	d := snap.Ledger.Decommission
	return d.IsOf(z.Workload, ordinal) && !d.Cancelling
}

// MayDecommission decides whether the decommission of the pod that is next to leave the zone may begin.
func MayDecommission(snap *group.Snapshot, z *group.Zone, now time.Time) *reason.Reason {
	top := z.NextToLeave()
	for _, l := range snap.Ledgers() {
		if d := l.Decommission; d.Pod != "" && !d.IsOf(z.Workload, top) {
			code := reason.OtherZoneScalingDown
			if d.Zone() == z.Name {
				code = reason.Decommissioning
			}
			return reason.New(code, z.Name, "pod/"+d.Pod,
				"one pod is decommissioned at a time, and %s goes first", d.Pod)
		}
	}
	if _, refusal := MayScaleDown(snap, z, NextRemoval(z), now); refusal != nil {
		return refusal
	}
	pod := z.Pod(top)
	if _, neverReady := snap.Ledger.Zones[z.Name].Growth.NeverReady(z.Workload, z.Pods, top); pod == nil && neverReady {
		return nil // Under OrderedReady it may never be created again. The call shows whether it may leave unprepared.
	}
	if pod == nil || pod.Terminating {
		outage := AvailabilityOf(snap, ledger.Eviction, now).Zone(z)
		why := outage.Reason(reason.ZoneRecovering, z.Name,
			fmt.Sprintf("pod %s has to run to hand its data off", z.PodName(top)))
		return podcall.WithWayOut(why, z, top)
	}
	if !pod.Ready {
		return nil // It is already down, so its decommission costs no availability.
	}
	availability := AvailabilityOf(snap, ledger.Downscale, now)
	return cmp.Or(denyIfOtherZonesBusy(snap, z, z.Replicas-1, now), denyIfReserved(snap, z, now),
		availability.DenyIfAtLimit(z, pod), availability.Admit(z, pod).Refusal)
}
