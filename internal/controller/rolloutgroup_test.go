package controller_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"

	"echelon.dev/echelon/internal/controller"
	"echelon.dev/echelon/internal/mirror"
	"echelon.dev/echelon/internal/workload"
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

// aheadOfCache is a cluster whose API server has a workload that the cache lacks.
type aheadOfCache struct {
	controller.Cluster
	stored *workload.Workload
}

func (c aheadOfCache) GetWorkload(context.Context, string, string) (*workload.Workload, error) {
	return c.stored, nil
}

func TestAWishIsDroppedOnlyIfTheAPIServerHasAnotherStatefulSet(t *testing.T) {
	for stored, published := range map[types.UID]bool{"wished for": true, "a later one": false} {
		synctest.Test(t, func(t *testing.T) {
			w := newWorld(t, gt.Zone("a", 3).Pod(2, gt.Starting))
			w.PutRolloutGroup(gt.RolloutGroupOf(gt.Group, gt.Quorum))
			withUID := func(uid types.UID) *workload.Workload {
				recreated := *w.Snapshot(ct.Key(gt.Group)).Zones[0].Workload
				recreated.UID = uid
				return &recreated
			}
			w.controller.Cluster = aheadOfCache{w.controller.Cluster, withUID(stored)}
			w.start(t)
			_, err := w.controller.Guard.Amend(t.Context(), ct.Key(gt.Group), mirror.RecordWish(withUID("wished for"), 5))
			require.NoError(t, err)

			gt.Advance(2 * time.Second)
			require.Equal(t, published, slices.Contains(w.history(), "desire 5 of a"), stored)
			require.Zero(t, w.Ledger(t, ct.Key(gt.Group)).Zones["a"].Wish)
		})
	}
}
