package ledgersync_test

import (
	"encoding/json"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/ledgersync"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
	gt "echelon.dev/echelon/test/grouptest"
)

const day = 24 * time.Hour

var orphans = c.Pods(gt.Orphaned)

func pruned(given ...gt.Part) *group.Snapshot {
	snap := gt.Given(given).Snapshot()
	ledgersync.Prune(snap, gt.Now)
	return snap
}

func listed(snap *group.Snapshot) (names []string) {
	for _, m := range snap.Ledger.Members {
		names = append(names, m.Name)
	}
	return names
}

func TestWhichZonesTheLedgerLists(t *testing.T) {
	for name, tc := range map[string]struct {
		given gt.Given
		want  []string
	}{
		"every zone of a group":                        {gt.Given{b, a}, []string{"a", "b"}},
		"another group's zone under the same budget":   {gt.Given{a, foreign, gt.ZoneBudget(1)}, []string{"a", "x"}},
		"an ungrouped StatefulSet that Echelon scales": {gt.Given{a.Ungrouped().Mirroring("fleet")}, []string{"a"}},
		"an ungrouped StatefulSet under a budget":      {gt.Given{a.Ungrouped(), gt.ZoneBudget(1)}, []string{"a"}},
		"no ungrouped StatefulSet that asks nothing":   {gt.Given{a.Ungrouped()}, nil},
		"no zone in a ledger that cannot be used":      {gt.Given{a, gt.Corrupt}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			snap := pruned(tc.given)
			require.Equal(t, tc.want, listed(snap))
			for _, m := range snap.Ledger.Members {
				require.Equal(t, m.Name == "x", m.Outside)
			}
		})
	}
}

func TestHowLongAnAbsentZoneCounts(t *testing.T) {
	const counts, forgotten = true, false
	busy := func(progress workload.Progress) gt.Part { return c.RecordedIn("other", progress).Relabelled(time.Hour) }
	for name, tc := range map[string]struct {
		given  gt.Given
		counts bool
	}{
		"a deleted zone counts for almost a day":          {gt.Given{a, c.Vanished(day - 1)}, counts},
		"a deleted zone is forgotten after a day":         {gt.Given{a, c.Vanished(day)}, forgotten},
		"a deleted zone counts although its pods are up":  {gt.Given{a, orphans.Deleted(time.Hour)}, counts},
		"a deleted zone at 0 is forgotten at once":        {gt.Given{a, gt.Zone("c", 0).Vanished(0)}, forgotten},
		"a group without workloads and pods is forgotten": {gt.Given{a.Vanished(0), c.Vanished(0)}, forgotten},
		"one pod keeps a group without workloads": {
			gt.Given{a.Pods(gt.Orphaned).Missing(1, 2).Deleted(0), c.Vanished(0)}, counts,
		},
		"a deleted zone that a person forgot is gone": {gt.Given{a, c.Vanished(0), gt.Forgotten("c")}, forgotten},
		"an unusable ledger forgets no zone":          {gt.Given{a, c.Vanished(2 * day), gt.Corrupt}, counts},

		"a relabelled zone that is up is forgotten":     {gt.Given{a, c.Relabelled(10 * time.Second)}, forgotten},
		"a relabelled zone counts for 10 s in any case": {gt.Given{a, c.Relabelled(10*time.Second - 1)}, counts},
		"a relabelled zone with a missing pod counts":   {gt.Given{a, c.Missing(1).Relabelled(day - 1)}, counts},
		"a relabelled zone is forgotten after a day":    {gt.Given{a, c.Missing(1).Relabelled(day)}, forgotten},
		"a relabelled zone with a claimed pod counts": {
			gt.Given{a, c.Relabelled(time.Minute), gt.Claimed(ledger.Restart, "c-0", 0)}, counts,
		},
		"a relabelled zone is forgotten once its claim expires": {
			gt.Given{a, c.Relabelled(time.Minute), gt.Claimed(ledger.Restart, "c-0", time.Minute)}, forgotten,
		},
		"a relabelled zone within minReadySeconds counts": {
			gt.Given{a, c.MinReady(60).Pod(0, gt.ReadyFor(0)).Relabelled(time.Minute)}, counts,
		},
		"a relabelled zone on a dead node counts": {
			gt.Given{a, c.Pod(0, gt.OnNode("n")).Relabelled(time.Minute), gt.DeadNode("n", reason.NodeSilent)}, counts,
		},
		"a relabelled zone that decommissions counts": {
			gt.Given{a, busy(workload.Progress{Sequence: 3, Decommission: "c-2"})}, counts,
		},
		"a relabelled zone that catches up counts": {
			gt.Given{a, busy(workload.Progress{Sequence: 3, CatchingUp: true})}, counts,
		},
		"a relabelled zone that is up counts under a hold": {
			gt.Given{a, c.Relabelled(time.Minute), gt.Held(reason.ZoneJoined, 1)}, counts,
		},
	} {
		t.Run(name, func(t *testing.T) {
			snap := pruned(tc.given)
			z, _ := snap.FindRelevant("c-0")
			require.Equal(t, tc.counts, z != nil)
			member, isListed := snap.Ledger.Member("c")
			require.Equal(t, tc.counts, isListed && !member.Forgotten)
		})
	}
}

func TestADeletedZonesDayRunsFromWhenItWasFirstMissed(t *testing.T) {
	snap := gt.Given{a, c.Vanished(0)}.Snapshot()
	snap.Ledger.PutMember(c.Member())
	ledgersync.Prune(snap, gt.Now)
	ledgersync.Prune(snap, gt.In(time.Hour))
	require.Equal(t, gt.In(day), ledgersync.NextExpiry(snap, gt.In(time.Hour)))

	reasons := ledgersync.Absences(snap)
	require.Len(t, reasons, 1)
	require.Equal(t, "ZoneAbsent statefulset/c", gt.Brief(reasons[0]))
	require.Equal(t, gt.Now, reasons[0].Since)
	require.Contains(t, reasons[0].Message, "kubectl echelon forget zone/c")
	require.Contains(t, reasons[0].Message, display.Time(gt.In(day)))
}

func TestOnlyAnAbsentZoneCanBeForgotten(t *testing.T) {
	snap := pruned(a, c.Vanished(0), gt.Decommissioning("c-2"), gt.CatchingUp("c-0"))
	require.False(t, ledgersync.ForgetZone(snap, "a"))
	require.False(t, ledgersync.ForgetZone(snap, "unknown"))
	require.Equal(t, "c-2", snap.Ledger.Decommission.Pod)

	require.True(t, ledgersync.ForgetZone(snap, "c"))
	require.False(t, ledgersync.ForgetZone(snap, "c"))
	ledgersync.Prune(snap, gt.Now)
	require.Equal(t, ledger.Ledger{Membership: ledger.Membership{Members: []ledger.Member{a.Member()}}}, snap.Ledger,
		"its work holds nothing back any more")
}

func TestAForgottenZoneStaysListedUntilItsPauseIsOver(t *testing.T) {
	snap := pruned(a.Paced("2h"), gt.Zone("c", 0).Paced("1h").Downscaled(0).Vanished(0))
	ledgersync.Prune(snap, gt.In(2*time.Hour-1))
	require.Equal(t, []string{"a", "c"}, listed(snap))
	require.Equal(t, gt.In(2*time.Hour), ledgersync.NextExpiry(snap, gt.In(time.Hour)))
	ledgersync.Prune(snap, gt.In(2*time.Hour))
	require.Equal(t, []string{"a"}, listed(snap))
}

func TestAZoneThatReturnsKeepsItsAgeItsPauseAndItsWork(t *testing.T) {
	prepared := gt.Recorded("c", func(rec *ledger.Record) { rec.Shutdown = rec.Shutdown.With(gt.HookURL, []int{2}) })
	away := pruned(a, c.Paced("1h").Downscaled(time.Minute).Vanished(time.Minute), gt.Decommissioning("c-2"), prepared)

	back := c.Paced("1h").Recreated().CreatedAgo(0).Pods(gt.Replaced, gt.Aged(0))
	snap := pruned(a, back, gt.Ledger(func(l *ledger.Ledger) { *l = away.Ledger }))
	member, _ := snap.Ledger.Member("c")
	require.Empty(t, member.Absence)
	require.Equal(t, gt.Ago(day), member.Created)
	require.Equal(t, "c-2", snap.Ledger.Decommission.Pod)
	require.Equal(t, gt.Ago(time.Minute), snap.Ledger.Zones["c"].LastDownscale)
	require.True(t, snap.Ledger.Zones["c"].Unpublished, "the annotation has to be written again")
	require.Equal(t, []int{2}, budget.PreparedWithoutIntent(snap, snap.Zone("c")).Ordinals)
}

func TestAPodThatAwaitsAdoptionKeepsItsClaim(t *testing.T) {
	adopting := gt.Edit(func(snap *group.Snapshot) { snap.Zones[0].Pods, snap.Zones[0].Unowned = nil, snap.Zones[0].Pods })
	snap := pruned(a.Recreated().Pods(gt.Orphaned), adopting, gt.Claimed(ledger.Eviction, "a-0", 0))
	require.Len(t, snap.Ledger.Claims, 1)
}

func TestTheOldGroupKeepsARelabelledZonesWorkUntilTheNewOneHasIt(t *testing.T) {
	progress := workload.Progress{Sequence: 2, Decommission: "c-2"}
	for name, tc := range map[string]struct {
		zone gt.Part
		want string
	}{
		"the work stays while the marker names the old group": {
			c.RecordedIn(gt.Group, progress).Relabelled(time.Hour), "c-2",
		},
		"the work goes once the marker names the new group": {c.RecordedIn("other", progress).Relabelled(0), ""},
		"without a marker the work stays for a while":       {c.Relabelled(44 * time.Second), "c-2"},
		"without a marker the work goes after 45 s":         {c.Relabelled(45 * time.Second), ""},
	} {
		t.Run(name, func(t *testing.T) {
			require.Equal(t, tc.want, pruned(a, tc.zone, gt.Decommissioning("c-2")).Ledger.Decommission.Pod)
		})
	}
}

func TestAZoneThatMovedToAnotherGroupUnderTheBudgetIsListedAsItsZone(t *testing.T) {
	snap := pruned(a, foreign, gt.ZoneBudget(1))
	want, _ := snap.Ledger.Member("x")
	moved := want
	moved.Outside, moved.Forgotten, moved.Absence, moved.AbsentSince = false, true, ledger.Relabelled, gt.Ago(time.Hour)
	snap.Ledger.PutMember(moved)

	ledgersync.Prune(snap, gt.Now)
	got, _ := snap.Ledger.Member("x")
	require.Equal(t, want, got, "or the group would not notice if it is deleted")
}

func TestAZoneOfAnotherGroupStaysListedWhileBudgetsAreUnknown(t *testing.T) {
	known := pruned(a, foreign, gt.ZoneBudget(1)).Ledger
	inherited := gt.Ledger(func(l *ledger.Ledger) { *l = known })
	require.Equal(t, []string{"a", "x"}, listed(pruned(a, inherited, gt.BudgetsForbidden)))
	require.Equal(t, []string{"a"}, listed(pruned(a, inherited)), "the budget is gone")
}

func anyGroup(r *rand.Rand) gt.Given {
	anyAge := func() time.Duration { return gt.Pick(r, 0, time.Second, time.Minute, 2*time.Hour, 2*day) }
	given := gt.Given{
		a.Troubled(r, 6),
		gt.Maybe(r, gt.Given{foreign, gt.ZoneBudget(1), gt.Shared(func(*ledger.Ledger) {})}),
	}
	for _, name := range []string{"b", "c", "d"} {
		z := gt.Zone(name, r.IntN(4)).Paced(gt.Pick(r, "0s", "1h")).Downscaled(anyAge()).Troubled(r, 6).
			Annotate(settings.KeyAfterRestartURL, gt.HookURL)
		moved := z.RecordedIn(gt.Pick(r, gt.Group, "other"), workload.Progress{Sequence: r.Int64N(3)})
		given = append(given,
			gt.Pick[gt.Part](r, z, z.Recreated(), z.Vanished(anyAge()), z.Pods(gt.Orphaned).Deleted(anyAge()),
				moved.Relabelled(anyAge())),
			gt.Maybe(r, gt.Claimed(gt.Pick(r, ledger.Restart, ledger.Eviction), name+"-0", anyAge())),
			gt.Maybe(r, gt.Intended(name, 3, 1, anyAge())),
			gt.Maybe(r, gt.CatchingUp(name+"-1")),
			gt.Maybe(r, gt.Ledger(func(l *ledger.Ledger) { l.AddDecommission(ledger.Decommission{Pod: name + "-2"}) })),
			gt.Maybe(r, gt.Recorded(name, func(r *ledger.Record) { r.Shutdown = r.Shutdown.With(gt.HookURL, []int{1, 2}) })))
	}
	return append(given, gt.Maybe(r, gt.Held(reason.ZoneJoined, anyAge())))
}

// snapshot returns all that Prune may change, as text.
func snapshot(t *testing.T, snap *group.Snapshot) string {
	t.Helper()
	text, err := json.Marshal([]any{snap.Ledgers(), gt.Names(snap.Absent), gt.Names(snap.ForgottenZones),
		gt.Names(snap.Outside)})
	require.NoError(t, err)
	return string(text)
}

func TestPruningIsIdempotentAndLeavesCopiesAlone(t *testing.T) {
	for r := range gt.Seeds(t, 1000) {
		original := anyGroup(r).Snapshot()
		before := snapshot(t, original)
		once := *original
		ledgersync.Prune(&once, gt.Now)
		require.Equal(t, before, snapshot(t, original))

		twice := once
		ledgersync.Prune(&twice, gt.Now)
		require.Equal(t, snapshot(t, &once), snapshot(t, &twice), "from %s", before)
		require.True(t, twice.SameLedgers(&once))
	}
}

func TestEveryAbsentZoneLeavesTheLedgerInTheEnd(t *testing.T) {
	for r := range gt.Seeds(t, 300) {
		snap := pruned(anyGroup(r))
		ledgersync.Prune(snap, gt.In(day))
		require.ElementsMatch(t, append(gt.Names(snap.Zones), gt.Names(snap.Outside)...), listed(snap))
		for _, d := range snap.Ledger.Decommissions() {
			z, _ := snap.Find(d.Pod)
			require.NotNil(t, z, d.Pod)
		}
	}
}

func TestAZoneThatIsDeletedAtZeroStaysListedWhileItsDownscaleIsOpen(t *testing.T) {
	snap := pruned(a, gt.Zone("c", 0).Paced("1h").Vanished(0), gt.Intended("c", 1, 0, time.Second))
	require.Equal(t, []string{"a", "c"}, listed(snap))
}

func TestAZoneThatIsRecreatedSmallerRemembersItsOrdinalsUntilTheirPodsHaveRun(t *testing.T) {
	formerEnd := func(l ledger.Ledger, z gt.ZoneBuilder) (ledger.Ledger, int) {
		snap := pruned(gt.Ledger(func(stored *ledger.Ledger) { *stored = l }), a, z)
		m, _ := snap.Ledger.Member("c")
		return snap.Ledger, m.FormerEnd
	}
	l, end := formerEnd(pruned(a, gt.Zone("c", 3)).Ledger, gt.Zone("c", 1).Recreated())
	require.Equal(t, 3, end)
	l, end = formerEnd(l, gt.Zone("c", 3).Recreated().Pod(1, gt.Pending))
	require.Equal(t, 3, end)
	_, end = formerEnd(l, gt.Zone("c", 3).Recreated())
	require.Zero(t, end)
}
