package guard_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/workload"
	gt "echelon.dev/echelon/test/grouptest"
)

const write = "scale a to 2"

func (o *operator) replyWith(replies gt.Replies) {
	o.reply = func(request string) error { return replies[request] }
}

// record returns what the stored ledger has on zone a.
func (o *operator) record() ledger.Record { return o.cluster.Ledger(o.t, db).Zones["a"] }

func TestAnIntentIsAbandonedOnlyIfItsWriteIsCertainNotToBeStored(t *testing.T) {
	for name, tc := range map[string]struct {
		outcome error
		intents int
	}{
		"the write is stored":      {nil, 1},
		"the StatefulSet changed":  {workload.ErrChanged, 0},
		"a policy refuses it":      {apierrors.NewBadRequest("denied"), 0},
		"the API server fails":     {apierrors.NewInternalError(gt.ErrBroken), 1},
		"the write gets no answer": {context.DeadlineExceeded, 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				o := newOperator(t, []gt.ZoneBuilder{a.Preparing(), b})
				o.reply = func(request string) error {
					assert.Len(t, o.record().Intents, 1, "the intent is stored before %s", request)
					return gt.Replies{write: tc.outcome}[request]
				}
				require.ErrorIs(t, o.ScaleDown(t.Context(), o.request(db, "a", 2)), tc.outcome)
				require.Equal(t, []string{"POST a-2", write}, o.calls)
				require.Len(t, o.record().Intents, tc.intents)
				require.Equal(t, []int{2}, o.record().Shutdown.Ordinals)
			})
		})
	}
}

func TestALateWriteIsRepeatedUnderARenewedIntent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newOperator(t, []gt.ZoneBuilder{a.Preparing(), b})
		o.reply = func(request string) error {
			if request != write || time.Now().After(gt.Now) {
				return nil
			}
			<-time.After(10 * time.Second)
			return workload.ErrLate
		}
		require.NoError(t, o.ScaleDown(t.Context(), o.request(db, "a", 2)))
		require.Equal(t, []string{"POST a-2", write, write}, o.calls)
		require.Len(t, o.record().Intents, 1)
		require.WithinDuration(t, gt.In(10*time.Second), o.record().Intents[0].At, 0)
	})
}

func TestWhatCancellingPreparationsLeavesInTheLedger(t *testing.T) {
	refused := gt.Replies{"scale a to 1": workload.ErrChanged}
	both := []int{1, 2}
	for name, tc := range map[string]struct {
		downscale, cancellation gt.Replies
		undone, listed          []int
		fails, again, blocks    bool
	}{
		"pods stay prepared while their intent lasts": {listed: both},
		"pods return after a refused write":           {downscale: refused, undone: both},
		"a pod that fails stays listed": {
			downscale: refused, cancellation: gt.Replies{"DELETE a-2": gt.ErrBroken},
			undone: []int{1}, listed: []int{2}, fails: true,
		},
		"a cancellation that may still arrive blocks downscales": {
			downscale: refused, cancellation: gt.Replies{"DELETE a-2": podcall.ErrNoAnswer},
			undone: []int{1}, listed: []int{2}, fails: true, blocks: true,
		},
		"a preparation that may still arrive is cancelled again later": {
			downscale: gt.Replies{"POST a-1": podcall.ErrNoAnswer}, undone: both, listed: both, again: true,
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				o := newOperator(t, []gt.ZoneBuilder{a.Preparing(), b})
				o.replyWith(tc.downscale)
				require.Equal(t, tc.downscale != nil, o.ScaleDown(t.Context(), o.request(db, "a", 1)) != nil)

				o.replyWith(tc.cancellation)
				undone, err := o.CancelPreparations(t.Context(), db, "a")
				require.Equal(t, tc.fails, err != nil, err)
				require.Equal(t, tc.undone, undone.Ordinals)
				require.Equal(t, tc.again, undone.Again.Equal(gt.In(ledger.ClaimLifetime)))
				require.Equal(t, tc.listed, o.record().Shutdown.Ordinals)
				require.Equal(t, tc.blocks, o.record().CancellingUntil.After(time.Now()))
			})
		})
	}
}

func TestNoDownscaleIsAdmittedWhilePreparationsAreBeingCancelled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newOperator(t, []gt.ZoneBuilder{a.Preparing(), b})
		o.replyWith(gt.Replies{write: workload.ErrChanged})
		require.Error(t, o.ScaleDown(t.Context(), o.request(db, "a", 2)))
		var meanwhile error
		o.reply = func(request string) error {
			if request == "DELETE a-2" {
				meanwhile = o.downscale(db, "a")
			}
			return nil
		}
		_, err := o.CancelPreparations(t.Context(), db, "a")
		require.NoError(t, err)
		require.Error(t, meanwhile)
		require.NoError(t, o.downscale(db, "a"))
	})
}
