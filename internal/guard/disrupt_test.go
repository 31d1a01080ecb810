package guard_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/guard"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/ledgerstore"
	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/workload"
	gt "echelon.dev/echelon/test/grouptest"
)

// troubledLedgers is a store whose writes are slow, or fail.
type troubledLedgers struct {
	guard.Ledgers
	takes time.Duration
	err   error
}

func (l troubledLedgers) Swap(ctx context.Context, old ledgerstore.Copy, next ledger.Ledger) error {
	<-time.After(l.takes)
	if l.err != nil {
		return l.err
	}
	return l.Ledgers.Swap(ctx, old, next)
}

// everyPod plans the same action for all pods of zone a.
func everyPod(action group.Action) guard.Planner {
	return func(snap *group.Snapshot, _ time.Time) (wave []group.Disruption, _ error) {
		z := snap.Zone("a")
		for _, pod := range z.Pods {
			wave = append(wave, group.Disruption{Zone: z, Pod: pod, Action: action, Cause: ledger.Restart})
		}
		return wave, nil
	}
}

func TestAWaveIsClaimedInFullBeforeItsFirstDelete(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newOperator(t, []gt.ZoneBuilder{a, b})
		replies := gt.Replies{"delete a-0": gt.ErrBroken, "delete a-2": workload.ErrChanged}
		o.reply = func(request string) error {
			assert.Len(t, o.cluster.Ledger(t, db).Claims, 3)
			return replies[request]
		}
		_, sent, err := o.Disrupt(t.Context(), guard.Transaction{Key: db}, everyPod(group.Delete))
		require.NoError(t, err)
		require.ElementsMatch(t, []string{"delete a-0", "delete a-1", "delete a-2"}, o.calls)
		require.Len(t, sent, 3)
		for _, d := range sent {
			require.Equal(t, replies["delete "+d.Pod.Name], d.Err)
		}
	})
}

func TestWhenADisruptionIsClaimedAndSent(t *testing.T) {
	refusing := func(snap *group.Snapshot, now time.Time) ([]group.Disruption, error) {
		wave, _ := everyPod(group.Delete)(snap, now)
		return wave, gt.ErrBroken
	}
	deleting := everyPod(group.Delete)
	for name, tc := range map[string]struct {
		plan            guard.Planner
		store           troubledLedgers
		dryRun          bool
		err             error
		outcomes        []error
		claims, deletes int
	}{
		"a claim that is stored within 5 s is sent": {
			plan: deleting, store: troubledLedgers{takes: 5*time.Second - 1}, outcomes: []error{nil}, claims: 1, deletes: 1,
		},
		"a slow claim sends nothing": {
			plan: deleting, store: troubledLedgers{takes: 5 * time.Second}, outcomes: []error{ledger.ErrSlow}, claims: 1,
		},
		"a claim that is not stored sends nothing": {
			plan: deleting, store: troubledLedgers{err: gt.ErrBroken}, err: gt.ErrBroken,
		},
		"a dry run stores and sends nothing":         {plan: deleting, dryRun: true},
		"a planner's error stores and sends nothing": {plan: refusing, err: gt.ErrBroken},
		"someone else's eviction is only claimed":    {plan: everyPod(group.Admit), outcomes: []error{nil}, claims: 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				o := newOperator(t, []gt.ZoneBuilder{gt.Zone("a", 1), b})
				tc.store.Ledgers = o.Ledgers
				o.Ledgers = tc.store
				_, sent, err := o.Disrupt(t.Context(), guard.Transaction{Key: db, DryRun: tc.dryRun}, tc.plan)
				require.ErrorIs(t, err, tc.err)
				var outcomes []error
				for _, d := range sent {
					outcomes = append(outcomes, d.Err)
				}
				require.Equal(t, tc.outcomes, outcomes)
				require.Len(t, o.cluster.Ledger(t, db).Claims, tc.claims)
				require.Len(t, o.calls, tc.deletes)
			})
		})
	}
}

func TestADeleteThatWaitedTooLongForASlotIsNotSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newOperator(t, []gt.ZoneBuilder{gt.Zone("a", podcall.CallsAtOnce+1)})
		o.reply = func(string) error {
			<-time.After(5 * time.Second)
			return nil
		}
		_, sent, err := o.Disrupt(t.Context(), guard.Transaction{Key: db}, everyPod(group.Delete))
		require.NoError(t, err)
		require.Len(t, o.calls, podcall.CallsAtOnce)
		require.ErrorIs(t, sent[podcall.CallsAtOnce].Err, ledger.ErrSlow)
	})
}
