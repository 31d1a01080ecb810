package ledger_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	gt "echelon.dev/echelon/test/grouptest"
)

var plain = gt.Zone("a", 3)

func TestAClaimIsRenewedOnlyByItsOwnCause(t *testing.T) {
	pods := plain.Build().Pods
	var l ledger.Ledger
	l.Claim(ledger.Restart, gt.Ago(time.Minute), pods[0], pods[1])
	l.Claim(ledger.Restart, gt.Now, pods[0])
	l.Claim(ledger.Eviction, gt.Now, pods[1])
	require.ElementsMatch(t, []ledger.Claim{
		gt.Claim(ledger.Restart, "a-0", 0),
		gt.Claim(ledger.Restart, "a-1", time.Minute),
		gt.Claim(ledger.Eviction, "a-1", 0),
	}, l.Claims)
}

func TestEditsDoNotAffectCopiesAndLeaveNoEmptyEntries(t *testing.T) {
	filled := func() ledger.Ledger {
		return ledger.Ledger{
			Disruptions: ledger.Disruptions{Claims: []ledger.Claim{gt.Claim(ledger.Restart, "a-0", 0)}},
			Zones: map[string]ledger.Record{"a": {Delay: ledger.Delay{Delayed: ledger.Prepared{URL: gt.DelayURL,
				Ordinals: []int{1, 2}}}}},
		}
	}
	original := filled()
	edited := original
	edited.Claim(ledger.Restart, gt.In(time.Second), plain.Build().Pod(0))
	edited.DropClaims(func(ledger.Claim) bool { return true })
	edited.Edit("a", func(rec *ledger.Record) { rec.Delayed = rec.Delayed.Without(func(int) bool { return true }) })
	edited.Edit("b", func(*ledger.Record) {})
	require.Zero(t, edited, "or a ledger would differ from itself once stored")
	require.Equal(t, filled(), original)
}

func TestPreparedPodsAreListedOnceAndInOrder(t *testing.T) {
	prepared := ledger.Prepared{}.With("old", []int{10, 9}).With("new", []int{9, 2}).With("unused", nil)
	require.Equal(t, ledger.Prepared{URL: "new", Former: "old", Ordinals: []int{2, 9, 10}}, prepared)
	require.Equal(t, []string{"old", "new"}, []string{prepared.OtherURL("new"), prepared.OtherURL("old")})
	require.True(t, prepared.Lists(9))
	require.False(t, prepared.Lists(3))
}

func TestOnlyZonesThatAskForItHaveADownscalePublished(t *testing.T) {
	for zone, published := range map[*group.Zone]bool{
		plain.Build():             false,
		plain.Preparing().Build(): true,
		plain.Paced("1h").Build(): true,
	} {
		rec := ledger.Record{Pause: ledger.Pause{LastDownscale: gt.Now}}
		rec.Downscaled(zone.Workload, gt.Ago(time.Hour))
		require.Equal(t, ledger.Record{Pause: ledger.Pause{LastDownscale: gt.Now, Unpublished: published}}, rec)
	}
}
