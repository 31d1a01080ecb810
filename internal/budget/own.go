package budget

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/rolloutgroup"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

// This file holds the budget that a group has through the quorum and the topologyKey of its RolloutGroup.

// admitToGroup applies the group's RolloutGroup, if that has a say in evictions.
func (a *Availability) admitToGroup(z *group.Zone, pod *workload.Pod) Verdict {
	switch {
	case !a.snap.GuardsEvictions() || z.Unnumbered:
		return NotInScope
	case !pod.Ready:
		return Allowed // It is already down.
	}
	if refusal := denyIfRulesUnusable(a.snap, z.Name); refusal != nil {
		return Undecided(refusal)
	}
	if refusal := cmp.Or(a.denyIfKubernetesRolls(z), a.denyByOwnBudget(z, pod)); refusal != nil {
		return RetryLater(refusal)
	}
	return Allowed
}

// denyIfRulesUnusable refuses a disruption of the zone while it is unclear what its RolloutGroup asks for.
func denyIfRulesUnusable(snap *group.Snapshot, zone string) *reason.Reason {
	switch {
	case snap.RulesUnknown():
		return reason.New(reason.BudgetsUnreadable, zone, rolloutgroup.Resource.Resource,
			blockedPrefix+"the group's %s cannot be read: %v", rolloutgroup.Kind, snap.RolloutGroupsErr)
	case snap.Rules().Err != nil:
		return reason.New(reason.InvalidRolloutGroup, zone, snap.RolloutGroup.String(),
			blockedPrefix+"%s is invalid: %v", snap.RolloutGroup, snap.Rules().Err)
	case len(snap.Contested) > 0:
		w := snap.Contested[0]
		return reason.New(reason.InvalidRolloutGroup, zone, workload.Object(w.Name),
			blockedPrefix+"the groups %s select %s, which can be in only one; "+
				"narrow a selector, or correct its label %s",
			display.Truncate(strings.Join(w.ClaimedBy, " and ")), workload.Describe(w.Name), settings.KeyGroup)
	}
	return nil
}

// denyIfKubernetesRolls refuses while the StatefulSet controller restarts pods, since it asks nobody.
func (a *Availability) denyIfKubernetesRolls(z *group.Zone) *reason.Reason {
	for _, other := range a.snap.Present() {
		unseenChange := !other.OnDelete && !other.StatusCurrent && a.cause != ledger.Downscale
		if unseenChange || slices.ContainsFunc(other.WantedPods(), other.KubernetesRolls) {
			return reason.New(reason.NotOnDelete, z.Name, "spec.updateStrategy",
				"Kubernetes is restarting the pods of %s itself, outside the budget of %s; "+
					"wait for that, and set its spec.updateStrategy.type to OnDelete", other.Name, a.snap.RolloutGroup)
		}
	}
	return nil
}

// denyByOwnBudget is the rule for a pod that is Ready. It is the same for restarts, evictions, deletes and downscales.
func (a *Availability) denyByOwnBudget(z *group.Zone, pod *workload.Pod) *reason.Reason {
	rules := a.snap.Rules()
	if !rules.OwnBudget() {
		return nil
	}
	census := a.Census()
	isOther := func(other downPod) bool { return other.Pod != pod.Name }
	others := census.downWhere(isOther)
	if rules.TopologyKey != "" {
		if refusal := cmp.Or(a.denyIfOtherTopologyZoneDown(z, pod), a.DenyIfAtLimit(z, pod)); refusal != nil {
			return refusal
		}
	}
	if !rules.Quorum {
		return nil
	}
	staying := census.Up
	if !a.Down(z, pod) {
		staying--
	}
	if census.CanKeepMajority() && staying < census.Majority() {
		// A downscale disregards the pods that are to leave and are down, but they are voters all the same.
		leaving := AvailabilityOf(a.snap, ledger.Eviction, a.now).Census().downWhere(isOther)
		return cmp.Or(others, census.removed, leaving).Reason(reason.QuorumAtRisk, z.Name,
			fmt.Sprintf("%s keeps %d of its %d voters up, and only %d would stay up",
				a.snap.RolloutGroup, census.Majority(), census.Voters, staying))
	}
	if others.Count > 0 && (rules.TopologyKey == "" || !census.CanKeepMajority()) {
		return others.Reason(reason.QuorumAtRisk, z.Name, a.snap.RolloutGroup.String()+" lets one pod be down at a time")
	}
	return nil
}

func (a *Availability) denyIfOtherTopologyZoneDown(z *group.Zone, pod *workload.Pod) *reason.Reason {
	census, own := a.Census(), a.snap.TopologyZone(z, pod.Ordinal)
	elsewhere := func(other downPod) bool { return other.Pod != pod.Name && (own == "" || other.topologyZone != own) }
	outage := census.downWhere(elsewhere)
	if outage.Count == 0 {
		return nil
	}
	i := slices.IndexFunc(census.down, func(other downPod) bool { return other.Pod == outage.Pod })
	where := "zone " + display.Printable(census.down[i].topologyZone) + " has a pod down"
	if census.down[i].topologyZone == "" {
		where = "a pod is down whose zone is unknown"
	} else if own == "" {
		where = "the zone of pod " + pod.Name + " is unknown"
	}
	return outage.Reason(reason.OtherZoneDown, z.Name,
		fmt.Sprintf("%s lets one zone be down at a time, and %s", a.snap.RolloutGroup, where))
}

// Limit returns how many pods of a workload may be down at once. Under a topologyKey the default is a whole topology
// zone. But until a pod is up on the new revision, that gets only one pod, apart from those that fail to catch up.
func (a *Availability) Limit(z *group.Zone) int {
	if a.snap.Rules().TopologyKey == "" || z.MaxUnavailableSet {
		return z.MaxUnavailable.Of(z.Replicas)
	}
	if a.cause != ledger.Restart {
		return max(1, z.Replicas)
	}
	lagging := 0
	for _, pod := range z.WantedPods() {
		if !z.Outdated(pod) && !a.Down(z, pod) {
			return z.Replicas
		}
		if z.Outdated(pod) && a.snap.Lags(z, pod) {
			lagging++
		}
	}
	return max(1, lagging)
}

// Advisories returns what a person should know of the group's own budget, although it blocks nothing by itself.
func Advisories(snap *group.Snapshot, now time.Time) (reasons []*reason.Reason) {
	rules := snap.Rules()
	if !rules.OwnBudget() {
		return nil
	}
	census := AvailabilityOf(snap, ledger.Eviction, now).Census()
	if rules.Quorum && census.Voters > 0 && !census.CanKeepMajority() {
		reasons = append(reasons, reason.New(reason.NoMajorityPossible, snap.Zones[0].Name, snap.RolloutGroup.String(),
			"a group of %d cannot keep a majority while a pod is down; its pods go down one at a time all the same",
			census.Voters))
	}
	if census.removed.Count > 0 {
		reasons = append(reasons, census.removed.Reason(reason.VoterRemoved, census.removed.Zone,
			fmt.Sprintf("%s counts %d voters", snap.RolloutGroup, census.Voters)))
	}
	for _, z := range snap.Numbered().Zones {
		unplaced := func(pod *workload.Pod) bool { return pod.Node != "" && snap.TopologyZone(z, pod.Ordinal) == "" }
		if i := slices.IndexFunc(z.Pods, unplaced); i >= 0 && rules.TopologyKey != "" {
			reasons = append(reasons, reason.New(reason.ZoneUnknown, z.Name, "node/"+z.Pods[i].Node,
				"the label %s of node %s is missing or cannot be read, so pod %s blocks every zone while it is down",
				rules.TopologyKey, z.Pods[i].Node, z.Pods[i].Name))
		}
	}
	for _, why := range reasons {
		why.Advisory = true
	}
	return reasons
}
