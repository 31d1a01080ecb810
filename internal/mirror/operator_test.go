package mirror_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/ledgersync"
	"echelon.dev/echelon/internal/mirror"
	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/timing"
	gt "echelon.dev/echelon/test/grouptest"
)

// mirroring is a zone that mirrors the one reference of these tests.
func mirroring(name string, replicas int) gt.ZoneBuilder {
	return gt.Zone(name, replicas).Mirroring("fleet")
}

var a, b, c = mirroring("a", 3), mirroring("b", 3), mirroring("c", 3)

func asks(replicas int) group.Reading { return group.Reading{Known: true, Replicas: replicas} }

// operator carries out the calls and ledger changes of a plan. It only reports writes of replicas.
type operator struct {
	gt.Caller
	t          *testing.T
	view       *group.Snapshot
	reading    group.Reading
	now, quiet time.Time
	progress   map[string]mirror.Progress
	// prepared is the pods' own memory of when their delay began.
	prepared map[string]time.Time
	steps    []mirror.Step
}

func newOperator(t *testing.T, given gt.Given, reading group.Reading) *operator {
	t.Helper()
	o := &operator{t: t, view: given.Snapshot(), now: gt.Now, prepared: map[string]time.Time{}}
	o.Replies = gt.Replies{}
	o.restart()
	o.read(reading)
	return o
}

// restart loses all state that is not stored in the cluster.
func (o *operator) restart() {
	o.Caller = gt.Caller{Replies: o.Replies}
	o.progress = map[string]mirror.Progress{}
	for _, z := range o.view.Zones {
		o.progress[z.Name] = mirror.Progress{Calls: map[int]podcall.Call{}, Epoch: o.now}
	}
}

func (o *operator) read(reading group.Reading) {
	o.reading = reading
	o.now = o.now.Add(time.Millisecond)
	for name, progress := range o.progress {
		progress.Epoch = o.now
		o.progress[name] = progress
	}
}

func (o *operator) replace(zone gt.ZoneBuilder) {
	z := zone.Build()
	o.view.Zones[slices.Index(o.view.Zones, o.view.Zone(z.Name))] = z
	ledgersync.Prune(o.view, o.now)
}

// reconcile plans until nothing is left to do at this moment. It returns the calls that were made, like "POST a-2",
// and then the last plan's writes and reasons.
func (o *operator) reconcile() (actions []string) {
	readings := map[string]group.Reading{}
	for _, z := range o.view.Zones {
		readings[z.Name] = o.reading
	}
	for again, rounds := true, 0; again; rounds++ {
		require.Less(o.t, rounds, 100, "the plan does not come to rest")
		o.Plan(o.now, func(hooks *podcall.Scheduler) {
			o.steps = mirror.Plan(mirror.Input{
				Snapshot: o.view, Readings: readings, Progress: o.progress, Hooks: hooks, InFlightUntil: o.quiet, Now: o.now,
			})
		})
		before, logged := *o.view, len(actions)
		actions = append(actions, o.Made...)
		for _, step := range o.steps {
			cancel := step.RecordPreparedPods(o.view, o.now)
			o.record(step)
			actions = slices.Concat(actions, o.call(step, "DELETE", cancel), o.call(step, "POST", step.Prepare))
		}
		again = len(actions) > logged || !o.view.SameLedgers(&before)
	}
	for _, step := range o.steps {
		if step.Replicas != step.Zone.Replicas {
			actions = append(actions, fmt.Sprintf("%s to %d", step.Zone.Name, step.Replicas))
		}
		for _, reason := range step.Reasons {
			actions = append(actions, reason.Zone+": "+gt.Brief(reason))
		}
	}
	return actions
}

func (o *operator) record(step mirror.Step) {
	name := step.Zone.Name
	o.view.Ledger.Edit(name, func(r *ledger.Record) { r.Cleanup = step.Cleanup })
	if step.DecommissionChange != mirror.NoChange {
		require.True(o.t, step.Record(o.view, o.reading, o.now))
	}
	progress := o.progress[name]
	if !step.Recheck {
		progress.Recheck = time.Time{}
	} else if progress.Recheck.IsZero() {
		progress.Recheck = o.now
	}
	o.progress[name] = progress
}

func (o *operator) call(step mirror.Step, method string, ordinals []int) (made []string) {
	z, cancel := step.Zone, method == "DELETE"
	for _, ordinal := range slices.Sorted(slices.Values(ordinals)) {
		pod := z.PodName(ordinal)
		require.True(o.t, cancel || o.view.Ledger.Zones[z.Name].Delayed.Lists(ordinal),
			"%s is prepared before the ledger lists it", pod)
		outcome, since := o.Replies[method+" "+pod], time.Time{}
		switch {
		case outcome != nil:
		case cancel:
			delete(o.prepared, pod)
		default:
			since = timing.Earliest(o.prepared[pod], o.now.Truncate(time.Second))
			o.prepared[pod] = since
		}
		calls := o.progress[z.Name].Calls
		calls[ordinal] = gt.Call(calls[ordinal], step.Request(ordinal, cancel), since, outcome, o.now)
		made = append(made, method+" "+pod)
	}
	return made
}

// expect advances the clock, and then checks what one reconcile does.
func (o *operator) expect(after time.Duration, actions ...string) {
	o.t.Helper()
	o.now = o.now.Add(after)
	require.Equal(o.t, actions, o.reconcile())
}

// scenarios is a table of tests, each of which checks the first reconcile.
type scenarios map[string]struct {
	given   gt.Given
	reading group.Reading
	want    []string
}

func (rows scenarios) run(t *testing.T) {
	t.Helper()
	for name, tc := range rows {
		t.Run(name, func(t *testing.T) { newOperator(t, tc.given, tc.reading).expect(0, tc.want...) })
	}
}
