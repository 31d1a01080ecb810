package mirror

import (
	"fmt"
	"slices"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/settings"
)

// reserve plans the next step towards the ordinals in the annotation desired-reserve-ordinals. All the pods that are to
// be retired serve their delay together, and leave one at a time. So do those that make room for returning ordinals.
func (pl *planner) reserve() {
	z, target := pl.z, pl.target.Replicas
	retires := z.Retires(z.NextToLeave())
	if !retires && target < z.Replicas {
		pl.scaleDown()
		return
	}
	final, next := z.Staying(target), z.NextReserveStep(target)
	planned := len(pl.plan.Upscales)
	if target > z.Replicas {
		pl.scaleUp(z.GrownTo(nextCount(pl.Snapshot, z, target)))
	} else if !z.LosesPodsTo(next) {
		pl.scaleUp(next)
	}
	// An upscale does not wait for a delay. Nor does the removal wait for an upscale, which the leaving pod may hold up.
	if len(pl.plan.Upscales) > planned || !z.LosesPodsTo(next) {
		pl.keepInService(final, next)
		return
	}
	kept := final
	if retires {
		kept = z.AfterRetiring(z.Replicas) // The rest of a downscale follows in its own steps.
	}
	leaving, refusal := budget.Leaving(pl.Snapshot, z, pl.stepTo(kept).Downscale())
	if refusal != nil {
		pl.cannotScaleDown(refusal, final, next)
		return
	}
	pl.inTheWay = pl.belowMissing(leaving)
	pl.keepInService(final, next)
	if !slices.Contains(leaving, z.NextToLeave()) { // It never started, or was forgotten.
		if pl.mayWrite() {
			pl.addDownscale(next, nil)
		}
		return
	}
	if z.Delay > 0 && pl.delay(leaving) == z.NextToLeave() {
		return
	}
	pl.delayOver = z.Delay > 0
	pl.remove(next, leaving)
}

// removesNext reports whether the target or the desired reserved ordinals ask for a pod to be removed now.
func removesNext(z *group.Zone, target Target) bool {
	if z.AwaitsReserving() {
		return target.Known && z.LosesPodsTo(z.NextReserveStep(target.Replicas))
	}
	return target.Known && target.Replicas < z.Replicas
}

// wishFor turns an edit of the reserved ordinals that Echelon holds back into a wish, which Echelon then carries out.
// It reports false for any other write.
func wishFor(z *group.Zone, write Write) (WriteDecision, bool) {
	if !write.Reserves || write.Shift != 0 || !z.CanReserve || z.NoDownscale {
		return WriteDecision{}, false
	}
	warning := fmt.Sprintf("Echelon keeps %s at %s for now, and changes spec.reserveOrdinals one pod at a time, "+
		"by its rules; the annotation %s holds the new value until then, and removing it cancels the change",
		z.Name, z.DescribeOrdinals(), settings.KeyDesiredReserved)
	if write.To != z.Replicas {
		warning += fmt.Sprintf("; the count of %d is not taken from this write", write.To)
	}
	return WriteDecision{Keep: true, ReserveWish: write.Reserved.String(), Warning: warning}, true
}
