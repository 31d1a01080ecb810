package webhook

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/guard"
	"echelon.dev/echelon/internal/ledgersync"
	ct "echelon.dev/echelon/test/clustertest"
	gt "echelon.dev/echelon/test/grouptest"
)

var orphans = plain.Pods(gt.Orphaned)

type withoutAdoption struct{ *ct.Cluster }

func (withoutAdoption) Adoptable(context.Context, string, string, string) ([]int, error) {
	return nil, nil
}

// afterOrphaning returns the webhooks in front of the real cache, with the zones a and b under a budget that guards
// deletes. The StatefulSet of zone a has been deleted, and its pods are orphaned.
func afterOrphaning(t *testing.T) (*fixture, *ct.Cluster) {
	t.Helper()
	fx, c := newFixture(gt.Given{plain}), ct.New(func(group.Key) {}, plain, other)
	c.AddBudget()
	fx.Cluster, fx.Guard.Cluster, fx.Guard.Ledgers = withoutAdoption{c}, c, c.NewStore()
	_, err := fx.Guard.Transact(t.Context(), guard.Transaction{
		Key:    fx.view.Key,
		Decide: func(*group.Snapshot, time.Time) error { return nil },
	})
	require.NoError(t, err)
	c.Delete(orphans)
	return fx, c
}

func (fx *fixture) deleteOrphan(t *testing.T, ordinal int) string {
	t.Helper()
	return fx.ask(t, "guard-deletes", deletion(t, "pods", orphans.PodObject(ordinal)))
}

func TestADeleteOfAnOrphanSpendsTheBudgetOfItsGroup(t *testing.T) {
	fx, c := afterOrphaning(t)
	fx.Guard.Ledgers = c.NewStore() // This is another operator replica, which has not read the ledger yet.
	require.Regexp(t, allowed, fx.deleteOrphan(t, 0))
	require.Regexp(t, "^denied 429: .*pod a-0 is being evicted", fx.deleteOrphan(t, 1))
	require.Regexp(t, "^denied 429: .*pod a-0 is being evicted", fx.ask(t, "pod-eviction", eviction("b-0")))
}

func TestADeleteOfAnOrphanWaitsForOtherZonesUntilItsZoneIsForgotten(t *testing.T) {
	fx, c := afterOrphaning(t)
	c.Apply(other.Missing(1))
	require.Regexp(t, "^denied 429: .*pod b-1 is missing", fx.deleteOrphan(t, 0))

	_, err := fx.Guard.Amend(t.Context(), fx.view.Key, func(snap *group.Snapshot, _ time.Time) error {
		require.True(t, ledgersync.ForgetZone(snap, "a"))
		return nil
	})
	require.NoError(t, err)
	require.Regexp(t, allowed, fx.deleteOrphan(t, 0))
}

func TestADeleteOfAnOrphanIsGuardedAtEveryStepOfARecreation(t *testing.T) {
	down := other.Missing(1)
	for name, step := range map[string]func(*ct.Cluster){
		"while its StatefulSet is being deleted":    func(c *ct.Cluster) { c.Apply(down, orphans.Deleting()) },
		"while every StatefulSet is gone":           func(c *ct.Cluster) { c.Delete(down.Pods(gt.Orphaned)) },
		"while a new StatefulSet has yet to own it": func(c *ct.Cluster) { c.Apply(down, orphans.Recreated()) },
	} {
		t.Run(name, func(t *testing.T) {
			fx, c := afterOrphaning(t)
			step(c)
			require.Regexp(t, "^denied 429: .*(pod b-1 is missing|is being recreated)", fx.deleteOrphan(t, 0))
		})
	}
}

func TestAReplicaThatHasReadNoLedgerGuardsTheOrphansOfAQuorum(t *testing.T) {
	fx, c := newFixture(gt.Given{plain}), ct.New(func(group.Key) {}, plain)
	quorum := gt.RolloutGroupOf(gt.Group, gt.Quorum)
	quorum.GuardsDeletes = true
	c.PutRolloutGroup(quorum)
	fx.Cluster, fx.Guard.Cluster, fx.Guard.Ledgers = withoutAdoption{c}, c, c.NewStore()
	_, err := fx.Guard.Transact(t.Context(), guard.Transaction{
		Key:    fx.view.Key,
		Decide: func(*group.Snapshot, time.Time) error { return nil },
	})
	require.NoError(t, err)
	c.Delete(orphans.Missing(2))
	fx.Guard.Ledgers = c.NewStore()
	require.Regexp(t, "^denied 429: .*pod a-2 is missing", fx.deleteOrphan(t, 0))
}
