package budget_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/ledgersync"
	"echelon.dev/echelon/internal/settings"
	gt "echelon.dev/echelon/test/grouptest"
)

func TestWhenADecommissionMayBegin(t *testing.T) {
	for name, tc := range map[string]struct {
		given gt.Given
		want  string
	}{
		"all is well": {gt.Given{a, b}, ""},
		"a budget of 0 applies only to evictions": {gt.Given{a, b, gt.ZoneBudget(0)}, ""},
		"another pod is being decommissioned": {
			gt.Given{a, b, gt.Decommissioning("b-2")}, "OtherZoneScalingDown pod/b-2"},
		"a pod of another group is being decommissioned": {
			gt.Given{a, foreign, gt.ZoneBudget(1), gt.Shared(func(l *ledger.Ledger) { l.Decommission.Pod = "x-2" })},
			"OtherZoneScalingDown pod/x-2",
		},
		"another zone is down":         {gt.Given{a, b.Missing(0)}, "OtherZoneDown pod/b-0"},
		"another zone has just shrunk": {gt.Given{a, b.Paced("1h").Downscaled(0)}, "PauseBetweenZones statefulset/b"},
		"a rollout has a reservation": {
			gt.Given{a, b, gt.Reserved(ledger.Restart, "a", time.Minute)}, "GivingWay statefulset/a",
		},
		"the pod is missing":                {gt.Given{a.Missing(2).MaxUnavailable("3"), b}, "ZoneRecovering pod/a-2"},
		"the pod is merely not Ready":       {gt.Given{a.Pod(2, gt.NotReady), b}, ""},
		"the previous pod has yet to leave": {gt.Given{a.Resized(2), b}, "ZoneRecovering pod/a-2"},
		"max-unavailable is spent":          {gt.Given{a.Missing(0), b}, "ZoneRecovering pod/a-0"},
		"max-unavailable has room":          {gt.Given{a.Missing(0).MaxUnavailable("2"), b}, ""},
		"max-unavailable has room but the budget has none": {
			gt.Given{a.Missing(0).MaxUnavailable("2"), b, gt.ZoneBudget(1)}, "BudgetExhausted pod/a-0",
		},
	} {
		t.Run(name, func(t *testing.T) {
			snap := tc.given.Snapshot()
			require.Equal(t, tc.want, gt.Brief(budget.MayDecommission(snap, snap.Zone("a"), gt.Now)))
		})
	}
}

func TestOnlyTheDecommissionedPodLeavesWhileAnotherZoneIsDown(t *testing.T) {
	leaving := a.Preparing().Annotate(settings.KeyDecommissionURL, gt.HookURL)
	snap := gt.Given{leaving, b.Missing(0), gt.Decommissioning("a-2")}.Snapshot()
	for to, want := range map[int]string{2: "", 1: "OtherZoneDown pod/b-0"} {
		_, refusal := budget.MayScaleDown(snap, snap.Zone("a"), budget.Downscale{To: to, ObeysZonePause: true}, gt.Now)
		require.Equal(t, want, gt.Brief(refusal))
	}
}

func TestAZoneWithAPauseDoesNotShrinkDuringAnotherZonesDecommission(t *testing.T) {
	leaving := a.Annotate(settings.KeyDecommissionURL, gt.HookURL)
	for pause, want := range map[string]string{"1h": "OtherZoneScalingDown statefulset/a", "0s": ""} {
		snap := gt.Given{leaving, b.Paced(pause), gt.Decommissioning("a-2")}.Snapshot()
		_, refusal := budget.MayScaleDown(snap, snap.Zone("b"), budget.Downscale{To: 2, ObeysZonePause: true}, gt.Now)
		require.Equal(t, want, gt.Brief(refusal), "with a pause of %s", pause)
	}
}

func TestASharedLedgerFollowsTheGroupsDecommission(t *testing.T) {
	shared := func(pod string, age time.Duration) gt.Part {
		return gt.Shared(func(l *ledger.Ledger) { l.Decommission = ledger.Decommission{Pod: pod, Since: gt.Ago(age)} })
	}
	for name, tc := range map[string]struct {
		given gt.Given
		want  string
	}{
		"a decommission that it missed is added":                 {gt.Given{shared("", 0), gt.Decommissioning("a-2")}, "a-2"},
		"a decommission that may be half written is kept":        {gt.Given{shared("a-2", time.Second)}, "a-2"},
		"a half-written decommission is dropped once it expires": {gt.Given{shared("a-2", time.Minute)}, ""},
		"another group's decommission is kept at any age":        {gt.Given{shared("x-2", time.Hour)}, "x-2"},
	} {
		t.Run(name, func(t *testing.T) {
			snap := gt.Given{a, foreign, gt.ZoneBudget(1), tc.given}.Snapshot()
			ledgersync.Prune(snap, gt.Now)
			require.Equal(t, tc.want, snap.Shared["zpdb1"].Decommission.Pod)
		})
	}
	snap := gt.Given{a, foreign, gt.Decommissioning("a-2"), shared("x-2", 0)}.Snapshot()
	snap.SetDecommission(ledger.Decommission{})
	require.Zero(t, snap.Ledger)
	require.Equal(t, "x-2", snap.Shared["zpdb1"].Decommission.Pod, "ending its own leaves another group's alone")
}

func TestAReplacementCountsAsDownUntilItHasCaughtUp(t *testing.T) {
	hooked := a.Annotate(settings.KeyAfterRestartURL, gt.HookURL)
	snap := gt.Given{hooked, b, gt.ZoneBudget(1)}.Snapshot()
	replace := func() {
		hooked = hooked.Pod(0, gt.Replaced)
		snap.Zones[0] = hooked.Build()
		ledgersync.Prune(snap, gt.In(time.Hour))
	}
	claim(snap, "a-0")
	replace()
	require.ErrorContains(t, evict(snap, "b-0").Refusal, "pod a-0 is catching up")

	// The pod's hook succeeds while the pod is itself being evicted. That answer must not count for the next pod.
	claim(snap, "a-0")
	ledgersync.CaughtUp(snap, snap.Zones[0].Pod(0))
	replace()
	require.ErrorContains(t, evict(snap, "b-0").Refusal, "pod a-0 is catching up")

	ledgersync.CaughtUp(snap, snap.Zones[0].Pod(0))
	require.Zero(t, gt.Unlisted(snap.Ledger))
}

func TestProgressOutlivesAStatefulSetThatIsRecreated(t *testing.T) {
	progress := gt.Given{gt.Decommissioning("a-2"), gt.CatchingUp("a-0")}
	want := progress.Snapshot().Ledger
	absent := func() *group.Snapshot {
		snap := gt.Given{b, gt.Zone("c", 3), gt.ZoneBudget(1), progress}.Snapshot()
		ledgersync.Prune(snap, gt.Now)
		ledgersync.Prune(snap, gt.In(9*time.Minute))
		require.ErrorContains(t, budget.MayDecommission(snap, snap.Zone("b"), gt.Now), "a-2 goes first")
		require.ErrorContains(t, evict(snap, "b-0").Refusal, "may come back")
		require.Equal(t, gt.In(10*time.Minute), ledgersync.NextExpiry(snap, gt.Now))
		return snap
	}
	snap := absent()
	snap.Zones = append(snap.Zones, a.Recreated().Annotate(settings.KeyAfterRestartURL, gt.HookURL).Pod(0,
		gt.Replaced).Build())
	ledgersync.Prune(snap, gt.In(time.Hour))
	require.Equal(t, want, gt.Unlisted(snap.Ledger))

	snap = absent()
	ledgersync.Prune(snap, gt.In(10*time.Minute))
	require.Zero(t, gt.Unlisted(snap.Ledger), "one that stays away holds nothing for ever")
}

func TestADecommissionIsNotSharedWithGroupsThatCannotSeeIt(t *testing.T) {
	snap := gt.Given{
		a.Label("app", "other"), b, foreign, gt.ZoneBudget(1), gt.Decommissioning("a-2"), gt.Shared(func(*ledger.Ledger) {}),
	}.Snapshot()
	ledgersync.Prune(snap, gt.Now)
	require.Zero(t, snap.Shared["zpdb1"], "they would take it out again, and each write would bring the next")
}
