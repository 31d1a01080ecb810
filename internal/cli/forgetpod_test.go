package cli

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/ledgerstore"
	"echelon.dev/echelon/internal/mirror"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	ct "echelon.dev/echelon/test/clustertest"
	gt "echelon.dev/echelon/test/grouptest"
)

func TestForgetRefusesEveryPodUnlessAllAreDown(t *testing.T) {
	down := []step{apply(zoneA.Pod(1, gt.NotReady))}
	checkAll(t, map[string]invocation{
		"a Ready pod": {args: "forget pod/db-a-1", code: ExitNo, stderr: "pod db-a-1 is Ready, so it may still serve"},
		"a Ready pod after a lost one": {
			given: down, args: "forget pods db-a-1 db-b-0", code: ExitNo, stderr: "nothing was forgotten: pod db-b-0"},
		"an ordinal that the zone lacks": {args: "forget pod/db-a-2", code: ExitError, stderr: "does not ask for it"},
		"a pod of no zone":               {args: "forget pod/web-0", code: ExitError, stderr: "no StatefulSet's pod"},
		"a pod without its kind":         {given: down, args: "forget db-a-1", code: ExitError, stderr: "write pod/db-a-1"},
		"a pod and a zone":               {args: "forget pod/db-a-1 zone/db-c", code: ExitError, stderr: "either zones or"},
		"a pod and a bare name":          {args: "forget pod/db-a-1 db-a-0", code: ExitError, stderr: "either zones or"},
	})
}

func TestForgetCompletesThePodsThatAreDown(t *testing.T) {
	for typed, want := range map[string]string{
		"pod/":            "pod/db-a-1\npod/db-b-0\n:",
		"pod db":          "db-a-1\ndb-b-0\n:",
		"pod/db-a-1 pod/": "pod/db-b-0\n:",
		"zone/db-c pod/":  ":",
	} {
		server := httptest.NewServer(ct.NewAPIServer(zoneA.Pod(1, gt.Crashing), zoneB.Missing(0)))
		_, stdout, _ := run(t, "",
			strings.Fields("__complete forget --server="+server.URL+" --namespace="+gt.Namespace+" "+typed)...)
		server.Close()
		require.True(t, strings.HasPrefix(stdout, want), "%s: %s", typed, stdout)
	}
}

// withOperator serves an API server whose clock shows gt.Now, and whose user is ana. It passes each request to forget
// that the planner accepts to the function.
func withOperator(api *ct.APIServer, zone gt.ZoneBuilder, accepted func(mirror.Forget)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/selfsubjectreviews") {
			review := authenticationv1.SelfSubjectReview{}
			review.CreationTimestamp, review.Status.UserInfo.Username = metav1.NewTime(gt.Now), "ana"
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(review)
			return
		}
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		api.ServeHTTP(w, r)
		var patch metav1.PartialObjectMetadata
		if r.Method != http.MethodPatch || json.Unmarshal(body, &patch) != nil {
			return
		}
		snap := gt.Given{zone.Annotate(settings.KeyForget, patch.Annotations[settings.KeyForget])}.Snapshot()
		for _, forget := range mirror.Next(mirror.Input{Snapshot: snap, Now: gt.Now}).Forgets {
			accepted(forget)
		}
	}
}

func TestForgetWaitsForTheOperatorAndWithdrawsItsRequest(t *testing.T) {
	record := func(api *ct.APIServer, forget mirror.Forget) {
		snap := &group.Snapshot{}
		_ = forget.Record(snap, gt.Now)
		data, _ := ledgerstore.Encode(snap.Ledger, ledgerstore.Edition{Serial: 1})
		object := metav1.ObjectMeta{Namespace: gt.Namespace, Name: ledgerstore.OfGroup(ct.Key(gt.Group)).Name}
		api.Put("configmaps", &corev1.ConfigMap{ObjectMeta: object, Data: data})
	}
	announce := func(api *ct.APIServer, times int32) {
		z := zoneA.Build()
		api.Put("events", &corev1.Event{
			ObjectMeta:     metav1.ObjectMeta{Namespace: gt.Namespace, Name: "forgotten"},
			InvolvedObject: corev1.ObjectReference{UID: z.UID}, Reason: string(reason.PodForgotten), Count: times,
			Message: "ana gave up " + z.DescribePods([]int{1}) + ", which may now leave without preparation",
		})
	}
	failedAhead := func(pod *corev1.Pod) { pod.Status.Conditions[0].LastTransitionTime.Time = gt.In(time.Minute) }
	lost := zoneA.Pod(1, gt.NotReady)
	for name, tc := range map[string]struct {
		zone     gt.ZoneBuilder
		operator func(*ct.APIServer, mirror.Forget)
		code     int
	}{
		"a pod that is not Ready":                {lost, record, ExitYes},
		"a missing pod":                          {zoneA.Missing(1), record, ExitYes},
		"a pod that a downscale has left behind": {lost.Resized(1), record, ExitYes},
		"a pod created by a clock that is ahead": {zoneA.Pod(1, gt.Pending, gt.Aged(-time.Minute)), record, ExitYes},
		"a pod failed by a clock that is ahead":  {lost.Pod(1, failedAhead), record, ExitYes},
		"the pod leaves before the ledger is read": {
			lost, func(api *ct.APIServer, _ mirror.Forget) { api.Apply(zoneA.Resized(1).Missing(1)) }, ExitYes},
		"the ledger is only in the operator's memory": {
			lost, func(api *ct.APIServer, _ mirror.Forget) { announce(api, 2) }, ExitYes},
		"no operator runs, and the Event is an old one": {lost, func(*ct.APIServer, mirror.Forget) {}, ExitNo},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			api := ct.NewAPIServer(tc.zone)
			announce(api, 1)
			server := httptest.NewServer(withOperator(api, tc.zone, func(f mirror.Forget) { tc.operator(api, f) }))
			defer server.Close()
			code, stdout, stderr := run(t, "",
				"--server="+server.URL, "--namespace="+gt.Namespace, "forget", "pod/db-a-1", "--timeout=100ms")
			require.Equal(t, tc.code, code, stderr)
			require.Equal(t, code == ExitYes, strings.Contains(stdout, "recorded for ana"), stdout)
			require.Equal(t, code == ExitNo, strings.Contains(stderr, "it is withdrawn"), stderr)
			require.NotContains(t, api.Get("statefulsets", "db-a").GetAnnotations(), settings.KeyForget)
		})
	}
}

func TestARequestToForgetIsNeverDatedBeforeTheDownscaleThatItFollows(t *testing.T) {
	zone, downscaled := zoneA.Missing(1), gt.In(300*time.Millisecond)
	stored := gt.Given{gt.Recorded("db-a", func(rec *ledger.Record) { rec.LastDownscale = downscaled })}.Snapshot()
	data, err := ledgerstore.Encode(stored.Ledger, ledgerstore.Edition{Serial: 1})
	require.NoError(t, err)
	api, dates := ct.NewAPIServer(zone), make(chan time.Time, 1)
	object := metav1.ObjectMeta{Namespace: gt.Namespace, Name: ledgerstore.OfGroup(ct.Key(gt.Group)).Name}
	api.Put("configmaps", &corev1.ConfigMap{ObjectMeta: object, Data: data})
	server := httptest.NewServer(withOperator(api, zone, func(f mirror.Forget) { dates <- f.At }))
	defer server.Close()
	run(t, "", "--server="+server.URL, "--namespace="+gt.Namespace, "forget", "pod/db-a-1", "--timeout=100ms")
	require.Len(t, dates, 1)
	require.WithinDuration(t, downscaled, <-dates, 0)
}
