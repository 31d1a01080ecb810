package deadends

import (
	"cmp"
)

// The checks in this file read only the model, and nothing that Echelon has worked out.

// checkTakeDown checks that a pod that serves goes only while the pods that stay in the other zones are up. Under a
// partition budget, an eviction has to spare only the other copies of its data partition. A pod outside
// spec.replicas was checked when it was removed from there.
func (w *world) checkTakeDown(p *pod, cause string, samePartition bool) {
	if w.group != nil {
		w.checkOwnBudget(p, cause)
		return
	}
	if !p.up() || !p.set.Wants(p.ordinal) {
		return
	}
	for _, other := range w.sets {
		for ordinal := range w.staying(other) {
			if other != p.set && !other.pod(ordinal).up() && (!samePartition || ordinal == p.ordinal) {
				w.reportUnsafe(p.name(), cause+" takes a serving pod down while another zone is down")
			}
		}
	}
}

// staying is how many of a zone's ordinals are not to leave.
func (w *world) staying(set *statefulSet) int { return min(set.Replicas, w.kept(set.index)) }

// checkDownscale checks a write of the replicas, before it is stored.
func (w *world) checkDownscale(set *statefulSet, replicas int) {
	if replicas < w.staying(set) {
		w.reportUnsafe(set.Name, "a downscale goes below the target")
	}
	for ordinal := replicas; ordinal < set.Replicas; ordinal++ {
		leaving := set.ordinals[ordinal]
		// Only prepare-downscale and the group's own budget make a downscale wait for other pods. A decommission was
		// checked when it began.
		if (set.Prepare || w.group != nil) && set.DecommissionURL == "" {
			w.checkTakeDown(leaving.pod, "a downscale", false)
		}
		if leaving.hasData && !leaving.givenUp && !w.mayLeave(set, leaving.pod) {
			w.reportUnsafe(set.PodName(ordinal), "a pod with data leaves unprepared")
		}
	}
}

// mayLeave reports whether a pod, which may be missing, has been through every preparation that its zone asks for.
func (w *world) mayLeave(set *statefulSet, p *pod) bool {
	if p == nil {
		p = &pod{}
	}
	return (!set.Prepare || p.prepared) && (set.Delay == 0 || w.waited(p.delayBegan)) &&
		(set.DecommissionURL == "" || w.waited(p.decommissionBegan))
}

func (w *world) reportUnsafe(object, fault string) {
	w.log(object, "UNSAFE: "+fault)
	w.unsafe = cmp.Or(w.unsafe, fault)
}
