// Package simulation runs the real controller, webhooks, guard and ledger
// against a model cluster, on a virtual clock and under seeded faults, and
// checks the guarantees. It is test support. docs/simulation.md says what is
// modelled and assumed.
//
// One goroutine, the scheduler, owns the world. The operator's goroutines reach
// it only through the inbox, which it empties when all of them are blocked.
package simulation

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime/pprof"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/timing"
)

const (
	// silence is how long no write may be made for a history to be over. It includes a resync.
	silence = 6 * time.Minute
	// briefSilence ends most histories that have converged. It outlasts every claim and every request.
	briefSilence = 50 * time.Second
	// convergenceLimit is how long after the last fault the silence has to begin.
	convergenceLimit = 45 * time.Minute
)

// History names one run.
type History struct {
	Seed    uint64
	Without Safeguard
}

// Outcome is what became of a history.
type Outcome struct {
	// Violation is nil if every check held.
	Violation *Violation
	Tally     Tally

	scenario *scenario
	trace    trace
}

// Violation is the first check that failed.
type Violation struct {
	Rule   Rule
	Detail string
}

// Rule is something that has to hold in every history.
type Rule string

// world is the model cluster with the operator's replicas.
type world struct {
	*scenario
	scheduler
	dice
	without Safeguard
	hides   bool // the safeguard that is taken away is a setting that the scenario has

	objects
	sites     []*site
	processes []*process
	started   int // processes so far

	// calm is when the faults stop.
	calm      time.Time
	lastWrite time.Time
	drains    int // evictions that have yet to succeed
	// unmonitoredUntil is when Prometheus is back.
	unmonitoredUntil   time.Time
	promotion          promotion
	cancelledDownscale bool
	releasedUnhealthy  bool
	nodeDied           bool
	ledgerLost         time.Time
	// pendingActions counts the things that people and nodes have yet to do.
	pendingActions int
	// waitsUntil is when the last resize or expansion that is held up has been made, or has to be given up.
	waitsUntil time.Time
	// interferences counts the disturbances that were aimed at an update in place, or at a recreation.
	interferences int
	// overtaken counts the writes that maybeOvertake has stalled.
	overtaken int
	// askedSize is the last size that a person has asked for, and largestAsked the largest that was no mistake.
	askedSize, largestAsked gibibytes

	// order is the list of clusters that a person has last decided on.
	order settings.Clusters

	// leader is the member that leads the application of a RolloutGroup, or nil.
	leader      *slot
	checkOutage checkOutage
	// takeDowns holds when a restart, an eviction or a guarded delete took down which member that served.
	takeDowns []dated[*slot]

	trace     trace
	tally     Tally
	violation *Violation
}

// Run plays the history to its end, or to its first violation.
func (h History) Run(t *testing.T) (outcome Outcome) {
	t.Helper()
	// The label names the seed in the traceback of a panic.
	pprof.Do(context.Background(), pprof.Labels("seed", strconv.FormatUint(h.Seed, 10)), func(context.Context) {
		synctest.Test(t, func(*testing.T) {
			d := dice{rand.New(rand.NewPCG(h.Seed, 0x6563_6865_6c6f_6e))} //nolint:gosec // it has to repeat
			w := &world{scenario: familyOf(h.Seed).draw(d), dice: d, without: h.Without, tally: Tally{}}
			drawn := *w.scenario // zoneSettings can be removed in mid-history
			w.play()
			outcome = Outcome{Violation: w.violation, Tally: w.tally, scenario: &drawn, trace: w.trace}
		})
	})
	return outcome
}

func (w *world) play() {
	w.startClock()
	w.populate()
	if !w.relies() {
		return
	}
	if !w.firstStart {
		w.runEarlier()
	}
	for _, s := range w.sites {
		for range w.replicas {
			w.start(s)
		}
	}
	if w.leases {
		w.after(renewInterval, w.renewLeases)
	}
	w.planDisturbances()
	for w.violation == nil && !w.over() {
		w.step()
	}
	for len(w.processes) > 0 {
		w.kill(w.processes[0])
	}
	synctest.Wait()
}

// over reports whether the operator has been silent for long enough, and makes the last checks then.
func (w *world) over() bool {
	calm := timing.Latest(w.calm, w.waitsUntil)
	switch quiet := min(w.now.Sub(calm), w.now.Sub(w.lastWrite)); {
	case w.steps > maxSteps:
		w.violate(Silent, "the history takes more than %d steps", maxSteps)
	case w.lastWrite.Sub(calm) > convergenceLimit:
		w.violate(Silent, "the operator still writes %s after the last fault", convergenceLimit)
	case quiet >= briefSilence && (w.replaceLastCopy() || w.remountByHand()):
		return false
	case quiet >= silence:
		if v := w.notAtRest(); v != nil {
			w.violate(v.Rule, "%s", v.Detail)
		}
		w.tally["is silent through a resync"]++
	default:
		return quiet >= briefSilence && !w.waitsForResync && w.leadersAreIdle() && w.notAtRest() == nil
	}
	return true
}

// allowWait keeps the history from ending while the operator may be waiting for a kubelet or a volume.
func (w *world) allowWait(d time.Duration) { w.waitsUntil = timing.Latest(w.waitsUntil, w.now.Add(d)) }

func broken(rule Rule, format string, args ...any) *Violation {
	return &Violation{rule, fmt.Sprintf(format, args...)}
}

func (w *world) violate(rule Rule, format string, args ...any) {
	if w.violation == nil {
		w.violation = broken(rule, format, args...)
		w.note("checker", "fails:", string(rule))
	}
}

func (w *world) faulty() bool { return w.now.Before(w.calm) }
