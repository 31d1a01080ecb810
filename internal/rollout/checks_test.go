package rollout_test

import (
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/settings"
	gt "echelon.dev/echelon/test/grouptest"
)

var quorum = gt.RolloutGroup(gt.Quorum)

func checked(checks ...string) gt.Part { return gt.RolloutGroup(gt.Quorum, gt.Checks(checks...)) }

func leading(pods ...string) gt.Part {
	return gt.Ledger(func(l *ledger.Ledger) {
		for _, pod := range pods {
			l.SetLeader(gt.UID(pod), true)
		}
	})
}

func TestWavesUnderAGroupsOwnBudget(t *testing.T) {
	six, topology := released("a", 6).Spread("yxzyxz"), gt.RolloutGroup(gt.Topology)
	longDown := released("a", 5).Pods(gt.NotReady).Pod(4, gt.ReadyFor(time.Hour))
	scenarios{
		"a quorum restarts one pod whatever max-unavailable says": {
			gt.Given{released("a", 5).MaxUnavailable("100%"), quorum}, []string{"restart a-0"}},
		"a bad release costs one member": {
			gt.Given{released("a", 5).MaxUnavailable("2").Pod(0, gt.Updated, gt.Crashing), quorum},
			[]string{"a: PodFailing pod/a-0"}},
		"a removed voter holds a rollout that would break the majority": {
			gt.Given{a, quorum, gt.RemovedVoters("a", 3)}, []string{"a: VoterRemoved pod/a-3"}},
		"without a majority the pods that are down come up together": {
			gt.Given{longDown.Pod(0, gt.Updated, gt.Starting), quorum}, []string{"restart a-1 a-2 a-3"}},
		"without a majority no further pod gets a revision that fails": {
			gt.Given{longDown.Pod(0, gt.Updated, gt.Crashing), quorum}, []string{"a: PodFailing pod/a-0"}},
		"the first pod of a revision goes alone": {gt.Given{six, topology}, []string{"restart a-1"}},
		"its zone follows":                       {gt.Given{six.Pod(1, gt.Updated), topology}, []string{"restart a-4"}},
		"the next zone goes together": {
			gt.Given{six.Pod(1, gt.Updated).Pod(4, gt.Updated), topology}, []string{"restart a-0 a-3"}},
		"the next zone waits for the last": {
			gt.Given{six.Pod(1, gt.Updated).Pod(4, gt.Updated, gt.Starting), topology}, []string{"a: OtherZoneDown pod/a-4"}},
		"the pod is named that keeps an outdated one from being replaced": {
			gt.Given{released("a", 3).Spread("xyz").Pod(0, gt.NotReady).Pod(1, gt.Updated, gt.Pending), topology},
			[]string{"a: ZoneRecovering pod/a-1"}},
		"max-unavailable replaces the first pod's turn": {gt.Given{six.MaxUnavailable("3"), topology},
			[]string{"restart a-1 a-4"}},
		"a zone goes only as far as the majority allows": {
			gt.Given{released("a", 5).Spread("xxxyz").MaxUnavailable("3"), gt.RolloutGroup(gt.Quorum, gt.Topology)},
			[]string{"restart a-0 a-1"}},
	}.run(t)
}

func TestSafeToStopHoldsAWave(t *testing.T) {
	o := newOperator(t, gt.Given{a, checked(gt.SafeByPeers)})
	o.Replies["safeToStop a-2"] = podcall.ErrNotYet
	o.expect(0, "safeToStop a-1", "safeToStop a-2", "a: BeforeRestart pod/a-0")
	o.Replies["safeToStop a-2"] = gt.ErrBroken
	o.expect(time.Second, "safeToStop a-2", "a: CheckFailed pod/a-0")
	clear(o.Replies)
	o.expect(time.Minute, "safeToStop a-1", "safeToStop a-2", "restart a-0")

	o = newOperator(t, gt.Given{a.MaxUnavailable("2"), gt.RolloutGroup(gt.Checks(gt.SafeToStop))})
	o.Replies["safeToStop a-1"] = podcall.ErrNotYet
	o.expect(0, "safeToStop a-0", "safeToStop a-1", "a: BeforeRestart pod/a-1")

	byPeers := gt.RolloutGroup(gt.Checks(gt.SafeByPeers))
	scenarios{
		"a pod that is already down is asked nothing": {
			gt.Given{a.Pod(1, gt.NotReady), checked(gt.SafeToStop, gt.IsLeader)}, []string{"restart a-1"}},
		"a single pod has no peers to ask": {gt.Given{released("a", 1), byPeers}, []string{"restart a-0"}},
		"there has to be a peer that is up": {
			gt.Given{released("a", 2).MaxUnavailable("2").Missing(1), byPeers}, []string{"a: BeforeRestart pod/a-0"}},
		"nobody is asked while a pod that was let go still serves": {
			gt.Given{a.MaxUnavailable("2").Pod(2, gt.Terminating), byPeers}, []string{"a: BeforeRestart pod/a-2"}},
	}.run(t)
}

func TestAPodCountsAsUpOnceItHasCaughtUp(t *testing.T) {
	o := newOperator(t, gt.Given{a.Pod(0, gt.Updated), checked(gt.CaughtUp)})
	o.Replies["caughtUp a-0"] = podcall.ErrNotYet
	o.expect(0, "caughtUp a-0", "caughtUp a-1", "caughtUp a-2", "a: AfterRestart pod/a-0")
	o.restart()
	clear(o.Replies)
	o.expect(time.Second, "caughtUp a-0", "restart a-1")
}

func TestAClosedPortIsAFaultOnlyOnceThePodHasHadTimeToOpenIt(t *testing.T) {
	justReady := func(pod *corev1.Pod) { pod.Status.Conditions[0].LastTransitionTime.Time = gt.Now }
	o := newOperator(t, gt.Given{a.Pod(0, gt.Updated, justReady), checked(gt.CaughtUp), gt.AllCaughtUp("a-0")})
	o.Replies["caughtUp a-0"] = fmt.Errorf("cannot connect: %w", syscall.ECONNREFUSED)
	o.expect(0, "caughtUp a-0", "a: AfterRestart pod/a-0")
	o.expect(time.Minute, "caughtUp a-0", "a: CheckFailed pod/a-0")
}

func TestAFixReplacesAPodThatNeverCaughtUp(t *testing.T) {
	fixed := a.Revisions(gt.Old, "v3").Annotate(settings.KeyBatches, "1").Pod(1, gt.Updated)
	o := newOperator(t, gt.Given{fixed, checked(gt.CaughtUp, gt.SafeToStop, gt.IsLeader), gt.AllCaughtUp("a-1")})
	o.Replies = gt.Replies{"caughtUp a-1": gt.ErrBroken, "isLeader a-1": gt.ErrBroken}
	o.expect(0, "caughtUp a-1", "isLeader a-1", "restart a-1", "a: CheckFailed pod/a-1")

	o = newOperator(t, gt.Given{fixed.Missing(0), checked(gt.CaughtUp), gt.AllCaughtUp("a-1")})
	o.Replies["caughtUp a-1"] = podcall.ErrNotYet
	require.NotContains(t, o.reconcile(), "restart a-1", "it may still be one of the two voters that are left")
}

func TestAFixReplacesSeveralPodsThatNeverCaughtUpOneByOne(t *testing.T) {
	fixed := a.Revisions(gt.Old, "v3").Pod(1, gt.Updated, gt.ReadyFor(0)).Pod(2, gt.Updated, gt.ReadyFor(0))
	o := newOperator(t, gt.Given{fixed, checked(gt.CaughtUp), gt.AllCaughtUp("a-1", "a-2")})
	o.Replies = gt.Replies{"caughtUp a-1": podcall.ErrNotYet, "caughtUp a-2": podcall.ErrNotYet}
	o.reconcile()
	require.Empty(t, o.in.Snapshot.Ledger.Claims, "they get some time")
	o.in.Now = gt.In(2 * time.Minute)
	o.reconcile()
	o.reconcile()
	require.Len(t, o.in.Snapshot.Ledger.Claims, 1)
	require.Equal(t, "a-1", o.in.Snapshot.Ledger.Claims[0].Pod)
}

func TestPodsThatOnceFailedToCatchUpAreAskedAgainBeforeOneIsReplaced(t *testing.T) {
	fixed := a.Revisions(gt.Old, "v3").Pod(1, gt.Updated, gt.ReadyFor(0)).Pod(2, gt.Updated, gt.ReadyFor(0))
	o := newOperator(t, gt.Given{fixed, checked(gt.CaughtUp, gt.SafeByPeers), gt.AllCaughtUp("a-1", "a-2")})
	o.Replies = gt.Replies{"caughtUp a-1": gt.ErrBroken, "caughtUp a-2": gt.ErrBroken}
	o.reconcile()

	o.restart()
	o.in.Now = gt.In(time.Hour)
	o.Replies = gt.Replies{"safeToStop a-0": podcall.ErrNotYet, "safeToStop a-2": podcall.ErrNotYet}
	require.Subset(t, o.reconcile(), []string{"caughtUp a-1", "caughtUp a-2", "safeToStop a-2"})
	require.Empty(t, o.in.Snapshot.Ledger.Claims)
}

func follows(o *operator, pods ...string) {
	for _, pod := range pods {
		o.Replies["isLeader "+pod] = podcall.ErrNotLeader
	}
}

func TestALeaderRestartsLast(t *testing.T) {
	o := newOperator(t, gt.Given{a, checked(gt.IsLeader)})
	follows(o, "a-1", "a-2")
	o.expect(0, "isLeader a-0", "a: BeforeRestart pod/a-0")
	o.expect(0, "isLeader a-1", "restart a-1")

	o = newOperator(t, gt.Given{a.Pod(2, gt.Updated), checked(gt.IsLeader), leading("a-0", "a-1")})
	follows(o, "a-1")
	o.expect(0, "isLeader a-0", "isLeader a-1", "a: BeforeRestart pod/a-0")
	o.expect(0, "restart a-1")

	o = newOperator(t, gt.Given{a, checked(gt.IsLeader)})
	o.Replies["isLeader a-0"] = gt.ErrBroken
	o.expect(0, "isLeader a-0", "a: CheckFailed pod/a-0")
}

func TestLastPodsWaitForTheWholeGroup(t *testing.T) {
	last := func(z gt.ZoneBuilder) gt.ZoneBuilder {
		return z.Annotate(settings.KeyLast, "role=leader").Pod(1, gt.Updated).Pod(2, gt.Updated).
			Pod(0, gt.Labelled("role", "leader"))
	}
	soak := func(z gt.ZoneBuilder) gt.ZoneBuilder { return z.Annotate(settings.KeySoak, "1h") }
	scenarios{
		"the next zone goes first":         {gt.Given{last(a), b}, []string{"restart b-0"}},
		"they go when the others are done": {gt.Given{last(a), last(b)}, []string{"restart a-0"}},
		"a leader waits as they do": {
			gt.Given{released("a", 1), released("b", 1), gt.RolloutGroup(gt.Checks(gt.IsLeader)), leading("a-0")},
			[]string{"isLeader b-0", "b: BeforeRestart pod/b-0"}},
		"a paused zone is not waited for": {
			gt.Given{last(a), b.Paused()}, []string{"restart a-0", "b: RolloutPaused " + settings.KeyPaused}},
		"their zone soaks without them": {gt.Given{soak(last(a)), b}, []string{"a: Soaking " + settings.KeySoak}},
		"they wait for the last zone's soak": {
			gt.Given{last(a), soak(b).Pods(gt.Updated)}, []string{"b: Soaking " + settings.KeySoak}},
		"one that is not Ready does not wait": {gt.Given{last(a).Pod(0, gt.NotReady), b}, []string{"restart a-0"}},
	}.run(t)
}

func TestALeaderStepsDownUnderAClaimBeforeItRestarts(t *testing.T) {
	given := gt.Given{a.Pod(1, gt.Updated).Pod(2, gt.Updated), checked(gt.SafeToStop, gt.IsLeader, gt.StepDown),
		leading("a-0")}
	o := newOperator(t, given)
	o.Replies["safeToStop a-0"] = podcall.ErrNotYet
	o.expect(0, "isLeader a-0", "safeToStop a-0", "a: BeforeRestart pod/a-0")
	require.Empty(t, o.in.Snapshot.Ledger.Claims)

	o = newOperator(t, given)
	o.expect(0, "isLeader a-0", "safeToStop a-0", "stepDown a-0", "a: SteppingDown pod/a-0")
	claim := gt.Claim(ledger.Restart, "a-0", 0)
	claim.StepDown = true
	require.Equal(t, []ledger.Claim{claim}, o.in.Snapshot.Ledger.Claims)
	o.expect(time.Second, "isLeader a-0", "a: SteppingDown pod/a-0")
	follows(o, "a-0")
	o.expect(time.Second, "isLeader a-0", "a: BeforeRestart pod/a-0")
	o.expect(0, "restart a-0")
}

func TestALeaderThatWillNotStepDownStaysAndLeavesRoomForEvictions(t *testing.T) {
	zone := a.Pod(1, gt.Updated).Pod(2, gt.Updated)
	rules := checked(gt.IsLeader, gt.StepDown)
	o := newOperator(t, gt.Given{zone, rules, leading("a-0")})
	o.Replies["stepDown a-0"] = gt.ErrBroken
	unclaimed := 0
	for range 300 {
		o.in.Now = o.in.Now.Add(time.Second)
		require.NotContains(t, o.reconcile(), "restart a-0")
		if len(o.in.Snapshot.Ledger.Claims) == 0 {
			unclaimed++
		}
	}
	require.Greater(t, unclaimed, 100)

	o.replace(zone.Annotate(settings.KeyPromote, settings.Promote{By: "admin", At: o.in.Now}.String()))
	require.Contains(t, o.reconcile(), "restart a-0")
}

func TestTheOnlyPodOfAGroupHasNobodyToHandOverTo(t *testing.T) {
	given := gt.Given{released("a", 1), gt.Zone("b", 0), checked(gt.IsLeader, gt.StepDown), leading("a-0")}
	o := newOperator(t, given)
	o.in.WaitingSince = gt.Ago(time.Minute)
	o.expect(0, "isLeader a-0", "restart a-0")
}

func TestNoPodRestartsWhileAnotherStepsDown(t *testing.T) {
	oneZone := released("a", 3).Spread("xxx").Pod(1, gt.Updated)
	rules := gt.RolloutGroup(gt.Topology, gt.Checks(gt.IsLeader, gt.StepDown))
	stepsDown := gt.Ledger(func(l *ledger.Ledger) { l.Claims[0].StepDown = true })
	scenarios{
		"the leader may hand over to the pod that is next": {
			gt.Given{oneZone, rules, gt.Claimed(ledger.HandOver, "a-2", 0), stepsDown}, []string{"a: SteppingDown pod/a-2"}},
	}.run(t)
}
