package status_test

import (
	"bytes"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	fakeauthorization "k8s.io/client-go/kubernetes/typed/authorization/v1/fake"
	fakecore "k8s.io/client-go/kubernetes/typed/core/v1/fake"
	clienttesting "k8s.io/client-go/testing"

	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/status"
	"echelon.dev/echelon/internal/workload"
)

// eventAPI is a recorder with an API server in memory.
type eventAPI struct {
	*status.EventRecorder
	t      *testing.T
	core   *fakecore.FakeCoreV1
	denied sync.Map // by "verb namespace"
	log    bytes.Buffer
}

func newEventAPI(t *testing.T, denied ...string) *eventAPI {
	t.Helper()
	fake := &clienttesting.Fake{}
	api := &eventAPI{t: t, core: &fakecore.FakeCoreV1{Fake: fake}}
	for _, request := range denied {
		api.denied.Store(request, true)
	}
	fake.AddReactor("create", "selfsubjectaccessreviews", func(action clienttesting.Action) (bool, runtime.Object, error) {
		create, _ := action.(clienttesting.CreateAction)
		review, _ := create.GetObject().(*authorizationv1.SelfSubjectAccessReview)
		_, denied := api.denied.Load(review.Spec.ResourceAttributes.Verb + " " + review.Spec.ResourceAttributes.Namespace)
		review.Status.Allowed = !denied
		return true, review, nil
	})
	fake.AddReactor("*", "events", func(action clienttesting.Action) (bool, runtime.Object, error) {
		_, denied := api.denied.Load(action.GetVerb() + " " + action.GetNamespace())
		return denied, nil, apierrors.NewForbidden(corev1.Resource("events"), "", nil)
	})
	tracker := clienttesting.NewObjectTracker(scheme.Scheme, scheme.Codecs.UniversalDecoder())
	fake.AddReactor("*", "events", clienttesting.ObjectReaction(tracker))
	reviews := (&fakeauthorization.FakeAuthorizationV1{Fake: fake}).SelfSubjectAccessReviews()
	permissions := kube.NewPermissions(reviews, slog.New(slog.NewTextHandler(&api.log, nil)))
	api.EventRecorder = status.NewEventRecorder(t.Context(), api.core, permissions)
	return api
}

// emit also moves the clock, because an Event is named after its time.
func (api *eventAPI) emit(namespace string, code reason.Code, format string, args ...any) {
	api.Emit(&workload.Workload{Namespace: namespace, Name: "db", UID: "uid"}, reason.New(code, "db", "", format, args...))
	<-time.After(time.Microsecond)
}

func (api *eventAPI) stored(namespace string) []corev1.Event {
	list, err := api.core.Events(namespace).List(api.t.Context(), metav1.ListOptions{})
	require.NoError(api.t, err)
	return list.Items
}

func TestAnEventNamesItsWorkloadAndHasABoundedMessage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newEventAPI(t)
		api.emit("prod", reason.PrepareFailed, "x%s", strings.Repeat("é", 1000))
		api.Flush(t.Context())

		event := api.stored("prod")[0]
		require.Equal(t, corev1.EventTypeWarning, event.Type)
		require.Equal(t, "x"+strings.Repeat("é", 511), event.Message)
		require.EqualValues(t, "uid", event.InvolvedObject.UID)
		require.Len(t, api.stored(""), 1, "the flush writes no Event")
	})
}

func TestEveryEventOfALongRolloutIsKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newEventAPI(t)
		for i := range 300 {
			api.emit("prod", reason.PodsRestarted, "step %d", i)
			time.Sleep(10 * time.Second)
		}
		api.Flush(t.Context())
		require.Len(t, api.stored("prod"), 300)
	})
}

func TestAFloodOfOneReasonIsThinnedOutAndHidesNoOtherEvent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newEventAPI(t)
		for i := range 6500 {
			api.emit("prod", reason.ScaledUp, "step %d", i)
			time.Sleep(10 * time.Millisecond)
		}
		api.emit("prod", reason.PodFailing, "another reason")
		api.emit("stock", reason.ScaledUp, "another workload")
		began := time.Now()
		api.Flush(t.Context())
		require.Less(t, time.Since(began), time.Second)
		require.Len(t, api.stored("prod"), 100+6+1)
		require.Len(t, api.stored("stock"), 1)
	})
}

func TestEventsWaitForABurstToEndButNotForLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newEventAPI(t)
		for i := range 70 {
			api.emit("prod", reason.ScaledUp, "step %d", i)
			time.Sleep(50 * time.Millisecond)
			if i == 55 {
				require.Empty(t, api.stored("prod"))
			}
		}
		require.NotEmpty(t, api.stored("prod"))
		api.Flush(t.Context())
		require.Len(t, api.stored("prod"), 70)
	})
}

func TestEmitDoesNotWaitForAFullQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api, began := newEventAPI(t), time.Now()
		for i := range 3000 {
			api.emit("prod", reason.ScaledUp, "step %d", i)
		}
		require.Equal(t, 3000*time.Microsecond, time.Since(began))
	})
}

func TestARepeatedEventIsCountedOrElseCreatedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newEventAPI(t, "patch stock")
		for range 30 {
			api.emit("prod", reason.ScaledUp, "grown")
			api.emit("stock", reason.ScaledUp, "grown")
		}
		api.Flush(t.Context())
		require.Len(t, api.stored("prod"), 1)
		require.EqualValues(t, 30, api.stored("prod")[0].Count)
		require.Len(t, api.stored("stock"), 30)
		require.Equal(t, 1, strings.Count(api.log.String(), "patch on events"))
	})
}

func TestANamespaceWithoutThePermissionHoldsNoOtherBackAndGetsEventsOnceGranted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newEventAPI(t, "create locked")
		for i := range 100 {
			api.emit("locked", reason.ScaledUp, "step %d", i)
		}
		api.emit("prod", reason.ScaledUp, "grown")
		<-time.After(time.Second)
		require.Len(t, api.core.Actions(), 2, "a forbidden request is not repeated")
		require.Len(t, api.stored("prod"), 1)

		api.denied.Clear()
		<-time.After(kube.RecheckInterval)
		api.emit("locked", reason.ScaledUp, "step 1")
		api.Flush(t.Context())
		require.Len(t, api.stored("locked"), 1)
		require.Equal(t, 1, strings.Count(api.log.String(), "a permission is missing"))
	})
}
