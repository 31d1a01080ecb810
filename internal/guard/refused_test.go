package guard_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/guard"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/ledgerstore"
	gt "echelon.dev/echelon/test/grouptest"
)

// refusingLedgers is a store whose writes a policy refuses.
type refusingLedgers struct{ guard.Ledgers }

func (refusingLedgers) Swap(_ context.Context, old ledgerstore.Copy, _ ledger.Ledger) error {
	return &ledgerstore.RefusedError{ID: old.ID}
}

// newRefusedOperator returns an operator that has prepared a-2 for a write that was lost, and whose writes are refused
// from then on. It has made its first read without the intent.
func newRefusedOperator(t *testing.T) (o *operator, writable guard.Ledgers) {
	t.Helper()
	o = newOperator(t, []gt.ZoneBuilder{a.Preparing(), b})
	require.NoError(t, o.downscale(db, "a"))
	writable, o.calls = o.Ledgers, nil
	o.Ledgers = refusingLedgers{writable}
	require.True(t, guard.IsRefusal(o.downscale(db, "a")))
	_, _ = o.CancelPreparations(t.Context(), db, "a")
	require.Zero(t, o.CancelsUnrecordedAt(db, "a"), "the intent is still open")
	gt.Advance(ledger.ClaimLifetime)
	_, _ = o.CancelPreparations(t.Context(), db, "a")
	return o, writable
}

func TestAPreparationIsCancelledWithoutARecordAfterTwoReadsShowNoIntent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o, writable := newRefusedOperator(t)
		gt.Advance(ledger.ClaimLifetime - time.Second)
		_, _ = o.CancelPreparations(t.Context(), db, "a")
		require.Empty(t, o.calls)

		gt.Advance(time.Second)
		o.reply = func(string) error {
			o.Ledgers, o.reply = writable, nil
			assert.ErrorContains(t, o.downscale(db, "a"), "being put back in service")
			return nil
		}
		undone, err := o.CancelPreparations(t.Context(), db, "a")
		require.NoError(t, err)
		require.Equal(t, []int{2}, undone.Ordinals)
		require.Equal(t, []string{"DELETE a-2"}, o.calls)

		o.sync(db)
		require.False(t, o.Refused(db))
	})
}

func TestAnotherReplicasWriteStopsACancellationWithoutARecord(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o, _ := newRefusedOperator(t)
		gt.Advance(ledger.ClaimLifetime)
		refused := o.Guard
		o.restart()
		require.NoError(t, o.downscale(db, "a"))
		_, confirmed := refused.ConfirmNoIntent(t.Context(), db, "a")
		require.False(t, confirmed)
	})
}

func TestWhileWritesAreRefusedOnlyAPodThatCannotRecoverIsEvicted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newOperator(t, []gt.ZoneBuilder{a.Pod(0, gt.Crashing), b})
		o.cluster.AddBudget()
		o.sync(db)
		o.Ledgers = refusingLedgers{o.Ledgers}
		require.Empty(t, o.evict("a-0"))
		require.True(t, o.Refused(db))
	})
	synctest.Test(t, func(t *testing.T) {
		o := newOperator(t, []gt.ZoneBuilder{a, b})
		o.cluster.AddBudget()
		o.sync(db)
		o.Ledgers = refusingLedgers{o.Ledgers}
		require.Equal(t, "LedgerUnusable ledger", o.evict("a-0"))
		require.Equal(t, "LedgerUnusable ledger", gt.Brief(o.Evict(t.Context(), db, "a-0", true).Refusal), "a dry run")
	})
}
