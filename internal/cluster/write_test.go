package cluster_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"

	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
	ct "echelon.dev/echelon/test/clustertest"
	gt "echelon.dev/echelon/test/grouptest"
)

func TestSetOrdinalsRetriesOnlyAfterAChangeOfTheStatus(t *testing.T) {
	scaled := found(a.Resized(2), "3")
	for name, tc := range map[string]struct {
		replies  []reply
		requests string
		err      error
		cached   int
	}{
		"the write succeeds":       {[]reply{scaled}, "PATCH", nil, 2},
		"the status has changed":   {[]reply{conflict, found(a, "2"), scaled}, "PATCH GET PATCH", nil, 2},
		"the spec has changed":     {[]reply{conflict, found(a.Resized(5), "2")}, "PATCH GET", workload.ErrChanged, 5},
		"the StatefulSet is new":   {[]reply{conflict, found(a.Recreated(), "2")}, "PATCH GET", workload.ErrChanged, 3},
		"the StatefulSet is gone":  {[]reply{notFound}, "PATCH GET", workload.ErrChanged, 3},
		"a webhook sets the count": {[]reply{found(a.Resized(4), "2")}, "PATCH", workload.ErrMutated, 4},
		"every attempt conflicts": {
			slices.Repeat([]reply{conflict, found(a, "2")}, 5), strings.Repeat("PATCH GET ", 5), workload.ErrChanged, 3,
		},
	} {
		t.Run(name, func(t *testing.T) {
			c, api := connect(t, tc.replies...)
			c.PutWorkload(a.Build().Workload)
			require.ErrorIs(t, c.SetOrdinals(t.Context(), a.Build().Workload, resized(2), false), tc.err)
			require.Equal(t, strings.Fields(tc.requests), api.methods)
			require.Equal(t, tc.cached, c.Workload(gt.Namespace, "a").Replicas)
			if len(api.bodies) > 2 {
				require.JSONEq(t, `{"metadata": {"resourceVersion": "2"}, "spec": {"replicas": 2}}`, api.bodies[2])
			}
		})
	}
}

func TestOnlyARealDownscaleIsTooLateToRetryAfterASlowConflict(t *testing.T) {
	for name, tc := range map[string]struct {
		replicas int
		dryRun   bool
		err      error
	}{
		"a downscale": {2, false, workload.ErrLate}, "a dry run": {2, true, nil}, "an upscale": {4, false, nil},
	} {
		t.Run(name, func(t *testing.T) {
			withWatcher(t, func(t *testing.T, w *watcher) {
				t.Helper()
				w.api.Apply(a)
				w.api.Before = func(string) { gt.Advance(time.Second) }
				require.ErrorIs(t, w.SetOrdinals(t.Context(), a.Build().Workload, resized(tc.replicas), tc.dryRun), tc.err)
			})
		})
	}
}

func TestADryRunOfSetOrdinalsLeavesTheCacheAlone(t *testing.T) {
	c, api := connect(t, found(a.Resized(2), "2"))
	c.PutWorkload(a.Build().Workload)
	require.NoError(t, c.SetOrdinals(t.Context(), a.Build().Workload, resized(2), true))
	require.Equal(t, []string{"dryRun=All&fieldManager=" + workload.FieldManager}, api.queries)
	require.Equal(t, 3, c.Workload(gt.Namespace, "a").Replicas)
}

func TestTheResponseToAWriteDoesNotBringADeletedStatefulSetBack(t *testing.T) {
	c, _ := connect(t, found(a.Resized(2), "2"))
	c.PutWorkload(a.Build().Workload)
	c.RemoveWorkload(a.Build().Workload)
	require.NoError(t, c.SetOrdinals(t.Context(), a.Build().Workload, resized(2), false))
	require.Nil(t, c.Workload(gt.Namespace, "a"))
}

func TestAWriteFailsIfTheReadAfterItsConflictFails(t *testing.T) {
	c, _ := connect(t, conflict, forbidden, conflict, forbidden)
	require.True(t, apierrors.IsForbidden(c.SetOrdinals(t.Context(), a.Build().Workload, resized(2), false)))
	require.True(t, apierrors.IsForbidden(c.WriteLastDownscale(t.Context(), a.Build().Workload, gt.Now)))
}

func TestAnAnnotationIsGivenUpAfterFiveConflicts(t *testing.T) {
	c, api := connect(t, slices.Repeat([]reply{conflict, found(a, "2")}, 5)...)
	require.ErrorIs(t, c.WriteLastDownscale(t.Context(), a.Build().Workload, gt.Now), workload.ErrChanged)
	require.Len(t, api.methods, 9)
}

func TestAnAnnotationThatAWebhookRemovesIsAnError(t *testing.T) {
	c, _ := connect(t, found(a, "2"))
	require.ErrorIs(t, c.WriteLastDownscale(t.Context(), a.Build().Workload, gt.Now), workload.ErrMutated)
}

func TestAdvanceRevisionWritesOnlyTheRevisionThatWasPlanned(t *testing.T) {
	planned := a.Released().Edit(func(sts *appsv1.StatefulSet) { sts.Status.UpdatedReplicas = 3 })
	for name, tc := range map[string]struct {
		live    gt.ZoneBuilder
		status  int
		writes  int
		err     error
		current string
	}{
		"nothing has changed":         {planned, 0, 1, nil, gt.New},
		"there is a newer revision":   {planned.Revisions(gt.Old, "v3"), 0, 0, workload.ErrChanged, gt.Old},
		"the spec has changed":        {planned.Resized(4), 0, 0, workload.ErrChanged, gt.Old},
		"someone else has written it": {planned.Revisions(gt.New, gt.New), 0, 0, workload.ErrChanged, gt.New},
		"the write conflicts":         {planned, http.StatusConflict, 1, workload.ErrChanged, gt.Old},
		"the StatefulSet has gone":    {planned, http.StatusNotFound, 1, workload.ErrChanged, gt.Old},
	} {
		t.Run(name, func(t *testing.T) {
			api := ct.NewAPIServer(b, tc.live)
			api.Fail("update statefulsets", tc.status)
			c := clusterAt(&rest.Config{Transport: api})
			c.PutWorkload(planned.Build().Workload)
			require.ErrorIs(t, c.AdvanceRevision(t.Context(), planned.Build().Workload), tc.err)
			require.Len(t, api.Writes(), tc.writes)
			require.Equal(t, tc.current, c.Workload(gt.Namespace, "a").CurrentRevision)
			counted, _, _ := unstructured.NestedInt64(api.Get("statefulsets", "a").Object, "status", "currentReplicas")
			require.Equal(t, tc.err == nil, counted == 3)
		})
	}
}

func TestDeletePodNamesTheUIDAndMarksTheCachedPodAsTerminating(t *testing.T) {
	for name, tc := range map[string]struct {
		reply reply
		err   error
	}{
		"the pod is deleted":       {reply{http.StatusOK, metav1.Status{Status: metav1.StatusSuccess}}, nil},
		"a later pod has its name": {conflict, workload.ErrChanged},
		"the pod has gone already": {notFound, workload.ErrChanged},
	} {
		t.Run(name, func(t *testing.T) {
			c, api := connect(t, tc.reply)
			c.PutPod(a.Build().Pod(0))
			require.ErrorIs(t, c.DeletePod(t.Context(), a.Build().Pod(0)), tc.err)
			require.Contains(t, api.bodies[0], `"preconditions":{"uid":"`+string(gt.UID("a-0"))+`"}`)
			c.PutPod(a.Build().Pod(0)) // The watch has yet to see the deletion.
			require.Equal(t, tc.err == nil, c.Pod(gt.Namespace, "a-0").Terminating)
		})
	}
}

func TestWriteReadyTimeChecksWhatWasStored(t *testing.T) {
	const noon = "2026-03-04T12:00:00Z"
	stored := func(states ...gt.PodState) reply { return reply{http.StatusOK, a.Pod(0, states...).PodObject(0)} }
	for name, tc := range map[string]struct {
		at    time.Time
		reply reply
		sent  string
		err   error
	}{
		"it is written":          {gt.Now, stored(gt.Marked(noon)), `"` + noon + `"`, nil},
		"it is removed":          {time.Time{}, stored(), "null", nil},
		"a webhook removes it":   {gt.Now, stored(), `"` + noon + `"`, workload.ErrMutated},
		"a webhook puts it back": {time.Time{}, stored(gt.Marked(noon)), "null", workload.ErrMutated},
		"the pod has changed":    {time.Time{}, conflict, "null", workload.ErrChanged},
		"the write is forbidden": {time.Time{}, forbidden, "null", nil},
	} {
		t.Run(name, func(t *testing.T) {
			c, api := connect(t, tc.reply)
			pod := a.Build().Pod(0)
			pod.ResourceVersion = "7"
			require.ErrorIs(t, c.WriteReadyTime(t.Context(), pod, tc.at), tc.err)
			require.JSONEq(t,
				`{"metadata": {"resourceVersion": "7", "annotations": {"`+settings.KeyReadyTime+`": `+tc.sent+`}}}`, api.bodies[0])
			require.Equal(t, tc.reply.status != http.StatusForbidden, c.MayWriteReadyTime(t.Context(), gt.Namespace))
		})
	}
}

func resized(replicas int) workload.Ordinals { return workload.Ordinals{Replicas: replicas} }
