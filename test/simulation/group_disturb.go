package simulation

import "time"

// What happens only to a group that has a RolloutGroup.

func (w *world) groupDisturbances() []func() {
	return []func(){
		w.release, w.release, w.drainLeader, w.drainAsDryRun, w.moveLeader, w.keepBusy, w.breakChecks, w.failPod, w.rescale,
		w.shrinkTwice, w.growAtOnce,
	}
}

func (w *world) keepBusy() {
	s := w.anySlot()
	s.busyUntil = w.now.Add(w.between(time.Second, 2*time.Minute))
	w.note(s.name, "must not stop until", w.formatTime(s.busyUntil))
}

func (w *world) breakChecks() {
	w.checkOutage = checkOutage{
		until: w.now.Add(w.between(time.Second, 90*time.Second)), only: pick(w.dice, nil, w.anySlot()), hangs: w.chance(50),
	}
}

func (w *world) drainLeader() {
	if w.leader != nil && w.leader.pod != nil {
		w.drains++
		w.drain(w.leader.pod)
	}
}

// drainAsDryRun asks a few times whether the leader could be evicted.
func (w *world) drainAsDryRun() {
	s := w.leader
	if s == nil {
		return
	}
	for attempt := range 3 {
		w.after(time.Duration(attempt)*5*time.Second, func() {
			request := evictionReview(s)
			request.request.DryRun = new(w.without != DryRunMark)
			w.count("drain", "evicts, as a dry run,", s.name)
			w.review(request, w.now, func(error) {})
		})
	}
}

// recreateAroundPods deletes a StatefulSet without its pods, and creates it again.
func (w *world) recreateAroundPods() {
	z := w.anyZone()
	w.deleteSet(z, true, func() {
		w.actLater(w.spread(10*time.Millisecond, 2*time.Minute), func() { w.createSet(z) })
	})
}

// replaceFirstRevisionLater has a person delete the pods that never catch up, if their StatefulSet is created on that
// revision. Kubernetes then calls it the current one, so Echelon cannot tell that its release has failed.
func (w *world) replaceFirstRevisionLater(z *zone) {
	if !z.set.template.unhealthy() {
		return
	}
	w.actLater(w.calm.Sub(w.now)+time.Minute, func() {
		for _, s := range z.slots {
			if s.pod != nil && s.pod.image().unhealthy() {
				w.count("person", "deletes a pod of a first revision that fails,", s.name)
				w.terminate(s)
			}
		}
	})
}
