package ledger_test

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/workload"
	gt "echelon.dev/echelon/test/grouptest"
)

func anyLedger(r *rand.Rand) (l ledger.Ledger) {
	anyTime := func() time.Time { return gt.In(time.Duration(r.IntN(100)) * time.Second) }
	anyPods := func() ledger.Prepared {
		return ledger.Prepared{}.With(gt.Pick(r, gt.HookURL, gt.DelayURL), r.Perm(4)[:r.IntN(3)])
	}
	for _, zone := range []string{"a", "b", "c"} {
		l.PutMember(gt.Zone(zone, 4).Member())
		pod := &workload.Pod{Name: zone + "-" + strconv.Itoa(r.IntN(2))}
		pod.UID = gt.UID(pod.Name)
		if r.IntN(2) == 0 {
			l.Claim(gt.Pick(r, ledger.Restart, ledger.Eviction), anyTime(), pod)
		}
		if r.IntN(2) == 0 {
			l.AddCatchUp(ledger.CatchUp{Pod: pod.Name, Replaces: pod.UID})
		}
		if r.IntN(3) == 0 {
			l.AddDecommission(ledger.Decommission{Pod: zone + "-3", URL: gt.HookURL})
		}
		if r.IntN(4) > 0 {
			l.Edit(zone, func(record *ledger.Record) {
				*record = ledger.Record{
					Pause: ledger.Pause{LastDownscale: anyTime(), Unpublished: r.IntN(2) == 0},
					Removal: ledger.Removal{
						CancellingUntil: anyTime(),
						Unanswered:      anyTime(),
						Shutdown:        anyPods(),
						Intents:         []ledger.Intent{{ID: gt.Pick(r, "x", "y")}},
					},
					Delay:  ledger.Delay{Delayed: anyPods(), Cancelling: anyPods()},
					Growth: workload.Growth{NotYetCreated: []workload.Span{{First: 2, End: 4}}},
				}
			})
		}
	}
	l.CancelledAt = anyTime()
	l.HoldUntil(reason.LedgerRebuilt, anyTime())
	return l
}

func requireObligations(t *testing.T, from, merged ledger.Ledger) {
	t.Helper()
	for _, claim := range from.Claims {
		covers := func(c ledger.Claim) bool {
			return c.UID == claim.UID && c.Cause == claim.Cause && !c.At.Before(claim.At)
		}
		require.True(t, slices.ContainsFunc(merged.Claims, covers), "the claim on %s", claim.Pod)
	}
	require.Subset(t, merged.Decommissions(), from.Decommissions())
	require.Subset(t, merged.CatchUps, from.CatchUps)
	require.Subset(t, merged.Members, from.Members)
	require.False(t, merged.Hold.Until.Before(from.Hold.Until))
	require.False(t, merged.CancelledAt.Before(from.CancelledAt))
	for zone, was := range from.Zones {
		is := merged.Zones[zone]
		require.Subset(t, is.Intents, was.Intents)
		require.False(t, is.LastDownscale.Before(was.LastDownscale))
		require.False(t, is.CancellingUntil.Before(was.CancellingUntil))
		require.False(t, is.Unanswered.Before(was.Unanswered))
		require.True(t, is.Unpublished || !was.Unpublished)
		require.Zero(t, is.Growth, "an ordinal may have run between the two copies")
		for _, pods := range [][2]ledger.Prepared{
			{was.Delayed, is.Delayed}, {was.Shutdown, is.Shutdown}, {was.Cancelling, is.Cancelling},
		} {
			require.Subset(t, pods[1].Ordinals, pods[0].Ordinals)
			require.True(t, slices.IsSorted(pods[1].Ordinals))
			require.Contains(t, []string{"", pods[1].URL, pods[1].Former}, pods[0].URL)
		}
	}
}

func TestAMergeLosesNoObligationOfEitherLedger(t *testing.T) {
	for r := range gt.Seeds(t, 300) {
		newer, older := anyLedger(r), anyLedger(r)
		before := jsonOf(t, []ledger.Ledger{newer, older})
		merged := newer.Merge(older)
		requireObligations(t, newer, merged)
		requireObligations(t, older, merged)
		require.Equal(t, before, jsonOf(t, []ledger.Ledger{newer, older}), "neither is changed")
		require.Equal(t, merged, merged.Merge(older), "a second merge adds nothing")
		requireObligations(t, newer, newer.Merge(ledger.Ledger{}))
	}
}

func TestTheLaterSequenceDecidesOnADecommissionInAMerge(t *testing.T) {
	at := func(sequence int64, pod string) (l ledger.Ledger) {
		m := plain.Member()
		m.Sequence = sequence
		l.PutMember(m)
		l.Decommission.Pod = pod
		return l
	}
	for name, tc := range map[string]struct{ known, read, want ledger.Ledger }{
		"a decommission that has ended is not revived":          {at(3, ""), at(2, "a-2"), at(3, "")},
		"a decommission that has begun since is kept":           {at(2, "a-2"), at(1, ""), at(2, "a-2")},
		"a decommission that another replica ended is over":     {at(2, "a-2"), at(3, ""), at(3, "")},
		"a decommission that another replica began is adopted":  {at(1, ""), at(2, "a-2"), at(2, "a-2")},
		"the next pod's decommission replaces the previous one": {at(4, "a-1"), at(2, "a-2"), at(4, "a-1")},
	} {
		t.Run(name, func(t *testing.T) { require.Equal(t, tc.want, tc.known.Merge(tc.read)) })
	}
}

func TestAMergeDoesNotReviveAUsedPromotion(t *testing.T) {
	used := ledger.Ledger{Promotion: ledger.Promotion{By: "admin", At: gt.Now, Gate: reason.LastCopy}}
	open := used
	open.Promotion.Open = []reason.Code{reason.LastCopy}
	require.Equal(t, used, used.Merge(open))
}

func TestAHoldIsNeverShortened(t *testing.T) {
	var l ledger.Ledger
	l.HoldUntil(reason.LedgerRebuilt, gt.In(45*time.Second))
	l.HoldUntil(reason.ZoneJoined, gt.In(10*time.Second))
	require.Equal(t, ledger.Hold{Code: reason.LedgerRebuilt, Until: gt.In(45 * time.Second)}, l.Hold)
}
