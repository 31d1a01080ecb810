package simulation

import (
	"strconv"
	"time"
)

// planDisturbances spreads a few changes and faults over a short time, so that they overlap.
func (w *world) planDisturbances() {
	changes := []func(){w.release, w.rescale, w.rescale, w.rescale, w.drainNode, w.drainNode}
	others := []func(){w.rescale, w.rescale, w.drainNode, w.revert, w.pause, w.force, w.hideReference, w.failPod, w.losePod,
		w.lagWatch, w.lagWatch, w.breakWatch, w.crashAny, w.freezeAny, w.stealLease}
	at := time.Second
	plan := []func(){pick(w.dice, changes...)}
	for range w.number(1, 5) {
		if w.chance(25) {
			plan = append(plan, pick(w.dice, changes...))
		} else {
			plan = append(plan, pick(w.dice, others...))
		}
	}
	if w.chance(30) {
		plan[0], plan[1] = plan[1], plan[0]
	}
	for _, disturb := range plan {
		w.after(at, disturb)
		at += pick(w.dice, w.spread(time.Millisecond, 10*time.Second), w.between(0, 20*time.Second+w.delay))
	}
	at += w.between(0, 90*time.Second)
	w.calm = w.now.Add(at)
	w.after(at, w.mend)
}

// mend does what only a person can: it takes back a bad image, a pause, and the loss of the reference.
func (w *world) mend() {
	w.note("person", "ends the faults", "")
	if w.zones[0].set.template.crashes() {
		pick(w.dice, w.revert, func() { w.apply(w.newRevision()) })()
	}
	for _, z := range w.zones {
		if z.set.paused {
			w.editSet(z, func(s *set) { s.paused = false })
		}
	}
	if w.reference.unreadable {
		w.setReference(reference{replicas: w.reference.replicas})
	}
}

func (w *world) newRevision() revision {
	w.revisions++
	return w.revisions
}

func (w *world) release() {
	if next := w.newRevision(); w.chance(25) {
		w.tally["bad image"]++
		w.apply(-next)
	} else {
		w.apply(next)
	}
}

func (w *world) revert() { w.apply(1) }

func (w *world) apply(template revision) {
	w.count("person", "applies", template.String())
	for _, z := range w.zones {
		if z.set.template != template {
			w.editSet(z, func(s *set) { s.template = template })
		}
	}
}

func (w *world) anyZone() *zone { return w.zones[w.number(0, w.zoneCount-1)] }
func (w *world) anySlot() *slot { return w.anyZone().slots[w.number(0, w.size-1)] }
func (w *world) anyCount(now int) int {
	return min(max(now+pick(w.dice, -2, -1, -1, -1, 1, 1), 0), maxPods)
}

func (w *world) rescale() {
	if w.scaling != byHand {
		to := w.anyCount(w.reference.replicas)
		if w.reference.replicas < w.size && w.chance(50) {
			to = w.size
		}
		w.setReference(reference{replicas: to})
		return
	}
	for _, z := range w.zones[:w.zoneCount] {
		if to := w.anyCount(z.set.replicas); w.chance(70) {
			w.note("person", "asks to scale", z.name+" to "+strconv.Itoa(to))
			w.scale(&scaleRequest{zone: z, to: to, sent: w.now, reply: func(error) {}})
		}
	}
}

// drainNode evicts pods of any zones at the same moment.
func (w *world) drainNode() {
	for range w.number(1, 3) {
		if p := w.anySlot().pod; p != nil {
			w.drains++
			w.drain(p)
		}
	}
}

func (w *world) pause() {
	z := w.anyZone()
	w.count("person", "pauses", z.name)
	w.editSet(z, func(s *set) { s.paused = true })
}

func (w *world) force() {
	if z := w.anyZone(); z.managed() {
		to := w.anyCount(z.set.replicas)
		w.count("person", "forces", z.name+" to "+strconv.Itoa(to))
		w.editSet(z, func(s *set) { s.force = &to })
	}
}

func (w *world) hideReference() {
	w.setReference(reference{replicas: w.reference.replicas, unreadable: true})
}

func (w *world) failPod() { w.fail(w.anySlot()) }

func (w *world) losePod() {
	s := w.anySlot()
	w.count("node", "loses", s.name)
	w.terminate(s)
}

func (w *world) onAnyProcess(disturb func(*process)) {
	if len(w.processes) > 0 {
		disturb(pick(w.dice, w.processes...))
	}
}

func (w *world) lagWatch() {
	w.onAnyProcess(func(p *process) {
		lag := w.between(time.Second, 90*time.Second)
		for _, watch := range p.watches.all() {
			if w.chance(60) {
				watch.lag(lag)
			}
		}
	})
}

func (w *world) breakWatch() {
	w.onAnyProcess(func(p *process) { pick(w.dice, p.watches.all()...).relist(w.between(time.Second, time.Minute)) })
}

func (w *world) crashAny()  { w.onAnyProcess(w.crash) }
func (w *world) freezeAny() { w.onAnyProcess(w.freeze) }

func (w *world) stealLease() {
	if w.leader != nil && w.replicas > 1 {
		w.depose(w.leader)
	}
}
