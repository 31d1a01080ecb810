// Package budget decides whether a pod that serves may go down now, and the package guard commits that decision. It
// does no I/O.
package budget

import (
	"fmt"
	"slices"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
	"echelon.dev/echelon/internal/zpdb"
)

// Admit applies the group's own budget and the ZoneAwarePodDisruptionBudget that selects a pod. Either may be absent.
func (a *Availability) Admit(z *group.Zone, pod *workload.Pod) Verdict {
	own := a.admitToGroup(z, pod)
	if own.Refusal != nil {
		return own
	}
	if selecting := a.admitToZPDB(z, pod); selecting != NotInScope {
		return selecting
	}
	return own
}

func (a *Availability) admitToZPDB(z *group.Zone, pod *workload.Pod) Verdict {
	b, verdict := budgetFor(a.snap, z.Name, pod)
	if b == nil {
		return verdict
	}
	misconfigured := func(o outcome, format string, args ...any) Verdict {
		return Verdict{outcome: o,
			Refusal: reason.New(reason.InvalidBudget, z.Name, b.String(), "%s %s", b, fmt.Sprintf(format, args...))}
	}
	allowance := b.Allowance(z.Workload)
	switch {
	case allowance > 0 && a.cause == ledger.Eviction && pod.CannotRecover():
		return Allowed
	case allowance > 0:
	case a.cause == ledger.Eviction:
		refusal := reason.New(reason.BudgetZero, z.Name, b.String(),
			"%s allows no eviction; raise its maxUnavailable to evict pod %s", b, pod.Name)
		return Verdict{outcome: zeroBudget, Refusal: refusal}
	case b.ByPartition():
		allowance = 1
	default:
		allowance = z.MaxUnavailable.Of(z.Replicas)
	}
	zones := a.snap.CoveredBy(b)
	// A budget is not at fault if a forgotten cluster has left it with one zone.
	isInLostCluster := func(z *group.Zone) bool { return z.Absence == ledger.Unseen && b.Covers(z.Workload) }
	switch {
	case len(zones) < 2 && a.snap.LedgerIsCutOff(): // The others may be in clusters that are not known.
		return Undecided(DenyIfFrozen(a.snap, z.Name))
	case len(zones) < 2 && !slices.ContainsFunc(a.snap.ForgottenZones, isInLostCluster):
		return misconfigured(tooFewZones,
			"selects %s and needs two or more; put the labels of its selector on every zone's StatefulSet",
			display.Count(len(zones), "StatefulSet"))
	case !b.ByPartition():
		return a.admitToZone(b, allowance, zones, z, pod)
	case b.PartitionOf(pod.Name) == "":
		return misconfigured(noPartition,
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
		return nil, Verdict{outcome: twoBudgets, Refusal: refusal}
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
	if refusal := a.DenyIfOtherZoneDown(z, zones, b.String()+" lets one zone be down at a time"); refusal != nil {
		return RetryLater(refusal)
	}
	if outage := a.outageWithout(z, pod); outage.Count >= allowance {
		return RetryLater(outage.Reason(reason.BudgetExhausted, z.Name,
			fmt.Sprintf("%s allows %s down in a zone, and %s has %d down",
				b, display.Count(allowance, "pod"), z.Name, outage.Count)))
	}
	return Allowed
}

// AtLimit reports whether as many other pods of the zone are down as rollout-max-unavailable allows. The rule is the
// same for a rollout, a restart that a person asks for, and a decommission.
func (a *Availability) AtLimit(z *group.Zone, pod *workload.Pod) bool {
	return a.outageWithout(z, pod).Count >= a.Limit(z)
}

// DenyIfAtLimit refuses to take a pod down while its zone is AtLimit.
func (a *Availability) DenyIfAtLimit(z *group.Zone, pod *workload.Pod) *reason.Reason {
	if !a.AtLimit(z, pod) {
		return nil
	}
	outage := a.outageWithout(z, pod)
	return outage.Reason(reason.ZoneRecovering, z.Name, fmt.Sprintf("%s allows %s down, and %s has %d down",
		settings.KeyMaxUnavailable, display.Count(a.Limit(z), "pod"), z.Name, outage.Count))
}

// OneZoneAtATime states the rule of DenyIfOtherZoneDown where no budget sets it.
const OneZoneAtATime = "one zone may be down at a time"

// DenyIfOtherZoneDown is the rule of one zone at a time. Each caller says which zones hold copies of the same data: a
// budget's for an eviction, the group's for a restart, and both for a downscale. The message starts with rule.
func (a *Availability) DenyIfOtherZoneDown(z *group.Zone, zones []*group.Zone, rule string) *reason.Reason {
	for _, other := range zones {
		if other == z {
			continue
		}
		if outage := a.Zone(other); outage.Count > 0 {
			return outage.Reason(reason.OtherZoneDown, z.Name, fmt.Sprintf("%s, and %s has %s down",
				rule, outage.Zone, display.Count(outage.Count, "pod")))
		}
	}
	return nil
}
