package simulation

import (
	"math"
	"time"
)

// ReservedAsAsked is the rule on the reserved ordinals of a Kruise zone. A write of them that removes a pod has to keep
// all the rules of a downscale too.
const ReservedAsAsked Rule = "ordinals are reserved and released only as asked"

// checkReserving runs on Echelon's own writes.
func (w *world) checkReserving(r *scaleRequest) {
	z, next := r.zone, r.next().reserved
	changed := z.set.reserved ^ next
	if changed != 0 && (z.set.desiredReserved == "" || (parseOrdinals(z.set.desiredReserved)^next)&changed != 0) {
		w.violate(ReservedAsAsked, "%s goes from %s to %s, and its annotation has '%s'",
			z.name, z.set.ordinals, r.next(), z.set.desiredReserved)
	}
	leaving, since := z.removedBy(r.next()), r.sent.Add(-longestDownscale)
	if changed != 0 && len(leaving) > 1 {
		w.violate(ReservedAsAsked, "%s loses %d pods in one step towards its annotation", z.name, len(leaving))
	}
	for _, s := range leaving {
		if z.kind == kruiseSet && !z.targets.ever(since, func(t target) bool { return t.known && !t.has(s.ordinal) }) {
			w.violate(ReservedAsAsked, "%s leaves, and every target since %s has it", s.name, w.formatTime(since))
		}
	}
}

// checkReserved runs just before the operator removes the annotation desired-reserve-ordinals.
func (w *world) checkReserved(z *zone) {
	if wish := z.set.desiredReserved; wish != "" && parseOrdinals(wish) != z.set.reserved {
		w.violate(ReservedAsAsked, "%s loses its wish for %s, and has %s", z.name, wish, z.set.ordinals)
	}
}

// The pods of a Deployment have no names to go by, so its checks count them.

func (pods podStates) up() (n int) {
	for _, p := range pods {
		if p.up {
			n++
		}
	}
	return n
}

// shortfalls returns the fewest and the most pods that a reader could have found a Deployment to lack from a time on.
// They are negative for pods to spare.
func (z *zone) shortfalls(since time.Time) (least, most int) {
	least, most = math.MaxInt, math.MinInt
	z.maybe(since, func(spec specState, pods podStates) bool {
		least, most = min(least, spec.replicas-pods.up()), max(most, spec.replicas-pods.up())
		return false
	})
	return least, most
}

// observeShortfall takes every pod that a Deployment regains for the replacement of an evicted one.
func (z *zone) observeShortfall(shortfall int) {
	z.evicted = max(0, z.evicted-max(0, z.shortfall-shortfall))
	z.shortfall = shortfall
}

// knownShortfall is how many missing pods of a Deployment a decision has to allow for.
func (z *zone) knownShortfall(d decision) int {
	least, _ := z.shortfalls(d.began)
	if z.wasAway(d.began) {
		return 0
	}
	return max(least, z.evicted)
}

// checkDeployments runs just before a decision takes a pod of another zone down.
func (w *world) checkDeployments(d decision, victim *slot) {
	for _, z := range w.zones {
		if z.numbered() || z == victim.zone || !w.covered(z) || !w.covered(victim.zone) {
			continue
		}
		// No downscale waits for a pod that is not Ready and was asked to leave.
		excused := (d.cause == downscale || d.cause == decommission) && z.maybe(d.began,
			func(_ specState, pods podStates) bool { return z.askedAtMost(pods.up()) })
		if short := z.knownShortfall(d); short > 0 && !excused {
			w.violate(OneZone, "%s, decided from %s on, takes %s down while %s lacks %d of its pods",
				d.cause, w.formatTime(d.began), victim.name, z.name, short)
		}
	}
}

// checkDeploymentEviction runs just before a pod of a Deployment is evicted. A pod that it has to spare costs nothing.
func (w *world) checkDeploymentEviction(d decision, victim *slot) {
	z := victim.zone
	wasDown := z.states.ever(d.began, func(pods podStates) bool { return !pods[victim.ordinal].up })
	if least, _ := z.shortfalls(d.began); least < 0 || wasDown || z.wasAway(d.began) {
		return
	}
	w.tally["evicts a pod that a Deployment needs"]++
	w.checkOtherZones(d, victim)
	if short := z.knownShortfall(d); short >= w.allowance {
		w.violate(WithinBudget, "an eviction, decided from %s on, takes %s down while %s lacks %d of its pods",
			w.formatTime(d.began), victim.name, z.name, short)
	}
	z.evicted++
}

// checkDeploymentShrinks runs on Echelon's own downscale of a Deployment. Pods that never started leave without waiting
// for anything, so it requires something only if all were up.
func (w *world) checkDeploymentShrinks(r *scaleRequest) {
	z, began := r.zone, planned(r)
	w.tally["scales a Deployment down"]++
	if _, most := z.shortfalls(began); most > 0 {
		return
	}
	if w.downStep > 0 && r.to < z.set.replicas-w.downStep {
		w.violate(InSteps, "%s shrinks from %d to %d", z.name, z.set.replicas, r.to)
	}
	w.checkPause(z, began)
}
