package cluster_test

import (
	"context"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"echelon.dev/echelon/internal/cluster"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/reason"
	ct "echelon.dev/echelon/test/clustertest"
	gt "echelon.dev/echelon/test/grouptest"
)

// recovery is long enough for any watch to start again.
const recovery = 3 * kube.RecheckInterval

// watcher is a Cluster together with the API server that it watches.
type watcher struct {
	*cluster.Cluster
	api     *ct.APIServer
	metrics *prometheus.Registry

	synced, withoutCRD, groupChanged atomic.Bool
}

// withWatcher runs a test on a fake clock. The API server has the zones a and b, and the watches have yet to start.
func withWatcher(t *testing.T, test func(*testing.T, *watcher)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := &watcher{api: ct.NewAPIServer(a, b), metrics: prometheus.NewRegistry()}
		w.Cluster = clusterAt(&rest.Config{Transport: w.api})
		w.Cache = cluster.NewCache(func(key group.Key) {
			if key == db {
				w.groupChanged.Store(true)
			}
		})
		test(t, w)
	})
}

func (w *watcher) AwaitServed(ctx context.Context, _ schema.GroupVersionResource, absent func()) {
	for w.withoutCRD.Load() && ctx.Err() == nil {
		absent()
		kube.Sleep(ctx, time.Second, nil)
	}
}

func (w *watcher) start(t *testing.T, scopes ...string) {
	t.Helper()
	go w.Watch(klog.NewContext(t.Context(), klog.Logger{}), scopes, w, w.metrics, func() { w.synced.Store(true) })
	gt.Advance(2 * time.Second)
	w.groupChanged.Store(false)
}

// observed returns how many budgets were counted under a result.
func (w *watcher) observed(t *testing.T, result string) int {
	t.Helper()
	families, err := w.metrics.Gather()
	require.NoError(t, err)
	for _, series := range families[0].GetMetric() {
		if series.GetLabel()[0].GetValue() == result {
			return int(series.GetCounter().GetValue())
		}
	}
	return 0
}

// podCounts returns the number of pods of each zone.
func podCounts(snap *group.Snapshot) map[string]int {
	counts := map[string]int{}
	for _, z := range snap.Zones {
		counts[z.Name] = len(z.Pods)
	}
	return counts
}

func TestTheCacheFollowsChangesByEventAndByRelist(t *testing.T) {
	type pods = map[string]int
	for name, tc := range map[string]struct {
		change func(*ct.APIServer)
		want   pods
	}{
		"a new zone":        {func(s *ct.APIServer) { s.Apply(gt.Zone("c", 1)) }, pods{"a": 3, "b": 3, "c": 1}},
		"a deleted zone":    {func(s *ct.APIServer) { s.Delete("statefulsets", "b") }, pods{"a": 3}},
		"a relabelled zone": {func(s *ct.APIServer) { s.Apply(b.InGroup("other")) }, pods{"a": 3}},
		"a deleted pod":     {func(s *ct.APIServer) { s.Delete("pods", "a-1") }, pods{"a": 2, "b": 3}},
		"a pod that a Job's pod has replaced": {
			func(s *ct.APIServer) { s.PutPod(a.Pod(1, gt.OfAJob), 1) }, pods{"a": 2, "b": 3},
		},
	} {
		t.Run(name+" is seen in an event", func(t *testing.T) {
			withWatcher(t, func(t *testing.T, w *watcher) {
				t.Helper()
				w.start(t, gt.Namespace)
				relists := w.Relists()
				tc.change(w.api)
				synctest.Wait()
				require.Equal(t, tc.want, podCounts(w.Snapshot(db)))
				require.True(t, w.groupChanged.Load())
				require.Equal(t, relists, w.Relists())
			})
		})
		t.Run(name+" is found by a relist", func(t *testing.T) {
			withWatcher(t, func(t *testing.T, w *watcher) {
				t.Helper()
				w.start(t, "")
				relists := w.Relists()
				w.api.Expire("statefulsets")
				w.api.Expire("pods")
				tc.change(w.api)
				gt.Advance(recovery)
				require.Equal(t, tc.want, podCounts(w.Snapshot(db)))
				require.True(t, w.groupChanged.Load())
				require.Equal(t, relists+2, w.Relists())
			})
		})
	}
}

func TestWhichFailedListsDelayTheStartOfTheOperator(t *testing.T) {
	one, two := []string{gt.Namespace}, []string{gt.Namespace, "gone"}
	for name, tc := range map[string]struct {
		scopes []string
		action string
		status int
		starts bool
	}{
		"forbidden StatefulSets delay it":         {one, "list statefulsets", http.StatusForbidden, false},
		"forbidden pods delay it":                 {one, "list pods", http.StatusForbidden, false},
		"a fault in any namespace delays it":      {two, "list pods in gone", http.StatusInternalServerError, false},
		"one forbidden namespace of two does not": {two, "list pods in gone", http.StatusForbidden, true},
		"forbidden budgets do not":                {one, "list " + ct.Budgets, http.StatusForbidden, true},
		"a fault in listing budgets does not":     {one, "list " + ct.Budgets, http.StatusInternalServerError, true},
	} {
		t.Run(name, func(t *testing.T) {
			withWatcher(t, func(t *testing.T, w *watcher) {
				t.Helper()
				w.api.Fail(tc.action, tc.status)
				w.start(t, tc.scopes...)
				require.Equal(t, tc.starts, w.synced.Load())

				w.api.Fail(tc.action, 0)
				gt.Advance(recovery)
				require.True(t, w.synced.Load())
				require.Equal(t, map[string]int{"a": 3, "b": 3}, podCounts(w.Snapshot(db)))
			})
		})
	}
}

func TestBudgetsApplyWhileTheirCRDIsInstalled(t *testing.T) {
	withWatcher(t, func(t *testing.T, w *watcher) {
		t.Helper()
		w.withoutCRD.Store(true)
		w.start(t, gt.Namespace)
		require.True(t, w.synced.Load())
		require.NoError(t, w.Snapshot(db).BudgetsErr)
		require.Empty(t, w.api.Requests("list "+ct.Budgets))

		w.api.Put(ct.Budgets, ct.Budget(1, 1))
		w.withoutCRD.Store(false)
		gt.Advance(recovery)
		require.Len(t, w.Snapshot(db).Budgets, 1)

		w.withoutCRD.Store(true)
		w.api.Fail("list "+ct.Budgets, http.StatusNotFound)
		w.api.Expire(ct.Budgets)
		gt.Advance(recovery)
		require.Empty(t, w.Snapshot(db).Budgets)
		require.NoError(t, w.Snapshot(db).BudgetsErr)

		w.api.Fail("list "+ct.Budgets, 0)
		w.withoutCRD.Store(false)
		gt.Advance(recovery)
		require.Len(t, w.Snapshot(db).Budgets, 1)
	})
}

func TestASnapshotSaysWhyBudgetsCannotBeRead(t *testing.T) {
	for name, tc := range map[string]struct {
		listedBefore bool
		status       int
		want         string
	}{
		"they are forbidden from the start": {false, http.StatusForbidden, reason.ErrForbidden.Error()},
		"the permission is withdrawn":       {true, http.StatusForbidden, "grant the operator list, watch on " + ct.Budgets},
		"the first list fails":              {false, http.StatusInternalServerError, "Internal Server Error"},
	} {
		t.Run(name, func(t *testing.T) {
			withWatcher(t, func(t *testing.T, w *watcher) {
				t.Helper()
				w.api.Put(ct.Budgets, ct.Budget(1, 1))
				if !tc.listedBefore {
					w.api.Fail("list "+ct.Budgets, tc.status)
				}
				w.start(t, "")
				w.api.Fail("list "+ct.Budgets, tc.status)
				w.api.Expire(ct.Budgets)
				gt.Advance(recovery)
				require.ErrorContains(t, w.Snapshot(db).BudgetsErr, tc.want)
				require.ErrorContains(t, w.Budgets(gt.Namespace).BudgetsErr, tc.want)

				w.groupChanged.Store(false)
				w.api.Fail("list "+ct.Budgets, 0)
				gt.Advance(recovery)
				require.NoError(t, w.Snapshot(db).BudgetsErr)
				require.Len(t, w.Snapshot(db).Budgets, 1)
				require.True(t, w.groupChanged.Load())
			})
		})
	}
}

func TestKnownBudgetsStayInForceWhileARelistFails(t *testing.T) {
	withWatcher(t, func(t *testing.T, w *watcher) {
		t.Helper()
		w.api.Put(ct.Budgets, ct.Budget(1, 1))
		w.start(t, gt.Namespace)
		w.api.Fail("list "+ct.Budgets, http.StatusInternalServerError)
		w.api.Expire(ct.Budgets)
		gt.Advance(recovery)
		require.NoError(t, w.Snapshot(db).BudgetsErr)
		require.Len(t, w.Snapshot(db).Budgets, 1)
	})
}

func TestEachEventOfABudgetIsCountedByItsResult(t *testing.T) {
	for result, tc := range map[string]struct {
		change                  func(*ct.APIServer)
		count, inForce, invalid int
	}{
		"updated": {func(s *ct.APIServer) { s.Put(ct.Budgets, ct.Budget(2, 2)) }, 2, 1, 0},
		"ignored": {func(s *ct.APIServer) { s.Put(ct.Budgets, ct.Budget(1, 1)) }, 1, 1, 0},
		"deleted": {func(s *ct.APIServer) { s.Delete(ct.Budgets, gt.Group) }, 1, 0, 0},
		// An invalid budget is counted again every minute, and its last valid version stays in force.
		"invalid": {func(s *ct.APIServer) { s.Put(ct.Budgets, ct.Budget(2, -1)) }, 3, 1, 1},
	} {
		t.Run(result, func(t *testing.T) {
			withWatcher(t, func(t *testing.T, w *watcher) {
				t.Helper()
				w.api.Put(ct.Budgets, ct.Budget(1, 1))
				w.start(t, gt.Namespace)
				tc.change(w.api)
				gt.Advance(2 * time.Minute)
				require.Equal(t, tc.count, w.observed(t, result))
				require.Len(t, w.Snapshot(db).Budgets, tc.inForce)
				require.Len(t, w.Snapshot(db).Invalid, tc.invalid)
				require.Equal(t, result != "ignored", w.groupChanged.Load())
			})
		})
	}
}
