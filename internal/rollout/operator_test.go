package rollout_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/ledgersync"
	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/rollout"
	"echelon.dev/echelon/internal/workload"
	"echelon.dev/echelon/internal/zpdb"
	gt "echelon.dev/echelon/test/grouptest"
)

func released(name string, replicas int) gt.ZoneBuilder { return gt.Zone(name, replicas).Released() }

var a, b, c = released("a", 3), released("b", 3), released("c", 3)

// operator carries out the calls and ledger changes of a plan. It only reports restarts.
type operator struct {
	gt.Caller
	t    *testing.T
	in   rollout.Input
	plan rollout.Plan
	// wake is when the plan or one of its calls is next due.
	wake time.Time
}

func newOperator(t *testing.T, given gt.Given) *operator {
	t.Helper()
	return &operator{Caller: gt.Caller{Replies: gt.Replies{}}, t: t,
		in: rollout.Input{Snapshot: given.Snapshot(), Now: gt.Now}}
}

// restart loses all state that is not stored in the cluster.
func (o *operator) restart() { o.Caller = gt.Caller{Replies: o.Replies} }

func (o *operator) replace(zone gt.ZoneBuilder) {
	snap, z := o.in.Snapshot, zone.Build()
	snap.Zones[slices.Index(snap.Zones, snap.Zone(z.Name))] = z
}

// reconcile returns the calls that were made, and then the plan's promotion, restarts, completions and reasons.
func (o *operator) reconcile() (actions []string) {
	snap := o.in.Snapshot
	ledgersync.Prune(snap, o.in.Now)
	var promoted *reason.Reason
	o.wake = o.Plan(snap, o.in.Now, func(last podcall.Calls) *podcall.Scheduler {
		before := *snap
		o.in.LastCalls = last
		o.plan = rollout.Next(o.in)
		require.True(o.t, snap.SameLedgers(&before), "planning changes nothing")
		require.NoError(o.t, o.plan.Record(snap, o.in.Now))
		budget.Claim(snap, o.plan.Wave, o.in.Now)
		if o.plan.Promoted != nil {
			promoted = o.plan.Promoted
		}
		return o.plan.Calls
	})
	actions = o.Made
	if promoted != nil {
		actions = append(actions, promoted.Message)
	}
	if wave := o.wave(); len(wave) > 0 {
		actions = append(actions, "restart")
		for _, pod := range wave {
			actions[len(actions)-1] += " " + pod.Name
			require.Contains(o.t, snap.Ledger.Claims, ledger.Claim{Pod: pod.Name, UID: pod.UID, Cause: ledger.Restart,
				At: o.in.Now})
		}
	}
	for _, z := range o.plan.Complete {
		actions = append(actions, "complete "+z.Name)
	}
	for _, why := range o.plan.Reasons {
		actions = append(actions, why.Zone+": "+gt.Brief(why))
	}
	return actions
}

func (o *operator) wave() (pods []*workload.Pod) {
	for _, restart := range o.plan.Wave {
		if restart.Action == group.Delete {
			pods = append(pods, restart.Pod)
		}
	}
	return pods
}

// expect advances the clock, and then checks what one reconcile does.
func (o *operator) expect(after time.Duration, actions ...string) {
	o.t.Helper()
	o.in.Now = o.in.Now.Add(after)
	require.Equal(o.t, actions, o.reconcile())
}

// scenarios is a table of tests, each of which checks the first reconcile.
type scenarios map[string]struct {
	given gt.Given
	want  []string
}

func (rows scenarios) run(t *testing.T) {
	t.Helper()
	for name, tc := range rows {
		t.Run(name, func(t *testing.T) { newOperator(t, tc.given).expect(0, tc.want...) })
	}
}

// delayedBudget keeps disruptions of the copies of a data partition ten minutes apart.
var delayedBudget = gt.Budget(zpdb.Spec{PodNamePartitionRegex: gt.ByOrdinal, CrossZoneEvictionDelay: "10m"})
