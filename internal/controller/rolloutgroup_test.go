package controller_test

import (
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/mirror"
	ct "echelon.dev/echelon/test/clustertest"
	gt "echelon.dev/echelon/test/grouptest"
)

func (w *fakeWorld) statuses() []string {
	return slices.DeleteFunc(w.history(), func(action string) bool { return !strings.HasPrefix(action, "status ") })
}

func TestARolloutGroupGetsItsStatusOnceAlsoWithoutWorkloads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		w.PutRolloutGroup(gt.RolloutGroupOf(gt.Group))
		w.failing["status NoWorkloads"] = gt.ErrBroken
		w.start(t)
		w.change(func() { clear(w.failing) })
		gt.Advance(time.Minute)
		require.Equal(t, "NoWorkloads", w.RolloutGroups()[0].Status.Conditions[0].Reason, "a failed write is repeated")

		before := len(w.statuses())
		w.Apply(gt.Zone("a", 3))
		gt.Advance(time.Hour)
		require.Equal(t, []string{"status Settled"}, w.statuses()[before:])
	})
}

func TestAWishReachesItsAnnotationAfterTheWriteThatBroughtIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, gt.Zone("a", 3).Pod(2, gt.Starting))
		w.PutRolloutGroup(gt.RolloutGroupOf(gt.Group, gt.Quorum))
		w.start(t)
		_, err := w.controller.Guard.Amend(t.Context(), ct.Key(gt.Group), mirror.RecordWish(w.Workload(gt.Namespace, "a"), 5))
		require.NoError(t, err)

		gt.Advance(900 * time.Millisecond)
		require.NotContains(t, w.history(), "desire 5 of a")
		gt.Advance(time.Second)
		require.Contains(t, w.history(), "desire 5 of a")
		require.Zero(t, w.Ledger(t, ct.Key(gt.Group)).Zones["a"].Wish)
	})
}
