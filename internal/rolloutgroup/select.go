package rolloutgroup

import (
	"cmp"
	"slices"

	"echelon.dev/echelon/internal/workload"
)

// Groups holds the RolloutGroups of a namespace, by name.
type Groups map[string]*Group

// Selects reports whether the group's selector or the workload's own label rollout-group puts it in the group.
func (g *Group) Selects(w *workload.Workload) bool {
	stored := w.Stored()
	return stored.Group == g.Name || (g.Selector != nil && g.Selector.Matches(stored.Labels))
}

// Apply returns the workload with the group and the defaults that its RolloutGroup gives it. A workload that several
// groups claim is in the one that its label names, or else in the oldest, so that a new group does not move it.
func (groups Groups) Apply(w *workload.Workload) *workload.Workload {
	stored := w.Stored()
	var selecting []*Group
	for _, g := range groups {
		if g.Name != stored.Group && g.Selects(stored) {
			selecting = append(selecting, g)
		}
	}
	if len(selecting) == 0 && groups[stored.Group] == nil {
		return stored
	}
	slices.SortFunc(selecting, func(a, b *Group) int {
		return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.Name, b.Name))
	})
	var names []string
	if stored.Group != "" {
		names = append(names, stored.Group)
	}
	for _, g := range selecting {
		names = append(names, g.Name)
	}
	var defaults workload.Defaults
	if g := groups[names[0]]; g != nil {
		defaults = g.Defaults
	}
	applied := stored.With(defaults)
	if len(names) > 1 {
		applied.ClaimedBy = names
	}
	return applied
}
