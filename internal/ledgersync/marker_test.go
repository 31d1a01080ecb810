package ledgersync_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/ledgersync"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
	gt "echelon.dev/echelon/test/grouptest"
)

var (
	own     = group.Key{Namespace: gt.Namespace, Name: gt.Group}
	earlier = group.Key{Namespace: gt.Namespace, Name: "earlier"}
	durable = gt.Edit(func(snap *group.Snapshot) { snap.Durable = true })
)

func sequence(n int64) workload.Progress { return workload.Progress{Sequence: n} }

func TestWhenALedgerLacksAZonesRecord(t *testing.T) {
	seenMoving := gt.Edit(func(snap *group.Snapshot) { snap.Zones[0].Former = earlier })
	solo := group.Key{Namespace: gt.Namespace, Name: "a", Ungrouped: true}
	for name, tc := range map[string]struct {
		given gt.Given
		want  group.Key
	}{
		"a new zone lacks nothing": {gt.Given{a}, group.Key{}},
		"a marker that the ledger matches lacks nothing": {
			gt.Given{a.RecordedIn(gt.Group, sequence(1)), gt.Listed}, group.Key{},
		},
		"a marker in a copied manifest means nothing": {
			gt.Given{a.RecordedIn(gt.Group, sequence(9)).Recreated()}, group.Key{},
		},
		"an unusable ledger is not rebuilt": {
			gt.Given{a.RecordedIn(gt.Group, sequence(1)), gt.Corrupt}, group.Key{},
		},
		"a marker without a ledger shows a loss": {gt.Given{a.RecordedIn(gt.Group, sequence(1))}, own},
		"a marker ahead of the ledger shows a loss": {
			gt.Given{a.RecordedIn(gt.Group, sequence(2)), gt.Listed}, own,
		},
		"a marker names the former group":                     {gt.Given{a.RecordedIn("earlier", sequence(1))}, earlier},
		"a marker names the ledger of a zone without a group": {gt.Given{a.RecordedIn("", sequence(1))}, solo},
		"the cache names the group without a marker":          {gt.Given{a, seenMoving}, earlier},
		"a move that the ledger has recorded is over":         {gt.Given{a, seenMoving, gt.Listed}, group.Key{}},
	} {
		t.Run(name, func(t *testing.T) {
			snap := tc.given.Snapshot()
			if tc.want == (group.Key{}) {
				require.Empty(t, snap.MissingRecords())
				return
			}
			require.Equal(t, map[group.Key][]string{tc.want: {"a"}}, snap.MissingRecords())
			ledgersync.Recover(snap, nil, gt.Now)
			require.Empty(t, snap.MissingRecords(), "a recovery is not repeated, although the marker has yet to be written")
		})
	}
}

// joined returns the snapshot of a group that has taken over zone a from an earlier group.
func joined(former gt.Given, others ...gt.Part) *group.Snapshot {
	snap := gt.Given{a.RecordedIn(earlier.Name, sequence(1)), gt.Given(others)}.Snapshot()
	formerLedger := gt.Given{a.InGroup(earlier.Name), former, gt.Listed}.Snapshot().Ledger
	ledgersync.Recover(snap, map[group.Key]ledger.Ledger{earlier: formerLedger}, gt.Now)
	return snap
}

func TestAZoneBringsItsWorkToItsNewGroup(t *testing.T) {
	record := gt.Recorded("a", func(rec *ledger.Record) {
		rec.LastDownscale, rec.ListedAt = gt.Ago(time.Minute), gt.Ago(time.Hour)
		rec.Delayed, rec.Shutdown = rec.Delayed.With(gt.DelayURL, []int{1, 2}), rec.Shutdown.With(gt.HookURL, []int{2})
		rec.FirstAnswers = map[int]ledger.FirstAnswer{2: {UID: gt.UID("a-2"), At: gt.Ago(time.Hour)}}
		rec.Release = ledger.Release{Workload: "set-a", Revision: gt.New, HealthySince: gt.Ago(time.Minute)}
	})
	work := gt.Given{record, gt.Intended("a", 3, 2, 0), gt.Claimed(ledger.Eviction, "a-0", 0), gt.Decommissioning("a-2"),
		gt.CatchingUp("a-1")}
	require.Equal(t, work.Snapshot().Ledger, gt.Unlisted(joined(work).Ledger))
}

func TestADecommissionThatJoinsIsQueuedAndCountsAsDown(t *testing.T) {
	snap := joined(gt.Given{gt.Decommissioning("a-2")}, b, gt.Decommissioning("b-2"))
	require.Equal(t, "b-2", snap.Ledger.Decommission.Pod)
	require.Equal(t, "pod a-2 is being decommissioned",
		budget.AvailabilityOf(snap, ledger.Eviction, gt.Now).Zone(snap.Zone("a")).String())
	_, refusal := budget.MayScaleDown(snap, snap.Zone("a"), budget.Downscale{To: 2}, gt.Now)
	require.Equal(t, "CancellationRunning pod/a-2", gt.Brief(refusal))

	snap.SetDecommission(ledger.Decommission{})
	require.Equal(t, "a-2", snap.Ledger.Decommission.Pod)
	require.Empty(t, snap.Ledger.Queued)
}

func TestTheZonesThatStayBehindAreListedInTheNewGroup(t *testing.T) {
	snap := joined(gt.Given{b.InGroup(earlier.Name), gt.Decommissioning("b-2"),
		c.InGroup(earlier.Name).Vanished(time.Hour)})
	require.Equal(t, ledger.Hold{Code: reason.ZoneJoined, Until: gt.In(10 * time.Second)}, snap.Ledger.Hold)
	require.Zero(t, snap.Ledger.Decommission, "the old group still sees to its own zones")
	stayed, _ := snap.Ledger.Member("b")
	require.Equal(t, ledger.Relabelled, stayed.Absence)
	deleted, _ := snap.Ledger.Member("c")
	require.Equal(t, ledger.Deleted, deleted.Absence)
	require.Equal(t, gt.Ago(time.Hour), deleted.AbsentSince, "its day does not begin again")
}

func TestALostRecordIsRebuiltFromTheWorstCase(t *testing.T) {
	zone := a.Preparing().Annotate(settings.KeyDecommissionURL, gt.HookURL).
		Annotate(settings.KeyAfterRestartURL, gt.HookURL).Missing(1).
		RecordedIn(gt.Group, workload.Progress{Sequence: 5, Decommission: "a-2", CatchingUp: true})
	snap := gt.Given{
		zone, b, foreign, gt.Listed, gt.Grown("a", 1), gt.ZoneBudget(1), gt.Shared(func(*ledger.Ledger) {}),
	}.Snapshot()
	ledgersync.Recover(snap, nil, gt.Now)
	for _, l := range snap.Ledgers() {
		require.Equal(t, ledger.Hold{Code: reason.LedgerRebuilt, Until: gt.In(45 * time.Second)}, l.Hold)
		require.Equal(t, []ledger.CatchUp{{Pod: "a-0"}, {Pod: "a-1"}, {Pod: "a-2"}}, l.CatchUps)
	}
	require.Equal(t, ledger.Decommission{Pod: "a-2", URL: gt.HookURL, Since: gt.Now, Cancelling: true},
		snap.Ledger.Decommission)
	require.Equal(t, []int{0, 1, 2}, budget.PreparedWithoutIntent(snap, snap.Zone("a")).Ordinals,
		"any pod may have been prepared")
	require.Equal(t, gt.In(45*time.Second), snap.Ledger.Zones["a"].CancellingUntil,
		"a write that removes them may still take effect")
	require.Zero(t, snap.Ledger.Zones["a"].Growth)
}

func TestARebuildCancelsADecommissionThatTheMarkerShowsAsOver(t *testing.T) {
	snap := gt.Given{a.RecordedIn(gt.Group, sequence(3)), gt.Listed, gt.Decommissioning("a-2")}.Snapshot()
	ledgersync.Recover(snap, nil, gt.Now)
	require.Equal(t, ledger.Decommission{Pod: "a-2", URL: gt.HookURL, Since: gt.Now, Cancelling: true},
		snap.Ledger.Decommission)
}

func TestAHoldKeepsEveryPodUpUntilItEnds(t *testing.T) {
	for _, code := range []reason.Code{reason.LedgerRebuilt, reason.ZoneJoined} {
		t.Run(string(code), func(t *testing.T) {
			snap := pruned(a, b, gt.ZoneBudget(1), gt.Held(code, time.Second))
			_, shrinking := budget.MayScaleDown(snap, snap.Zone("a"), budget.Downscale{To: 2}, gt.Now)
			for _, refusal := range []*reason.Reason{evict(snap, "a-0").Refusal, shrinking,
				budget.MayDecommission(snap, snap.Zone("a"), gt.Now)} {
				require.Equal(t, string(code)+" ledger", gt.Brief(refusal))
				require.Equal(t, gt.In(time.Second), refusal.Until)
			}
			require.Equal(t, gt.In(time.Second), ledgersync.NextExpiry(snap, gt.Now))
			ledgersync.Prune(snap, gt.In(time.Second))
			verdict := evict(snap, "a-0")
			require.Nil(t, verdict.Refusal)
			require.Equal(t, "allowed", verdict.Label())
			require.Equal(t, 200, verdict.Status())
			require.True(t, verdict.Claim)
		})
	}
}

func TestTheSequenceGrowsWithEachChangeOfProgressAndOnlyThen(t *testing.T) {
	snap := gt.Given{a, b, gt.Listed, gt.Decommissioning("a-2"), gt.CatchingUp("a-0"), durable}.Snapshot()
	progress := func(zone string) workload.Progress {
		ledgersync.NoteProgress(snap)
		marker, _ := snap.PendingMarker(snap.Zone(zone))
		return marker.Progress
	}
	for range 2 {
		require.Equal(t, workload.Progress{Sequence: 2, Decommission: "a-2", CatchingUp: true}, progress("a"))
	}
	snap.Ledger.DropWorkOn("a")
	require.Equal(t, sequence(3), progress("a"))
	require.Equal(t, sequence(1), progress("b"))
}

func TestWhenAMarkerIsWritten(t *testing.T) {
	for name, tc := range map[string]struct {
		given gt.Given
		due   bool
	}{
		"a listed zone without a marker gets one": {gt.Given{a, gt.Listed, durable}, true},
		"a marker from a copied manifest is replaced": {
			gt.Given{a.RecordedIn(gt.Group, sequence(9)).Recreated(), gt.Listed, durable}, true,
		},
		"a current marker is kept":           {gt.Given{a.RecordedIn(gt.Group, sequence(1)), gt.Listed, durable}, false},
		"a marker that shows a loss is kept": {gt.Given{a.RecordedIn(gt.Group, sequence(2)), gt.Listed, durable}, false},
		"a marker that names the old group is kept": {
			gt.Given{a.RecordedIn("earlier", sequence(1)), gt.Listed, durable}, false,
		},
		"a ledger in memory causes no marker":         {gt.Given{a, gt.Listed}, false},
		"an unlisted zone gets no marker":             {gt.Given{a, durable}, false},
		"a zone that is being deleted gets no marker": {gt.Given{a.Deleting(), gt.Listed, durable}, false},
	} {
		t.Run(name, func(t *testing.T) {
			snap := tc.given.Snapshot()
			_, due := snap.PendingMarker(snap.Zones[0])
			require.Equal(t, tc.due, due)
		})
	}
}

func TestClaimsAreTakenOverFromALedgerThatNoLongerListsTheZone(t *testing.T) {
	claims := []ledger.Claim{gt.Claim(ledger.Eviction, "a-0", 0)}
	snap := gt.Given{a.RecordedIn("earlier", sequence(1))}.Snapshot()
	ledgersync.Recover(snap, map[group.Key]ledger.Ledger{earlier: {Disruptions: ledger.Disruptions{Claims: claims}}},
		gt.Now)
	require.Equal(t, claims, snap.Ledger.Claims)
}

func TestARebuildAssumesWhatALostLedgerMayHaveHeld(t *testing.T) {
	lost := a.Preparing().Annotate(settings.KeyAfterRestartURL, gt.HookURL).
		Annotate(settings.KeyPromote, settings.Promote{At: gt.Ago(time.Minute)}.String()).
		Resized(2).RecordedIn(gt.Group, workload.Progress{Sequence: 3, CatchingUp: true})
	snap := gt.Given{lost}.Snapshot()
	ledgersync.Recover(snap, nil, gt.Now)
	require.Equal(t, gt.Ago(time.Minute), snap.Ledger.Promotion.At, "the promotion may have been used")
	require.Equal(t, []int{0, 1, 2}, snap.Ledger.Zones["a"].Shutdown.Ordinals,
		"the pod that is leaving may be prepared too")

	pod, availability := snap.Zone("a").Pod(0), budget.AvailabilityOf(snap, ledger.Restart, gt.Now)
	require.True(t, availability.CatchingUp(pod))
	require.False(t, availability.KnownCatchingUp(pod), "it may be serving, so it is not restarted out of turn")

	ledgersync.CaughtUp(snap, pod)
	require.Contains(t, snap.Ledger.CatchUps, ledger.CatchUp{Pod: "a-0", Replaces: pod.UID},
		"a lost claim may still take it down")
	ledgersync.Prune(snap, gt.In(45*time.Second))
	require.Equal(t, []ledger.CatchUp{{Pod: "a-1"}}, snap.Ledger.CatchUps)
}

func TestAGroupTakesNoPodDownUntilAMovedZonesMarkerNamesIt(t *testing.T) {
	snap := gt.Given{a.RecordedIn("earlier", sequence(1)), durable}.Snapshot()
	ledgersync.Recover(snap, map[group.Key]ledger.Ledger{earlier: pruned(a).Ledger}, gt.Now)
	require.Equal(t, reason.ZoneJoined, budget.DenyIfFrozen(snap, "a").Code)
	snap.Zone("a").Marker, _ = snap.PendingMarker(snap.Zone("a"))
	require.Nil(t, budget.DenyIfFrozen(snap, "a"))
}
