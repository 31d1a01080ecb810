package budget

import (
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/workload"
	"echelon.dev/echelon/internal/zpdb"
)

// Evict decides on the eviction of a pod. The zone is nil if no StatefulSet owns the pod.
func Evict(snap *group.Snapshot, z *group.Zone, pod *workload.Pod, now time.Time) Verdict {
	if pod.Terminating || pod.Finished() {
		return NotRunning
	}
	if pod.Phase == corev1.PodPending {
		// The pod could turn Ready before the eviction takes effect, and must not count as available then.
		verdict := NotRunning
		verdict.Claim = z != nil && len(snap.Covering(pod)) > 0 && snap.LedgerErr == nil
		return verdict
	}
	if z == nil {
		b, verdict := budgetFor(snap, "", pod)
		if b == nil {
			return verdict
		}
		if !pod.Numbered {
			return NotInZone
		}
		refusal := reason.New(reason.InvalidBudget, "", b.String(),
			"%s selects pod %s, which belongs to no StatefulSet; "+
				"if its StatefulSet was deleted, create that again, and otherwise narrow the selector", b, pod.Name)
		return Verdict{outcome: noWorkload, Refusal: refusal}
	}
	availability := AvailabilityOf(snap, ledger.Eviction, now)
	if refusal := availability.DenyIfDecommissioning(z, pod); refusal != nil {
		return RetryLater(refusal)
	}
	verdict := availability.Admit(z, pod)
	if !verdict.Claim {
		return verdict
	}
	if refusal := DenyIfLedgerUnusable(snap, z.Name); refusal != nil {
		return Undecided(refusal)
	}
	if refusal := denyIfReserved(snap, z, now); refusal != nil && pod.Up() {
		return RetryLater(refusal)
	}
	return verdict
}

// Delete decides on a direct delete of a pod.
func Delete(snap *group.Snapshot, z *group.Zone, pod *workload.Pod, now time.Time) Verdict {
	if !GuardsDelete(snap, pod, now) {
		return NotInScope
	}
	return Evict(snap, z, pod, now)
}

// GuardsDelete reports whether a direct delete of the pod has to be decided as an eviction is.
// It need not if the pod is claimed, which is how Echelon's own deletes pass.
func GuardsDelete(snap *group.Snapshot, pod *workload.Pod, now time.Time) bool {
	unknown := snap.BudgetsErr != nil && !errors.Is(snap.BudgetsErr, reason.ErrForbidden)
	guarded := unknown || slices.ContainsFunc(snap.Covering(pod), func(b *zpdb.Budget) bool { return b.GuardsDeletes })
	return guarded && !slices.ContainsFunc(snap.Ledger.Claims, func(c ledger.Claim) bool {
		return c.UID == pod.UID && now.Before(c.At.Add(claimAllowsDeleteFor))
	})
}

// claimAllowsDeleteFor is how long a claim lets a delete through. It is short, so that the claim outlasts the API
// server's time limit on that delete.
const claimAllowsDeleteFor = 6 * time.Second

func denyIfReserved(snap *group.Snapshot, z *group.Zone, now time.Time) *reason.Reason {
	reservation := snap.ActiveReservation(now)
	if reservation.For != ledger.Restart {
		return nil
	}
	return reason.New(reason.GivingWay, z.Name, workload.Object(reservation.Zone),
		"the rollout of %s has been waiting and restarts its next pods first", reservation.Zone).Ending(reservation.Until)
}

// DrainReservation is how long a rollout leaves room for an eviction that it has been blocking. It covers several of
// the retries that kubectl drain makes every 5 s.
const DrainReservation = 20 * time.Second

// NoteDrain records that the eviction of a pod keeps being refused, and reserves the next disruption for it if a
// rollout is running. The record and the reservation are each renewed once half of their time has passed.
func NoteDrain(snap *group.Snapshot, pod string, since, now time.Time) {
	z, _ := snap.Find(pod)
	if z == nil || snap.LedgerErr != nil {
		return
	}
	if snap.Ledger.Drain.Until.Sub(now) <= DrainReservation {
		snap.Ledger.Drain = ledger.Drain{Pod: pod, Since: since, Until: now.Add(2 * DrainReservation)}
	}
	reservation := snap.ActiveReservation(now)
	rolling := slices.ContainsFunc(snap.EveryZone(), func(z *group.Zone) bool {
		return z.OnDelete && !z.Paused && z.Rolling()
	})
	if rolling && reservation.For != ledger.Restart && reservation.Until.Sub(now) <= DrainReservation/2 {
		snap.Reserve(ledger.Reservation{For: ledger.Eviction, Zone: z.Name, Until: now.Add(DrainReservation)})
	}
}
