package guard_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/cluster"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/guard"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/ledgerstore"
	ct "echelon.dev/echelon/test/clustertest"
	gt "echelon.dev/echelon/test/grouptest"
)

const listTime = 100 * time.Millisecond

// laggingCluster has a cache that never changes. A list shows the cluster as it was when the request was sent.
type laggingCluster struct {
	guard.Cluster
	live  *ct.Cluster
	lists atomic.Int32
}

func (c *laggingCluster) Live(_ context.Context, key group.Key, members ...ledger.Member) (*group.Snapshot, error) {
	c.lists.Add(1)
	defer time.Sleep(listTime)
	return c.live.Snapshot(key, members...), nil
}

// crowd is an operator under a budget, to which evictions are sent without waiting for their answers.
type crowd struct {
	*operator
	*laggingCluster
	reviews sync.WaitGroup
}

func newCrowd(t *testing.T, allowed int, zones ...gt.ZoneBuilder) *crowd {
	t.Helper()
	o, stale := newOperator(t, zones), ct.New(func(group.Key) {}, zones...)
	rule := gt.Given{gt.ZoneBudget(allowed)}.Snapshot().Budgets[0]
	for _, view := range []*ct.Cluster{o.cluster, stale} {
		view.PutBudget(cluster.StoredBudget{
			Namespace: gt.Namespace, Name: rule.Name, UID: "budget", Generation: 1, Selector: rule.Selector, Budget: rule,
		})
	}
	lagging := &laggingCluster{Cluster: stale, live: o.cluster}
	o.Cluster, o.FinishWrites = lagging, true
	return &crowd{operator: o, laggingCluster: lagging}
}

// holdLock makes the evictions that are sent next wait together, for the time of one list.
func (c *crowd) holdLock() {
	c.reviews.Go(func() { _, _ = c.Transact(c.t.Context(), guard.Transaction{Key: db, Decide: decideNothing}) })
	synctest.Wait()
}

// send starts an eviction. Its verdict is there after reviews.Wait.
func (c *crowd) send(pod string, dryRun bool) *budget.Verdict {
	verdict := &budget.Verdict{}
	c.reviews.Go(func() { *verdict = c.Evict(review(c.t), db, pod, dryRun) })
	synctest.Wait()
	return verdict
}

func (c *crowd) claimed() (pods []string) {
	for _, claim := range c.cluster.Ledger(c.t, db).Claims {
		pods = append(pods, claim.Pod)
	}
	return pods
}

func TestEvictionsThatWaitTogetherShareOneListAndOneWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCrowd(t, 2, a, b)
		writes := c.cluster.Writes()
		c.holdLock()
		first, otherZone := c.send("a-0", false), c.send("b-0", false)
		second, third := c.send("a-1", false), c.send("a-2", false)
		c.reviews.Wait()
		require.Equal(t, budget.Allowed, *first)
		require.Equal(t, budget.Allowed, *second)
		require.Contains(t, gt.Brief(otherZone.Refusal), "OtherZoneDown")
		require.Contains(t, gt.Brief(third.Refusal), "BudgetExhausted")
		require.Equal(t, []string{"a-0", "a-1"}, c.claimed())
		require.Empty(t, c.cluster.Ledger(t, db).Futile, "no pod was claimed twice")
		require.EqualValues(t, 2, c.lists.Load())
		require.Equal(t, writes+1, c.cluster.Writes())
	})
}

func TestAnEvictionIsNeverDecidedOnAListFromBeforeItArrived(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCrowd(t, 2, a, b)
		early := c.send("a-0", false)
		c.cluster.Apply(b.Pod(0, gt.NotReady))
		late := c.send("a-1", false)
		c.reviews.Wait()
		require.Equal(t, budget.Allowed, *early)
		require.Contains(t, gt.Brief(late.Refusal), "OtherZoneDown")
	})
}

// failingWrites fails so many writes of a ledger.
type failingWrites struct {
	guard.Ledgers
	left int
	err  error
}

func (l *failingWrites) Swap(ctx context.Context, old ledgerstore.Copy, next ledger.Ledger) error {
	l.left--
	if l.left >= 0 {
		return l.err
	}
	return l.Ledgers.Swap(ctx, old, next)
}

func TestNoEvictionIsAdmittedOnASharedWriteThatFailed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCrowd(t, 3, a.Pod(0, gt.Terminating), b)
		c.Ledgers = &failingWrites{Ledgers: c.Ledgers, left: 2, err: errors.New("etcd is away")}
		c.holdLock()
		needsNoClaim, failed, retried := c.send("a-0", false), c.send("a-1", false), c.send("a-2", false)
		c.reviews.Wait()
		require.Equal(t, budget.NotRunning, *needsNoClaim)
		require.ErrorContains(t, failed.Refusal, "etcd is away")
		require.Equal(t, budget.Allowed, *retried)
		require.Equal(t, []string{"a-2"}, c.claimed())
	})
}

func TestADryRunIsNotCountedByTheEvictionsThatWaitWithIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCrowd(t, 2, a, b)
		c.holdLock()
		dry, first := c.send("b-0", true), c.send("a-0", false)
		secondDry, second := c.send("a-1", true), c.send("a-2", false)
		c.reviews.Wait()
		for _, verdict := range []*budget.Verdict{dry, first, second} {
			require.Equal(t, budget.Allowed, *verdict)
		}
		require.Contains(t, gt.Brief(secondDry.Refusal), "BudgetExhausted")
		require.Equal(t, []string{"a-0", "a-2"}, c.claimed())
	})
}

func TestWhateverTheirTimingEvictionsAreAdmittedOnlyOnStoredClaimsWithinTheBudget(t *testing.T) {
	for r := range gt.Seeds(t, 100) {
		synctest.Test(t, func(t *testing.T) {
			allowed := 1 + r.IntN(5)
			c := newCrowd(t, allowed, gt.Zone("a", 8), gt.Zone("b", 8))
			c.Ledgers = &failingWrites{
				Ledgers: c.Ledgers, left: r.IntN(4), err: gt.Pick(r, ledgerstore.ErrConflict, errors.New("etcd is away")),
			}
			verdicts := map[string]*budget.Verdict{}
			for _, i := range r.Perm(16) {
				pod := gt.Zone([]string{"a", "b"}[i%2], 8).Build().PodName(i / 2)
				verdicts[pod] = c.send(pod, false)
				time.Sleep(gt.Pick(r, 0, 0, listTime/3))
			}
			c.reviews.Wait()
			claimed := c.claimed()
			for pod, verdict := range verdicts {
				require.Equal(t, slices.Contains(claimed, pod), verdict.Refusal == nil, pod)
			}
			require.NotEmpty(t, claimed)
			require.LessOrEqual(t, len(claimed), allowed)
			for _, pod := range claimed {
				require.Equal(t, claimed[0][0], pod[0], "all are in one zone")
			}
		})
	}
}
