package status_test

import (
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	fakeauthorization "k8s.io/client-go/kubernetes/typed/authorization/v1/fake"
	fakecore "k8s.io/client-go/kubernetes/typed/core/v1/fake"
	clienttesting "k8s.io/client-go/testing"

	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/status"
	"echelon.dev/echelon/internal/workload"
	gt "echelon.dev/echelon/test/grouptest"
)

type emitted []string

func (e *emitted) Emit(_ *workload.Workload, why *reason.Reason) { *e = append(*e, why.Message) }

func TestAReasonIsAnnouncedOnce(t *testing.T) {
	var events emitted
	reporter, g := status.NewReporter(slog.New(slog.DiscardHandler), &events), gt.Given{gt.Zone("a", 1)}.Snapshot()
	failed := func(text string) *reason.Reason {
		return reason.New(reason.PrepareFailed, "a", "pod/a-0", "%s", text)
	}
	for _, step := range []struct {
		at        time.Duration
		reason    *reason.Reason
		announced bool
	}{
		{0, failed("new"), true},
		{time.Second, failed("new"), false},
		{2 * time.Second, failed("reworded"), false},
		{time.Minute, failed("reworded"), true},
		{61 * time.Second, failed("with another end").Ending(gt.In(time.Hour)), true},
		{32 * time.Minute, failed("with another end").Ending(gt.In(time.Hour)), true},
		{33 * time.Minute, reason.New(reason.PodsNotReady, "a", "pod/a-0", "no news"), false},
		{33 * time.Minute, failed("with another end").Ending(gt.In(time.Hour)), true},
	} {
		events = nil
		reporter.Report(g, []*reason.Reason{step.reason, step.reason}, gt.In(step.at))
		if step.announced {
			require.Equal(t, emitted{step.reason.Message}, events, step.at)
		} else {
			require.Empty(t, events, step.at)
		}
	}
}

func TestEventsWaitForPermissionToCreateThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		granted := time.Now().Add(time.Minute)
		stored, api := make(chan *corev1.Event, 10), &clienttesting.Fake{}
		api.AddReactor("create", "*", func(action clienttesting.Action) (bool, runtime.Object, error) {
			create, _ := action.(clienttesting.CreateAction)
			event, isEvent := create.GetObject().(*corev1.Event)
			switch allowed := time.Now().After(granted); {
			case !isEvent:
				return true, &authorizationv1.SelfSubjectAccessReview{
					Status: authorizationv1.SubjectAccessReviewStatus{Allowed: allowed},
				}, nil
			case !allowed:
				return true, nil, apierrors.NewForbidden(corev1.Resource("events"), "", nil)
			}
			stored <- event
			return true, event, nil
		})
		permissions := kube.NewPermissions((&fakeauthorization.FakeAuthorizationV1{Fake: api}).SelfSubjectAccessReviews(),
			slog.New(slog.DiscardHandler))
		writer := status.NewEventWriter(t.Context(), &fakecore.FakeCoreV1{Fake: api}, permissions)
		w := gt.Zone("a", 1).Build().Workload
		writer.Emit(w, reason.New(reason.PrepareFailed, "a", "", "x%s", strings.Repeat("é", 1000)))
		writer.Emit(w, reason.New(reason.ScaledUp, "a", "", "grown"))

		first, second := <-stored, <-stored
		require.Equal(t, []string{corev1.EventTypeWarning, corev1.EventTypeNormal}, []string{first.Type, second.Type})
		require.Equal(t, "x"+strings.Repeat("é", 511), first.Message)
		require.Equal(t, w.UID, second.InvolvedObject.UID)
		require.Less(t, len(api.Actions()), 10, "a forbidden request is not repeated")
	})
}
