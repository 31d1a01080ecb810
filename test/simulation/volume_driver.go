package simulation

import (
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// The resizer's and the kubelet's parts of an expansion.

// remountAfter is the documented time after which Echelon restarts a pod whose file system has not grown.
const remountAfter = 5 * time.Minute

// claim is one version of a slot's PersistentVolumeClaim. It never changes. It is bound at once, and always retained.
type claim struct {
	slot    *slot
	uid     types.UID
	version int
	created time.Time
	// allocated is the size that the resizer last worked towards, or zero.
	requested, allocated, capacity gibibytes
	stage                          expansionStage
	since                          time.Time
	// mountedBy is the operator's annotation.
	mountedBy types.UID
}

type expansionStage string

const (
	atRest   expansionStage = ""
	resizing expansionStage = "Resizing"
	// erring is a failure after which the resizer tries again, and succeeds.
	erring     expansionStage = "ControllerResizeError"
	tooLarge   expansionStage = "ControllerResizeInfeasible"
	awaitsNode expansionStage = "FileSystemResizePending"
)

func (w *world) createClaim(p *pod) {
	s := p.slot
	if size := s.zone.set.templateSize; size > 0 && s.claim == nil {
		w.putClaim("has its claim created with "+size.String(),
			&claim{slot: s, uid: w.nextUID(), created: p.created, requested: size, capacity: size})
	}
}

func (w *world) editClaim(s *slot, what string, edit func(*claim)) {
	next := *s.claim
	edit(&next)
	if next.stage != s.claim.stage {
		next.since = w.now
	}
	w.tally[what]++
	w.putClaim(what, &next)
}

func (w *world) putClaim(what string, next *claim) {
	s := next.slot
	next.version, s.claim = w.nextVersion(), next
	s.claims.record(w.now, next)
	w.note(s.name, what, "")
	for _, proc := range w.processes {
		proc.watches.claims.send(func() { proc.volumes.put(next.trim(proc.skew)) })
	}
}

// wakeResizer starts an expansion, unless one is under way. Like Kubernetes, it lets a node finish one size before it
// begins on the next.
func (w *world) wakeResizer(s *slot) {
	w.afterExpanding(w.usually(w.spread(20*time.Millisecond, 2*time.Second), time.Minute), func() {
		c := s.claim
		if c.requested <= c.capacity || (c.stage != atRest && (c.stage != tooLarge || c.requested == c.allocated)) {
			return
		}
		w.editClaim(s, "has its volume expanding", func(c *claim) { c.stage, c.allocated = resizing, c.requested })
		took := w.spread(100*time.Millisecond, 20*time.Second)
		if w.chance(w.expansionTrouble) {
			w.tally["has a slow expansion"]++
			took = w.between(time.Minute, 8*time.Minute)
		}
		w.afterExpanding(took, func() { w.expand(s) })
	})
}

// afterExpanding keeps the history from ending before the driver has done its work.
func (w *world) afterExpanding(d time.Duration, run func()) {
	w.allowWait(d)
	w.after(d, run)
}

func (w *world) expand(s *slot) {
	switch {
	case s.claim.allocated > largestVolume:
		w.editClaim(s, "has an expansion that is infeasible", func(c *claim) { c.stage = tooLarge })
		w.wakeResizer(s)
	case s.claim.stage != erring && w.chance(w.expansionTrouble/2):
		w.editClaim(s, "has an expansion fail for a while", func(c *claim) { c.stage = erring })
		w.afterExpanding(w.spread(time.Second, 3*time.Minute), func() { w.expand(s) })
	default:
		w.editClaim(s, "has its volume expanded", func(c *claim) { c.stage = awaitsNode })
		w.growWhileMounted(s)
	}
}

// growWhileMounted has the kubelet grow the file system of a pod that has started, if the driver can. Sometimes that
// takes longer than Echelon waits.
func (w *world) growWhileMounted(s *slot) {
	if s.pod == nil || s.pod.phase == pending {
		return
	}
	if w.offline {
		w.allowWait(remountAfter)
		return
	}
	took := w.spread(100*time.Millisecond, 30*time.Second)
	if w.chance(w.expansionTrouble / 2) {
		took = w.between(remountAfter-time.Minute, remountAfter+time.Minute)
	}
	w.allowWait(took)
	w.kubelet(s.pod, took, func() { w.growFileSystem(s, "has its file system grown while mounted") })
}

func (w *world) growFileSystem(s *slot, what string) {
	if s.claim != nil && s.claim.stage == awaitsNode {
		w.editClaim(s, what, func(c *claim) { c.stage, c.capacity = atRest, c.allocated })
		w.wakeResizer(s)
	}
}
