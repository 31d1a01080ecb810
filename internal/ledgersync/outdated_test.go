package ledgersync_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/ledgersync"
	"echelon.dev/echelon/internal/reason"
	gt "echelon.dev/echelon/test/grouptest"
)

func TestOnlyAGroupThatIsAllNewDropsItsPredecessorsEntries(t *testing.T) {
	old, then := gt.Zone("a", 1), gt.Ago(10*time.Minute)
	left := gt.Ledger(func(l *ledger.Ledger) {
		l.PutMember(old.Member())
		l.Promotion, l.Last = ledger.Promotion{By: "ann", At: then}, ledger.Operation{Summary: "rolled out", Ended: then}
		l.Notes = []reason.Reason{{Code: reason.HookFailed, Zone: "a", Since: then}}
		l.Edit("a", func(rec *ledger.Record) { rec.LastDownscale, rec.Release.Stable = then, "v1" })
	})
	recreated := old.Recreated().CreatedAgo(time.Minute)
	for name, zone := range map[string]gt.ZoneBuilder{"the same": old, "over its pods": recreated} {
		snap := gt.Given{zone.Pods(gt.Aged(time.Hour)), left}.Snapshot()
		before := snap.Ledger
		ledgersync.DropPredecessor(snap, gt.Now)
		require.Equal(t, before, snap.Ledger, name)
	}

	snap := gt.Given{recreated.Pods(gt.Aged(time.Minute)), left}.Snapshot()
	ledgersync.DropPredecessor(snap, gt.Now)
	require.Zero(t, snap.Ledger.Promotion)
	require.Zero(t, snap.Ledger.Display)
	require.Equal(t, ledger.Record{Pause: ledger.Pause{LastDownscale: then}}, snap.Ledger.Zones["a"])
}
