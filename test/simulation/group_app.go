package simulation

import (
	"slices"
	"time"
)

// The application of a RolloutGroup has a member in each slot, and one leader.

// member is what is true of the application's member in a slot, whatever its pod's status says.
type member struct {
	// voter means that the application counts it. It does so from an upscale until the member is prepared and removed,
	// or until a person takes it out.
	voter bool
	// behind means that it has not caught up since it last started.
	behind bool
	// busyUntil is when it ends some work during which it must not stop.
	busyUntil time.Time
	// placement holds the topology zones that its pods have been in. A node without a zone is in "".
	placement timeline[string]
	// evictionAsked means that someone has asked to take its present pod down, and not as a dry run.
	evictionAsked bool

	// readySince is when its pod last turned Ready, or zero while it is not.
	readySince time.Time
	// saidSafe is when it last said yes to safeToStop, and saidFollower when it last said no to isLeader.
	saidSafe, saidFollower time.Time
}

// serves reports whether the member takes part in the application.
func (s *slot) serves() bool { return s.wanted() && s.pod.up() && !s.behind && s.node.died.IsZero() }

// memberChanged follows each change of a slot's pod.
func (w *world) memberChanged(s *slot) {
	w.observePlacement(s)
	s.evictionAsked = s.evictionAsked && s.pod != nil
	switch ready := s.pod != nil && s.pod.ready; {
	case !ready:
		s.readySince, s.behind = time.Time{}, w.caughtUp != ""
	case s.readySince.IsZero():
		s.readySince = w.now
		// A member that is alone has nobody to catch up with.
		s.behind = s.behind && (w.caughtUp == itself || w.wantedPods() > 1)
		w.catchUp(s, pick(w.dice, w.moment(), w.spread(time.Second, 40*time.Second)))
	}
	if w.leader == nil || !w.leader.serves() {
		w.after(w.spread(10*time.Millisecond, 3*time.Second), w.replaceLeader)
	}
}

// catchUp ends a member's lag after a while. On an unhealthy revision, it never ends.
func (w *world) catchUp(s *slot, after time.Duration) {
	if !s.behind || s.pod.image().unhealthy() {
		return
	}
	since := s.readySince
	w.after(after, func() {
		switch {
		case !s.readySince.Equal(since):
		case w.needsMajority && !w.mostVotersReady():
			w.catchUp(s, 5*time.Second)
		default:
			s.behind = false
			w.podChanged(s, "has caught up")
		}
	})
}

func (w *world) wantedPods() (n int) {
	for _, z := range w.zones {
		n += z.set.replicas
	}
	return n
}

func (w *world) mostVotersReady() bool {
	voters := w.slotsWhere(func(s *slot) bool { return s.voter })
	ready := w.slotsWhere(func(s *slot) bool { return s.voter && s.pod.up() })
	return 2*len(ready) > len(voters)
}

func (w *world) slotsWhere(match func(*slot) bool) []*slot {
	return slices.DeleteFunc(slices.Collect(w.slots), func(s *slot) bool { return !match(s) })
}

func (w *world) replaceLeader() {
	if w.leader == nil || !w.leader.serves() {
		w.leader = nil
		w.moveLeader()
	}
}

// moveLeader makes another member the leader, if one serves.
func (w *world) moveLeader() {
	if others := w.slotsWhere(func(s *slot) bool { return s != w.leader && s.serves() }); len(others) > 0 {
		w.leader = pick(w.dice, others...)
		w.count(w.leader.name, "becomes the leader", "")
	}
}

// changeVoters runs just before a new count is stored.
func (w *world) changeVoters(z *zone, to int) {
	for _, s := range z.slots {
		switch {
		case s.ordinal < to:
			s.voter = true
		case !s.wanted():
		case !w.quorum || s.app.prepared || s.app.dataSince.IsZero():
			s.voter = false
		default:
			w.count(s.name, "leaves, and stays a voter", "")
		}
	}
	if to < z.set.replicas && w.quorum {
		w.forgetVotersLater(z)
	}
}
