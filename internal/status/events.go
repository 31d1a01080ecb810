package status

import (
	"context"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/tools/record/util"

	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/workload"
)

const (
	// Events are delayed and rate-limited, so that they do not compete for the API server with the work that they
	// describe. One waits until no other has been emitted for eventDelay, but for no longer than maxEventDelay.
	eventDelay      = 100 * time.Millisecond
	maxEventDelay   = 3 * time.Second
	eventsPerSecond = 25
	// eventRetryInterval separates client-go's 12 attempts to reach the API server.
	eventRetryInterval = 3 * time.Second
	maxMessage         = 1024
	// flushMarker is the reason of an Event that only marks a position in the queue. It is never written.
	flushMarker = "Flush"
)

// correlation replaces two defaults of client-go that would hide most of a long rollout. Its spam filter drops an
// object's Events after the first 25, and aggregation overwrites the messages of a reason after the first 10.
// An Event that repeats word for word still raises the count of the earlier one.
var correlation = record.CorrelatorOptions{
	// All groups share one queue, so a reason that floods, as under a reference that flaps, is thinned out.
	SpamKeyFunc: func(e *corev1.Event) string {
		return e.InvolvedObject.Namespace + "/" + e.InvolvedObject.Name + "/" + e.Reason
	},
	BurstSize: 100,
	QPS:       0.1,
	// Aggregation starts at a number of distinct keys, which a constant never reaches.
	KeyFunc:      func(*corev1.Event) (string, string) { return "", "" },
	LRUCacheSize: 1024,
}

// EventRecorder writes Events in the background, through client-go's recorder.
type EventRecorder struct {
	recorder record.EventRecorder
	sink     *eventSink
}

// NewEventRecorder makes an EventRecorder that works until the context ends.
func NewEventRecorder(ctx context.Context, api coreclient.EventsGetter, permissions *kube.Permissions) *EventRecorder {
	sink := &eventSink{
		ctx: ctx, api: api, permissions: permissions,
		limiter: rate.NewLimiter(eventsPerSecond, 5), flushed: make(chan struct{}, 1),
	}
	broadcaster := record.NewBroadcaster(record.WithContext(ctx),
		record.WithCorrelatorOptions(correlation), record.WithSleepDuration(eventRetryInterval))
	broadcaster.StartRecordingToSink(sink)
	return &EventRecorder{broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{Component: "echelon"}), sink}
}

// Emit queues an Event on a workload. It drops the Event if the queue is full.
func (r *EventRecorder) Emit(w *workload.Workload, why *reason.Reason) {
	eventType := corev1.EventTypeNormal
	if why.Code.Warning() {
		eventType = corev1.EventTypeWarning
	}
	message := strings.ToValidUTF8(why.Message[:min(len(why.Message), maxMessage)], "")
	r.sink.lastEmitted.Store(new(time.Now()))
	r.recorder.Event(w.Reference(), eventType, string(why.Code), message)
}

// Flush returns when the queued Events are written, or the context ends. Call it once, before the operator exits.
func (r *EventRecorder) Flush(ctx context.Context) {
	r.recorder.Event(&corev1.ObjectReference{}, corev1.EventTypeNormal, flushMarker, "")
	select {
	case <-ctx.Done():
	case <-r.sink.flushed:
	}
}

// eventSink makes the recorder's requests. All namespaces share one queue, so it drops an Event that it may not
// create, and does not wait for the permission.
type eventSink struct {
	record.EventSink // for Update, which the recorder never calls

	ctx         context.Context //nolint:containedctx // the methods of record.EventSink take none
	api         coreclient.EventsGetter
	permissions *kube.Permissions
	limiter     *rate.Limiter
	flushed     chan struct{}
	lastEmitted atomic.Pointer[time.Time]
}

// Create writes a new Event.
func (s *eventSink) Create(event *corev1.Event) (*corev1.Event, error) {
	if event.Reason == flushMarker {
		s.flushed <- struct{}{}
		return event, nil
	}
	permission := kube.Permission{Verbs: "create", Resource: "events", Namespace: event.Namespace}
	if !s.admit(event, permission) {
		return event, nil
	}
	_, err := s.api.Events(event.Namespace).Create(s.ctx, event, metav1.CreateOptions{})
	// NotFound means that the namespace is gone.
	if s.denied(err, permission, "reasons appear in the log only") || apierrors.IsNotFound(err) {
		return event, nil
	}
	return event, err
}

// Patch raises the count of an Event that has repeated. Without the permission to do so, it creates another Event.
func (s *eventSink) Patch(event *corev1.Event, patch []byte) (*corev1.Event, error) {
	permission := kube.Permission{Verbs: "patch", Resource: "events", Namespace: event.Namespace}
	if s.admit(event, permission) {
		_, err := s.api.Events(event.Namespace).
			Patch(s.ctx, event.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{})
		if !s.denied(err, permission, "each repeat of an Event is a separate Event") {
			return event, err
		}
	}
	fresh := event.DeepCopy()
	fresh.Name = util.GenerateEventName(event.InvolvedObject.Name, event.LastTimestamp.UnixNano())
	fresh.FirstTimestamp = event.LastTimestamp
	fresh.Count = 1
	return s.Create(fresh)
}

// admit waits until an Event is due to be written. It returns false at once if the permission is known to be missing.
func (s *eventSink) admit(event *corev1.Event, permission kube.Permission) bool {
	if s.permissions.Missing(s.ctx, permission) {
		return false
	}
	for latest := event.LastTimestamp.Add(maxEventDelay); s.ctx.Err() == nil; {
		wait := min(time.Until(s.lastEmitted.Load().Add(eventDelay)), time.Until(latest))
		if wait <= 0 {
			break
		}
		kube.Sleep(s.ctx, wait, nil)
	}
	return s.limiter.Wait(s.ctx) == nil
}

// denied reports whether a request failed for lack of the permission, and records that.
func (s *eventSink) denied(err error, permission kube.Permission, consequence string) bool {
	denied := apierrors.IsForbidden(err) && !apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause)
	if denied {
		s.permissions.RecordDenied(permission, consequence)
	}
	return denied
}
