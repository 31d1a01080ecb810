package budget

import (
	"cmp"
	"fmt"
	"time"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/reason"
)

// Decommissioning reports whether the pod is being decommissioned, and that has not been cancelled.
func Decommissioning(snap *group.Snapshot, z *group.Zone, ordinal int) bool {
	d := snap.Ledger.Decommission
	return d.Pod != "" && d.Pod == z.PodName(ordinal) && !d.Cancelling
}

// MayDecommission decides whether the decommission of the zone's highest pod may begin.
func MayDecommission(snap *group.Snapshot, z *group.Zone, now time.Time) *reason.Reason {
	top := z.Highest()
	for _, l := range snap.Ledgers() {
		if d := l.Decommission; d.Pod != "" && d.Pod != z.PodName(top) {
			return reason.New(reason.OtherZoneScalingDown, z.Name, "pod/"+d.Pod,
				"one pod is decommissioned at a time, and %s goes first", d.Pod)
		}
	}
	if _, refusal := MayScaleDown(snap, z, Downscale{To: z.Replicas - 1, Paced: true}, now); refusal != nil {
		return refusal
	}
	if refusal := cmp.Or(denyIfOtherZonesBusy(snap, z, now), denyIfReserved(snap, z, now)); refusal != nil {
		return refusal
	}
	availability := AvailabilityOf(snap, ledger.Downscale, now)
	pod := z.Pod(top)
	if pod == nil || pod.Terminating {
		return availability.Zone(z).Reason(reason.ZoneRecovering, z.Name,
			fmt.Sprintf("pod %s has to run to hand its data off", z.PodName(top)))
	}
	return cmp.Or(availability.DenyIfAtLimit(z, pod), availability.Admit(z, pod).Refusal)
}
