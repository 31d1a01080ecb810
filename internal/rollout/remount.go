package rollout

import (
	"slices"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/workload"
)

// MayRestart reports whether a rollout ever restarts the pod if it is among Input.Remounts.
func MayRestart(snap *group.Snapshot, z *group.Zone, pod *workload.Pod) bool {
	rollsItself := func(z *group.Zone) bool { return !z.OnDelete }
	return !snap.Ungrouped && !slices.ContainsFunc(snap.Numbered().Zones, rollsItself) &&
		(!z.Outdated(pod) || !z.Wants(pod.Ordinal) || z.NeedsUpdate(pod))
}

// markRemounts makes the pods that have to mount a volume anew need an update, whatever their revision is.
func (pl *planner) markRemounts() {
	if len(pl.Remounts) == 0 {
		return
	}
	pl.Snapshot.Zones = slices.Clone(pl.Snapshot.Zones)
	for i, z := range pl.Snapshot.Zones {
		marked := *z
		marked.Remounts = pl.Remounts
		pl.Snapshot.Zones[i] = &marked
	}
}
