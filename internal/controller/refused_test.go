package controller_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/ledgerstore"
	"echelon.dev/echelon/internal/reason"
	ct "echelon.dev/echelon/test/clustertest"
	gt "echelon.dev/echelon/test/grouptest"
)

func TestADelayIsCancelledOnceWhileTheLedgersWritesAreRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, gt.Zone("a", 3).Mirroring("db").Delayed("1d"))
		w.asked = 2
		w.start(t)
		refusal := &ledgerstore.RefusedError{ID: ledgerstore.OfGroup(ct.Key(gt.Group))}
		w.change(func() { w.failing["write ledger"] = refusal })
		w.ask(3)
		gt.Advance(44 * time.Second)
		require.Equal(t, []reason.Code{reason.LedgerUnusable}, w.reasons())
		require.Empty(t, w.sent("cancel a-2"))
		gt.Advance(20 * time.Second)
		require.Len(t, w.sent("cancel a-2"), 1)

		w.change(func() { delete(w.failing, "write ledger") })
		gt.Advance(time.Minute)
		require.Empty(t, w.reasons())
		require.Zero(t, w.Ledger(t, ct.Key(gt.Group)).Zones["a"].Delayed)
	})
}
