package mirror

import (
	"fmt"
	"slices"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

// Adopt returns the replica count that a new StatefulSet needs to keep the pods that it adopts and every ordinal
// that its zone had. It returns an error if no count does that. The ordinals are those of the pods that it selects.
func Adopt(w *workload.Workload, ordinals []int, snap *group.Snapshot) (int, error) {
	// The cache may still have the predecessor among the group's zones.
	predecessors := slices.DeleteFunc(slices.Concat(snap.Zones, snap.Absent, snap.ForgottenZones),
		func(z *group.Zone) bool {
			return z.Name != w.Name
		})
	for _, z := range predecessors {
		for _, pod := range slices.Concat(z.Pods, z.Unowned) {
			// After a change of the selector, the new StatefulSet adopts these pods as soon as someone labels them.
			if pod.Orphan && !pod.Terminating && z.Selector.Selects(pod.Labels) {
				ordinals = append(slices.Clip(ordinals), pod.Ordinal)
			}
		}
	}
	if len(ordinals) == 0 {
		return w.Replicas, nil
	}
	lowest, highest := slices.Min(ordinals), slices.Max(ordinals)
	if lowest < w.Start {
		return 0, fmt.Errorf("it would adopt pod %s and remove it unprepared, as spec.ordinals.start is %d; set that to %d",
			w.PodName(lowest), w.Start, lowest)
	}
	if i := slices.IndexFunc(ordinals, w.Reserved.Has); i >= 0 {
		return 0, fmt.Errorf("it would adopt pod %s and remove it unprepared, as spec.reserveOrdinals lists it; "+
			"create it without that ordinal reserved, and reserve it afterwards", w.PodName(ordinals[i]))
	}
	for _, z := range predecessors {
		highest = max(highest, z.Highest())
		if z.Start < w.Start && z.Replicas > 0 && !slices.Contains(snap.ForgottenZones, z) {
			return 0, fmt.Errorf("it would drop %s, which the zone had, as spec.ordinals.start is %d; "+
				"set that to %d, or run kubectl echelon forget zone/%s first",
				w.PodName(z.Start), w.Start, z.Start, w.Name)
		}
	}
	replicas := max(w.Replicas, w.CountKeeping(highest))
	if replicas > max(w.Replicas, settings.MaxReplicas) {
		return 0, fmt.Errorf("it would take %d replicas to keep pod %s, and the limit is %d; "+
			"correct spec.ordinals.start, or delete the pod first",
			replicas, w.PodName(highest), settings.MaxReplicas)
	}
	return replicas, nil
}
