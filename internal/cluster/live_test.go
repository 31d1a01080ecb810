package cluster_test

import (
	"context"
	"net/http"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/workload"
	ct "echelon.dev/echelon/test/clustertest"
	gt "echelon.dev/echelon/test/grouptest"
)

func selecting(zone gt.ZoneBuilder, app string) gt.ZoneBuilder {
	return zone.Label("app", app).Edit(func(sts *appsv1.StatefulSet) {
		sts.Spec.Selector = &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}
	})
}

func TestLiveRepeatsItsListsUntilTheyCoverTheGroup(t *testing.T) {
	type zones = []gt.ZoneBuilder
	const byGroup = "rollout-group=db"
	x, y := selecting(a, "x"), selecting(b, "y")
	for name, tc := range map[string]struct {
		key                 group.Key
		cached, live        zones
		members             []ledger.Member
		workloadLists, pods []string
		want                map[string]int
	}{
		"one round if the cache knows the zones": {
			key: db, cached: zones{x, y}, live: zones{x, y},
			workloadLists: []string{byGroup}, pods: []string{"app in (x,y)"}, want: map[string]int{"a": 3, "b": 3},
		},
		"a second round for a zone that the cache lacks": {
			key: db, cached: zones{x}, live: zones{x, y},
			workloadLists: []string{byGroup, byGroup}, pods: []string{"app in (x)", "app in (x,y)"},
			want: map[string]int{"a": 3, "b": 3},
		},
		"a second round that asks by name for a zone that has left": {
			key: db, cached: zones{x, y}, live: zones{x, y.InGroup("other")}, members: []ledger.Member{x.Member(), y.Member()},
			workloadLists: []string{byGroup, byGroup, "metadata.name=b"}, pods: []string{"app in (x,y)", "app in (x,y)"},
			want: map[string]int{"a": 3},
		},
		"the pods of all StatefulSets if the selectors share no label": {
			key: db, cached: zones{x, b}, live: zones{x, b},
			workloadLists: []string{byGroup}, pods: []string{workload.PodLabel}, want: map[string]int{"a": 3, "b": 3},
		},
		"an ungrouped StatefulSet by its name": {
			key: group.Key{Namespace: gt.Namespace, Name: "a", Ungrouped: true}, cached: zones{x.Ungrouped()},
			live:          zones{x.Ungrouped()},
			workloadLists: []string{"metadata.name=a"}, pods: []string{"app in (x)"}, want: map[string]int{"a": 3},
		},
		"no pods for a group that does not exist": {key: db, workloadLists: []string{byGroup}, want: map[string]int{}},
	} {
		t.Run(name, func(t *testing.T) {
			api := ct.NewAPIServer(tc.live...)
			c := clusterAt(&rest.Config{Transport: api})
			c.Cache = newCluster(tc.cached...).Cache
			// No version in the cache may pass for one of the API server's.
			for range 3 {
				api.Apply(tc.live...)
			}
			snap, err := c.Live(t.Context(), tc.key, tc.members...)
			require.NoError(t, err)
			require.Equal(t, tc.want, podCounts(snap))
			require.ElementsMatch(t, tc.workloadLists, api.Requests("list statefulsets"))
			require.Equal(t, tc.pods, api.Requests("list pods"))
		})
	}
}

func TestLiveFetchesOnlyThePodsThatTheCacheLacksAtTheirVersion(t *testing.T) {
	withWatcher(t, func(t *testing.T, w *watcher) {
		t.Helper()
		w.start(t, gt.Namespace)
		w.api.Expire("pods")
		w.api.PutPod(a.Pod(1, gt.NotReady), 1)
		snap, err := w.Live(t.Context(), db)
		require.NoError(t, err)
		require.False(t, snap.Zone("a").Pod(1).Ready)
		require.Equal(t, []string{"a-1"}, w.api.Requests("get pods"))
	})
}

func TestLiveLeavesOutAPodThatGoesBetweenTheListAndItsFetch(t *testing.T) {
	api := ct.NewAPIServer(a)
	api.Fail("get pods", http.StatusNotFound)
	snap, err := clusterAt(&rest.Config{Transport: api}).Live(t.Context(), db)
	require.NoError(t, err)
	require.Equal(t, map[string]int{"a": 0}, podCounts(snap))
}

func TestLiveGivesUpOnAGroupThatKeepsChanging(t *testing.T) {
	api := ct.NewAPIServer()
	api.Before = func(action string) {
		if action == "list statefulsets" {
			api.Apply(selecting(a, "app"+strconv.Itoa(len(api.Requests(action)))))
		}
	}
	_, err := clusterAt(&rest.Config{Transport: api}).Live(t.Context(), db)
	require.EqualError(t, err, "the group's StatefulSets keep changing")
	require.Len(t, api.Requests("list statefulsets"), 4)
}

func TestLiveNamesTheRequestThatFailed(t *testing.T) {
	for action, want := range map[string]string{
		"list statefulsets": "listing the StatefulSets of db: list statefulsets: Forbidden",
		"list pods":         "listing the pods of db: list pods: Forbidden",
		"get pods":          "listing the pods of db: get pods: Forbidden",
	} {
		api := ct.NewAPIServer(a)
		api.Fail(action, http.StatusForbidden)
		_, err := clusterAt(&rest.Config{Transport: api}).Live(t.Context(), db)
		require.EqualError(t, err, want)
	}
}

func TestLiveHasOneMessageForAContextThatEnded(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	c, _ := connect(t, notFound)
	_, err := c.Live(ctx, db)
	require.EqualError(t, err, "listing the StatefulSets and pods of db: context canceled")
}
