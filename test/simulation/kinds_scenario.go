package simulation

import (
	"slices"
	"time"
)

// kindRules gives the kinds of a scenario's zones. The zero value stands for one that has only native StatefulSets.
type kindRules struct {
	kinds [maxZones]kind
	// firstReserved holds the ordinals that each Kruise zone has reserved at first, and reserves means that people
	// edit those.
	firstReserved [maxZones]ordinalSet
	reserves      bool
	// budgetsDeployment means that the budget selects the Deployment too.
	budgetsDeployment bool
	// rollsShort gives the Deployment a maxUnavailable of 1, and not of 0. Its maxSurge is always 1.
	rollsShort bool
}

func (r *kindRules) mixed() bool { return r.kinds != [maxZones]kind{} }

// reservable is how many ordinals people choose from. Even if all are reserved, the largest zone has enough slots.
const reservable = maxOrdinals - largestZone

func drawKindsScenario(d dice) *scenario {
	s := drawScenario(d)
	if s.layout == badNeighbour {
		s.layout = oneGroup
	}
	hasDeployment := d.chance(50)
	if !hasDeployment || d.chance(70) {
		surely := d.number(0, s.zoneCount-1)
		for i := range s.zoneCount {
			if i == surely || d.chance(40) {
				s.kinds[i], s.firstReserved[i] = kruiseSet, pick[ordinalSet](d, 0, 0, 0b1, 0b10, 0b11, 0b101, 0b110)
			}
		}
		// An edit moves pods in and out of the rollout partition, and can leave a data partition without a copy.
		s.reserves = s.partition == 0 && s.budget != byPartition && d.chance(80)
	}
	if hasDeployment {
		last, place := s.zoneCount, d.number(0, s.zoneCount)
		s.kinds[last], s.kinds[place] = s.kinds[place], deployment
		s.firstReserved[last], s.firstReserved[place] = s.firstReserved[place], 0
		s.zoneCount++
		s.budgetsDeployment, s.rollsShort = s.budget == byZone && d.chance(75), d.chance(50)
	}
	return s
}

// editReserved has a person retire a member of a Kruise zone, bring one back, or both.
func (w *world) editReserved() {
	z := pick(w.dice, slices.DeleteFunc(slices.Clone(w.zones), func(z *zone) bool { return z.kind != kruiseSet })...)
	now := z.set.ordinals
	next := now
	for range pick(w.dice, 1, 1, 1, 2) {
		next.reserved ^= 1 << w.number(0, min(now.at(now.replicas), reservable-1))
	}
	if z.managed() && w.chance(25) {
		w.count("person", "annotates the ordinals to reserve in", z.name+": "+next.reserved.String())
		w.editSet(z, func(s *set) { s.desiredReserved = next.reserved.String() })
		w.maybeCancelReserving(z)
		return
	}
	if w.chance(50) { // No pod takes the place of another.
		next.replicas = min(max(now.replicas+now.reserved.size()-next.reserved.size(), 0), largestZone)
	}
	w.count("person", "edits the reserved ordinals of", z.name+" to "+next.String())
	w.scale(&scaleRequest{
		zone: z, to: next.replicas, reserved: &next.reserved, onObject: true, manager: "kubectl", sent: w.now,
		reply: func(error) { w.maybeCancelReserving(z) },
	})
}

// maybeCancelReserving may have a person remove the annotation while the operator works towards it.
func (w *world) maybeCancelReserving(z *zone) {
	if z.set.desiredReserved == "" || !w.chance(25) {
		return
	}
	w.actLater(w.spread(100*time.Millisecond, 10*time.Second+w.delay), func() {
		if z.set.desiredReserved != "" {
			w.count("person", "cancels the reserving in", z.name)
			w.editSet(z, func(s *set) { s.desiredReserved = "" })
		}
	})
}
