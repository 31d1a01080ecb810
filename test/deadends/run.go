package deadends

import (
	"cmp"
	"io"
	"slices"
	"strings"
	"time"

	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/status"
	"echelon.dev/echelon/internal/timing"
)

// Verdict is how a case has ended.
type Verdict string

// A case passes with one of the first two verdicts.
const (
	Converged  Verdict = "converges by itself"
	Advised    Verdict = "converges on advice"
	NeedsHelp  Verdict = "needs a person and should not"
	DeadEnd    Verdict = "dead end"
	NeverRests Verdict = "never comes to rest"
	Unsafe     Verdict = "unsafe"
)

// Outcome is a verdict, with the reason codes or the fault behind a failure.
type Outcome struct {
	Verdict Verdict
	Detail  string
}

// Passed reports whether the case has met every check.
func (o Outcome) Passed() bool { return o.Verdict == Converged || o.Verdict == Advised }

const (
	maxSteps  = 600
	maxAdvice = 20
)

// idleJumps are the shortest jumps of the clock while nothing changes. They grow, so that calls that keep failing cost
// little. The world is at rest after the last, which outlasts every timer.
var idleJumps = []time.Duration{podTime, wait + 2*time.Second, 3 * time.Minute, 15 * time.Minute}

// Run runs a case to its end. It writes what happens to trace, unless that is nil.
func Run(c Case, trace io.Writer) Outcome {
	w, verdict := newWorld(c, trace), Converged
	for range maxAdvice {
		rests := w.runUntilRest()
		switch {
		case w.unsafe != "":
			return Outcome{Unsafe, w.unsafe}
		case !rests:
			return Outcome{Verdict: NeverRests}
		case w.converged():
			return Outcome{Verdict: verdict}
		}
		shown := w.shownReasons()
		if !w.followAdvice(shown) {
			return Outcome{DeadEnd, codes(shown)}
		}
		if c.needsNobody() {
			return Outcome{NeedsHelp, codes(shown)}
		}
		verdict = Advised
	}
	return Outcome{DeadEnd, "the advice does not end"}
}

// runUntilRest runs Kubernetes, Echelon and the clients until nothing changes any more. The clock moves on only if one
// of them has asked for that, so a wait without a timer counts as being stuck.
func (w *world) runUntilRest() bool {
	idle := 0
	for range maxSteps {
		before := w.changes
		w.step()
		if w.changes != before {
			idle = 0
		}
		switch kubelet := w.nextKubeletEvent(); {
		case w.busy:
			w.now = w.now.Add(time.Millisecond)
		case !kubelet.IsZero():
			w.now = kubelet
		case w.wake.IsZero() || idle == len(idleJumps):
			return true
		default:
			w.now = timing.Latest(w.wake, w.now.Add(idleJumps[idle]))
			idle++
		}
	}
	return false
}

func (w *world) step() {
	w.wake = time.Time{}
	w.runKubelets()
	for _, set := range w.sets {
		w.syncStatefulSet(set)
	}
	w.reconcile()
	w.scaleByHand()
	w.evict()
}

// converged reports whether each zone has exactly its target of pods, all up to date, Ready and in service.
func (w *world) converged() bool {
	for _, set := range w.sets {
		if set.Replicas != w.target(set.index) {
			return false
		}
		for ordinal := range maxPods {
			p := set.pod(ordinal)
			inService := p.up() && !p.behind && p.revision == set.UpdateRevision &&
				!p.prepared && p.delayBegan.IsZero() && p.decommissionBegan.IsZero()
			if (set.Wants(ordinal) && !inService) || (!set.Wants(ordinal) && p != nil) {
				return false
			}
		}
	}
	return w.drain.pod == nil
}

func codes(shown []status.Reason) string {
	var all []string
	for _, why := range shown {
		if why.Code != reason.Stalled {
			all = append(all, string(why.Code))
		}
	}
	slices.Sort(all)
	return cmp.Or(strings.Join(slices.Compact(all), ", "), "no reason")
}
