package budget_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	gt "echelon.dev/echelon/test/grouptest"
)

func TestTheEvictionOfAPodThatCannotRecover(t *testing.T) {
	crashing, down, one := a.Pod(0, gt.Crashing), b.Pod(0, gt.Crashing), gt.ZoneBudget(1)
	const otherZone = "429 denied: PodFailing pod/b-0"
	evictions{
		"it goes while another zone is down":       {gt.Given{crashing, down, one}, allowed},
		"it goes while its own zone is down":       {gt.Given{a.Pods(gt.Crashing), b, one}, allowed},
		"it goes while its data partition is down": {gt.Given{crashing, down, gt.PartitionBudget(1)}, allowed},
		"it goes while it is being decommissioned": {gt.Given{crashing, b, one, gt.Decommissioning("a-0")}, allowed},
		"it goes during a rollout's reservation": {
			gt.Given{crashing, b, one, gt.Reserved(ledger.Restart, "b", time.Minute)}, allowed},
		"it goes unclaimed without a ledger": {gt.Given{crashing, down, one, gt.Corrupt}, "200 allowed"},
		"it stays under a budget of 0": {
			gt.Given{crashing, b, gt.ZoneBudget(0)}, "403 max-unavailable-0: BudgetZero ZoneAwarePodDisruptionBudget zpdb1"},
		"a pod that is merely not Ready stays": {gt.Given{a.Pod(0, gt.NotReady), down, one}, otherZone},
		"a healthy pod stays":                  {gt.Given{a, down, one}, otherZone},
		"a healthy pod stays for a pod that is to leave": {
			gt.Given{a, down, one, gt.GoingDownTo("b", 0)}, otherZone},
		"a healthy pod stays for a forgotten pod": {gt.Given{a, down, one, gt.GivenUp("b-0", 0)}, otherZone},
	}.run(t)
}

func TestWhichPodsThatAreDownHoldUpADownscale(t *testing.T) {
	zone, leaves := a.Preparing(), gt.GoingDownTo("b", 2)
	unready, shrunk := b.Pod(2, gt.NotReady), b.Resized(2)
	const waits = "OtherZoneDown pod/b-2"
	for name, tc := range map[string]struct {
		given gt.Given
		want  string
	}{
		"a pod that stays does":                   {gt.Given{zone, unready}, waits},
		"a pod that is to leave does not":         {gt.Given{zone, unready, leaves}, ""},
		"a missing pod that is to leave does not": {gt.Given{zone, b.Missing(2), leaves}, ""},
		"a pod below the target does": {
			gt.Given{zone, unready.Pod(1, gt.NotReady), leaves}, "OtherZoneDown pod/b-1"},
		"a Ready pod that counts as down does": {gt.Given{zone, b.MinReady(60).Pod(2, gt.ReadyFor(0)), leaves}, waits},
		"a Ready pod on a silent node does": {
			gt.Given{zone, b.Pod(2, gt.OnNode("n")), gt.DeadNode("n", reason.NodeSilent), leaves}, "NodeSilent pod/b-2"},

		"a follower zone's pod that will follow does not": {gt.Given{zone, unready.Following("a")}, ""},
		"a follower zone's pod within min-replicas does": {
			gt.Given{zone, unready.Following("a").Annotate(settings.KeyMinReplicas, "3")}, waits},
		"a follower zone's pod within a forced count does": {
			gt.Given{zone, unready.Following("a").Annotate(settings.KeyForce, "3")}, waits},

		"no pod does if the write removes none that is Ready": {gt.Given{zone.Pod(2, gt.Crashing), b.Pods(gt.NotReady)}, ""},
		"a pod does if the write removes a Ready one that has yet to be adopted": {
			gt.Given{zone, unready, gt.Unadopted("a-2")}, waits},
		"a pod outside spec.replicas does not": {gt.Given{zone, unready.Resized(2)}, ""},
		"a terminating pod does, as it may be flushing": {
			gt.Given{zone, shrunk.Pod(2, gt.Overdue(5*time.Minute-time.Second))}, waits},
		"a terminating pod that is overdue does not": {gt.Given{zone, shrunk.Pod(2, gt.Overdue(5*time.Minute))}, ""},
		"a terminating pod on a silent node does not": {
			gt.Given{zone, shrunk.Pod(2, gt.Overdue(0), gt.OnNode("n")), gt.DeadNode("n", reason.NodeSilent)}, ""},

		"a forgotten pod does not":                   {gt.Given{zone, unready, gt.GivenUp("b-2", 0)}, ""},
		"a forgotten pod that was Ready again does":  {gt.Given{zone, unready, gt.GivenUp("b-2", time.Hour)}, waits},
		"a rollout does":                             {gt.Given{zone, b.Released()}, "OtherZoneRolling statefulset/b"},
		"a rollout that waits for a leaver does not": {gt.Given{zone, unready.Released(), leaves}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			for _, own := range []bool{true, false} {
				snap := tc.given.Snapshot()
				_, refusal := budget.MayScaleDown(snap, snap.Zone("a"), budget.Downscale{To: 2, ObeysZonePause: own}, gt.Now)
				require.Equal(t, tc.want, gt.Brief(refusal), "Echelon's own downscale: %t", own)
			}
		})
	}
}

func TestADecommissionAndPodsThatAreAlreadyDown(t *testing.T) {
	for name, tc := range map[string]struct {
		given gt.Given
		want  string
	}{
		"a pod that is down begins while another zone is down": {gt.Given{a.Pod(2, gt.NotReady), b.Missing(0)}, ""},
		"another zone's leaver does not hold it up": {
			gt.Given{a, b.Pod(2, gt.Crashing), gt.GoingDownTo("b", 2)}, ""},
		"a leaver of a later step uses no budget": {
			gt.Given{a.Pod(1, gt.NotReady), b, gt.ZoneBudget(1), gt.GoingDownTo("a", 1)}, ""},
		"a pod that stays uses the budget": {
			gt.Given{a.Pod(1, gt.NotReady), b, gt.GoingDownTo("a", 2)}, "ZoneRecovering pod/a-1"},
	} {
		t.Run(name, func(t *testing.T) {
			snap := tc.given.Snapshot()
			require.Equal(t, tc.want, gt.Brief(budget.MayDecommission(snap, snap.Zone("a"), gt.Now)))
		})
	}
	snap := gt.Given{a.Missing(2)}.Snapshot()
	require.ErrorContains(t, budget.MayDecommission(snap, snap.Zone("a"), gt.Now), "kubectl echelon forget pod/a-2")
}

func TestWhenAPodMayLeaveWithoutAnAnswer(t *testing.T) {
	added := gt.Given{a.Pod(2, gt.CrashingFromTheStart), gt.Grown("a", 2)}
	unreachable := &podcall.Unreachable{Err: podcall.ErrNoAnswer}
	olderBy := func(d time.Duration) error {
		created := added.Snapshot().Zone("a").Pod(2).Created
		return &podcall.Unreachable{Err: podcall.ErrNoAnswer, OldestVolume: created.Add(-d)}
	}
	follower := gt.Zone("b", 2).Following("a")
	for name, tc := range map[string]struct {
		given gt.Given
		err   error
		want  bool
	}{
		"it is new, was never Ready and is out of reach": {added, unreachable, true},
		"the error is wrapped":                           {added, fmt.Errorf("preparing: %w", unreachable), true},
		"it has answered with an error":                  {added, gt.ErrBroken, false},
		"it was not tried at its IP":                     {added, podcall.ErrNoAnswer, false},
		"it has not been called":                         {added, nil, false},
		"its ordinal was not seen being added":           {gt.Given{a.Pod(2, gt.CrashingFromTheStart)}, unreachable, false},
		"it has been Ready": {
			gt.Given{a.Pod(2, gt.Crashing), gt.Grown("a", 2)}, unreachable, false},

		"its claim was made just before it":      {added, olderBy(10 * time.Second), true},
		"its claim is older":                     {added, olderBy(11 * time.Second), false},
		"its older claim was left prepared":      {gt.Given{added, gt.LeftPrepared("a", 2, 3)}, olderBy(time.Hour), true},
		"only another ordinal was left prepared": {gt.Given{added, gt.LeftPrepared("a", 3, 4)}, olderBy(time.Hour), false},
		"an earlier StatefulSet left it prepared": {
			gt.Given{a.Recreated().Pod(2, gt.CrashingFromTheStart), gt.Grown("a", 2), gt.LeftPrepared("a", 2, 3)},
			olderBy(time.Hour), false},

		"a follower zone has run the ordinal": {gt.Given{added, b.Following("a")}, unreachable, false},
		"a follower zone lacks the ordinal":   {gt.Given{added, follower}, unreachable, true},
		"a follower zone's pod never started": {
			gt.Given{added, b.Following("a").Pod(2, gt.Pending), gt.Grown("b", 2)}, unreachable, true},
	} {
		t.Run(name, func(t *testing.T) {
			snap := tc.given.Snapshot()
			require.Equal(t, tc.want, budget.MayLeaveUnprepared(snap, snap.Zone("a"), 2, tc.err))
		})
	}
}

func TestAForgottenPodIsNotPreparedUnlessItHasBeenReadyAgain(t *testing.T) {
	for name, tc := range map[string]struct {
		zone gt.ZoneBuilder
		want []int
	}{
		"it is not Ready":        {a.Pod(2, gt.NotReady), []int{1}},
		"it is missing":          {a.Missing(2), []int{1}},
		"it is Ready":            {a, []int{1, 2}},
		"it was Ready meanwhile": {a.Pod(2, gt.NotReadyFor(time.Second)), []int{1, 2}},
	} {
		snap := gt.Given{tc.zone.Preparing(), gt.GivenUp("a-2", time.Minute)}.Snapshot()
		leaving, refusal := budget.Leaving(snap, snap.Zone("a"), budget.Downscale{To: 1})
		require.Nil(t, refusal, name)
		require.Equal(t, tc.want, leaving, name)
	}
}
