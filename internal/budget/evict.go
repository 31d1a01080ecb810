package budget

import (
	"cmp"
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
		verdict.Claim = z != nil && (len(snap.Covering(pod)) > 0 || snap.GuardsEvictions()) && snap.LedgerErr == nil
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
	if pod.CannotRecover() {
		verdict.Claim = snap.LedgerErr == nil
		return verdict
	}
	if refusal := DenyIfFrozen(snap, z.Name); refusal != nil {
		return Undecided(refusal)
	}
	if refusal := cmp.Or(denyIfReserved(snap, z, now), denyIfFutile(snap, z, pod, now)); refusal != nil && pod.Up() {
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
	guarded = guarded || (snap.RolloutGroup != nil && snap.RolloutGroup.GuardsDeletes)
	return guarded && !slices.ContainsFunc(snap.Ledger.Claims, func(c ledger.Claim) bool {
		return c.UID == pod.UID && !c.StepDown && c.Revision == "" && now.Before(c.At.Add(claimAllowsDeleteFor))
	})
}

// claimAllowsDeleteFor is how long a claim lets a delete through. It is short, so that the claim outlasts the API
// server's time limit on that delete.
const claimAllowsDeleteFor = 6 * time.Second
