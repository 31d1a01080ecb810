package cluster

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/workload"
	"echelon.dev/echelon/internal/zpdb"
)

// formerWorkload is a StatefulSet as it was before it was deleted or changed its group.
type formerWorkload struct {
	*workload.Workload
	at time.Time
	// final is true if a watch delivered this as the last state of a deleted StatefulSet.
	final bool
}

// formerRetention is how long the cache keeps a formerWorkload. TrackAbsentZones extends that while a ledger lists
// the zone as deleted.
const formerRetention = 10 * time.Minute

func (idx *Index) remember(w *workload.Workload, final bool) {
	now := time.Now()
	if now.Sub(idx.pruned) > formerRetention {
		idx.pruned = now
		maps.DeleteFunc(idx.former, func(_ string, f formerWorkload) bool { return now.Sub(f.at) > formerRetention })
	}
	idx.noteKind(w)
	idx.former[w.Name] = formerWorkload{w, now, final}
}

// addAbsent adds the zones that a ledger lists and that the snapshot lacks.
func (idx *Index) addAbsent(snap *group.Snapshot, members []ledger.Member) {
	for _, m := range members {
		if !m.IsLocal() || m.IsPlaceholder() || snap.Zone(m.Zone()) != nil {
			continue
		}
		selected := func(b *zpdb.Budget) bool { return b.Selector.Selects(m.Labels) }
		present := func(z *group.Zone) bool { return z.Name == m.Zone() }
		switch {
		case !m.Outside && m.Forgotten:
			snap.ForgottenZones = append(snap.ForgottenZones, idx.absentZone(snap.Namespace, m))
		case !m.Outside:
			snap.Absent = append(snap.Absent, idx.absentZone(snap.Namespace, m))
		case !m.Forgotten && slices.ContainsFunc(snap.Budgets, selected) && !slices.ContainsFunc(snap.Outside, present):
			snap.Outside = append(snap.Outside, idx.absentZone(snap.Namespace, m))
		}
	}
}

// absentZone builds an absent zone from a ledger's entry. The zone has the labels and the settings that it had in the
// group.
func (idx *Index) absentZone(namespace string, m ledger.Member) *group.Zone {
	z := &group.Zone{Workload: m.StandIn(namespace), Absence: ledger.Deleted}
	if w := idx.workloads[m.Zone()]; w != nil {
		current := idx.zone(m.Zone())
		z.Absence, z.Pods, z.Unowned = ledger.Relabelled, current.Pods, current.Unowned
		z.UID, z.Generation, z.Deleting, z.Marker = w.UID, w.Generation, w.Deleting, w.Marker
		z.Selector, z.Ordinals = w.Selector, w.Ordinals
		return z
	}
	if last := idx.former[m.Zone()]; last.final && last.UID == m.UID {
		z.Ordinals = last.Ordinals // The ledger may have missed the last change.
	}
	if !z.Unnumbered {
		z.Pods = idx.podsNamedAfter(m.Zone())
	}
	return z
}

// addAbsentSharers keeps the share of a deleted zone, so that the others do not grow while it is being recreated.
func addAbsentSharers(snap *group.Snapshot) {
	for _, z := range snap.RelevantAbsent() {
		ref := z.Mirror.Canonical()
		if sharers := snap.Sharers[ref]; z.Absence == ledger.Deleted && z.Shares() && len(sharers) > 0 {
			snap.Sharers[ref] = slices.SortedFunc(slices.Values(append(sharers, z.Workload)), byWorkloadName)
		}
	}
}

// Selected returns the groups that may count an orphaned pod: the group that its zone was in, and the groups under a
// budget that selects the pod.
func (c *Cache) Selected(pod *workload.Pod) []group.Key {
	c.mu.RLock()
	defer c.mu.RUnlock()
	idx := c.read(pod.Namespace)
	keys := idx.appendBudgetPeers(nil, pod.Labels, group.Key{})
	for _, zone := range idx.zonesNaming(pod.Name) {
		if former, known := idx.former[zone]; known {
			keys = append(keys, group.KeyOf(former.Workload))
		}
	}
	slices.SortFunc(keys, func(a, b group.Key) int { return cmp.Compare(a.Name, b.Name) })
	return slices.Compact(keys)
}

// TrackAbsentZones records the zones that a ledger lists as deleted. This process may have started after their
// deletion, and still has to know their group. It reconciles that group when their pods change, and finds their records
// there if they come back in another group.
func (c *Cache) TrackAbsentZones(absent []*group.Zone) {
	for _, z := range absent {
		if z.Absence != ledger.Deleted || z.IsRemote() {
			continue
		}
		c.edit(z.Namespace, func(idx *Index) []group.Key {
			former := idx.former[z.Name]
			idx.remember(cmp.Or(former.Workload, z.Workload), former.final)
			return nil
		})
	}
}
