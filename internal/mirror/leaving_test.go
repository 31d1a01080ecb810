package mirror_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
	gt "echelon.dev/echelon/test/grouptest"
)

var errOutOfReach = &podcall.Unreachable{Err: gt.ErrBroken}

func TestWhichTargetsTheLedgerLists(t *testing.T) {
	follower := gt.Zone("b", 3).Following("a").Pod(2, gt.NotReady)
	for name, tc := range map[string]struct {
		given   gt.Given
		reading group.Reading
		want    map[string]int
	}{
		"none while every leaving pod is Ready": {gt.Given{a.Pod(0, gt.NotReady), b}, asks(1), nil},
		"one with a leaver that is not Ready":   {gt.Given{a.Pod(2, gt.NotReady), b}, asks(1), map[string]int{"a": 1}},
		"one with a missing leaver":             {gt.Given{a.Missing(1), b}, asks(1), map[string]int{"a": 1}},
		"a follower zone's final target":        {gt.Given{a, follower}, asks(1), map[string]int{"b": 1}},
		"a follower zone's lower bound": {
			gt.Given{a, follower.Annotate(settings.KeyMinReplicas, "2")}, asks(1), map[string]int{"b": 2}},
		"none under no-downscale": {gt.Given{a.Missing(2).Label(settings.KeyNoDownscale, "true")}, asks(1), nil},
		"none after a reversal":   {gt.Given{a.Missing(2), gt.GoingDownTo("a", 1)}, asks(3), nil},
		"none that is unknown":    {gt.Given{a.Missing(2), gt.GoingDownTo("a", 1)}, unreadable, nil},
	} {
		t.Run(name, func(t *testing.T) {
			o := newOperator(t, tc.given, tc.reading)
			o.reconcile()
			require.Equal(t, tc.want, o.in.Snapshot.Ledger.Targets)
		})
	}
}

func TestLeaversThatAreNotReadyHoldUpNoDownscale(t *testing.T) {
	stepping := a.Annotate(settings.KeyDownStep, "1")
	scenarios{
		"a zone does not wait for another zone's leaver": {
			gt.Given{a.Preparing(), b.Preparing().Pod(2, gt.NotReady)}, asks(2),
			[]string{"a to 2", "b: OtherZoneScalingDown statefulset/a"}},
		"a zone waits for another zone's pod that stays": {
			gt.Given{a.Preparing(), gt.Zone("b", 3).Pod(2, gt.NotReady)}, asks(2), []string{"a: OtherZoneDown pod/b-2"}},
		"a step does not wait for the leaver of a later step": {
			gt.Given{stepping.Pod(1, gt.Crashing)}, asks(1), []string{"a to 2"}},
		"a step does not wait for a missing leaver": {gt.Given{stepping.Missing(1)}, asks(1), []string{"a to 2"}},
		"a step waits for a pod that stays": {
			gt.Given{stepping.Pod(0, gt.NotReady)}, asks(1), []string{"a: StepSettling pod/a-0"}},
		"a step does not wait for the last step's leftover": {
			gt.Given{stepping.Resized(2).Pod(2, gt.Crashing)}, asks(1), []string{"a to 1"}},
		"a step waits for the last step's terminating pod": {
			gt.Given{stepping.Resized(2).Pod(2, gt.Overdue(0))}, asks(1), []string{"a: StepSettling pod/a-2"}},
		"a step does not wait for a pod that is overdue": {
			gt.Given{stepping.Resized(2).Pod(2, gt.Overdue(5*time.Minute))}, asks(1), []string{"a to 1"}},
		"a decommission does not wait for another zone's leaver": {
			gt.Given{withDecommission(a), withDecommission(b).Pod(2, gt.NotReady), gt.GoingDownTo("b", 2)}, asks(2),
			[]string{decommissionCall, "a to 2", "b: OtherZoneScalingDown pod/a-2"}},
	}.run(t)
}

func TestANewPodThatIsOutOfReachLeavesWithoutItsPreparation(t *testing.T) {
	added := func(z gt.ZoneBuilder) gt.Given { return gt.Given{z.Pod(2, gt.CrashingFromTheStart), gt.Grown("a", 2)} }
	for name, tc := range map[string]struct {
		given  gt.Given
		answer error
		leaves bool
	}{
		"it needs no delay":                       {added(delayed), errOutOfReach, true},
		"it needs no decommission":                {added(withDecommission(a)), errOutOfReach, true},
		"it serves its delay if it answers":       {added(delayed), nil, false},
		"it stays if it refuses its delay":        {added(delayed), gt.ErrBroken, false},
		"it stays if it refuses its decommission": {added(withDecommission(a)), gt.ErrBroken, false},
		"an older pod stays for its delay":        {gt.Given{delayed.Pod(2, gt.Crashing)}, errOutOfReach, false},
		"an older pod stays for its decommission": {gt.Given{withDecommission(a).Pod(2, gt.Crashing)}, errOutOfReach, false},
	} {
		t.Run(name, func(t *testing.T) {
			o := newOperator(t, tc.given, asks(2))
			o.Replies["POST a-2"], o.Replies[decommissionCall] = tc.answer, tc.answer
			actions := o.reconcile()
			o.in.Now = o.in.Now.Add(time.Second)
			actions = append(actions, o.reconcile()...)
			require.Equal(t, tc.leaves, len(o.plan.Downscales) > 0, actions)
			if !tc.leaves && tc.answer != nil {
				require.Contains(t, o.plan.Reasons[0].Message, "kubectl echelon forget pod/a-2")
			}
		})
	}
}

func TestADownscaleIsInvalidOnceAPodWithoutAnAnswerHasTurnedReady(t *testing.T) {
	o := newOperator(t, gt.Given{withDecommission(a).Pod(2, gt.CrashingFromTheStart), gt.Grown("a", 2)}, asks(2))
	o.Replies[decommissionCall] = errOutOfReach
	o.expect(0, decommissionCall, "a to 2")
	valid := func() bool {
		return o.plan.Downscales[0].StillValid(o.in.Snapshot, o.in.Snapshot.Zone("a"), []int{2}, asks(2), o.in.Now)
	}
	require.True(t, valid())
	o.replace(withDecommission(a))
	require.False(t, valid())
}

func TestWhichRequestsToForgetAPodAreRecorded(t *testing.T) {
	lost := delayed.Pod(2, gt.NotReady)
	for name, tc := range map[string]struct {
		zone     gt.ZoneBuilder
		pod      string
		age      time.Duration
		recorded bool
	}{
		"a pod that is not Ready":           {lost, "a-2", 0, true},
		"a missing pod":                     {delayed.Missing(2), "a-2", 0, true},
		"a Ready pod":                       {delayed, "a-2", 0, false},
		"a pod that was Ready afterwards":   {delayed.Pod(2, gt.NotReadyFor(time.Second)), "a-2", time.Minute, false},
		"a pod that was created afterwards": {delayed.Pod(2, gt.Starting), "a-2", time.Minute, false},
		"a pod of another zone":             {lost, "b-2", 0, false},
		"an ordinal that the zone lacks":    {lost, "a-7", 0, false},
		"a name without an ordinal":         {lost, "a", 0, false},
		"a request left in a manifest":      {delayed.Missing(2), "a-2", settings.RequestLifetime, false},
		"a request from the future":         {lost, "a-2", -time.Hour, false},
	} {
		t.Run(name, func(t *testing.T) {
			request := settings.Forget{By: "ana", At: gt.Ago(tc.age), Pods: []string{tc.pod}}
			o := newOperator(t, gt.Given{tc.zone.Annotate(settings.KeyForget, request.String())}, asks(2))
			o.Replies["POST a-2"] = errOutOfReach
			actions := o.reconcile()
			forgotten := o.in.Snapshot.Ledger.Zones["a"].ForgottenPods
			require.Equal(t, tc.recorded, len(o.plan.Downscales) > 0, actions)
			if tc.recorded {
				require.Equal(t, map[int]ledger.Forgotten{2: {By: "ana", At: request.At}}, forgotten)
			} else {
				require.Empty(t, forgotten)
			}
		})
	}
}

func TestAForgottenPodLeavesInAStepOfItsOwn(t *testing.T) {
	forgotten := gt.GivenUp("a-2", 0)
	scenarios{
		"it needs no delay":        {gt.Given{delayed.Missing(2), forgotten}, asks(0), []string{"a to 2"}},
		"it needs no decommission": {gt.Given{withDecommission(a).Missing(2), forgotten}, asks(0), []string{"a to 2"}},
		"its decommission need not finish": {
			gt.Given{withDecommission(a).Missing(2), gt.Decommissioning("a-2"), forgotten}, asks(2), []string{"a to 2"}},
		"it stays while the target includes it": {gt.Given{a.Missing(2), forgotten}, asks(3), nil},
	}.run(t)
}

func TestADownscaleMakesAFutileEvictionWait(t *testing.T) {
	for replicas, want := range map[int]bool{2: true, 3: false} {
		o := newOperator(t, gt.Given{
			a.Preparing(), gt.Zone("b", 3), gt.ZoneBudget(1), gt.Futile("b-0"), gt.Claimed(ledger.Eviction, "b-0", 0),
		}, asks(replicas))
		o.reconcile()
		z, pod := o.in.Snapshot.Find("b-0")
		require.Equal(t, want, budget.Evict(o.in.Snapshot, z, pod, gt.In(ledger.ClaimLifetime)).Refusal != nil)
	}
}

func TestAPodThatCannotUndoItsDelayIsReportedAndNotAskedAgain(t *testing.T) {
	o := delaying(t)
	o.Replies["DELETE a-2"] = fmt.Errorf("%w, status 405", podcall.ErrCannotUndo)
	o.read(asks(3))
	o.expect(0, "DELETE a-0", "DELETE a-1", "DELETE a-2")
	o.expect(time.Minute)
	require.Equal(t, []ledger.StillPrepared{{
		Pod: "a-2", UID: gt.UID("a-2"), Answer: "it cannot undo a preparation, status 405",
		Since: o.in.Now.Add(-time.Minute),
	}}, o.in.Snapshot.Ledger.StillPrepared)

	o.replace(delayed.Pod(2, gt.Replaced))
	require.Empty(t, o.in.Snapshot.Ledger.StillPrepared)
}

func TestAPodThatWasNeverPreparedIsNotReportedAsStillPrepared(t *testing.T) {
	o := newOperator(t, gt.Given{delayed}, asks(3))
	o.Replies["DELETE a-2"] = podcall.ErrCannotUndo
	o.expect(0, "DELETE a-0", "DELETE a-1", "DELETE a-2")
	require.Zero(t, o.in.Snapshot.Ledger)
}

func TestAnOrdinalCountsAsLeftPreparedUntilItIsReadyAgain(t *testing.T) {
	shrunk := mirroring("a", 1).Delayed("10m").WithVolumes("data")
	left, grown := gt.Given{shrunk, gt.LeftPrepared("a", 1, 3)}, shrunk.Resized(3)
	crashing := grown.Pod(1, gt.CrashingFromTheStart).Pod(2, gt.CrashingFromTheStart)
	for name, tc := range map[string]struct {
		states []gt.Part
		want   workload.Span
	}{
		"it is not asked for":    {[]gt.Part{left, shrunk}, workload.Span{First: 1, End: 3}},
		"its new pod crashes":    {[]gt.Part{left, grown, crashing}, workload.Span{First: 1, End: 3}},
		"one new pod is Ready":   {[]gt.Part{left, grown.Pod(1).Pod(2, gt.Starting)}, workload.Span{First: 2, End: 3}},
		"every new pod is Ready": {[]gt.Part{left, grown.Pod(1).Pod(2)}, workload.Span{}},
		"the zone changed while nobody watched": {
			[]gt.Part{gt.Given{shrunk.Resized(3).Resized(1), gt.LeftPrepared("a", 1, 3)}}, workload.Span{}},
		"the StatefulSet was recreated": {[]gt.Part{left, shrunk.Recreated()}, workload.Span{}},
	} {
		require.Equal(t, tc.want, observeStates(tc.states...).Ledger.Zones["a"].LeftPrepared.Ordinals, name)
	}
}

func TestARequestToForgetIsUsedOnce(t *testing.T) {
	forget := settings.Forget{By: "ana", At: gt.Ago(time.Minute), Pods: []string{"a-2"}}
	for name, handled := range map[string]time.Time{"an earlier request": gt.Ago(2 * time.Minute),
		"this request": forget.At} {
		t.Run(name+" was recorded", func(t *testing.T) {
			o := newOperator(t, gt.Given{
				gt.Zone("a", 3).Missing(2).Annotate(settings.KeyForget, forget.String()),
				gt.Recorded("a", func(rec *ledger.Record) { rec.ForgetHandled = handled }),
			}, group.Reading{})
			o.reconcile()
			record := o.in.Snapshot.Ledger.Zones["a"]
			require.Equal(t, handled.Before(forget.At), len(record.ForgottenPods) > 0)
			require.True(t, forget.At.Equal(record.ForgetHandled))
		})
	}
}
