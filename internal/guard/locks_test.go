package guard

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/ledgerstore"
)

var (
	budgetLedger = ledgerstore.ID{Namespace: "prod", Name: "shared"}
	dbLedger     = ledgerstore.ID{Namespace: "prod", Name: "db"}
	cacheLedger  = ledgerstore.ID{Namespace: "prod", Name: "cache"}
)

// hold acquires ledgers that must be free. If one is not, synctest reports a deadlock.
func hold(t *testing.T, l *locks, ids ...ledgerstore.ID) (release func()) {
	t.Helper()
	release, err := l.Acquire(t.Context(), ids)
	require.NoError(t, err)
	return release
}

// waiter is a call of Acquire on a goroutine of its own. Its release and err may be read once it is done.
type waiter struct {
	returned atomic.Bool
	release  func()
	err      error
}

func startWaiter(ctx context.Context, l *locks, ids ...ledgerstore.ID) *waiter {
	w := &waiter{}
	go func() {
		w.release, w.err = l.Acquire(ctx, ids)
		w.returned.Store(true)
	}()
	synctest.Wait()
	return w
}

func (w *waiter) done() bool {
	synctest.Wait()
	return w.returned.Load()
}

func TestLocksOnDifferentLedgersDoNotWaitForEachOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := &locks{}
		defer hold(t, l, dbLedger)()
		defer hold(t, l, cacheLedger)()
		defer hold(t, l, ledgerstore.ID{Namespace: "staging", Name: dbLedger.Name})()
		require.Len(t, l.held, 3)
	})
}

func TestAcquireWaitsWhileAnyOfItsLedgersIsHeld(t *testing.T) {
	for name, busy := range map[string]ledgerstore.ID{
		"the first ledger is held": budgetLedger,
		"the last ledger is held":  dbLedger,
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l := &locks{}
				release := hold(t, l, busy)
				w := startWaiter(t.Context(), l, budgetLedger, dbLedger)
				require.False(t, w.done())
				release()
				require.True(t, w.done())
				require.NoError(t, w.err)
				w.release()
				require.Empty(t, l.held, "a lock that nobody uses is dropped")
			})
		})
	}
}

func TestALockThatPassesToAWaiterStillKeepsOthersOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := &locks{}
		release := hold(t, l, dbLedger)
		second := startWaiter(t.Context(), l, dbLedger)
		release()
		require.True(t, second.done())

		third := startWaiter(t.Context(), l, dbLedger)
		require.False(t, third.done())
		second.release()
		require.True(t, third.done())
	})
}

func TestACancelledWaiterReleasesOnlyTheLocksThatItGot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := &locks{}
		release := hold(t, l, dbLedger)
		ctx, cancel := context.WithCancel(t.Context())
		cancelled := startWaiter(ctx, l, budgetLedger, dbLedger)
		forBudget := startWaiter(t.Context(), l, budgetLedger)
		forDB := startWaiter(t.Context(), l, dbLedger)
		require.False(t, forBudget.done())

		cancel()
		require.True(t, cancelled.done())
		require.ErrorIs(t, cancelled.err, context.Canceled)
		require.ErrorContains(t, cancelled.err, "waiting for other requests on the ledger db")
		require.True(t, forBudget.done())
		require.False(t, forDB.done())

		release()
		require.True(t, forDB.done())
		forBudget.release()
		forDB.release()
		require.Empty(t, l.held, "the cancelled waiter leaves no lock behind")
	})
}

func TestManyTransactionsOnOverlappingLedgersNeverShareOneOrDeadlock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := &locks{}
		holders := map[ledgerstore.ID]*atomic.Int32{budgetLedger: {}, dbLedger: {}, cacheLedger: {}}
		// A budget's ledger comes before a group's, as in ledgerIDs.
		sets := [][]ledgerstore.ID{{budgetLedger, dbLedger}, {budgetLedger, cacheLedger}, {dbLedger}, {cacheLedger}}
		var transactions sync.WaitGroup
		for i := range 100 {
			ids := sets[i%len(sets)]
			transactions.Go(func() {
				release, err := l.Acquire(t.Context(), ids)
				if err != nil {
					t.Error(err)
					return
				}
				defer release()
				for _, id := range ids {
					assert.EqualValues(t, 1, holders[id].Add(1), "the holders of %s", id.Name)
				}
				<-time.After(time.Millisecond)
				for _, id := range ids {
					holders[id].Add(-1)
				}
			})
		}
		transactions.Wait()
		require.Empty(t, l.held)
	})
}

func TestPauseWaitsForARandomTimeBelowItsLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		waits := map[time.Duration]bool{}
		for range 20 {
			began := time.Now()
			new(locks).Pause(t.Context(), time.Second)
			require.Less(t, time.Since(began), time.Second)
			waits[time.Since(began)] = true
		}
		require.Greater(t, len(waits), 1)
	})
}

func TestPauseDoesNotWaitOnceItsContextHasEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		began := time.Now()
		new(locks).Pause(ctx, time.Hour)
		require.Zero(t, time.Since(began))
	})
}
