package deadends

import (
	"slices"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"echelon.dev/echelon/internal/timing"
)

// podTime is how long a pod takes to start, and to stop.
const podTime = 5 * time.Second

// runKubelets finishes the starts and the stops that are due. A pod on a lost node does neither.
func (w *world) runKubelets() {
	for _, set := range w.sets {
		for ordinal := range maxPods {
			p := set.pod(ordinal)
			if due := p.nextEvent(); due.IsZero() || w.now.Before(due) {
				continue
			}
			switch {
			case p.terminating():
				w.removePod(p)
			case p.revision == newRevision && w.options.on(badTemplate):
				p.state = crashing
				w.podChanged(p, "crashes")
			case w.waitsForMajority():
				p.state = electing
				w.podChanged(p, "waits for a majority")
			default:
				w.makeReady(p)
			}
		}
	}
	if w.group != nil {
		w.holdElection()
	}
}

func (w *world) makeReady(p *pod) {
	p.state, p.transition = ready, w.now
	p.behind = p.revision == newRevision && w.options.on(laggingTemplate)
	o := &p.set.ordinals[p.ordinal]
	o.hasData, o.givenUp = true, false
	w.podChanged(p, "is Ready")
}

// nextEvent is when the kubelet next changes the pod, or zero.
func (p *pod) nextEvent() time.Time {
	switch {
	case p == nil || p.state == lost:
	case p.terminating():
		return p.deleted.Add(podTime)
	case p.state == starting:
		return p.created.Add(podTime)
	}
	return time.Time{}
}

func (w *world) nextKubeletEvent() (next time.Time) {
	for _, set := range w.sets {
		for ordinal := range maxPods {
			next = timing.Earliest(next, set.pod(ordinal).nextEvent())
		}
	}
	return next
}

// syncStatefulSet does what Kubernetes' StatefulSet controller does under OnDelete. Under OrderedReady, it creates and
// removes nothing while a lower wanted pod is down, removes one pod at a time from the top, and removes a pod that is
// not Ready only if no lower pod is down.
func (w *world) syncStatefulSet(set *statefulSet) {
	inOrder := w.options.on(ordered)
	for ordinal := range set.Replicas {
		if set.pod(ordinal) == nil {
			w.podChanged(w.newPod(set, ordinal, w.now), "is created")
		}
		if inOrder && !set.pod(ordinal).up() {
			return
		}
	}
	lowestDown := slices.IndexFunc(set.ordinals[:], func(o ordinalState) bool { return o.pod != nil && !o.pod.up() })
	for ordinal := maxPods - 1; ordinal >= set.Replicas; ordinal-- {
		p := set.pod(ordinal)
		if p == nil {
			continue
		}
		if !inOrder || p.ready() || ordinal == lowestDown {
			w.deletePod(p, "is deleted by Kubernetes")
		}
		if inOrder {
			return
		}
	}
}

func (w *world) newPod(set *statefulSet, ordinal int, created time.Time) *pod {
	w.podsMade++
	p := &pod{
		set: set, ordinal: ordinal, uid: types.UID(strconv.Itoa(w.podsMade)), revision: set.UpdateRevision,
		state: starting, created: created, transition: created,
	}
	set.ordinals[ordinal].pod = p
	set.ordinals[ordinal].volumeCreated = timing.Earliest(set.ordinals[ordinal].volumeCreated, created)
	return p
}

func (w *world) deletePod(p *pod, how string) {
	if !p.terminating() {
		p.deleted = w.now
		w.podChanged(p, how)
	}
}

func (w *world) removePod(p *pod) {
	p.set.ordinals[p.ordinal].pod = nil
	w.podChanged(p, "is gone")
}

func (w *world) setReplicas(set *statefulSet, replicas int) {
	if replicas > set.Replicas {
		w.checkGrowth(set, replicas)
	}
	w.checkDownscale(set, replicas)
	for ordinal := replicas; ordinal < set.Replicas; ordinal++ {
		o := &set.ordinals[ordinal]
		told := o.pod != nil && (o.pod.prepared || !o.pod.decommissionBegan.IsZero())
		o.staysVoter = w.hasQuorum() && o.hasData && !told
	}
	if set.Desired != nil && *set.Desired == replicas {
		set.Desired = nil
	}
	set.Replicas = replicas
	set.Generation++
	w.setChanged(set, "is scaled to "+strconv.Itoa(replicas))
}
