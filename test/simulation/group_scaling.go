package simulation

import (
	"slices"
	"strconv"
	"time"

	"echelon.dev/echelon/internal/settings"
)

// How a person scales a group that has a RolloutGroup, and takes its removed voters out.

// wishes is what a person wants of the replicas of one StatefulSet.
type wishes struct {
	// wish is the last count that the person has asked for. writing means that no write of it has succeeded yet.
	wish    int
	writing bool
	// repeats means that the person has asked again since the present write was sent.
	repeats bool
}

func (w *world) rescaleGroup() {
	for _, z := range w.zones {
		if w.zoneCount > 1 && w.chance(40) {
			continue
		}
		to := z.set.replicas + pick(w.dice, -2, -1, -1, 0, 1, 1, 2, 3)
		w.wishFor(z, min(max(to, pick(w.dice, 0, 1, 1, 1)), maxPods))
	}
}

// growAtOnce adds a pod to every StatefulSet while the leader is drained, so that the reviews race.
func (w *world) growAtOnce() {
	for _, z := range w.zones {
		if !z.managed() {
			w.wishFor(z, min(z.set.replicas+1, maxPods))
		}
	}
	w.actLater(w.spread(10*time.Millisecond, 5*time.Second), w.drainLeader)
}

// shrinkTwice removes a pod, adds it again, and removes it once more during a drain. Chance would seldom do that.
func (w *world) shrinkTwice() {
	z := w.anyZone()
	size := z.set.replicas
	if z.managed() || size == 0 {
		return
	}
	w.wishFor(z, size-1)
	w.actLater(w.between(10*time.Second, 2*time.Minute), func() {
		w.wishFor(z, size)
		w.actLater(w.between(10*time.Second, time.Minute), func() {
			w.wishFor(z, size-1)
			w.actLater(w.between(0, 10*time.Second), w.drainLeader)
		})
	})
}

// repeatWishes has a person write the counts again, after a loss of the ledger or the StatefulSet that had them.
func (w *world) repeatWishes() {
	for _, z := range w.zones {
		if w.rolloutGroup && !z.managed() {
			w.wishFor(z, z.wish)
		}
	}
}

func (w *world) wishFor(z *zone, replicas int) {
	z.wish, z.repeats = replicas, z.writing
	w.observeTargets()
	if !z.writing {
		z.writing = true
		w.writeWish(z)
	}
}

// writeWish repeats a write until it succeeds, and then writes any later wish.
func (w *world) writeWish(z *zone) {
	r := &scaleRequest{zone: z, to: z.wish, manager: "kubectl", sent: w.now, onObject: w.chance(50)}
	z.repeats = false
	route := "/scale"
	if r.onObject {
		route = "the object"
	}
	w.count("person", "writes the replicas through "+route+":", z.name+" to "+strconv.Itoa(z.wish))
	r.reply = func(err error) {
		w.lastWrite = w.now
		z.writing = err != nil || z.repeats
		if z.writing {
			w.actLater(w.spread(100*time.Millisecond, 10*time.Second), func() { w.writeWish(z) })
		}
	}
	w.scale(r)
}

func (w *world) forgetVotersLater(z *zone) {
	w.actLater(w.spread(5*time.Second, 3*time.Minute), func() { w.forgetVoters(z) })
}

// forgetVoters has a person take the removed members out of the application, and then ask Echelon to forget them.
// The person looks again later, and repeats that for the removed voters that Echelon still reports.
func (w *world) forgetVoters(z *zone) {
	reported := w.storedLedger().Zones[z.name].RemovedVoters
	forget, again := settings.Forget{By: "person", At: w.now}, false
	for _, s := range z.slots[z.set.replicas:] {
		if !s.voter && !slices.Contains(reported, s.ordinal) {
			continue
		}
		again = true
		if s.pod == nil || !s.pod.ready {
			w.count("person", "forgets the voter", s.name)
			s.voter, forget.Pods = false, append(forget.Pods, s.name)
		}
	}
	if len(forget.Pods) > 0 {
		w.editSet(z, func(s *set) { s.forget = forget })
	}
	// A ledger that has not seen the downscale yet may report its pods later.
	if listed, _ := new(w.storedLedger()).Member(z.name); again || listed.Replicas > z.set.replicas {
		w.actLater(30*time.Second, func() { w.forgetVoters(z) })
	}
}
