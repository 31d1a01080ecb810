package simulation

import (
	"slices"
	"time"

	"echelon.dev/echelon/internal/ledgerstore"
	"echelon.dev/echelon/internal/settings"
)

// The rules on the settings that stand between a target and the replicas.
const (
	InSteps    Rule = "replicas move in steps, each after the zone has settled"
	OneHandOff Rule = "one pod is decommissioned at a time"
	HandedOff  Rule = "a decommission finishes before its pod leaves"
	CleanedUp  Rule = "older pods clean up in turn after an upscale"
	Owned      Rule = "an enforced count is kept"
	Protected  Rule = "a protected object is not deleted"
)

// checkSteps runs on Echelon's own writes. Pods that never started leave without waiting for anything.
func (w *world) checkSteps(r *scaleRequest) {
	z, began := r.zone, planned(r)
	if w.upStep > 0 && r.to > z.set.replicas+w.upStep {
		w.violate(InSteps, "%s grows from %d to %d", z.name, z.set.replicas, r.to)
	}
	if w.downStep == 0 {
		return
	}
	leaving := 0
	for _, s := range z.removedBy(r.next()) {
		if s.hadData(began) {
			leaving++
		}
	}
	settled := z.states.ever(began, func(pods podStates) bool {
		// Under OrderedReady, the pods of the last step stay until a further step removes a lower pod that is down.
		heldByLower := false
		for i, p := range pods[:len(z.slots)] {
			leavesAnyway := !p.ready && w.leavesAnyway(decision{began: began}, z.slots[i])
			stillLeaving := !z.set.has(i) && p.revision != 0 && !heldByLower
			if !leavesAnyway && ((z.set.has(i) && r.next().has(i) && !p.up) || stillLeaving) {
				return false
			}
			heldByLower = heldByLower || (w.ordered && leavesAnyway && z.set.has(i))
		}
		return true
	})
	if leaving > w.downStep || (leaving > 0 && !settled) {
		w.violate(InSteps, "%s shrinks from %d to %d, settled: %t", z.name, z.set.replicas, r.to, settled)
	}
}

// checkHandOff runs just before a pod begins to hand its data off, which takes it down.
func (w *world) checkHandOff(s *slot, c *call) {
	if !s.wanted() {
		return
	}
	// The first call may come any time after the decision, which cannot be older than the target that asks for it.
	began := s.askedToLeave()
	if began.IsZero() {
		w.violate(AskedFor, "%s is decommissioned, which nobody asked for", s.name)
	}
	for other := range w.slots {
		if other.zone.group == s.zone.group && other.wanted() && other.app.handOff.begun() {
			w.violate(OneHandOff, "%s begins to hand its data off while %s does", s.name, other.name)
		}
	}
	w.checkBudget(decision{cause: decommission, by: c.from, began: began, made: c.sent}, s)
}

func (w *world) checkHandedOff(leaving []*slot, began time.Time) {
	for _, s := range leaving {
		if w.decommission && s.needsPreparation(began) && s.app.handOff.confirmed.IsZero() {
			w.violate(HandedOff, "%s leaves with data from %s", s.name, w.formatTime(s.app.dataSince))
		}
		if s.needsPreparation(began) && s.app.handOff.begun() && s.app.handOff.confirmed.IsZero() {
			w.violate(HandedOff, "%s leaves half way through its decommission", s.name)
		}
	}
}

// checkOwner runs on a person's write that the webhook let through.
func (w *world) checkOwner(r *scaleRequest) {
	z := r.zone
	if !z.managed() || r.reviewed.IsZero() || w.owner == settings.Warn {
		return
	}
	// The verdict on a count that skips no protection may be based on a cache of any age.
	onTheWay := func(n int) bool { return n == r.to || (n > r.to) == (r.to > z.set.replicas) }
	if w.owner == settings.Enforce && r.to != z.set.replicas && !z.asked(time.Time{}, onTheWay) {
		w.violate(Owned, "a person takes %s from %d to %d", z.name, z.set.replicas, r.to)
	}
	if r.to < z.set.replicas && !z.asked(time.Time{}, func(n int) bool { return n <= r.to }) {
		w.violate(Owned, "a person takes %s from %d to %d, which is below every target that it has had",
			z.name, z.set.replicas, r.to)
	}
	if (w.delayOf(z) > 0 || w.decommission) &&
		slices.ContainsFunc(z.removedBy(r.next()), func(s *slot) bool { return s.hadData(r.reviewed) }) {
		w.violate(Owned, "a person takes %s from %s to %s, past its delay or its decommission",
			z.name, z.set.ordinals, r.next())
	}
}

// checkCleanup runs when a pod is asked to clean up.
func (w *world) checkCleanup(s *slot) {
	addedAbove := s.zone.specs.ever(time.Time{}, func(spec specState) bool { return spec.at(spec.replicas-1) > s.ordinal })
	addedBelow := s.zone.slotsWhere(func(other *slot) bool { return other.ordinal < s.ordinal && other.wasReleased() })
	if !addedAbove && len(addedBelow) == 0 {
		w.violate(CleanedUp, "%s is asked to clean up, and no pod was ever added beside it", s.name)
	}
	lower := s.zone.slotsWhere(func(other *slot) bool { return other.ordinal < s.ordinal && !other.wasReserved() })
	if len(lower) > 0 && !lower[len(lower)-1].cleaned {
		w.violate(CleanedUp, "%s is asked to clean up before the pod below it has", s.name)
	}
}

func (s *slot) wasReserved() bool {
	return s.zone.specs.ever(time.Time{}, func(spec specState) bool { return spec.reserved.has(s.ordinal) })
}

// wasReleased reports whether the slot has been both reserved and asked for.
func (s *slot) wasReleased() bool {
	return s.wasReserved() && s.zone.specs.ever(time.Time{}, func(spec specState) bool { return spec.has(s.ordinal) })
}

// uncleaned requires a zone that is larger than it began to have had a cleanup.
func (w *world) uncleaned(z *zone) *Violation {
	if !w.cleanup || !z.grewWatched || !w.ledgerLost.IsZero() || z.set.replicas <= w.size {
		return nil
	}
	for _, s := range z.members() {
		if !s.cleaned && !z.specs.ever(time.Time{}, func(spec specState) bool { return !spec.has(s.ordinal) }) {
			return broken(CleanedUp, "%s never cleans up", s.name)
		}
	}
	return nil
}

// noteGrowth runs before a count is stored. Growth is measured from the size that the operator
// has stored for the zone, which it does before its own first upscale unless a fault prevents that.
func (w *world) noteGrowth(r *scaleRequest) {
	z := r.zone
	if r.to > w.size && !z.specs.ever(time.Time{}, func(spec specState) bool { return spec.replicas > w.size }) {
		unhindered := r.by != nil && w.faultRate == 0 && r.by.thaw.IsZero()
		l, _, _ := ledgerstore.Decode(w.ledgerOf(z).data)
		z.grewWatched = unhindered || l.Zones[w.firstSite().nameFor(z)].Cleanup.Workload != ""
	}
}
