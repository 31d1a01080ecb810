package mirror_test

import (
	"cmp"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledgersync"
	"echelon.dev/echelon/internal/mirror"
	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/timing"
	"echelon.dev/echelon/internal/workload"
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
	t  *testing.T
	in mirror.Input
	// prepared is the pods' own memory of when their delay began.
	prepared map[string]time.Time
	plan     mirror.Plan
}

func newOperator(t *testing.T, given gt.Given, reading group.Reading) *operator {
	t.Helper()
	o := &operator{t: t, in: mirror.Input{Snapshot: given.Snapshot(), Now: gt.Now}, prepared: map[string]time.Time{}}
	o.Replies = gt.Replies{}
	o.restart()
	o.read(reading)
	return o
}

// restart loses all state that is not stored in the cluster.
func (o *operator) restart() {
	o.Caller = gt.Caller{Replies: o.Replies}
	o.in.Memory, o.in.Attempts = mirror.Memory{}, map[string]mirror.Attempt{}
}

func (o *operator) read(reading group.Reading) {
	o.in.Readings = map[string]group.Reading{}
	for _, z := range o.in.Snapshot.Zones {
		o.in.Readings[z.Name] = reading
	}
	o.in.Now = o.in.Now.Add(time.Millisecond)
}

func (o *operator) replace(zone gt.ZoneBuilder) {
	z := zone.Build()
	o.in.Snapshot.Zones[slices.Index(o.in.Snapshot.Zones, o.in.Snapshot.Zone(z.Name))] = z
	ledgersync.Prune(o.in.Snapshot, o.in.Now)
}

// reconcile plans until nothing is left to do at this moment. It returns the calls that were made, like "POST a-2",
// and then the last plan's writes and reasons, zone by zone.
func (o *operator) reconcile() (actions []string) {
	snap := o.in.Snapshot
	for again, rounds := true, 0; again; rounds++ {
		require.Less(o.t, rounds, 100, "the plan does not come to rest")
		before, logged := *snap, len(actions)
		o.Plan(snap, o.in.Now, func(last podcall.Calls) *podcall.Scheduler {
			o.in.LastCalls = last
			o.plan = mirror.Next(o.in)
			o.in.Memory = o.plan.Memory
			require.True(o.t, snap.SameLedgers(&before), "planning changes nothing")
			return o.plan.Calls
		})
		actions = append(actions, o.Made...)
		for _, round := range o.plan.Delays {
			if round.NeedsLedger && snap.LedgerErr == nil {
				require.NoError(o.t, round.Record(snap, o.in.Now))
			}
			actions = append(actions, o.call(round)...)
		}
		for _, change := range o.plan.Decommissions {
			change.Reading = o.in.Readings[change.Zone.Name]
			require.NoError(o.t, change.Record(snap, o.in.Now))
		}
		for _, change := range o.plan.Cleanups {
			require.NoError(o.t, change.Record(snap, o.in.Now))
		}
		for _, forget := range o.plan.Forgets {
			require.NoError(o.t, forget.Record(snap, o.in.Now))
		}
		if o.plan.Targets != nil {
			require.NoError(o.t, o.plan.Targets.Record(snap, o.in.Now))
		}
		again = len(actions) > logged || !snap.SameLedgers(&before)
	}
	for _, z := range snap.Zones {
		if next := o.ordinals(z); next.Reserved != z.Reserved {
			actions = append(actions, fmt.Sprintf("%s to %v", z.Name, slices.Collect(next.All)))
		} else if next.Replicas != z.Replicas {
			actions = append(actions, fmt.Sprintf("%s to %d", z.Name, next.Replicas))
		}
		for _, why := range o.plan.Reasons {
			if why.Zone == z.Name {
				actions = append(actions, why.Zone+": "+gt.Brief(why))
			}
		}
	}
	return actions
}

// replicas returns the count that the last plan gives a zone.
func (o *operator) replicas(z *group.Zone) int { return o.ordinals(z).Replicas }

// ordinals returns the ordinals that the last plan gives a zone.
func (o *operator) ordinals(z *group.Zone) workload.Ordinals {
	for _, step := range slices.Concat(o.plan.Upscales, o.plan.Downscales) {
		if step.Zone.Name == z.Name {
			return step.Next()
		}
	}
	return z.Ordinals
}

// delayEnds is when the ledger shows zone a's delay as over.
func (o *operator) delayEnds() time.Time { return o.in.Snapshot.Ledger.Zones["a"].DelayEnds }

// call makes a round's calls, the cancellations first, in the order of the pods.
func (o *operator) call(round mirror.DelayRound) (made []string) {
	z, calls := round.Zone, round.Calls(o.in.Snapshot, true)
	methods := map[bool]string{true: "DELETE", false: "POST"}
	slices.SortFunc(calls, func(a, b podcall.Request) int {
		return cmp.Or(cmp.Compare(methods[a.Cancel], methods[b.Cancel]), cmp.Compare(a.Ordinal, b.Ordinal))
	})
	for _, request := range calls {
		pod := z.PodName(request.Ordinal)
		name := methods[request.Cancel] + " " + pod
		require.True(o.t, request.Cancel || o.in.Snapshot.Ledger.Zones[z.Name].Delayed.Lists(request.Ordinal),
			"%s is prepared before the ledger lists it", pod)
		outcome, since := o.Replies[name], time.Time{}
		switch {
		case outcome != nil:
		case request.Cancel:
			delete(o.prepared, pod)
		default:
			since = timing.Earliest(o.prepared[pod], o.in.Now.Truncate(time.Second))
			o.prepared[pod] = since
		}
		o.Calls[request.Hook] = gt.Call(o.Calls[request.Hook], request, since, outcome, o.in.Now)
		made = append(made, name)
	}
	return made
}

// expect advances the clock, and then checks what one reconcile does.
func (o *operator) expect(after time.Duration, actions ...string) {
	o.t.Helper()
	o.in.Now = o.in.Now.Add(after)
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
