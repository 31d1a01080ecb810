package rollout

import (
	"cmp"
	"fmt"
	"time"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

// Request decides which of the pods that a person asks to restart may restart now, within the rollout's own limits,
// and claims them. The refusal is that of the first pod that has to wait. The pods have to come from the view.
//
// It records the claims as evictions. The elected replica withdraws a restart's claim that its plan does not want,
// and its own waves ignore such claims. An eviction's claim counts for everyone, and expires if its delete is never
// sent.
func Request(snap *group.Snapshot, pods []*workload.Pod, now time.Time) (wave []*workload.Pod, refusal *reason.Reason) {
	pl := planner{Input: Input{Snapshot: snap, Now: now}}
	pl.loadAvailability()
	for _, z := range snap.Zones {
		pl.markClaimedDown(z, func(*workload.Pod) bool { return true })
	}
	for _, pod := range pods {
		z, _ := snap.Find(pod.Name)
		if why := pl.denyRestart(z, pod); why == nil {
			pl.availability.MarkDown(z, pod)
			wave = append(wave, pod)
		} else if refusal == nil {
			refusal = why
		}
	}
	if len(wave) > 0 {
		budget.Claim(snap, ledger.Eviction, now, wave...)
	}
	return wave, refusal
}

func (pl *planner) denyRestart(z *group.Zone, pod *workload.Pod) *reason.Reason {
	refusal := cmp.Or(budget.DenyIfLedgerUnusable(pl.Snapshot, z.Name), pl.availability.DenyIfDecommissioning(z, pod))
	if refusal != nil {
		return refusal
	}
	elsewhere, otherDown := pl.availability.Elsewhere(z, pl.Snapshot.Counted())
	here, limit := pl.availability.Zone(z), z.MaxUnavailable.Of(z.Replicas)
	reservation := pl.Snapshot.ActiveReservation(pl.Now)
	switch {
	case !pod.Ready && (!otherDown || unrecoverable(z, pod)):
		return nil // As in a rollout, a pod that is already down needs no free slot.
	case otherDown:
		return elsewhere.Reason(reason.OtherZoneDown, z.Name,
			fmt.Sprintf("one zone may be down at a time, and %s has %s down",
				elsewhere.Zone, display.Count(elsewhere.Count, "pod")))
	case here.Count >= limit:
		return here.Reason(reason.ZoneRecovering, z.Name, fmt.Sprintf("%s allows %s down, and %s has %d down",
			settings.KeyMaxUnavailable, display.Count(limit, "pod"), z.Name, here.Count))
	case reservation.For != "":
		return reason.New(reason.GivingWay, z.Name, workload.Object(reservation.Zone),
			"the %s that has been waiting in %s goes first", reservation.For, reservation.Zone).Ending(reservation.Until)
	}
	return pl.availability.Admit(z, pod).Refusal
}
