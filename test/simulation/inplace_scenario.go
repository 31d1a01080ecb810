package simulation

import (
	"time"

	"echelon.dev/echelon/internal/settings"
)

// updateRules says how a scenario's pods are updated in place. The zero value stands for one in which none is.
type updateRules struct {
	inPlace settings.InPlace
	// memoryRestarts gives the application's memory the resizePolicy RestartContainer.
	memoryRestarts bool
	// noGenerations is Kubernetes 1.33, in which a pod's status does not say which spec it is about.
	noGenerations bool
	// resizeTrouble is the percentage of resizes that are refused, or that the kubelet does not make at once.
	resizeTrouble int
	lacks         prerequisite
}

// prerequisite is something that an update in place needs from the cluster.
type prerequisite string

const (
	// The two permissions are granted when the faults end.
	revisionPermission prerequisite = "controllerrevisions"
	resizePermission   prerequisite = "pods/resize"
	resizeSubresource  prerequisite = "the-subresource-resize"
	firstRevision      prerequisite = "the-first-revision"
)

func drawInPlaceScenario(d dice) *scenario {
	var s *scenario
	if d.chance(25) {
		s = drawGroupScenario(d)
	} else {
		s = drawScenario(d)
		if s.pacing == (pacing{}) && d.chance(30) {
			s.pacing = drawPacing(d)
		}
	}
	if s.layout == badNeighbour { // Its retries would fill the hour that a resize may take.
		s.layout = oneGroup
	}
	s.updateRules = updateRules{
		inPlace:        pick[settings.InPlace](d, "resources,images", "resources,images", "resources,images", "resources"),
		memoryRestarts: d.chance(35), noGenerations: d.chance(25), resizeTrouble: pick(d, 0, 20, 50),
		lacks: sometimes(d, 12, revisionPermission, resizePermission, resizeSubresource, firstRevision),
	}
	return s
}

// maybeInterfere may disturb an update or a recreation just after one of its writes. Chance seldom would.
func (w *world) maybeInterfere() {
	const most = 3
	if !w.faulty() || w.interferences == most || !w.chance(30) {
		return
	}
	w.interferences++
	disturb := pick(w.dice, w.release, w.release, w.revert, w.drainNode, w.drainNode, w.crashAny)
	w.after(w.spread(time.Millisecond, 10*time.Second), func() {
		if w.faulty() {
			w.tally["disturbs an update that is under way"]++
			disturb()
		}
	})
}
