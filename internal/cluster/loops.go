package cluster

import (
	"maps"
	"slices"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/workload"
)

// LoopsIn returns the value of Snapshot.Loops. It finds the loops that pass through a reference, in any group.
func (idx *Index) LoopsIn(snap *group.Snapshot) (loops map[string][]string) {
	for _, z := range snap.Zones {
		chain := []string{z.Name}
		for next := idx.referenceOf(z.Workload); next != nil; next = idx.countSourceOf(next) {
			repeats := slices.Contains(chain, next.Name)
			chain = append(chain, next.Name)
			if next.Name == z.Name {
				if loops == nil {
					loops = map[string][]string{}
				}
				loops[z.Name] = chain
			}
			if repeats {
				break
			}
		}
	}
	return loops
}

// referenceOf returns the workload that another one mirrors, or nil.
func (idx *Index) referenceOf(w *workload.Workload) *workload.Workload {
	if w.Mirror.IsZero() || w.Force != nil {
		return nil
	}
	for resource := range idx.kinds {
		other := idx.workloads[workload.ZoneName(resource, w.Mirror.Name)]
		if other != nil && other.AsReference() == w.Mirror.Canonical() {
			return other
		}
	}
	return nil
}

func (idx *Index) countSourceOf(w *workload.Workload) *workload.Workload {
	if w.Leader == "" || w.Force != nil {
		return idx.referenceOf(w)
	}
	for _, name := range slices.Sorted(maps.Keys(idx.groups[group.KeyOf(w)])) {
		if other := idx.workloads[name]; other != w && other.IsNamed(w.Leader) {
			return other
		}
	}
	return nil
}
