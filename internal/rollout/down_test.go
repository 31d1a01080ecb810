package rollout_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/settings"
	gt "echelon.dev/echelon/test/grouptest"
)

func TestPodsThatCannotRecoverAreReplacedAtOnce(t *testing.T) {
	crashing := a.Pods(gt.Crashing)
	scenarios{
		"they need no slot":     {gt.Given{crashing, b, gt.ZoneBudget(1)}, []string{"restart a-0 a-1 a-2"}},
		"they go in every zone": {gt.Given{crashing, b.Pod(1, gt.Crashing)}, []string{"restart a-0 a-1 a-2 b-1"}},
		"they wait for no window": {
			gt.Given{crashing.Annotate(settings.KeyWindow, "00:00-01:00")}, []string{"restart a-0 a-1 a-2"}},
		"they wait for no other replacement": {
			gt.Given{crashing.Pod(0, gt.Terminating).Pod(1, gt.Updated, gt.Starting)}, []string{"restart a-2"}},
		"they stay without a new template": {gt.Given{gt.Zone("a", 3).Pods(gt.Crashing)}, nil},
	}.run(t)
}

func TestWithSeveralZonesDownPodsAreReplacedZoneByZone(t *testing.T) {
	justFailed := gt.NotReadyFor(0)
	start := func(t *testing.T) *operator {
		t.Helper()
		o := newOperator(t, gt.Given{a.Pods(justFailed), b.Pods(justFailed), c.Pods(justFailed)})
		o.expect(0, "a: OtherZoneDown pod/b-0")
		require.Equal(t, gt.In(time.Minute), o.wake)
		require.Contains(t, o.plan.Reasons[0].Message, "once it has been down for a minute")
		o.expect(time.Minute-time.Second, "a: OtherZoneDown pod/b-0")
		o.expect(time.Second, "restart a-0 a-1 a-2")
		o.replace(a.Pods(gt.Updated, gt.Starting))
		o.restart()
		o.expect(time.Second, "b: OtherZoneDown pod/a-0")
		return o
	}
	t.Run("the next zone goes when the last is Ready", func(t *testing.T) {
		o := start(t)
		o.replace(a.Pods(gt.Updated))
		o.expect(time.Second, "restart b-0 b-1 b-2", "complete a")
	})
	t.Run("the next zone goes after two minutes", func(t *testing.T) {
		o := start(t)
		require.Equal(t, gt.In(3*time.Minute), o.wake)
		o.expect(2*time.Minute-2*time.Second, "b: OtherZoneDown pod/a-0")
		o.expect(time.Second, "restart b-0 b-1 b-2")
	})
}

func TestWhichPodsAreLeftAloneWhileSeveralZonesAreDown(t *testing.T) {
	down, other := a.Pod(2, gt.NotReady), gt.Zone("b", 3).Pod(0, gt.NotReady)
	draining := gt.Recorded("a", func(r *ledger.Record) { r.Delayed = r.Delayed.With(gt.DelayURL, []int{2}) })
	prepared := gt.Recorded("a", func(r *ledger.Record) { r.Shutdown = r.Shutdown.With(gt.HookURL, []int{2}) })
	unanswered := func(age time.Duration) gt.Part {
		return gt.Recorded("a", func(r *ledger.Record) { r.ListedAt = gt.Ago(age) })
	}
	for name, tc := range map[string]struct {
		given    gt.Given
		target   int
		replaced bool
	}{
		"an outdated pod is replaced":             {gt.Given{down}, 3, true},
		"an updated pod is left alone":            {gt.Given{down.Pod(2, gt.Updated)}, 3, false},
		"a Ready pod that counts as down is left": {gt.Given{a.MinReady(3600).Pod(2, gt.ReadyFor(time.Minute))}, 3, false},
		"a pod of a paused zone is left alone":    {gt.Given{down.Paused()}, 3, false},
		"a pod in a rollout partition is left alone": {
			gt.Given{a.Annotate(settings.KeyPartition, "1").Pod(0, gt.NotReady)}, 3, false},
		"a draining pod is left alone": {gt.Given{down, draining}, 2, false},
		"a prepared pod is left alone": {gt.Given{a.Pod(2, gt.NotReadyFor(time.Second)), prepared}, 2,
			false},
		"a pod that is being removed is left alone":        {gt.Given{down, prepared, gt.Intended("a", 3, 2, 0)}, 2, false},
		"a pod whose preparation gets nowhere is replaced": {gt.Given{down, prepared}, 2, true},
		"a decommissioned pod is left alone":               {gt.Given{down, gt.Decommissioning("a-2")}, 2, false},
		"a draining pod that crashes is replaced":          {gt.Given{a.Pod(2, gt.Crashing), draining}, 2, true},
		"a prepared pod that stays is replaced":            {gt.Given{down, draining}, 3, true},
		"a pod that hangs on its call is replaced":         {gt.Given{down, draining, unanswered(time.Minute)}, 2, true},
		"a pod that was just called is left alone":         {gt.Given{down, draining, unanswered(time.Second)}, 2, false},
		"a pod that went down after its call is left alone": {
			gt.Given{a.Pod(2, gt.NotReadyFor(2*time.Minute)), draining, unanswered(3 * time.Minute)}, 2, false},
	} {
		t.Run(name, func(t *testing.T) {
			o := newOperator(t, gt.Given{tc.given, other})
			if tc.target < 3 {
				o.in.DownscaleTargets = map[string]int{"a": tc.target}
			}
			actions := o.reconcile()
			require.Equal(t, tc.replaced, len(o.wave()) > 0, actions)
		})
	}
}

func TestAPodThatIsToLeaveStillHoldsUpRestarts(t *testing.T) {
	newOperator(t, gt.Given{a, gt.Zone("b", 3).Pod(2, gt.NotReady), gt.GoingDownTo("b", 2)}).
		expect(0, "a: OtherZoneDown pod/b-2")
}

func TestLeftoversThatKubernetesWillNotRemove(t *testing.T) {
	parallel := gt.Zone("a", 3).Resized(1)
	ordered := parallel.Ordered()
	both := ordered.Pod(1, gt.Crashing).Pod(2, gt.Crashing)
	scenarios{
		"one above another leftover is deleted": {gt.Given{both}, []string{"restart a-2"}},
		"all above a pod that stays and is down are deleted": {
			gt.Given{both.Pod(0, gt.NotReady)}, []string{"restart a-1 a-2"}},
		"all above a missing pod are deleted":      {gt.Given{both.Missing(0)}, []string{"restart a-1 a-2"}},
		"they are deleted in a paused zone":        {gt.Given{both.Paused()}, []string{"restart a-2"}},
		"they are deleted while a zone is down":    {gt.Given{both, gt.Zone("b", 1).Missing(0)}, []string{"restart a-2"}},
		"they are deleted without a group":         {gt.Given{both.Ungrouped().Mirroring("db")}, []string{"restart a-2"}},
		"the only one is left to Kubernetes":       {gt.Given{ordered.Pod(2, gt.Crashing)}, nil},
		"a Ready one is never deleted":             {gt.Given{ordered.Pod(0, gt.Crashing)}, nil},
		"a terminating one is not deleted again":   {gt.Given{both.Pod(2, gt.Terminating)}, nil},
		"under Parallel they are left":             {gt.Given{parallel.Pods(gt.Crashing)}, nil},
		"they are left while the status lags":      {gt.Given{both.Unobserved()}, nil},
		"they are left without a ledger":           {gt.Given{both, gt.Corrupt}, nil},
		"an unrelated StatefulSet's pods are left": {gt.Given{both.Ungrouped()}, nil},
	}.run(t)
}

func TestADecommissionedLeftoverDoesNotWaitForALowerPodThatIsToLeave(t *testing.T) {
	zone := gt.Zone("a", 3).Resized(2).Ordered()
	down, handedOff, leaving := zone.Pod(1, gt.NotReadyFor(time.Minute)), gt.Decommissioning("a-2"), gt.GoingDownTo("a", 1)
	scenarios{
		"it is deleted after a minute":      {gt.Given{down, handedOff, leaving}, []string{"restart a-2"}},
		"it stays until then":               {gt.Given{zone.Pod(1, gt.NotReadyFor(time.Second)), handedOff, leaving}, nil},
		"it stays if the lower pod stays":   {gt.Given{down, handedOff}, nil},
		"it stays if it still has its data": {gt.Given{down, leaving}, nil},
	}.run(t)
}

func TestARolloutMakesAFutileEvictionWait(t *testing.T) {
	claimed := gt.Claimed(ledger.Eviction, "b-0", 0)
	for name, tc := range map[string]struct {
		given gt.Given
		want  bool
	}{
		"while it waits for the claim": {gt.Given{a, claimed}, true},
		"while it restarts a pod":      {gt.Given{a}, true},
		"between two waves":            {gt.Given{a.Pod(0, gt.Updated, gt.Starting)}, true},
		"not without outdated pods":    {gt.Given{gt.Zone("a", 3), claimed}, false},
		"not while it is paused":       {gt.Given{a.Paused(), claimed}, false},
		"not while it needs a person":  {gt.Given{a.Pod(0, gt.Updated, gt.Crashing)}, false},
	} {
		t.Run(name, func(t *testing.T) {
			o := newOperator(t, gt.Given{tc.given, gt.Zone("b", 3), gt.Futile("b-0")})
			o.reconcile()
			yieldsUntil := o.in.Snapshot.Ledger.Futile[0].YieldsUntil
			require.Equal(t, tc.want, yieldsUntil.After(gt.In(ledger.ClaimLifetime)))
			require.True(t, !tc.want || (!o.wake.IsZero() && o.wake.Before(yieldsUntil)), "it asks again in time")
		})
	}
}

func TestARolloutWaitsForTheNextAttemptOfASlowDrain(t *testing.T) {
	reserved := gt.Ledger(func(l *ledger.Ledger) {
		l.Reservation = ledger.Reservation{For: ledger.Eviction, Zone: "b", Pod: "b-0", Until: gt.In(3 * time.Minute)}
	})
	const givesWay = "a: GivingWay statefulset/b"
	t.Run("it waits for an attempt that will be admitted", func(t *testing.T) {
		o := newOperator(t, gt.Given{a.Pod(0, gt.Updated, gt.ReadyFor(0)), b, gt.ZoneBudget(1), reserved})
		o.expect(3*time.Minute-time.Second, givesWay)
		o.expect(time.Second, "restart a-1")
	})
	t.Run("it waits although its last pod was Ready long before it caught up", func(t *testing.T) {
		caughtUp := a.Annotate(settings.KeyAfterRestartURL, gt.HookURL).Pod(0, gt.Updated, gt.ReadyFor(time.Hour))
		o := newOperator(t, gt.Given{caughtUp, b, gt.ZoneBudget(1), gt.CatchingUp("a-0"), reserved})
		require.Contains(t, o.reconcile(), "after-restart-url a-0")
		require.Empty(t, o.wave())
		o.in.Snapshot.Ledger.CatchUps = nil
		o.expect(time.Minute, givesWay)
	})
	t.Run("it does not wait for an attempt that will be refused", func(t *testing.T) {
		o := newOperator(t, gt.Given{a.Pod(0, gt.Updated, gt.ReadyFor(0)), b, gt.ZoneBudget(0), reserved})
		o.expect(budget.DrainReservation, "restart a-1")
	})
}
