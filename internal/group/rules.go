package group

import (
	"errors"
	"slices"

	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/rolloutgroup"
	"echelon.dev/echelon/internal/workload"
)

var noRules = &rolloutgroup.Rules{}

// Rules returns what the group's RolloutGroup asks for. Without one, nothing is set.
func (snap *Snapshot) Rules() *rolloutgroup.Rules {
	if snap.RolloutGroup == nil {
		return noRules
	}
	return snap.RolloutGroup.Rules
}

// RulesUnknown reports whether the group may have a RolloutGroup that cannot be read. Without the permission to read
// any, that is assumed only of a group that had one before.
func (snap *Snapshot) RulesUnknown() bool {
	if errors.Is(snap.RolloutGroupsErr, reason.ErrForbidden) {
		return slices.ContainsFunc(snap.Ledger.Members, func(m ledger.Member) bool { return m.HasRolloutGroup })
	}
	return snap.RolloutGroupsErr != nil
}

// GuardsEvictions reports whether a RolloutGroup has, or may have, a say in the eviction of the group's pods.
func (snap *Snapshot) GuardsEvictions() bool {
	return snap.Rules().GuardsEvictions() || len(snap.Contested) > 0 || snap.RulesUnknown()
}

// TopologyZone returns the topology zone of the pod with that ordinal, or "" if that is unknown. A pod that is missing
// or has no node counts in the zone in which it last had one.
func (snap *Snapshot) TopologyZone(z *Zone, ordinal int) string {
	key, pod := snap.Rules().TopologyKey, z.AnyPod(ordinal)
	if key == "" {
		return ""
	}
	if z.IsRemote() { // Two clusters' topology zones are never the same one, whatever their names.
		return z.Cluster() + ":" + snap.Ledger.Zones[z.Name].Placement[ordinal]
	}
	if pod == nil || pod.Node == "" {
		return snap.Ledger.Zones[z.Name].Placement[ordinal]
	}
	if zone, known := snap.NodeZones[pod.Node]; known {
		return zone
	}
	return pod.Labels.Get(key) // From 1.35, Kubernetes copies a node's zone and region to its pods.
}

// AwaitsCaughtUp reports whether the pod has yet to pass the check caughtUp since it last came up. A pod whose
// StatefulSet is deleted keeps its last answer, and is asked again when that is back.
func (snap *Snapshot) AwaitsCaughtUp(z *Zone, pod *workload.Pod) bool {
	present := z.Absence == "" && (z.IsRemote() || snap.Zone(z.Name) != nil)
	deleted := z.Absence == ledger.Deleted && ZoneNamed(snap.Absent, z.Name) != nil
	return snap.Rules().CaughtUp != nil && !z.Unnumbered && (present || deleted) &&
		snap.Ledger.Zones[z.Name].CaughtUp[pod.Ordinal] != ledger.CheckedOf(pod, true)
}

// Lags reports whether the pod has been asked the check caughtUp since it last came up, and has yet to pass it.
func (snap *Snapshot) Lags(z *Zone, pod *workload.Pod) bool {
	return snap.Rules().CaughtUp != nil && snap.Ledger.Zones[z.Name].CaughtUp[pod.Ordinal] == ledger.CheckedOf(pod, false)
}

// Leads reports whether the pod said that it leads when a rollout last asked it.
func (snap *Snapshot) Leads(pod *workload.Pod) bool {
	return slices.Contains(snap.Ledger.Leaders, pod.UID)
}

// GoesLast reports whether the pod restarts after the group's others: it leads, or rollout-last selects it.
func (snap *Snapshot) GoesLast(z *Zone, pod *workload.Pod) bool {
	return snap.Leads(pod) || (z.Last != nil && z.Last.Matches(pod.Labels))
}

// IsRemovedVoter reports whether the ordinal has left a quorum, and still counts as a voter that is down.
func (snap *Snapshot) IsRemovedVoter(z *Zone, ordinal int) bool {
	return slices.Contains(snap.Ledger.Zones[z.Name].RemovedVoters, ordinal)
}
