package guard_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/guard"
	"echelon.dev/echelon/internal/ledgerstore"
	gt "echelon.dev/echelon/test/grouptest"
)

// countedLedgers is a store that counts its reads.
type countedLedgers struct {
	guard.Ledgers
	reads int
}

func (l *countedLedgers) Read(ctx context.Context, id ledgerstore.ID) (ledgerstore.Copy, error) {
	l.reads++
	return l.Ledgers.Read(ctx, id)
}

// withAnotherReplica runs work on a replica that has its own copies of the ledgers.
func (o *operator) withAnotherReplica(work func()) {
	defer func(own *guard.Guard) { o.Guard = own }(o.Guard)
	o.restart()
	work()
}

// rollPod asks for a restart as a rollout does, and returns the refusal.
func (o *operator) rollPod(name string) string {
	o.t.Helper()
	return o.restartPodIn(guard.Transaction{Key: db, ExpectsWrite: true}, name)
}

func TestAWaveSkipsTheReadOnlyOfASingleLedgerThatItKnows(t *testing.T) {
	for name, test := range map[string]struct {
		other     gt.ZoneBuilder
		restarted bool
		reads     int
	}{
		"a known ledger":                   {b, false, 0},
		"after a restart":                  {b, true, 1},
		"under a budget that spans groups": {b.InGroup("other"), false, 2},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				o := newOperator(t, []gt.ZoneBuilder{a, test.other})
				o.cluster.AddBudget()
				o.sync(db)
				if test.restarted {
					o.restart()
				}
				counted := &countedLedgers{Ledgers: o.Ledgers}
				o.Ledgers = counted
				writes := o.cluster.Writes()
				require.Empty(t, o.rollPod("a-0"))
				require.Equal(t, []string{"delete a-0"}, o.calls)
				require.Len(t, o.cluster.Ledger(t, db).Claims, 1)
				require.Equal(t, test.reads, counted.reads)
				require.Equal(t, max(1, test.reads), o.cluster.Writes()-writes, "each ledger is written once")
			})
		})
	}
}

func TestAWaveCountsTheClaimThatAnotherReplicaHasStored(t *testing.T) {
	for name, zones := range map[string][]gt.ZoneBuilder{
		"in the group's ledger":                       {a, b},
		"in the ledger of a budget that spans groups": {a, b.InGroup("other")},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				o := newOperator(t, zones)
				o.cluster.AddBudget()
				o.sync(db)
				other := group.KeyOf(o.cluster.Workload(gt.Namespace, "b"))
				o.withAnotherReplica(func() { require.Nil(t, o.Evict(t.Context(), other, "b-0", false).Refusal) })
				require.Equal(t, "OtherZoneDown pod/b-0", o.rollPod("a-0"))
				require.Empty(t, o.calls)
			})
		})
	}
}

func TestADecisionThatWritesNothingIsMadeAgainOnTheStoredLedger(t *testing.T) {
	for name, test := range map[string]struct {
		refusal error
		forgets bool
	}{
		"it changes nothing":               {},
		"it refuses":                       {refusal: gt.ErrBroken},
		"the group is forgotten meanwhile": {forgets: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				o := newOperator(t, []gt.ZoneBuilder{a, b})
				o.withAnotherReplica(func() { require.Empty(t, o.restartPod(db, "b-0")) })
				var claims []int
				decide := func(snap *group.Snapshot, _ time.Time) error {
					claims = append(claims, len(snap.Ledger.Claims))
					if test.forgets {
						o.Forget(db)
					}
					return test.refusal
				}
				_, err := o.Transact(t.Context(), guard.Transaction{Key: db, ExpectsWrite: true, Decide: decide})
				require.ErrorIs(t, err, test.refusal)
				require.Equal(t, []int{0, 1}, claims)
			})
		})
	}
}
