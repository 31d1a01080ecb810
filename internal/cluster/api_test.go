package cluster_test

import (
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	appsclient "k8s.io/client-go/kubernetes/typed/apps/v1"
	authorizationclient "k8s.io/client-go/kubernetes/typed/authorization/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"echelon.dev/echelon/internal/cluster"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/workload"
	"echelon.dev/echelon/internal/workload/statefulset"
	gt "echelon.dev/echelon/test/grouptest"
)

// reply is an API server's response. A reply without an object is a failure.
type reply struct {
	status int
	object any
}

func found(zone gt.ZoneBuilder, version string) reply {
	sts := zone.StatefulSet()
	sts.APIVersion, sts.Kind, sts.ResourceVersion = "apps/v1", "StatefulSet", version
	return reply{http.StatusOK, sts}
}

var (
	conflict  = reply{status: http.StatusConflict}
	notFound  = reply{status: http.StatusNotFound}
	forbidden = reply{status: http.StatusForbidden}
	throttled = reply{status: http.StatusTooManyRequests}
)

// apiServer gives its replies in order, and then repeats the last.
type apiServer struct {
	mu                       sync.Mutex
	replies                  []reply
	methods, queries, bodies []string
}

func (s *apiServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	next := s.replies[min(len(s.methods), len(s.replies)-1)]
	body, _ := io.ReadAll(r.Body)
	s.methods = append(s.methods, r.Method)
	s.queries = append(s.queries, r.URL.RawQuery)
	s.bodies = append(s.bodies, string(body))
	w.Header().Set("Content-Type", "application/json")
	if next == throttled {
		w.Header().Set("Retry-After", "0")
	}
	w.WriteHeader(next.status)
	if next.object != nil {
		_ = json.NewEncoder(w).Encode(next.object)
	}
}

func connect(t *testing.T, replies ...reply) (*cluster.Cluster, *apiServer) {
	t.Helper()
	api := &apiServer{replies: replies}
	server := httptest.NewServer(api)
	t.Cleanup(server.Close)
	return clusterAt(&rest.Config{Host: server.URL}), api
}

// clusterAt makes a Cluster with an empty cache.
func clusterAt(config *rest.Config) *cluster.Cluster {
	config.QPS = -1
	reviews := authorizationclient.NewForConfigOrDie(config).SelfSubjectAccessReviews()
	log := slog.New(slog.DiscardHandler)
	return &cluster.Cluster{
		Cache:       cluster.NewCache(func(group.Key) {}),
		Workloads:   statefulset.Adapter{API: appsclient.NewForConfigOrDie(config)},
		Core:        coreclient.NewForConfigOrDie(config),
		Dynamic:     dynamic.NewForConfigOrDie(config),
		Metadata:    metadata.NewForConfigOrDie(config),
		Permissions: kube.NewPermissions(reviews, log),
		Log:         log,
	}
}

func TestAThrottledWriteThatTakesPodsDownIsSentOnce(t *testing.T) {
	c, api := connect(t, throttled)
	require.True(t, apierrors.IsTooManyRequests(c.SetOrdinals(t.Context(), a.Build().Workload, resized(2), false)))
	require.True(t, apierrors.IsTooManyRequests(c.DeletePod(t.Context(), a.Build().Pod(0))))
	require.Equal(t, []string{"PATCH", "DELETE"}, api.methods)
	require.JSONEq(t, `{"metadata": {"resourceVersion": "1"}, "spec": {"replicas": 2}}`, api.bodies[0])

	c, api = connect(t, throttled, found(a, "1"))
	_, err := c.GetWorkload(t.Context(), gt.Namespace, "a")
	require.NoError(t, err)
	require.Equal(t, []string{"GET", "GET"}, api.methods, "client-go does retry on this answer")
}

func TestTheLastDownscaleTimeNeverMovesBackwards(t *testing.T) {
	later, annotated := a.Downscaled(-time.Minute), found(a.Downscaled(0), "3")
	for name, tc := range map[string]struct {
		cached  gt.ZoneBuilder
		replies []reply
		want    []string
		err     error
	}{
		"an earlier time is replaced": {
			a.Downscaled(time.Hour), []reply{annotated}, []string{"PATCH"}, nil,
		},
		"a later time stays": {later, []reply{annotated}, nil, nil},
		"a later time that the cache lacks stays": {
			a, []reply{conflict, found(later, "2")}, []string{"PATCH", "GET"}, nil,
		},
		"the write is retried after an unrelated change": {
			a, []reply{conflict, found(a, "2"), annotated}, []string{"PATCH", "GET", "PATCH"}, nil,
		},
		"a recreated StatefulSet is not annotated": {
			a, []reply{conflict, found(a.Recreated(), "2")}, []string{"PATCH", "GET"}, workload.ErrChanged,
		},
		"a deleted StatefulSet is not annotated": {a, []reply{notFound}, []string{"PATCH"}, workload.ErrChanged},
	} {
		t.Run(name, func(t *testing.T) {
			c, api := connect(t, tc.replies...)
			require.ErrorIs(t, c.WriteLastDownscale(t.Context(), tc.cached.Build().Workload, gt.Now), tc.err)
			require.Equal(t, tc.want, api.methods)
			if len(api.bodies) > 0 {
				require.Contains(t, api.bodies[0], `"resourceVersion":"1"`)
			}
		})
	}
}

func TestAMarkerIsNotWrittenOverAChangeThatTheCacheLacks(t *testing.T) {
	marker := a.RecordedIn(gt.Group, workload.Progress{Sequence: 1}).Build().Marker
	for name, current := range map[string]gt.ZoneBuilder{
		"another replica has written a marker": a.RecordedIn(gt.Group, workload.Progress{Sequence: 2}),
		"the zone has gone to another group":   a.InGroup("other"),
	} {
		t.Run(name, func(t *testing.T) {
			c, api := connect(t, conflict, found(current, "2"))
			require.NoError(t, c.WriteMarker(t.Context(), a.Build().Workload, marker))
			require.Equal(t, []string{"PATCH", "GET"}, api.methods)
		})
	}
}

func podList(pods ...*corev1.Pod) reply {
	list := metav1.PartialObjectMetadataList{
		TypeMeta: metav1.TypeMeta{APIVersion: "meta.k8s.io/v1", Kind: "PartialObjectMetadataList"},
	}
	for _, pod := range pods {
		list.Items = append(list.Items, metav1.PartialObjectMetadata{ObjectMeta: pod.ObjectMeta})
	}
	return reply{http.StatusOK, list}
}

func TestWhichPodsANewStatefulSetWouldAdopt(t *testing.T) {
	zone := gt.Zone("a", 11).Pod(10, gt.Orphaned).Pod(2, gt.Orphaned).Pod(3, gt.Orphaned, gt.Terminating).Pod(4, gt.OfAJob)
	pods := podList(zone.PodObject(10), zone.PodObject(2), zone.PodObject(3), zone.PodObject(4), zone.PodObject(5),
		gt.Zone("a-b", 1).Pods(gt.Orphaned).PodObject(0))
	for name, tc := range map[string]struct {
		predecessor reply
		want        []int
	}{
		"it adopts ownerless pods of its name that are not terminating":   {notFound, []int{2, 10}},
		"it adopts the pods of a predecessor that is still being deleted": {found(zone.Deleting(), "1"), []int{2, 5, 10}},
	} {
		t.Run(name, func(t *testing.T) {
			c, _ := connect(t, tc.predecessor, pods)
			ordinals, err := c.Adoptable(t.Context(), gt.Namespace, "a", "app=db")
			require.NoError(t, err)
			require.Equal(t, tc.want, ordinals)
		})
	}
}

func TestAdoptableFailsIfThePodsCannotBeListed(t *testing.T) {
	c, _ := connect(t, notFound, forbidden)
	_, err := c.Adoptable(t.Context(), gt.Namespace, "a", "app=db")
	require.True(t, apierrors.IsForbidden(err))
}
