// Package group holds what the planners work on: a snapshot of a group, with its zones, budgets and ledgers. It
// decides nothing and does no I/O.
package group

import (
	"slices"
	"time"

	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/rolloutgroup"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
	"echelon.dev/echelon/internal/zpdb"
)

// Snapshot is a group at one moment, with everything that affects whether its pods may be taken down.
type Snapshot struct {
	Key
	Span Span
	// Zones holds the zones of this cluster, in name order. Only these are changed or called.
	Zones []*Zone
	// Remote holds the zones of the other clusters that can be read.
	Remote []*Zone
	// Absent holds the zones that the ledger lists and that have left the group. They count until they are forgotten.
	Absent []*Zone
	// ForgottenZones holds the absent zones that no longer count, but whose pause between zones or soak may still apply.
	ForgottenZones []*Zone
	// Outside holds the zones of other groups that the budgets select, or selected until those zones became absent.
	Outside []*Zone
	// Sharers holds, for each reference that a zone has a share of, all the workloads of the namespace that have a
	// share of it, in name order. The keys are in the form that Ref.Canonical returns.
	Sharers map[settings.Ref][]*workload.Workload
	// Mirrors holds, under the same keys, the workloads that mirror a zone's reference from other clusters, or under
	// another name for its cluster.
	Mirrors map[settings.Ref][]*workload.Workload
	// Loops holds, by zone, the chain of workloads through which the zone takes its count from itself.
	Loops map[string][]string
	// Arrived is when the API server's answers to the list requests arrived. It is zero for a snapshot from the cache.
	Arrived time.Time

	// Budgets select the group's workloads or pods. They are in name order.
	Budgets []*zpdb.Budget
	// Invalid holds the budgets that select them too, but do not parse and are ignored.
	Invalid []zpdb.Invalid
	// BudgetsErr is why budgets, which may exist, cannot be read.
	BudgetsErr error

	// RolloutGroup is the object that is named after the group, or nil.
	RolloutGroup *rolloutgroup.Group
	// RolloutGroupsErr is why RolloutGroups, which may exist, cannot be read.
	RolloutGroupsErr error
	// Contested holds the workloads that both this group and another one claim, in name order.
	Contested []*workload.Workload
	// NodeZones holds the value of the topologyKey for each known node of the group's pods. It is "" for a node that
	// lacks the label.
	NodeZones map[string]string

	Ledger ledger.Ledger
	// Shared holds the ledger of each budget that selects an Outside zone, by the budget's name.
	Shared map[string]ledger.Ledger
	// LedgerErr is why a ledger cannot be used. Nothing may go down then.
	LedgerErr error
	// Durable means that a ConfigMap holds the group's ledger.
	Durable bool
	// FormerLedger is what this process last read of the ledger that the group has Moved from, or nil.
	FormerLedger *ledger.Ledger
	// Tracker holds the zone tracker's entries, if that is in use.
	Tracker map[string]Tracked

	Liveness Liveness
	// TakingDown holds the pods that were claimed on this snapshot, on the assumption that the other pods are available.
	TakingDown workload.Pods
	// ReliesOnPods means that something else was decided on the same assumption: a quorum gets a new voter, a pod that
	// serves is resized, or another cluster is told that this cluster's pods are available.
	ReliesOnPods bool
}

// Tracked is a zone's entry in the zone tracker.
type Tracked struct {
	At  time.Time
	Err error
}

// Spanning names the budgets that have a ledger of their own, in the order in which those are written.
func (snap *Snapshot) Spanning() (names []string) {
	for _, b := range snap.Budgets {
		if slices.ContainsFunc(snap.Outside, func(z *Zone) bool { return b.Covers(z.Workload) }) {
			names = append(names, b.Name)
		}
	}
	return names
}

// Covering returns the budgets that select a pod.
func (snap *Snapshot) Covering(pod *workload.Pod) (budgets []*zpdb.Budget) {
	for _, b := range snap.Budgets {
		if b.Selector.Selects(pod.Labels) {
			budgets = append(budgets, b)
		}
	}
	return budgets
}

// Find returns a pod of the group's present zones with its zone, or nils.
func (snap *Snapshot) Find(pod string) (*Zone, *workload.Pod) { return Find(snap.Zones, pod) }

// FindRelevant is like Find, but also searches the absent zones and the zones that share a budget with the group.
func (snap *Snapshot) FindRelevant(pod string) (*Zone, *workload.Pod) {
	return Find(snap.RelevantZones(), pod)
}

// Find returns the zone that a pod is named after, and the pod if that zone owns it. Any other pod is looked for in the
// unnumbered zones.
func Find(zones []*Zone, pod string) (*Zone, *workload.Pod) {
	named := naming(zones, pod)
	if named != nil && named.Pod(workload.OrdinalOf(pod)) != nil {
		return named, named.Pod(workload.OrdinalOf(pod))
	}
	if z, found := findUnnumbered(zones, pod); z != nil {
		return z, found
	}
	return named, nil
}

// FindAny is like Find, but also returns a pod that its zone has yet to adopt. Such a pod is not gone.
func FindAny(zones []*Zone, pod string) (*Zone, *workload.Pod) {
	if z := naming(zones, pod); z != nil {
		return z, z.AnyPod(workload.OrdinalOf(pod))
	}
	return findUnnumbered(zones, pod)
}

// naming returns the zone that a pod is named after, or nil. If zones of two kinds have that name, it prefers the one
// that has the pod, and then the one that asks for it.
func naming(zones []*Zone, pod string) (found *Zone) {
	ordinal := workload.OrdinalOf(pod)
	for _, z := range zones {
		if !z.Names(pod) {
			continue
		}
		if z.Pod(ordinal) != nil {
			return z
		}
		if found == nil || (z.Wants(ordinal) && !found.Wants(ordinal)) {
			found = z
		}
	}
	return found
}

func findUnnumbered(zones []*Zone, pod string) (*Zone, *workload.Pod) {
	for _, z := range zones {
		if z.Unnumbered && z.PodNamed(pod) != nil {
			return z, z.PodNamed(pod)
		}
	}
	return nil, nil
}

// ZoneNamed returns the first zone of that name, or nil.
func ZoneNamed(zones []*Zone, name string) *Zone {
	for _, z := range zones {
		if z.Name == name {
			return z
		}
	}
	return nil
}

// RelevantZones returns the zones that count. One that has gone to another group under the same budget is there twice.
func (snap *Snapshot) RelevantZones() []*Zone {
	return slices.Concat(snap.Zones, snap.Remote, snap.Absent, snap.Outside)
}

// Listed returns every zone of the snapshot, the forgotten ones included.
func (snap *Snapshot) Listed() []*Zone { return append(snap.RelevantZones(), snap.ForgottenZones...) }

// CoveredBy returns each zone that a budget selects, once.
func (snap *Snapshot) CoveredBy(b *zpdb.Budget) (zones []*Zone) {
	for _, z := range snap.RelevantZones() {
		if b.Covers(z.Workload) && ZoneNamed(zones, z.Name) == nil {
			zones = append(zones, z)
		}
	}
	return zones
}

// AbsentOrForgotten returns the zones that the ledger lists and that have left the group or its budgets.
func (snap *Snapshot) AbsentOrForgotten() []*Zone {
	outside := slices.DeleteFunc(slices.Clone(snap.Outside), func(z *Zone) bool { return z.Absence == "" })
	return slices.Concat(snap.Absent, snap.ForgottenZones, outside)
}

// RelevantAbsent returns the absent zones that count, including those that share a budget with the group.
func (snap *Snapshot) RelevantAbsent() []*Zone {
	return slices.DeleteFunc(snap.RelevantZones(), func(z *Zone) bool { return z.Absence == "" })
}

// Followers returns the zones that take their count from a zone, directly or through others.
func (snap *Snapshot) Followers(leader *Zone) []*Zone {
	chain := []*Zone{leader}
	for i := 0; i < len(chain); i++ {
		for _, z := range snap.RelevantZones() {
			follows := z.Follows(chain[i].Workload) || (snap.Spans() && snap.namesAsLeader(z, chain[i]))
			if follows && ZoneNamed(chain, z.Name) == nil {
				chain = append(chain, z)
			}
		}
	}
	return chain[1:]
}

// Zone returns the present zone of that name, or nil.
func (snap *Snapshot) Zone(name string) *Zone { return ZoneNamed(snap.Zones, name) }

// Members returns the zones that are in the group, followed by the absent zones.
func (snap *Snapshot) Members() []*Zone { return slices.Concat(snap.Zones, snap.Remote, snap.Absent) }

// LeadersOf returns the present zones that a zone's annotation may name as its leader zone. A bare name means the zone
// itself only if no other has it.
func (snap *Snapshot) LeadersOf(z *Zone) (leaders []*Zone) {
	for _, other := range snap.Present() {
		if snap.namesAsLeader(z, other) {
			leaders = append(leaders, other)
		}
	}
	if len(leaders) > 1 {
		leaders = slices.DeleteFunc(leaders, func(other *Zone) bool { return other.Name == z.Name })
	}
	return leaders
}

func (snap *Snapshot) namesAsLeader(z, other *Zone) bool {
	return z.Leader != "" && other.IsNamed(snap.Span.Viewpoint().Name(z.Leader))
}

// LeaderOf returns a zone's leader zone, or nil if there is not exactly one.
func (snap *Snapshot) LeaderOf(z *Zone) *Zone {
	if leaders := snap.LeadersOf(z); len(leaders) == 1 {
		return leaders[0]
	}
	return nil
}

// Numbered returns the group as restarts, quorums and checks see it. An unnumbered zone counts there only as one of
// another group does: through a budget that selects it. The result may be the snapshot itself.
func (snap *Snapshot) Numbered() *Snapshot {
	unnumbered := func(z *Zone) bool { return z.Unnumbered }
	if !slices.ContainsFunc(snap.Present(), unnumbered) && !slices.ContainsFunc(snap.Absent, unnumbered) {
		return snap
	}
	view := *snap
	view.Zones = slices.DeleteFunc(slices.Clone(snap.Zones), unnumbered)
	view.Remote = slices.DeleteFunc(slices.Clone(snap.Remote), unnumbered)
	view.Absent = slices.DeleteFunc(slices.Clone(snap.Absent), unnumbered)
	for _, z := range snap.Members() {
		if z.Unnumbered && snap.HasBudget(z) {
			view.Outside = append(slices.Clip(view.Outside), z)
		}
	}
	return &view
}

// HasBudget reports whether a ZoneAwarePodDisruptionBudget selects the zone.
func (snap *Snapshot) HasBudget(z *Zone) bool {
	return slices.ContainsFunc(snap.Budgets, func(b *zpdb.Budget) bool { return b.Covers(z.Workload) })
}
