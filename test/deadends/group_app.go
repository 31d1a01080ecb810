package deadends

import (
	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/rolloutgroup"
)

// This file holds the application of a group that has a RolloutGroup: its voters, its leader and its answers.

// serves reports whether the pod, which may be missing, is a member that takes part in the application.
func (p *pod) serves() bool {
	return p.up() && !p.behind && p.set.Wants(p.ordinal) && p.decommissionBegan.IsZero()
}

func (w *world) podsWhere(match func(*pod) bool) (pods []*pod) {
	for _, set := range w.sets {
		for _, o := range set.ordinals {
			if o.pod != nil && match(o.pod) {
				pods = append(pods, o.pod)
			}
		}
	}
	return pods
}

// voters counts the pods that are wanted, and those that left unprepared and that no person has taken out.
func (w *world) voters() (n int) {
	for _, set := range w.sets {
		for ordinal, o := range set.ordinals {
			if set.Wants(ordinal) || (o.staysVoter && !o.givenUp) {
				n++
			}
		}
	}
	return n
}

func (w *world) wantedPods() (n int) {
	for _, set := range w.sets {
		n += set.Replicas
	}
	return n
}

// waitsForMajority reports whether a pod that starts turns Ready only once most voters run. Under OrderedReady, such
// an application could never start.
func (c Case) waitsForMajority() bool {
	return c.hasQuorum() && c.options.on(needsMajority) && !c.options.on(ordered)
}

// holdElection makes the pods Ready that wait for a majority, if there is one, and replaces a leader that is lost.
func (w *world) holdElection() {
	running := w.podsWhere(func(p *pod) bool {
		return (p.state == ready || p.state == electing) && !p.terminating() && p.set.Wants(p.ordinal)
	})
	for _, p := range running {
		if p.state == electing && 2*len(running) > w.voters() {
			w.makeReady(p)
		}
	}
	if w.options[caughtUp] == byPeers && len(running) == 1 && w.wantedPods() == 1 {
		running[0].behind = false // A member that is alone has nobody to catch up with.
	}
	if !w.leader.serves() {
		w.moveLeader()
	}
}

func (w *world) moveLeader() {
	if others := w.podsWhere(func(p *pod) bool { return p != w.leader && p.serves() }); len(others) > 0 {
		w.leader = others[0]
		w.log(w.leader.name(), "leads")
		w.changes++
	}
}

// answerCheck returns nil for a yes.
func (w *world) answerCheck(p *pod, check *rolloutgroup.Check) error {
	switch check.Purpose {
	case rolloutgroup.IsLeader:
		if p != w.leader || !p.serves() {
			return podcall.ErrNotLeader
		}
	case rolloutgroup.StepDown:
		if p == w.leader {
			w.moveLeader()
		}
	case rolloutgroup.CaughtUp, rolloutgroup.SafeToStop:
		// A peer is not told which pod a question is about, so for caughtUp it answers for all that are Ready.
		lags := func(other *pod) bool { return other.behind && other.up() }
		forAll := check.FromPeers && check.Purpose == rolloutgroup.CaughtUp
		if p.behind || (forAll && len(w.podsWhere(lags)) > 0) {
			return podcall.ErrNotYet
		}
	}
	return nil
}
