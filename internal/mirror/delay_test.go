package mirror_test

import (
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/settings"
	gt "echelon.dev/echelon/test/grouptest"
)

var delayed = a.Delayed("10m")

const waiting = "a: DownscaleDelayed pod/a-2"

// delaying returns an operator that has just begun the delay of a-1 and a-2.
func delaying(t *testing.T) *operator {
	t.Helper()
	o := newOperator(t, gt.Given{delayed}, asks(1))
	o.expect(0, "DELETE a-0", "POST a-1", "POST a-2", waiting)
	return o
}

func TestTheFirstReconcileOfADelayedZone(t *testing.T) {
	listed := gt.Recorded("a", func(r *ledger.Record) { r.Delayed = r.Delayed.With(gt.DelayURL, []int{2}) })
	scenarios{
		"a zone at its target cancels what another operator began": {
			gt.Given{delayed}, asks(3), []string{"DELETE a-0", "DELETE a-1", "DELETE a-2"}},
		"a zone grows without waiting": {
			gt.Given{mirroring("a", 1).Delayed("10m")}, asks(2), []string{"DELETE a-0", "a to 2"}},
		"ordinals may start above 0": {
			gt.Given{delayed.From(8)}, asks(2),
			[]string{"DELETE a-8", "DELETE a-9", "POST a-10", "a: DownscaleDelayed pod/a-10"}},
		"a forced count is delayed too": {
			gt.Given{delayed.Annotate(settings.KeyForce, "2")}, asks(9),
			[]string{"DELETE a-0", "DELETE a-1", "POST a-2", waiting}},
		"a step prepares only its own pods": {
			gt.Given{delayed.Annotate(settings.KeyDownStep, "1")}, asks(0), []string{"POST a-2", waiting}},
		"a pod that never started needs no delay": {
			gt.Given{delayed.Pods(gt.Pending), gt.Grown("a", 0)}, asks(0), []string{"a to 0"}},
		"a pod that is Pending again needs the delay": {
			gt.Given{delayed.Pods(gt.Pending)}, asks(2), []string{"POST a-2", waiting}},
		"an unreadable reference cancels nothing": {
			gt.Given{delayed, listed}, unreadable, []string{"a: ReferenceUnreadable " + reference}},
		"a pod that a write may yet remove is not cancelled": {
			gt.Given{a, listed, gt.Intended("a", 3, 2, 0)}, asks(3), nil},
		"removing the annotations cancels on the old URL": {
			gt.Given{a, listed}, asks(3), []string{"DELETE a-2"}},
		"removing the reference cancels on the old URL": {
			gt.Given{gt.Zone("a", 3), listed}, group.Reading{}, []string{"DELETE a-2"}},
		"no-downscale puts the pods back": {
			gt.Given{a.Label(settings.KeyNoDownscale, "true"), listed}, asks(2),
			[]string{"DELETE a-2", "a: DownscaleForbidden " + settings.KeyNoDownscale}},
	}.run(t)
}

func TestADelayIsServedInFullAndConfirmedAtItsEnd(t *testing.T) {
	o := delaying(t)
	require.Equal(t, gt.In(10*time.Minute+time.Second), o.plan.Calls.Wake)
	require.Equal(t, o.plan.Calls.Wake, o.plan.Reasons[0].Until)
	o.expect(10*time.Minute, waiting)
	o.expect(time.Second, "POST a-1", "POST a-2", "a to 1")
}

func TestADelayRunsOnThePodsOwnClock(t *testing.T) {
	t.Run("the delay survives a restart of the operator", func(t *testing.T) {
		o := delaying(t)
		o.in.Now = gt.In(9 * time.Minute)
		o.restart()
		o.expect(0, "DELETE a-0", "POST a-1", "POST a-2", waiting)
		o.expect(61*time.Second, "POST a-1", "POST a-2", "a to 1")
	})
	t.Run("the delay begins again for a pod that forgot it unnoticed", func(t *testing.T) {
		o := delaying(t)
		delete(o.prepared, "a-2")
		o.expect(11*time.Minute, "POST a-1", "POST a-2", waiting)
	})
	t.Run("a pod that is replaced is prepared again at once", func(t *testing.T) {
		o := delaying(t)
		o.replace(delayed.Pod(1, gt.Replaced))
		delete(o.prepared, "a-1")
		o.expect(5*time.Minute, "POST a-1", waiting)
		o.expect(6*time.Minute, "POST a-2", "a to 2")
	})
}

func TestOnlyTheUnbrokenRunFromTheTopIsRemoved(t *testing.T) {
	o := newOperator(t, gt.Given{mirroring("a", 4).Delayed("10m")}, asks(0))
	o.prepared = map[string]time.Time{"a-0": gt.Ago(time.Hour), "a-2": gt.Ago(time.Hour), "a-3": gt.Ago(time.Hour)}
	require.Contains(t, o.reconcile(), "a to 2")
	require.Equal(t, gt.In(10*time.Minute+time.Second), o.delayEnds())
}

func TestAReversedDownscaleIsUndoneOnceOnEveryPod(t *testing.T) {
	o := delaying(t)
	o.read(asks(2))
	o.expect(0, "DELETE a-0", "DELETE a-1", "POST a-2", waiting)
	o.read(asks(3))
	o.Replies["DELETE a-2"] = gt.ErrBroken
	o.expect(0, "DELETE a-0", "DELETE a-1", "DELETE a-2", "a: CancelFailed pod/a-2")
	require.Equal(t, []int{2}, o.in.Snapshot.Ledger.Zones["a"].Delayed.Ordinals)

	clear(o.Replies)
	o.expect(time.Second, "DELETE a-2")
	require.Empty(t, o.prepared)
	require.Zero(t, o.in.Snapshot.Ledger)
	o.expect(time.Hour)
}

func TestACancellationThatHasBegunIsFinishedBeforeTheDelayStartsAgain(t *testing.T) {
	o := delaying(t)
	o.Replies["DELETE a-2"] = gt.ErrBroken
	o.read(asks(3))
	o.reconcile()
	o.read(asks(2))
	o.expect(time.Hour, "DELETE a-0", "DELETE a-1", "DELETE a-2",
		"a: CancelFailed pod/a-2", "a: CancellationRunning statefulset/a")
	clear(o.Replies)
	o.expect(time.Minute, "DELETE a-2", "POST a-2", waiting)
}

func TestOnePodThatFailsBlocksItsZoneAndNoOther(t *testing.T) {
	o := newOperator(t, gt.Given{delayed, b}, asks(1))
	o.prepared["a-2"] = gt.Ago(time.Hour)
	o.Replies["POST a-1"] = gt.ErrBroken
	o.expect(0, "DELETE a-0", "POST a-1", "POST a-2", "a: PrepareFailed pod/a-1", "b to 1")
	require.Equal(t, o.in.Now.Add(time.Second), o.plan.Calls.Wake)
	o.expect(time.Second, "POST a-1", "a: PrepareFailed pod/a-1", "b to 1")
}

func TestAPodIsNotCancelledWhileItIsBeingPrepared(t *testing.T) {
	o := newOperator(t, gt.Given{delayed}, asks(2))
	o.Replies["POST a-2"] = gt.ErrHangs
	o.expect(0, "DELETE a-0", "DELETE a-1", "POST a-2", "a: PreparingPods statefulset/a")
	o.read(asks(3))
	require.NotContains(t, o.reconcile(), "DELETE a-2")
	require.True(t, o.in.Snapshot.Ledger.Zones["a"].Delayed.Lists(2))
}

func TestAPodThatDidNotAnswerIsCancelledAgainOnceItsCallIsNoLongerInFlight(t *testing.T) {
	o := newOperator(t, gt.Given{delayed}, asks(2))
	o.Replies["POST a-2"] = podcall.ErrNoAnswer
	o.reconcile()
	o.read(asks(3))
	require.Contains(t, o.reconcile(), "DELETE a-2")
	o.prepared["a-2"] = o.in.Now
	o.expect(ledger.ClaimLifetime, "DELETE a-2")
	require.Empty(t, o.prepared)
	require.Zero(t, o.in.Snapshot.Ledger)
}

func TestNoMoreThan32PodsArePreparedAtOnce(t *testing.T) {
	o := newOperator(t, gt.Given{mirroring("a", 100).Delayed("10m")}, asks(0))
	for _, pod := range o.in.Snapshot.Zones[0].Pods {
		o.Replies["POST "+pod.Name] = gt.ErrHangs
	}
	o.reconcile()
	require.Len(t, o.Calls, 32)
}

func TestAnIncompleteDelaySettingBlocksOnlyDownscales(t *testing.T) {
	withoutURL, withoutDelay := a.Annotate(settings.KeyDelay, "10m"), a.Annotate(settings.KeyDelayURL, gt.DelayURL)
	listed := gt.Recorded("a", func(r *ledger.Record) { r.Delayed = r.Delayed.With(gt.DelayURL, []int{2}) })
	scenarios{
		"a zone without the URL does not shrink":   {gt.Given{withoutURL, b}, asks(2), []string{"b to 2"}},
		"a zone without the delay does not shrink": {gt.Given{withoutDelay, b}, asks(2), []string{"b to 2"}},
		"a zone without the URL grows":             {gt.Given{withoutURL}, asks(4), []string{"a to 4"}},
		"a zone without the delay grows":           {gt.Given{withoutDelay}, asks(4), []string{"a to 4"}},
		"a pod in mid-delay stays as it is":        {gt.Given{withoutURL, listed}, asks(2), nil},
		"a reversal still reaches a pod":           {gt.Given{withoutURL, listed}, asks(3), []string{"DELETE a-2"}},
	}.run(t)
}

func TestWhichPodsThatAreDownAreToldThatTheyStay(t *testing.T) {
	with := func(state gt.PodState) gt.Given { return gt.Given{mirroring("a", 1).Delayed("10m").Pod(0, state)} }
	scenarios{
		"a running pod that is not Ready is told": {with(gt.NotReady), asks(1), []string{"DELETE a-0"}},
		"a Pending pod is not called":             {with(gt.Pending), asks(1), nil},
		"a crashing pod is not called":            {with(gt.Crashing), asks(1), nil},
		"a terminating pod is not called":         {with(gt.Terminating), asks(1), nil},
	}.run(t)
}

func TestTheLongestDelayDoesNotOverflow(t *testing.T) {
	longest := a.Delayed("106751d23h47m16s854ms")
	require.Greater(t, longest.Build().Delay, time.Duration(math.MaxInt64)-time.Second)
	o := newOperator(t, gt.Given{longest}, asks(2))
	o.expect(0, "DELETE a-0", "DELETE a-1", "POST a-2", waiting)
	require.Equal(t, 2318, o.delayEnds().Year())
}

const invalidTimestamp = "a: TimestampInvalid pod/a-2"

// answeringUptime returns an operator that has just heard from a-2 that its delay began an hour into 1970.
func answeringUptime(t *testing.T, zone gt.ZoneBuilder) *operator {
	t.Helper()
	o := newOperator(t, gt.Given{zone}, asks(2))
	o.prepared["a-2"] = time.Unix(3600, 0)
	o.expect(0, "DELETE a-0", "DELETE a-1", "POST a-2", invalidTimestamp, waiting)
	return o
}

func TestTheDelayOfAPodWithAnImpossibleTimestampCountsFromItsFirstAnswer(t *testing.T) {
	zone := delayed.CreatedAgo(24 * time.Hour)
	t.Run("the delay is served in full across a restart of the operator", func(t *testing.T) {
		o := answeringUptime(t, zone)
		require.True(t, o.plan.Reasons[0].Advisory)
		o.in.Now = gt.In(9 * time.Minute)
		o.restart()
		o.expect(0, "DELETE a-0", "DELETE a-1", "POST a-2", invalidTimestamp, waiting)
		o.expect(time.Minute, invalidTimestamp, waiting)
		o.expect(2*time.Second, "POST a-2", "a to 2", invalidTimestamp)
	})
	t.Run("the delay begins again for a pod that is replaced", func(t *testing.T) {
		o := answeringUptime(t, zone)
		o.replace(zone.Pod(2, gt.Replaced))
		o.expect(time.Hour, "POST a-2", invalidTimestamp, waiting)
		require.Equal(t, o.in.Now.Add(10*time.Minute+time.Second), o.delayEnds())
	})
	t.Run("the first answer is forgotten when the downscale is reversed", func(t *testing.T) {
		o := answeringUptime(t, zone)
		o.read(asks(3))
		o.expect(time.Hour, "DELETE a-0", "DELETE a-1", "DELETE a-2")
		require.Zero(t, o.in.Snapshot.Ledger)
	})
}

func TestWhichTimestampsAreTrusted(t *testing.T) {
	recreated := delayed.CreatedAgo(time.Minute)
	for name, tc := range map[string]struct {
		given   gt.Given
		ago     time.Duration
		trusted bool
	}{
		"a timestamp from after the zone was created is trusted": {
			gt.Given{delayed.CreatedAgo(2 * time.Hour)}, time.Hour, true},
		"a timestamp from a clock that is seconds behind is trusted": {
			gt.Given{delayed.CreatedAgo(time.Hour)}, time.Hour + 5*time.Second, true},
		"a timestamp from the StatefulSet's predecessor is trusted": {
			gt.Given{recreated, gt.Listed}, time.Hour, true},
		"a timestamp from before the zone was created is not trusted": {
			gt.Given{delayed.CreatedAgo(time.Hour)}, 2 * time.Hour, false},
		"a timestamp from before the StatefulSet's predecessor is not trusted": {
			gt.Given{recreated, gt.Listed}, 25 * time.Hour, false},
	} {
		t.Run(name, func(t *testing.T) {
			o := newOperator(t, tc.given, asks(2))
			o.prepared["a-2"] = gt.Ago(tc.ago)
			actions := o.reconcile()
			require.Equal(t, tc.trusted, slices.Contains(actions, "a to 2"))
			require.Equal(t, !tc.trusted, slices.Contains(actions, invalidTimestamp))
		})
	}
}

func TestAPodThatAnotherProcessHasPreparedIsCancelledAgain(t *testing.T) {
	o := newOperator(t, gt.Given{delayed}, asks(3))
	o.expect(0, "DELETE a-0", "DELETE a-1", "DELETE a-2")
	o.in.Snapshot.Ledger.Edit("a", func(r *ledger.Record) { r.Delayed = r.Delayed.With(gt.DelayURL, []int{2}) })
	o.expect(time.Minute, "DELETE a-2")
	require.Zero(t, o.in.Snapshot.Ledger)
}
