package deadends

import (
	"fmt"
	"io"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/rolloutgroup"
	"echelon.dev/echelon/internal/timing"
	"echelon.dev/echelon/internal/workload"
	"echelon.dev/echelon/internal/zpdb"
)

const (
	oldRevision = "v1"
	newRevision = "v2"
	// failedRevision is a release between those two that never finished.
	failedRevision = "v1-failed"
	// maxPods is the size to which a zone can grow.
	maxPods = largestGroup + 2
	// wait is the length of the delay, of the pause between zones, of the soak and of a decommission.
	wait = time.Minute
)

// began is when every case begins.
var began = time.Date(2026, time.March, 4, 12, 0, 0, 0, time.UTC)

// world is one case while it runs.
type world struct {
	Case
	now     time.Time
	sets    []*statefulSet
	budgets []*zpdb.Budget
	// deadNodes is replaced and never changed, since snapshots share it.
	deadNodes map[string]group.DeadNode
	podsMade  int
	// group is nil in a case without a RolloutGroup. leader is the pod that last led its application.
	group  *rolloutgroup.Group
	leader *pod

	operator operator
	drain    drain
	// refusals holds what the webhooks last told the person who scales by hand.
	refusals []*reason.Reason

	// changes counts what has happened to pods and StatefulSets. busy means that a reconcile is due at once.
	changes int
	busy    bool
	wake    time.Time

	unsafe string
	trace  io.Writer
}

// statefulSet is a zone in the model cluster.
type statefulSet struct {
	workload.Workload
	index    int
	ordinals [maxPods]ordinalState
	// view is the zone as Echelon sees it, or nil after a change.
	view *group.Zone
}

// ordinalState is a pod, if one exists, with what outlasts it.
type ordinalState struct {
	pod           *pod
	volumeCreated time.Time
	hasData       bool
	givenUp       bool
	// staysVoter means that its last pod left a quorum unprepared.
	staysVoter bool
}

// pod is a pod in the model cluster, with the application in it.
type pod struct {
	set     *statefulSet
	ordinal int

	uid      types.UID
	revision string
	state    state
	// behind means that it never catches up.
	behind bool
	// draining means that the pod fails its readiness probe only because it was told to leave.
	draining            bool
	created, transition time.Time
	deleted             time.Time

	prepared                      bool
	delayBegan, decommissionBegan time.Time

	view *workload.Pod
}

func (p *pod) name() string { return p.set.PodName(p.ordinal) }

func (p *pod) node() string { return "node-" + string(p.uid) }

func (p *pod) ready() bool { return p.state == ready && !p.draining }

func (p *pod) terminating() bool { return !p.deleted.IsZero() }

// up reports whether the pod, which may be missing, serves.
func (p *pod) up() bool { return p != nil && p.ready() && !p.terminating() }

func (set *statefulSet) pod(ordinal int) *pod { return set.ordinals[ordinal].pod }

func (w *world) set(name string) *statefulSet {
	for _, set := range w.sets {
		if set.Name == name {
			return set
		}
	}
	return nil
}

// podNamed returns the pod of that name, or nil.
func (w *world) podNamed(name string) *pod {
	if set := w.set(workload.NameOf(name)); set != nil {
		return set.pod(workload.OrdinalOf(name))
	}
	return nil
}

func (w *world) setChanged(set *statefulSet, what string) {
	w.log(set.Name, what)
	w.touch(set)
}

func (w *world) podChanged(p *pod, what string) {
	if w.trace != nil {
		w.log(p.name(), what)
	}
	p.view = nil
	w.touch(p.set)
}

func (w *world) touch(set *statefulSet) {
	w.changes++
	w.busy = true
	set.view, set.ResourceVersion = nil, strconv.Itoa(w.changes)
}

func (w *world) wakeAt(t time.Time) { w.wake = timing.Next(w.now, w.wake, t) }

func (w *world) log(subject, what string) {
	if w.trace != nil {
		_, _ = fmt.Fprintf(w.trace, "%8s  %s %s\n", w.now.Sub(began).Truncate(time.Second), subject, what)
	}
}
