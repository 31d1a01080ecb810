package simulation

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// The kubelet's part of an update in place. It sees a new spec late, and reports what it has done later still.

// The documented times after which Echelon gives a resize up.
const (
	deferralLimit = 5 * time.Minute
	resizeLimit   = time.Hour
)

// podContent is what a pod has besides its label, in a scenario with updates in place. It is zero in any other.
type podContent struct {
	spec podTemplate
	// generation counts the specs, and observed is the one that the status is about.
	generation, observed int64
	statuses             [containerCount]containerStatus
	obstacle             obstacle
	// record is the annotation that the operator keeps on the pod during an update.
	record string
}

type containerStatus struct {
	container // what is in force
	restarts  int
	started   time.Time
	// stopped means that the container has been killed, and that the next has not started.
	stopped bool
}

// obstacle is the condition of a resize that has not been made.
type obstacle struct {
	reason     resizeReason
	since      time.Time
	generation int64
}

type resizeReason string

const (
	inProgress resizeReason = "InProgress"
	deferred   resizeReason = corev1.PodReasonDeferred
	infeasible resizeReason = corev1.PodReasonInfeasible
)

// kubeletWork is what the kubelet knows of a slot's pod, and has not reported.
type kubeletWork struct {
	// syncing means that it will look at the spec again without being woken.
	syncing bool
	// killing means that it has stopped a container, whatever the status says.
	killing bool
	// judged is the last resize that it has seen, and verdict is what keeps it from making that, if anything.
	judged  [containerCount]resources
	verdict resizeReason
}

// fillPod gives a new pod the content of its revision.
func (w *world) fillPod(p *pod) {
	if w.inPlace == "" {
		return
	}
	p.podContent = podContent{spec: w.templates[p.revision], generation: 1, observed: 1}
	for i := range p.statuses {
		p.statuses[i] = containerStatus{container: p.spec.containers[i], started: p.created}
	}
	p.slot.kubelet = kubeletWork{judged: p.spec.resources()}
}

// inForce returns the template that the containers run.
func (c *podContent) inForce() podTemplate {
	t := c.spec
	for i, status := range c.statuses {
		t.containers[i] = status.container
	}
	return t
}

func (c *podContent) hasStoppedContainer() bool {
	return slices.ContainsFunc(c.statuses[:], func(s containerStatus) bool { return s.stopped })
}

// restartsFor reports whether the kubelet has to restart a container to get from one state of it to another.
func (w *world) restartsFor(i int, from, to container) bool {
	return from.image != to.image || (i == appContainer && w.memoryRestarts && from.memory != to.memory)
}

func (w *world) wakeKubelet(s *slot) {
	if s.kubelet.syncing {
		return
	}
	s.kubelet.syncing = true
	w.kubelet(s.pod, w.usually(w.spread(20*time.Millisecond, 10*time.Second), time.Minute), func() { w.syncContainers(s) })
}

// syncContainers acts on the spec as it is now. A later spec has to wait until that is done.
func (w *world) syncContainers(s *slot) {
	p := s.pod
	goal, verdict := p.spec, w.judgeResize(s)
	var restarting []int
	for i := range goal.containers {
		if verdict != "" {
			goal.containers[i].resources = p.statuses[i].resources
		}
		if w.restartsFor(i, p.statuses[i].container, goal.containers[i]) {
			restarting = append(restarting, i)
		}
	}
	s.kubelet.killing = len(restarting) > 0
	w.editPod(s, "has its spec seen by the kubelet", func(next *pod) {
		next.observed = p.generation
		if verdict != p.obstacle.reason {
			next.obstacle = obstacle{reason: verdict, since: w.now}
		}
		next.obstacle.generation = p.generation
	})
	done := func() {
		s.kubelet.syncing = false
		if s.pod.generation != p.generation || s.kubelet.verdict != verdict {
			w.wakeKubelet(s)
		}
	}
	w.kubelet(p, w.spread(20*time.Millisecond, 5*time.Second), func() {
		switch {
		case len(restarting) > 0:
			w.restartContainers(s, restarting, goal, done)
			return
		case goal != s.pod.inForce():
			w.tally["is resized without a restart"]++
			w.editPod(s, "is resized", func(p *pod) { p.putInForce(goal) })
		}
		done()
	})
}

func (c *podContent) putInForce(t podTemplate) {
	for i := range c.statuses {
		c.statuses[i].container = t.containers[i]
	}
}

// judgeResize decides once on each resize. A pod can always go back to the resources that it has.
func (w *world) judgeResize(s *slot) resizeReason {
	p, k := s.pod, &s.kubelet
	asked := p.spec.resources()
	if asked == k.judged {
		return k.verdict
	}
	k.judged, k.verdict = asked, ""
	if asked == p.inForce().resources() || !w.chance(w.resizeTrouble) {
		return ""
	}
	k.verdict = pick(w.dice, inProgress, inProgress, deferred, deferred, infeasible)
	if k.verdict != infeasible && w.chance(30) { // By then, the claim on the pod has expired.
		w.actLater(w.between(45*time.Second, time.Minute), w.drainNode)
	}
	switch {
	case k.verdict == infeasible:
		w.count(s.name, "has a resize that is infeasible", "")
	case k.verdict == deferred && w.chance(30):
		w.count(s.name, "has a resize deferred for good", "")
		w.allowWait(deferralLimit)
	case k.verdict == inProgress && w.chance(15):
		w.count(s.name, "has a resize that never ends", "")
		w.allowWait(resizeLimit)
	default:
		w.count(s.name, "has a resize "+string(k.verdict)+" for a while", "")
		wait := w.spread(time.Second, deferralLimit+time.Minute)
		w.allowWait(wait)
		w.kubelet(p, wait, func() {
			if k.judged == asked {
				k.verdict = ""
				w.wakeKubelet(s)
			}
		})
	}
	return k.verdict
}

// restartContainers reports the restart of containers that have been killed. One that is quick never shows in the
// pod's Ready condition.
func (w *world) restartContainers(s *slot, restarting []int, goal podTemplate, done func()) {
	crashes := goal.containers[appContainer].image.crashes()
	start := func(what string, ready bool) {
		w.tally[what]++
		w.containersRestarted(s, slices.Contains(restarting, appContainer))
		w.editPod(s, what, func(p *pod) {
			p.putInForce(goal)
			for _, i := range restarting {
				p.statuses[i].restarts++
				p.statuses[i].started, p.statuses[i].stopped = w.now, false
			}
			p.phase, p.ready = running, ready
			if crashes {
				p.phase = crashLooping
			}
		})
		if !ready && !crashes {
			w.recover(s.pod, w.spread(time.Second, 20*time.Second))
		}
		done()
	}
	if !crashes && s.pod.ready && w.chance(20) {
		start("restarts in place, and reads Ready throughout", true)
		return
	}
	w.editPod(s, "has a container stopped", func(p *pod) {
		p.ready = false
		for _, i := range restarting {
			p.statuses[i].stopped = true
		}
	})
	w.kubelet(s.pod, w.spread(200*time.Millisecond, 20*time.Second), func() {
		if crashes {
			start("restarts in place, and crash-loops", false)
		} else {
			start("restarts in place", false)
		}
	})
}

// containersRestarted runs just before the new containers are reported.
func (w *world) containersRestarted(s *slot, withApp bool) {
	s.kubelet.killing, s.restartedInPlace = false, true
	if withApp {
		w.startApp(s)
		s.app.stop, s.app.catchUp = hookWork{}, hookWork{}
		s.readySince, s.behind = time.Time{}, w.caughtUp != ""
		w.await(s)
	}
}

// restartFailed gives the application a new container after a failure. If its image has changed, the sync that is due
// does that, since a kubelet starts no container from a spec that is out of date.
func (c *podContent) restartFailed(now time.Time) {
	if app := &c.statuses[appContainer]; c.generation > 0 && app.image == c.spec.containers[appContainer].image {
		app.restarts++
		app.started = now
	}
}
