package ledgersync_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/ledgersync"
	"echelon.dev/echelon/internal/settings"
	gt "echelon.dev/echelon/test/grouptest"
)

func TestWhichLedgerEntriesArePruned(t *testing.T) {
	const expired, almost = 45 * time.Second, 45*time.Second - 1
	hooked := a.Annotate(settings.KeyAfterRestartURL, gt.HookURL)
	prepared := func(ordinals ...int) gt.Part {
		return gt.Recorded("a", func(rec *ledger.Record) {
			rec.Shutdown, rec.Delayed = rec.Shutdown.With(gt.HookURL, ordinals), rec.Delayed.With(gt.DelayURL, ordinals)
		})
	}
	downscaled := func(ago time.Duration) gt.Part {
		return gt.Recorded("a", func(rec *ledger.Record) { rec.LastDownscale = gt.Ago(ago) })
	}
	const stays, goes = true, false
	for name, tc := range map[string]struct {
		zone  gt.ZoneBuilder
		entry gt.Part
		stays bool
	}{
		"a restart's claim does not expire": {a, gt.Claimed(ledger.Restart, "a-0", time.Hour), stays},
		"a restart's claim stays while the pod terminates": {
			a.Pod(0, gt.Terminating), gt.Claimed(ledger.Restart, "a-0", time.Hour), stays,
		},
		"a restart's claim goes with the pod": {a.Missing(0), gt.Claimed(ledger.Restart, "a-0", 0), goes},
		"a restart's claim goes when the pod is replaced": {
			a.Pod(0, gt.Replaced), gt.Claimed(ledger.Restart, "a-0", 0), goes,
		},
		"an eviction's claim stays for 45 s": {a, gt.Claimed(ledger.Eviction, "a-0", almost), stays},
		"an eviction's claim goes after 45 s": {
			a.Pod(0, gt.Terminating), gt.Claimed(ledger.Eviction, "a-0", expired), goes,
		},
		"a claim in an unknown zone stays for 45 s":              {a, gt.Claimed(ledger.Restart, "b-0", almost), stays},
		"a claim in an unknown zone goes when it expires":        {a, gt.Claimed(ledger.Restart, "b-0", expired), goes},
		"an intent stays while its write can be stored":          {a, gt.Intended("a", 3, 2, almost), stays},
		"an intent goes when it expires":                         {a, gt.Intended("a", 3, 2, expired), goes},
		"an intent goes when another write came first":           {a.Resized(4), gt.Intended("a", 3, 2, 0), goes},
		"prepared pods stay listed while they are wanted":        {a.Missing(2), prepared(2), stays},
		"prepared pods stay listed while they exist":             {a.Resized(2), prepared(2), stays},
		"prepared pods stay listed without their StatefulSet":    {b, prepared(2), stays},
		"prepared pods are unlisted once they have left":         {a.Resized(2).Missing(2), prepared(2), goes},
		"the last downscale stays":                               {a, downscaled(1000 * time.Hour), stays},
		"the last downscale of a zone that has left goes":        {b, downscaled(0), goes},
		"a reservation expires":                                  {a, gt.Reserved(ledger.Restart, "a", 0), goes},
		"a decommission outlasts its pod":                        {a.Missing(2), gt.Decommissioning("a-2"), stays},
		"a decommission outlasts the write that removes its pod": {a.Resized(2), gt.Decommissioning("a-2"), stays},
		"a decommission goes once its pod is unwanted and gone":  {a.Resized(2).Missing(2), gt.Decommissioning("a-2"), goes},
		"a catch-up awaits the next pod":                         {hooked.Missing(0), gt.CatchingUp("a-0"), stays},
		"a catch-up awaits the next pod's answer":                {hooked.Pod(0, gt.Replaced), gt.CatchingUp("a-0"), stays},
		"a catch-up stays if the URL is mistyped": {
			hooked.Annotate(settings.KeyAfterRestartURL, "oops").Pod(0, gt.Replaced), gt.CatchingUp("a-0"), stays,
		},
		"a catch-up goes with the annotation":           {a.Pod(0, gt.Replaced), gt.CatchingUp("a-0"), goes},
		"a catch-up goes when the restart is withdrawn": {hooked, gt.CatchingUp("a-0"), goes},
		"a catch-up stays while the restart is claimed": {
			hooked, gt.Given{gt.CatchingUp("a-0"), gt.Claimed(ledger.Restart, "a-0", 0)}, stays,
		},
	} {
		t.Run(name, func(t *testing.T) {
			before := gt.Given{tc.zone, tc.entry}.Snapshot()
			after := *before
			ledgersync.Prune(&after, gt.Now)
			require.Equal(t, gt.Given{tc.zone, tc.entry}.Snapshot().Ledger, before.Ledger, "a copy is not affected")
			if tc.stays {
				require.Equal(t, before.Ledger, gt.Unlisted(after.Ledger))
			} else {
				require.Zero(t, gt.Unlisted(after.Ledger))
			}
		})
	}
}

func TestAStoredIntentStartsThePauseNoEarlierThanItsWrite(t *testing.T) {
	for age, want := range map[time.Duration]time.Time{
		time.Second: gt.Now,
		time.Hour:   gt.Ago(time.Hour - 45*time.Second),
	} {
		snap := gt.Given{a.Paced("1h").Resized(2), gt.Intended("a", 3, 2, age)}.Snapshot()
		ledgersync.Prune(snap, gt.Now)
		require.Equal(t, ledger.Record{Pause: ledger.Pause{LastDownscale: want, Unpublished: true}}, snap.Ledger.Zones["a"])
	}
}

func TestAnIntentOnAnEarlierStatefulSetEndsAndStartsThePause(t *testing.T) {
	snap := gt.Given{a.Resized(2).Recreated(), gt.Intended("a", 3, 2, 0)}.Snapshot()
	ledgersync.Prune(snap, gt.Now)
	want := ledger.Ledger{Zones: map[string]ledger.Record{"a": {Pause: ledger.Pause{LastDownscale: gt.Now}}}}
	require.Equal(t, want, gt.Unlisted(snap.Ledger), "the StatefulSet that could tell whether the write landed is gone")
}

func TestARefusalFromTheCacheDependsOnNothingThatMayBeOver(t *testing.T) {
	snap := gt.Given{
		a, gt.Claimed(ledger.Restart, "a-0", time.Minute), gt.Claimed(ledger.Restart, "a-1", time.Second),
		gt.Decommissioning("a-2"),
	}.Snapshot()
	ledgersync.DropExpiredClaims(snap, gt.Now)
	ledgersync.DropUntimedEntries(snap)
	require.Equal(t, ledger.Ledger{Disruptions: ledger.Disruptions{Claims: []ledger.Claim{gt.Claim(ledger.Restart,
		"a-1", time.Second)}}},
		gt.Unlisted(snap.Ledger))
}

func TestNextExpiryIsTheEarliestInAnyLedger(t *testing.T) {
	for want, entry := range map[time.Time]gt.Part{
		{}:                      gt.Claimed(ledger.Restart, "a-0", time.Hour),
		gt.In(40 * time.Second): gt.Claimed(ledger.Eviction, "a-0", 5*time.Second),
		gt.In(30 * time.Second): gt.Given{
			gt.Intended("a", 3, 2, 15*time.Second), gt.Reserved(ledger.Restart, "a", time.Minute),
		},
		gt.In(20 * time.Second): gt.Recorded("a", func(rec *ledger.Record) { rec.CancellingUntil = gt.In(20 * time.Second) }),
		gt.In(10 * time.Second): gt.Shared(func(l *ledger.Ledger) { l.Reservation.Until = gt.In(10 * time.Second) }),
	} {
		require.Equal(t, want, ledgersync.NextExpiry(gt.Given{a, entry}.Snapshot(), gt.Now))
	}
}

func TestASlowListDoesNotShortenThePause(t *testing.T) {
	snap := gt.Given{a.Resized(2), gt.Intended("a", 3, 2, 0)}.Snapshot()
	snap.Arrived = gt.In(20 * time.Second)
	ledgersync.Prune(snap, gt.Now)
	require.Equal(t, snap.Arrived, snap.Ledger.Zones["a"].LastDownscale)
}
