// Package budget decides whether a pod may go down now. Every restart, eviction and downscale must be approved
// by this package. It does no I/O.
package budget

import (
	"fmt"
	"net/http"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/workload"
	"echelon.dev/echelon/internal/zpdb"
)

// Verdict is the decision on the disruption of one pod.
type Verdict struct {
	// Label and Status are the labels of the eviction metric. Status is also a refusal's HTTP code.
	Label  string
	Status int
	// Refusal is nil if the pod may go.
	Refusal *reason.Reason
	// Claim means that the pod has to be claimed before it goes.
	Claim bool
}

// The verdicts that let a pod go.
var (
	Allowed    = Verdict{Label: "allowed", Status: http.StatusOK, Claim: true}
	NotInScope = Verdict{Label: "pod-not-in-scope", Status: http.StatusOK}
	// NotInZone is for a pod that a budget's selector only happens to match, such as a Job's.
	NotInZone  = Verdict{Label: "pod-not-in-zone", Status: http.StatusOK}
	NotRunning = Verdict{Label: "pod-not-ready", Status: http.StatusOK}
	Absent     = Verdict{Label: "pod-not-found", Status: http.StatusOK}
)

// RetryLater refuses in a way that makes a drain try again.
func RetryLater(refusal *reason.Reason) Verdict {
	return Verdict{Label: "denied", Status: http.StatusTooManyRequests, Refusal: refusal}
}

// Undecided refuses because something could not be read or written.
func Undecided(refusal *reason.Reason) Verdict {
	return Verdict{Label: "err: sts-pod-status-not-determined", Status: http.StatusTooManyRequests, Refusal: refusal}
}

// Unchecked refuses the eviction of a pod because a request failed.
func Unchecked(pod string, err error) Verdict {
	return Undecided(reason.New(reason.RequestFailed, "", "pod/"+pod, "its budget cannot be checked now: %v", err))
}

// Admit applies the budget that selects a pod, if one does.
func (a *Availability) Admit(z *group.Zone, pod *workload.Pod) Verdict {
	b, verdict := budgetFor(a.view, z.Name, pod)
	if b == nil {
		return verdict
	}
	misconfigured := func(label, format string, args ...any) Verdict {
		return Verdict{Label: label, Status: http.StatusBadRequest,
			Refusal: reason.New(reason.InvalidBudget, z.Name, b.String(), "%s %s", b, fmt.Sprintf(format, args...))}
	}
	allowance := b.Allowance(z.Workload)
	switch {
	case allowance > 0:
	case a.cause == ledger.Eviction:
		refusal := reason.New(reason.BudgetZero, z.Name, b.String(),
			"%s allows no eviction; raise its maxUnavailable to evict pod %s", b, pod.Name)
		return Verdict{Label: "max-unavailable-0", Status: http.StatusForbidden, Refusal: refusal}
	case b.ByPartition():
		allowance = 1
	default:
		allowance = z.MaxUnavailable.Of(z.Replicas)
	}
	zones := a.view.CoveredBy(b)
	switch {
	case len(zones) < 2:
		return misconfigured("min-sts-not-found",
			"selects %s and needs two or more; put the labels of its selector on every zone's StatefulSet",
			display.Count(len(zones), "StatefulSet"))
	case !b.ByPartition():
		return a.admitToZone(b, allowance, zones, z, pod)
	case b.PartitionOf(pod.Name) == "":
		return misconfigured("partition-not-identified",
			"finds no partition in the name of pod %s; correct spec.podNamePartitionRegex", pod.Name)
	}
	return a.admitToPartition(b, allowance, zones, z, pod)
}

// budgetFor returns the one budget that selects a pod. If there is not exactly one, it returns nil and the verdict.
func budgetFor(snap *group.Snapshot, zone string, pod *workload.Pod) (*zpdb.Budget, Verdict) {
	if snap.BudgetsErr != nil {
		return nil, Undecided(DenyIfBudgetsUnreadable(snap, zone))
	}
	switch budgets := snap.Covering(pod); len(budgets) {
	case 0:
		return nil, NotInScope
	case 1:
		return budgets[0], Verdict{}
	default:
		refusal := reason.New(reason.InvalidBudget, zone, budgets[1].String(),
			"%s and %s both select pod %s; narrow one selector, since a pod can have only one budget",
			budgets[0], budgets[1], pod.Name)
		return nil, Verdict{Label: "cfg-not-found", Status: http.StatusBadRequest, Refusal: refusal}
	}
}

// DenyIfBudgetsUnreadable refuses a disruption of the zone while budgets cannot be read.
func DenyIfBudgetsUnreadable(snap *group.Snapshot, zone string) *reason.Reason {
	if snap.BudgetsErr == nil {
		return nil
	}
	return reason.New(reason.BudgetsUnreadable, zone, zpdb.Resource.Resource,
		"restarts and evictions wait until the %ss can be read: %v", zpdb.Kind, snap.BudgetsErr)
}

func (a *Availability) admitToZone(
	b *zpdb.Budget, allowance int, zones []*group.Zone, z *group.Zone, pod *workload.Pod,
) Verdict {
	if outage, down := a.Elsewhere(z, zones); down {
		return RetryLater(outage.Reason(reason.OtherZoneDown, z.Name,
			fmt.Sprintf("%s lets one zone be down at a time, and %s has %s down",
				b, outage.Zone, display.Count(outage.Count, "pod"))))
	}
	if outage := a.outageWithout(z, pod); outage.Count >= allowance {
		return RetryLater(outage.Reason(reason.BudgetExhausted, z.Name,
			fmt.Sprintf("%s allows %s down in a zone, and %s has %d down",
				b, display.Count(allowance, "pod"), z.Name, outage.Count)))
	}
	return Allowed
}
