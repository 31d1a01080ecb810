package ledgersync_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/ledgersync"
	"echelon.dev/echelon/internal/workload"
	gt "echelon.dev/echelon/test/grouptest"
)

func TestHowLongTheEntriesOnPodsThatAreDownLast(t *testing.T) {
	refused := gt.Ledger(func(l *ledger.Ledger) { l.NoteCancellation(a.Build().Pod(2), gt.ErrBroken, gt.Now) })
	recovery := func(left time.Duration) gt.Part {
		return gt.Ledger(func(l *ledger.Ledger) { l.Recovery = ledger.Recovery{Zone: "a", Until: gt.In(left)} })
	}
	oldFutile := gt.Ledger(func(l *ledger.Ledger) { l.NoteFutile(gt.Claim(ledger.Eviction, "a-0", time.Hour)) })
	forgotten, lost := gt.GivenUp("a-2", time.Minute), a.Pod(2, gt.NotReady)
	for name, tc := range map[string]struct {
		given gt.Given
		stays bool
	}{
		"a futile eviction stays with its pod":           {gt.Given{a, gt.Futile("a-0")}, true},
		"a futile eviction goes when its pod terminates": {gt.Given{a.Pod(0, gt.Terminating), gt.Futile("a-0")}, false},
		"a futile eviction goes with its pod":            {gt.Given{a.Pod(0, gt.Replaced), gt.Futile("a-0")}, false},
		"a futile eviction goes after an hour":           {gt.Given{a, oldFutile}, false},
		"a target stays until it is reached":             {gt.Given{a.Resized(2), gt.GoingDownTo("a", 1)}, true},
		"a target goes when it is reached":               {gt.Given{a.Resized(1), gt.GoingDownTo("a", 1)}, false},
		"a target goes with its zone":                    {gt.Given{b, gt.GoingDownTo("a", 1)}, false},
		"a recovery stays until its time":                {gt.Given{a, recovery(time.Second)}, true},
		"a recovery expires":                             {gt.Given{a, recovery(0)}, false},
		"a refused undo stays with its pod":              {gt.Given{a, refused}, true},
		"a refused undo goes with its pod":               {gt.Given{a.Pod(2, gt.Replaced), refused}, false},
		"a refused undo goes when its pod leaves":        {gt.Given{a.Resized(2), refused}, false},
		"a forgotten pod stays while it is down":         {gt.Given{lost, forgotten}, true},
		"a forgotten pod stays while it is missing":      {gt.Given{a.Missing(2), forgotten}, true},
		"a forgotten pod stays while it exists":          {gt.Given{lost.Resized(2), forgotten}, true},
		"a forgotten pod goes once it has left":          {gt.Given{a.Resized(2).Missing(2), forgotten}, false},
		"a forgotten pod goes when it is Ready":          {gt.Given{a, forgotten}, false},
		"a forgotten pod goes if it was Ready":           {gt.Given{a.Pod(2, gt.NotReadyFor(0)), forgotten}, false},
	} {
		t.Run(name, func(t *testing.T) {
			before := tc.given.Snapshot()
			after := *before
			ledgersync.Prune(&after, gt.Now)
			require.Equal(t, tc.given.Snapshot().Ledger, before.Ledger, "a copy is not affected")
			if tc.stays {
				require.Equal(t, before.Ledger, gt.Unlisted(after.Ledger))
			} else {
				require.Zero(t, gt.Unlisted(after.Ledger))
			}
		})
	}
}

func TestAnEvictionIsFutileIfItsClaimExpiresAndItsPodStays(t *testing.T) {
	snap := gt.Given{a, gt.Claimed(ledger.Eviction, "a-0", ledger.ClaimLifetime)}.Snapshot()
	ledgersync.Prune(snap, gt.Now)
	require.Empty(t, snap.Ledger.Claims)
	require.Equal(t, []ledger.FutileEviction{
		{Pod: "a-0", UID: gt.UID("a-0"), Until: gt.In(time.Hour - ledger.ClaimLifetime)},
	}, snap.Ledger.Futile)
}

func TestTheDecommissionOfAForgottenPodEndsAlthoughItsObjectStays(t *testing.T) {
	stuck := a.Resized(2).Pod(2, gt.Overdue(time.Hour))
	snap := gt.Given{stuck, gt.Decommissioning("a-2"), gt.GivenUp("a-2", 0)}.Snapshot()
	ledgersync.Prune(snap, gt.Now)
	require.Zero(t, snap.Ledger.Decommission)
}

func TestWhichDownscalesLeaveTheirVolumesPrepared(t *testing.T) {
	plain := a.WithVolumes("data")
	preparing, delayed := plain.Preparing(), plain.Mirroring("db").Delayed("1h")
	own, byHand := budget.Downscale{To: 1, ObeysZonePause: true}, budget.Downscale{To: 1}
	removed := workload.Span{First: 1, End: 3}
	for name, tc := range map[string]struct {
		before    gt.Given
		downscale budget.Downscale
		after     gt.ZoneBuilder
		want      workload.Span
	}{
		"one that prepares its pods":  {gt.Given{preparing}, byHand, preparing.Resized(1), removed},
		"one that serves a delay":     {gt.Given{delayed}, own, delayed.Resized(1), removed},
		"one that skips a delay":      {gt.Given{delayed}, byHand, delayed.Resized(1), workload.Span{}},
		"one that prepares nothing":   {gt.Given{plain}, own, plain.Resized(1), workload.Span{}},
		"one without volumes":         {gt.Given{a.Preparing()}, own, a.Preparing().Resized(1), workload.Span{}},
		"one that another write beat": {gt.Given{preparing}, own, preparing.Resized(4).Resized(1), workload.Span{}},
		"one next to an earlier one": {
			gt.Given{preparing, gt.LeftPrepared("a", 3, 5)}, own, preparing.Resized(1), workload.Span{First: 1, End: 5}},
		"one of a forgotten pod": {
			gt.Given{preparing.Missing(2), gt.GivenUp("a-2", 0)}, own, preparing.Resized(1), workload.Span{}},
	} {
		t.Run(name, func(t *testing.T) {
			snap := tc.before.Snapshot()
			leaving, _ := budget.Leaving(snap, snap.Zone("a"), tc.downscale)
			budget.RecordIntent(snap, "id", snap.Zone("a"), tc.downscale, leaving, gt.Now)
			snap.Zones[0] = tc.after.Build()
			ledgersync.Prune(snap, gt.Now)
			require.Equal(t, tc.want, snap.Ledger.Zones["a"].LeftPrepared.Ordinals)
		})
	}
}
