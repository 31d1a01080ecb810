package status

import (
	"context"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record/util"

	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/timing"
	"echelon.dev/echelon/internal/workload"
)

const (
	// maxQueued bounds the Events that wait in one namespace. The oldest are dropped first.
	maxQueued = 500
	// Events are delayed and rate-limited, so that they do not compete for the API server with the
	// work that they describe.
	eventDelay      = 100 * time.Millisecond
	eventsPerSecond = 25
	maxMessage      = 1024
	maxAttempts     = 5
)

// EventWriter creates Events in the background. While it may not create them in a namespace,
// that namespace's Events wait, so that they appear once the permission is granted.
type EventWriter struct {
	ctx         context.Context //nolint:containedctx // bounds the goroutines that are started on demand
	api         coreclient.EventsGetter
	permissions *kube.Permissions
	limiter     *rate.Limiter

	mu     sync.Mutex
	queues map[string][]*corev1.Event // by namespace; each has a goroutine
}

// NewEventWriter makes an EventWriter that works until the context ends.
func NewEventWriter(ctx context.Context, api coreclient.EventsGetter, permissions *kube.Permissions) *EventWriter {
	return &EventWriter{ctx: ctx, api: api, permissions: permissions, limiter: rate.NewLimiter(eventsPerSecond, 5),
		queues: map[string][]*corev1.Event{}}
}

// Emit queues an Event on a StatefulSet.
func (w *EventWriter) Emit(wl *workload.Workload, why *reason.Reason) {
	now, kind := metav1.Now(), corev1.EventTypeNormal
	if why.Code.Warning() {
		kind = corev1.EventTypeWarning
	}
	event := &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Namespace: wl.Namespace, Name: util.GenerateEventName(wl.Name, now.UnixNano())},
		InvolvedObject: corev1.ObjectReference{APIVersion: "apps/v1", Kind: "StatefulSet", Namespace: wl.Namespace,
			Name: wl.Name, UID: wl.UID},
		Type: kind, Reason: string(why.Code),
		Message: strings.ToValidUTF8(why.Message[:min(len(why.Message), maxMessage)], ""),
		Source:  corev1.EventSource{Component: "echelon"}, FirstTimestamp: now, LastTimestamp: now, Count: 1,
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	queue, draining := w.queues[wl.Namespace]
	w.queues[wl.Namespace] = append(queue[max(0, len(queue)-maxQueued+1):], event)
	if !draining {
		go w.drain(wl.Namespace)
	}
}

func (w *EventWriter) next(namespace string) *corev1.Event {
	w.mu.Lock()
	defer w.mu.Unlock()
	queue := w.queues[namespace]
	if len(queue) == 0 {
		delete(w.queues, namespace)
		return nil
	}
	w.queues[namespace] = queue[1:]
	return queue[0]
}

func permissionToEmit(namespace string) kube.Permission {
	return kube.Permission{Verbs: "create", Resource: "events", Namespace: namespace}
}

func (w *EventWriter) drain(namespace string) {
	kube.Sleep(w.ctx, eventDelay, nil)
	for event := w.next(namespace); event != nil; event = w.next(namespace) {
		for attempt := 1; attempt <= maxAttempts; attempt++ {
			w.permissions.Await(w.ctx, permissionToEmit(namespace))
			if w.limiter.Wait(w.ctx) != nil {
				return
			}
			_, err := w.api.Events(namespace).Create(w.ctx, event, metav1.CreateOptions{})
			if err == nil || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err) ||
				apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
				break
			}
			if apierrors.IsForbidden(err) {
				w.permissions.RecordDenied(permissionToEmit(namespace), "reasons appear in the log only")
			} else {
				kube.Sleep(w.ctx, timing.Backoff(attempt, time.Minute), nil)
			}
		}
	}
}

// Flush returns when no Event that may be written is waiting, or the context ends.
func (w *EventWriter) Flush(ctx context.Context) {
	w.mu.Lock()
	var namespaces []string
	for namespace := range w.queues {
		namespaces = append(namespaces, namespace)
	}
	w.mu.Unlock()
	for _, namespace := range namespaces {
		for ctx.Err() == nil && w.draining(namespace) && !w.permissions.Missing(ctx, permissionToEmit(namespace)) {
			kube.Sleep(ctx, 20*time.Millisecond, nil)
		}
	}
}

func (w *EventWriter) draining(namespace string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	_, draining := w.queues[namespace]
	return draining
}
