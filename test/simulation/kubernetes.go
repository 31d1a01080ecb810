package simulation

import (
	"slices"
	"time"
)

// syncSoon wakes the StatefulSet controller.
func (w *world) syncSoon(z *zone) {
	if z.syncing {
		return
	}
	z.syncing = true
	w.after(w.usually(w.moment(), 20*time.Second), func() {
		if !z.set.gone && !z.set.deleting {
			w.adopt(z)
			w.syncPods(z)
			w.syncStatus(z)
		}
		z.syncing = false
	})
}

// usually returns the usual duration. During the faults it sometimes returns a longer one, up to the worst.
func (w *world) usually(usual, worst time.Duration) time.Duration {
	if w.faulty() && w.chance(w.faultRate) {
		return w.between(usual, max(usual, worst))
	}
	return usual
}

func (w *world) adopt(z *zone) {
	for _, s := range z.slots {
		if s.pod != nil && s.pod.owner == "" && !s.pod.terminating {
			w.editPod(s, "is adopted", func(p *pod) { p.owner = z.set.uid })
		}
	}
}

// owned reports whether the slot has a pod of the StatefulSet that exists now.
func (s *slot) owned() bool { return s.pod != nil && s.pod.owner == s.zone.set.uid && !s.zone.set.gone }

// syncPods acts as under OnDelete: it creates and removes pods, and replaces none.
func (w *world) syncPods(z *zone) {
	if !z.numbered() {
		w.syncDeployment(z)
		return
	}
	for _, s := range z.members() {
		if s.pod == nil {
			w.createPod(s)
		}
		if w.ordered && (!s.pod.up() || !s.owned()) {
			return
		}
	}
	for _, s := range slices.Backward(z.slots) {
		if s.wanted() || !s.owned() {
			continue
		}
		// Kubernetes removes a pod that is not Ready only if it is the lowest of those.
		lowerIsDown := slices.ContainsFunc(z.slots[:s.ordinal], func(lower *slot) bool {
			return lower.owned() && !lower.pod.up()
		})
		if w.ordered && !s.pod.ready && lowerIsDown {
			return
		}
		w.terminate(s)
		if w.ordered {
			return
		}
	}
}

func (w *world) syncStatus(z *zone) {
	status := setStatus{observed: z.set.generation, current: z.set.status.current, update: z.set.template}
	if !z.numbered() {
		status.current = status.update // No check asks a Deployment for it.
	}
	for _, s := range z.slots {
		if s.owned() {
			status.replicas++
			if s.pod.ready {
				status.ready++
			}
		}
	}
	if status != z.set.status {
		w.editSet(z, func(s *set) { s.status = status })
	}
}

func (w *world) createPod(s *slot) {
	p := &pod{
		slot: s, uid: w.nextUID(), owner: s.zone.set.uid, revision: s.zone.set.template,
		created: w.now, transition: w.now,
	}
	w.fillPod(p)
	w.createClaim(p)
	s.app.stop, s.app.catchUp = hookWork{}, hookWork{}
	if w.rolloutGroup {
		w.putPod(s, "is created on "+p.revision.String(), p)
		w.schedule(p)
		return
	}
	p.node = s.node
	w.putPod(s, "is created on "+p.revision.String(), p)
	w.startPod(p)
}

func (w *world) startPod(p *pod) {
	s := p.slot
	w.kubelet(p, w.usually(w.spread(200*time.Millisecond, 5*time.Second), time.Minute), func() {
		w.growFileSystem(s, "has its file system grown at a mount")
		w.startApp(s)
		switch {
		case p.revision.crashes():
			w.editPod(s, "crash-loops", func(p *pod) { p.phase = crashLooping })
		case w.chance(70):
			w.editPod(s, "is Ready", func(p *pod) { p.phase, p.ready = running, true })
		default:
			w.editPod(s, "runs", func(p *pod) { p.phase = running })
			w.recover(p, w.spread(time.Second, 20*time.Second))
		}
	})
}

// kubelet acts on a pod after a while, unless it is on its way out by then.
func (w *world) kubelet(p *pod, d time.Duration, act func()) {
	w.after(d, func() {
		w.onNode(p.slot.node, func() {
			if p.slot.holds(p) && !p.slot.pod.terminating {
				act()
			}
		})
	})
}

func (w *world) recover(p *pod, d time.Duration) {
	w.kubelet(p, d, func() {
		if now := p.slot.pod; now.phase == running && !now.hasStoppedContainer() {
			w.editPod(p.slot, "is Ready", func(p *pod) { p.ready = true })
		}
	})
}

// fail restarts a pod's container.
func (w *world) fail(s *slot) {
	if s.pod.up() && s.node.died.IsZero() {
		w.startApp(s)
		w.tally["pod fails"]++
		w.editPod(s, "fails", func(p *pod) {
			p.ready = false
			p.restartFailed(w.now)
		})
		w.recover(s.pod, w.spread(time.Second, 90*time.Second))
	}
}

// terminate deletes a pod gracefully. It stays Ready meanwhile, as real ones can.
func (w *world) terminate(s *slot) {
	if s.pod == nil || s.pod.terminating {
		return
	}
	w.editPod(s, "terminates", func(p *pod) { p.terminating, p.deleted = true, w.now })
	w.after(w.usually(w.spread(10*time.Millisecond, 10*time.Second), time.Minute), func() {
		w.onNode(s.node, func() { w.removePod(s) })
	})
}
