package simulation

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	"echelon.dev/echelon/internal/rolloutgroup"
)

// TrulyReady is the rule on the status of a RolloutGroup.
const TrulyReady Rule = "a RolloutGroup is Ready only while no pod is outdated"

func (w *world) groupIsReady() bool {
	return meta.IsStatusConditionTrue(w.groupObject.Status.Conditions, rolloutgroup.ConditionReady)
}

// checkReady runs after each write of the status. The writer has seen every change from before viewFrom.
func (w *world) checkReady(viewFrom time.Time) {
	if !w.groupIsReady() {
		return
	}
	for _, z := range w.zones {
		if !z.maybe(viewFrom, func(spec specState, pods podStates) bool {
			return !slices.ContainsFunc(pods[:spec.replicas], func(p podState) bool {
				return p.revision != 0 && p.revision != spec.template
			})
		}) {
			w.violate(TrulyReady, "Ready is written, and %s has had an outdated pod since %s", z.name, w.formatTime(viewFrom))
		}
	}
}

// groupNotAtRest says what a group with a RolloutGroup still lacks once its pods are all in place, if anything.
func (w *world) groupNotAtRest() *Violation {
	if !w.rolloutGroup {
		return nil
	}
	for _, z := range w.zones {
		switch {
		case !z.managed() && (z.writing || z.set.replicas != z.wish):
			return broken(Converges, "%s has %d replicas, and a person has asked for %d", z.name, z.set.replicas, z.wish)
		case z.set.desired != "":
			return broken(Converges, "%s keeps a wish for %s replicas", z.name, z.set.desired)
		}
	}
	if !w.groupIsReady() {
		return broken(Converges, "the RolloutGroup is not Ready: %+v", w.groupObject.Status.Conditions)
	}
	return nil
}
