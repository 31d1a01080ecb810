package rollout_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/settings"
	gt "echelon.dev/echelon/test/grouptest"
)

var (
	soaked  = done.Annotate(settings.KeySoak, "1h")
	queried = a.Annotate(settings.KeyHealthQuery, "up")
)

const (
	query     = "health-query a"
	soaking   = "a: Soaking " + settings.KeySoak
	unhealthy = "a: Unhealthy " + settings.KeyHealthQuery
)

func TestWhichZonesSoak(t *testing.T) {
	scenarios{
		"a zone that was up to date when it got the annotation does not soak": {
			gt.Given{gt.Zone("a", 3).Annotate(settings.KeySoak, "1h"), b}, []string{"b: AwaitingOrder statefulset/a"}},
		"a zone without pods does not soak": {
			gt.Given{released("a", 0).Annotate(settings.KeySoak, "1h"), b}, []string{"restart b-0", "complete a"}},
		"a zone that is done except for its rollout partition soaks": {
			gt.Given{a.Annotate(settings.KeySoak, "1h").Annotate(settings.KeyPartition, "2").Pod(2, gt.Updated), b},
			[]string{soaking}},
		"the last zone soaks before it is complete": {
			gt.Given{soaked}, []string{soaking}},
		"a soak blocks no zone before it": {
			gt.Given{soaked.Annotate(settings.KeyOrder, "1"), b}, []string{"restart b-0", soaking}},
		"a soak blocks no pod that is down": {
			gt.Given{soaked, b.MaxUnavailable("3").Pod(1, gt.NotReady)}, []string{"restart b-1", soaking}},
		"pausing a zone does not skip its soak": {
			gt.Given{a.Annotate(settings.KeySoak, "1h").Pod(0, gt.Updated).Paused(), b},
			[]string{"a: RolloutPaused " + settings.KeyPaused}},
	}.run(t)
}

func TestASoakIsNeitherSkippedNorRepeatedByARestart(t *testing.T) {
	o := newOperator(t, gt.Given{soaked, b})
	o.expect(0, soaking)
	require.Equal(t, gt.In(time.Hour), o.wake)
	o.restart()
	o.expect(time.Hour-time.Second, soaking)
	require.Equal(t, gt.Now, o.plan.Reasons[0].Since)
	o.expect(time.Second, "restart b-0", "complete a")

	o.restart()
	o.replace(soaked.Pod(0, gt.ReadyFor(-time.Hour)))
	o.replace(b.Pod(0, gt.Updated))
	o.expect(time.Second, "restart b-1", "complete a")
}

func TestARevisionDoesNotPassOnAnEmptyZone(t *testing.T) {
	o := newOperator(t, gt.Given{released("a", 0).Annotate(settings.KeySoak, "1h"), b})
	o.expect(0, "restart b-0", "complete a")
	o.replace(soaked)
	o.replace(b.Pod(0, gt.Updated))
	o.expect(time.Second, soaking)
}

func TestASoakBeginsAgain(t *testing.T) {
	for name, disturb := range map[string]func(*operator){
		"after a pod was down": func(o *operator) {
			o.replace(soaked.Missing(1))
			o.expect(0, "a: ZoneRecovering pod/a-1")
			o.replace(soaked)
		},
		"after a pod was down between two plans": func(o *operator) {
			o.replace(soaked.Pod(1, gt.ReadyFor(-20*time.Minute)))
		},
		"for a new revision": func(o *operator) {
			o.replace(soaked.Revisions(gt.Old, "v3").Pods(gt.On("v3")))
		},
		"for a new StatefulSet with new pods": func(o *operator) {
			o.replace(soaked.Recreated().Pods(gt.Replaced, gt.ReadyFor(-20*time.Minute)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			o := newOperator(t, gt.Given{soaked, b})
			o.expect(0, soaking)
			o.in.Now = gt.In(30 * time.Minute)
			disturb(o)
			o.expect(0, soaking)
			require.Equal(t, gt.In(90*time.Minute), o.wake)
		})
	}
}

func TestTheQueryIsAskedBeforeEachWaveAndAfterTheLast(t *testing.T) {
	zone := queried.MaxUnavailable("3").Annotate(settings.KeyBatches, "1,2")
	o := newOperator(t, gt.Given{zone, b})
	o.expect(0, query, "restart a-0")
	o.replace(zone.Pod(0, gt.Updated))
	o.expect(time.Second, query, "restart a-1 a-2")
	o.replace(zone.Pods(gt.Updated))
	o.expect(time.Second, query, "restart b-0", "complete a")
}

func TestAnAnswerFromWhileTheCanaryWasDownUnseenDoesNotCount(t *testing.T) {
	o := newOperator(t, gt.Given{queried.Annotate(settings.KeyBeforeRestartURL, "http://pod/stop").Pod(0, gt.Updated), b})
	o.Replies["before-restart-url a-1"] = podcall.ErrNotYet
	require.Contains(t, o.reconcile(), query)

	o.replace(queried.Pod(0, gt.Updated, gt.Replaced, gt.ReadyFor(0)))
	o.Replies[query] = podcall.ErrNotYet
	o.expect(time.Second, query, unhealthy)
}

func TestAnythingButAYesFromTheQueryBlocksTheRollout(t *testing.T) {
	for outcome, want := range map[error]string{
		podcall.ErrNotYet:   unhealthy,
		gt.ErrBroken:        unhealthy,
		podcall.ErrNoAnswer: unhealthy,
		gt.ErrHangs:         "a: CheckingHealth " + settings.KeyHealthQuery,
	} {
		for _, zone := range []gt.ZoneBuilder{queried, queried.Pod(0, gt.Updated), queried.Pods(gt.Updated)} {
			o := newOperator(t, gt.Given{zone, b})
			o.Replies[query] = outcome
			o.expect(0, query, want)
		}
	}
}

func TestTheQueryHasToPassThroughTheWholeSoak(t *testing.T) {
	o := newOperator(t, gt.Given{soaked.Annotate(settings.KeyHealthQuery, "up"), b})
	o.expect(0, query, soaking)
	require.WithinRange(t, o.wake, gt.In(time.Second), gt.In(time.Minute))
	o.Replies[query] = podcall.ErrNotYet
	o.expect(59*time.Minute, query, unhealthy)
	clear(o.Replies)
	o.expect(time.Minute, query, soaking)
	o.expect(time.Hour-time.Second, query, soaking)
	o.expect(time.Second, query, "restart b-0", "complete a")
}

// failingCanary returns an operator whose canary, a-1, is Ready and fails the health query.
func failingCanary(t *testing.T) (*operator, gt.ZoneBuilder) {
	t.Helper()
	zone := queried.Pod(1, gt.Updated)
	o := newOperator(t, gt.Given{zone, b})
	o.Replies[query] = podcall.ErrNotYet
	o.expect(0, query, unhealthy)
	return o, zone
}

func TestARevertReplacesACanaryThatFailsItsQuery(t *testing.T) {
	o, zone := failingCanary(t)
	o.replace(zone.Revisions(gt.Old, gt.Old))
	o.replace(gt.Zone("b", 3))
	o.expect(time.Minute, "restart a-1")
	o.replace(queried.Revisions(gt.Old, gt.Old))
	o.expect(time.Minute)
}

func TestAFixThatFailsTooCostsNoSecondPod(t *testing.T) {
	o, zone := failingCanary(t)
	zone = zone.Revisions(gt.Old, "v3")
	o.replace(zone)
	o.expect(time.Minute, query, "restart a-1")
	o.replace(zone.Pod(1, gt.Replaced, gt.On("v3")))
	o.expect(time.Minute, query, unhealthy)
	clear(o.Replies)
	o.expect(time.Minute, query, "restart a-0")
}

func TestAFixReplacesAFailedCanaryAfterAnotherPodGotItFirst(t *testing.T) {
	o, zone := failingCanary(t)
	o.replace(zone.Revisions(gt.Old, "v3").Pod(2, gt.Replaced, gt.On("v3")))
	o.expect(time.Minute, query, "restart a-1")
}

func TestABadRevisionDoesNotReplaceAHealthyOneThatWasUnderAnalysis(t *testing.T) {
	zone := queried.Annotate(settings.KeySoak, "1h").Pods(gt.Updated)
	o := newOperator(t, gt.Given{zone})
	o.expect(0, query, soaking)
	o.Replies[query] = podcall.ErrNotYet
	o.replace(zone.Revisions(gt.Old, "v3").Pod(2, gt.Replaced, gt.On("v3")))
	o.expect(time.Minute, query, unhealthy)
	o.expect(time.Minute, query, unhealthy)
}

func TestAFailingQueryDoesNotPreventGoingBackFromARevisionThatPassed(t *testing.T) {
	zone := queried.Pods(gt.Updated)
	o := newOperator(t, gt.Given{zone})
	o.expect(0, query, "complete a")
	o.Replies[query] = podcall.ErrNotYet
	o.replace(zone.Revisions(gt.New, gt.Old))
	o.expect(time.Hour, "restart a-0")
	o.replace(queried.Revisions(gt.New, gt.Old))
	o.expect(time.Minute, "complete a")

	o.replace(queried)
	o.expect(time.Hour, query, unhealthy)
}

func TestPodsThatPassedAboveARolloutPartitionAreNotRestartedPastAFailingQuery(t *testing.T) {
	zone := queried.MaxUnavailable("3").Annotate(settings.KeyPartition, "1").Pod(1, gt.Updated).Pod(2, gt.Updated)
	o := newOperator(t, gt.Given{zone})
	o.expect(0, query)
	o.Replies[query] = podcall.ErrNotYet
	o.replace(zone.Revisions(gt.Old, "v3"))
	o.expect(time.Hour, query, unhealthy)
}
