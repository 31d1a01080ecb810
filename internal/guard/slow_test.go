package guard_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/guard"
	"echelon.dev/echelon/internal/ledger"
	gt "echelon.dev/echelon/test/grouptest"
)

// newSlowOperator returns an operator whose ledger takes 10 s to write, and that has noticed so.
func newSlowOperator(t *testing.T, zones ...gt.ZoneBuilder) *operator {
	t.Helper()
	o := newOperator(t, zones)
	o.Ledgers, o.FinishWrites = troubledLedgers{Ledgers: o.Ledgers, takes: 10 * time.Second}, true
	_, err := o.Amend(t.Context(), db, func(snap *group.Snapshot, _ time.Time) error {
		snap.Ledger.Last.Summary = "written"
		return nil
	})
	require.NoError(t, err)
	return o
}

func review(t *testing.T) context.Context {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 9*time.Second)
	t.Cleanup(cancel)
	return ctx
}

func TestAClaimThatIsDatedAheadOutlastsItsDelete(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newSlowOperator(t, gt.Zone("a", 1), b)
		_, sent, err := o.Disrupt(t.Context(), guard.Transaction{Key: db}, everyPod(group.Delete))
		require.NoError(t, err)
		require.NoError(t, sent[0].Err)
		require.Equal(t, ledger.ClaimLifetime, time.Until(o.cluster.Ledger(t, db).Claims[0].ExpiresAt()))
	})
}

func TestAWriteThatIsSlowerThanExpectedSendsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newSlowOperator(t, gt.Zone("a", 1), b)
		o.Ledgers = troubledLedgers{Ledgers: o.Ledgers, takes: 5 * time.Second}
		_, sent, err := o.Disrupt(t.Context(), guard.Transaction{Key: db}, everyPod(group.Delete))
		require.NoError(t, err)
		require.ErrorIs(t, sent[0].Err, ledger.ErrSlow)
		require.Empty(t, o.calls)
	})
}

func TestAnEvictionIsAdmittedOnAnEarlierClaimOnlyWhileThatIsFresh(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newSlowOperator(t, a, b)
		o.cluster.AddBudget()
		admitted := func(pod string) bool { return o.Evict(review(t), db, pod, false).Refusal == nil }
		require.False(t, admitted("a-0"))
		gt.Advance(5 * time.Second)
		writes := o.cluster.Writes()
		require.True(t, admitted("a-0"))
		require.False(t, admitted("b-0"))
		require.Equal(t, writes, o.cluster.Writes())

		gt.Advance(time.Until(o.cluster.Ledger(t, db).Claims[0].At.Add(5 * time.Second)))
		require.False(t, admitted("a-0"))
		gt.Advance(time.Minute)
	})
}

func TestAnIntentThatReviewsShareIsNotWithdrawn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newSlowOperator(t, a.Preparing(), b)
		require.ErrorIs(t, o.AdmitDownscale(review(t), o.request(db, "a", 2)), context.DeadlineExceeded)
		require.Empty(t, o.calls)
		gt.Advance(5 * time.Second)
		require.NoError(t, o.AdmitDownscale(review(t), o.request(db, "a", 2)))
		require.Equal(t, []string{"POST a-2"}, o.calls)

		o.reply = func(string) error { return gt.ErrBroken }
		require.Error(t, o.AdmitDownscale(review(t), o.request(db, "a", 2)))
		gt.Advance(15 * time.Second)
		require.Len(t, o.cluster.Ledger(t, db).Zones["a"].Intents, 1, "the admitted write may still be stored")
	})
}
