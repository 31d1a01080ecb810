package rollout_test

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/settings"
	gt "echelon.dev/echelon/test/grouptest"
)

var (
	wide              = a.MaxUnavailable("100%")
	outsideWindow     = a.Annotate(settings.KeyWindow, "Mon-Fri 22:00-04:00 Europe/Berlin")
	withBeforeRestart = wide.Annotate(settings.KeyBeforeRestartURL, gt.HookURL)
	withAfterRestart  = a.Annotate(settings.KeyAfterRestartURL, gt.HookURL)
)

const outside = "a: OutsideWindow " + settings.KeyWindow

// waves rolls a zone to its end, with pods that are Ready at once, and returns the size of each wave.
func waves(t *testing.T, zone gt.ZoneBuilder) (sizes []int) {
	t.Helper()
	o := newOperator(t, gt.Given{zone})
	o.reconcile()
	for len(o.wave()) > 0 {
		sizes = append(sizes, len(o.wave()))
		for _, pod := range o.wave() {
			zone = zone.Pod(pod.Ordinal, gt.Updated)
		}
		o.replace(zone)
		o.reconcile()
	}
	return sizes
}

func TestBatchesGrowAsListed(t *testing.T) {
	twenty := released("a", 20).MaxUnavailable("100%")
	require.Equal(t, []int{1, 5, 14}, waves(t, twenty.Annotate(settings.KeyBatches, "1,25%,100%")))
	require.Equal(t, []int{1, 8, 8, 3}, waves(t, twenty.Annotate(settings.KeyBatches, "1,8")), "the last repeats")
	require.Equal(t, []int{1, 5, 7, 7}, waves(t, twenty.Annotate(settings.KeyBatches, "1,25%,100%").MaxUnavailable("7")))
	require.Equal(t, []int{1, 4},
		waves(t, twenty.Annotate(settings.KeyBatches, "1,100%").Annotate(settings.KeyPartition, "75%")))
}

func TestAnyBatchesRestartEveryPodOnceAndKeepTheirSizes(t *testing.T) {
	for r := range gt.Seeds(t, 60) {
		size, limit, kept := 1+r.IntN(12), 1+r.IntN(6), r.IntN(3)
		batches := []int{1 + r.IntN(2), 1 + r.IntN(5), 1 + r.IntN(8)}[:1+r.IntN(3)]
		var typed []string
		var want []int
		for _, batch := range batches {
			typed = append(typed, strconv.Itoa(batch))
		}
		for left := size - kept; left > 0; left -= want[len(want)-1] {
			want = append(want, min(left, limit, batches[min(len(want), len(batches)-1)]))
		}
		require.Equal(t, want, waves(t, released("a", size).From(r.IntN(12)).MaxUnavailable(strconv.Itoa(limit)).
			Annotate(settings.KeyBatches, strings.Join(typed, ",")).Annotate(settings.KeyPartition, strconv.Itoa(kept))))
	}
}

func TestBatchesRolloutPartitionsAndOrder(t *testing.T) {
	canary, kept := wide.Annotate(settings.KeyBatches, "1,100%"), wide.Annotate(settings.KeyPartition, "2")
	withLastPod := wide.Annotate(settings.KeyLast, "role=leader").Pod(0, gt.Labelled("role", "leader"))
	scenarios{
		"a wave waits until the last wave is available": {
			gt.Given{canary.MinReady(60).Pod(0, gt.Updated, gt.ReadyFor(0))}, []string{"a: ZoneRecovering pod/a-0"}},
		"a canary that crashes costs one pod": {
			gt.Given{canary.Pod(0, gt.Updated, gt.Crashing), b}, []string{"a: PodFailing pod/a-0"}},
		"a new revision starts from the canary": {
			gt.Given{canary.Pod(0, gt.Updated).Pod(1, gt.Updated).Revisions(gt.Old, "v3")}, []string{"restart a-0"}},
		"a pod that is down serves as the canary": {
			gt.Given{canary.Pod(2, gt.NotReady)}, []string{"restart a-2"}},

		"a rollout partition keeps the lowest ordinals": {
			gt.Given{kept}, []string{"restart a-2"}},
		"a rollout partition lets the next zone start": {
			gt.Given{kept.Pod(2, gt.Updated), b}, []string{"restart b-0"}},
		"a pod that is down in a rollout partition blocks the next zone": {
			gt.Given{kept.Pod(2, gt.Updated).Pod(0, gt.NotReady), b}, []string{"b: OtherZoneDown pod/a-0"}},

		"zones roll in their order": {
			gt.Given{a.Annotate(settings.KeyOrder, "10"), b.Annotate(settings.KeyOrder, "9")}, []string{"restart b-0"}},
		"zones with the same order roll by name": {
			gt.Given{a.Annotate(settings.KeyOrder, "1"), c, b}, []string{"restart b-0"}},
		"a later zone that is down keeps its place": {
			gt.Given{a, b.Annotate(settings.KeyOrder, "1").MaxUnavailable("3").Missing(2)},
			[]string{"b: ZoneRecovering pod/b-2"}},
		"a later zone that is down does not overtake a canary": {
			gt.Given{canary, b.MaxUnavailable("3").Pod(2, gt.NotReady)}, []string{"restart b-2"}},

		"a rollout-last pod goes last": {
			gt.Given{withLastPod}, []string{"restart a-1 a-2"}},
		"a rollout-last pod waits until the others are available": {
			gt.Given{withLastPod.Pod(1, gt.Updated).Pod(2, gt.Updated, gt.Starting)}, []string{"a: ZoneRecovering pod/a-2"}},
		"a rollout-last pod restarts once the others are available": {
			gt.Given{withLastPod.Pod(1, gt.Updated).Pod(2, gt.Updated)}, []string{"restart a-0"}},
		"a rollout-last pod that is down goes at once": {
			gt.Given{withLastPod.MaxUnavailable("1").Pod(0, gt.Crashing)}, []string{"restart a-0"}},

		"a mistyped gate blocks every zone": {
			gt.Given{a, b.Annotate(settings.KeySoak, "an hour")}, nil},
	}.run(t)
}

func TestNoGateKeepsAPodThatIsDownFromBeingReplaced(t *testing.T) {
	gated := outsideWindow.MaxUnavailable("100%").Annotate(settings.KeySoak, "1h").Annotate(settings.KeyHealthQuery, "up").
		Annotate(settings.KeyBatches, "1").
		Annotate(settings.KeyBeforeRestartURL, gt.HookURL)
	for _, zone := range []gt.ZoneBuilder{
		gated, gated.Annotate(settings.KeyWindow, ""), gated.Annotate(settings.KeyWindow, "never"),
	} {
		o := newOperator(t, gt.Given{zone.Pod(1, gt.NotReady)})
		o.Replies = gt.Replies{"health-query a": gt.ErrBroken, "before-restart-url a-1": gt.ErrBroken}
		require.Contains(t, o.reconcile(), "restart a-1")
	}
}

func TestWavesStartOnlyInsideTheWindow(t *testing.T) {
	o := newOperator(t, gt.Given{outsideWindow, b})
	o.expect(0, outside)
	require.Equal(t, gt.In(9*time.Hour), o.wake)
	require.Equal(t, o.wake, o.plan.Reasons[0].Until)
	o.expect(9*time.Hour, "restart a-0")

	o.replace(outsideWindow.Pod(0, gt.Updated))
	o.expect(6*time.Hour-time.Second, "restart a-1")
	o.replace(outsideWindow.Pod(0, gt.Updated).Pod(1, gt.Updated))
	o.expect(time.Second, outside)
}

func TestOnlyPodsThatSayItIsSafeAreRestarted(t *testing.T) {
	calls := []string{"before-restart-url a-0", "before-restart-url a-1", "before-restart-url a-2"}
	all := func(outcome error) gt.Replies {
		return gt.Replies{calls[0]: outcome, calls[1]: outcome, calls[2]: outcome}
	}
	for name, tc := range map[string]struct {
		replies gt.Replies
		want    string
	}{
		"all pods are safe to stop":   {nil, "restart a-0 a-1 a-2"},
		"one pod is not safe to stop": {gt.Replies{calls[1]: podcall.ErrNotYet}, "restart a-0 a-2"},
		"one pod has yet to answer":   {gt.Replies{calls[1]: gt.ErrHangs}, "a: BeforeRestart pod/a-1"},
		"no pod is safe to stop":      {all(podcall.ErrNotYet), "a: BeforeRestart pod/a-0"},
		"the URL is wrong":            {all(gt.ErrBroken), "a: HookFailed pod/a-0"},
	} {
		t.Run(name, func(t *testing.T) {
			o := newOperator(t, gt.Given{withBeforeRestart})
			o.Replies = tc.replies
			o.expect(0, append(calls, tc.want)...)
		})
	}
}

func TestAPodIsAskedOnlyWhenItCouldGoAndUntilItAgrees(t *testing.T) {
	o := newOperator(t, gt.Given{withBeforeRestart.MaxUnavailable("1"), gt.Zone("b", 3).Missing(0)})
	o.expect(0, "a: OtherZoneDown pod/b-0")
	o.replace(gt.Zone("b", 3))
	o.Replies["before-restart-url a-0"] = podcall.ErrNotYet
	o.expect(0, "before-restart-url a-0", "a: BeforeRestart pod/a-0")
	require.Empty(t, o.in.Snapshot.Ledger.Claims)
	clear(o.Replies)
	o.expect(o.wake.Sub(gt.Now), "before-restart-url a-0", "restart a-0")
}

func TestTheRolloutWaitsForAReplacementToCatchUp(t *testing.T) {
	const ask = "after-restart-url a-0"
	o := newOperator(t, gt.Given{withAfterRestart, b})
	o.Replies[ask] = podcall.ErrNotYet
	o.expect(0, "restart a-0")
	o.replace(withAfterRestart.Pod(0, gt.Updated, gt.Starting))
	o.expect(time.Second, "a: ZoneRecovering pod/a-0")
	o.replace(withAfterRestart.Pod(0, gt.Updated))
	o.restart()
	o.expect(time.Hour, ask, "a: AfterRestart pod/a-0")
	clear(o.Replies)
	o.expect(time.Second, ask, "restart a-1")
}

func TestAReplacementThatNeverCatchesUpIsReplacedByARevert(t *testing.T) {
	o := newOperator(t, gt.Given{withAfterRestart.Revisions(gt.Old, gt.Old).Pod(0, gt.Updated), gt.CatchingUp("a-0")})
	o.Replies["after-restart-url a-0"] = gt.ErrBroken
	require.Contains(t, o.reconcile(), "restart a-0")
}

func TestAZoneGivesADeployTimeToReachTheZoneBeforeIt(t *testing.T) {
	first := gt.Zone("c", 3).Annotate(settings.KeyOrder, "-1")
	const waits = "a: AwaitingOrder statefulset/c"
	waiting := func() *operator {
		o := newOperator(t, gt.Given{a, first})
		o.expect(0, waits)
		require.True(t, o.plan.Waiting)
		o.in.WaitingSince = gt.Now
		return o
	}
	o := waiting()
	o.replace(first.Released())
	o.expect(time.Second, "restart c-0")

	o = waiting()
	require.Equal(t, gt.In(3*time.Second), o.wake)
	o.expect(2*time.Second, waits)
	o.expect(time.Second, "restart a-0")

	o = newOperator(t, gt.Given{a, first, released("z", 1).Annotate(settings.KeySoak, "1h").Pods(gt.Updated)})
	o.expect(0, "z: Soaking "+settings.KeySoak, waits)
	require.True(t, o.plan.Waiting, "or WaitingSince would never be set")

	scenarios{
		"a zone in mid-rollout does not wait":   {gt.Given{a.Pod(0, gt.Updated), first}, []string{"restart a-1"}},
		"a pod that is down does not wait":      {gt.Given{a.Pod(1, gt.Crashing), first}, []string{"restart a-1"}},
		"zones in plain name order do not wait": {gt.Given{gt.Zone("a", 3), b}, []string{"restart b-0"}},
	}.run(t)
}

func TestAMistypedRolloutPartitionReplacesOnlyPodsThatCannotRun(t *testing.T) {
	zone := a.MaxUnavailable("3").Annotate(settings.KeyPartition, "80 percent")
	newOperator(t, gt.Given{zone.Pod(0, gt.NotReady).Pod(2, gt.Crashing)}).expect(0, "restart a-2")
	newOperator(t, gt.Given{zone, b}).expect(0)
}
