package discovery

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/timing"
)

const (
	defaultSpecPath   = ".spec.replicas"
	defaultStatusPath = ".status.replicas"
	// The same count is written at most maxRewrites times within rewriteWindow.
	maxRewrites   = 3
	rewriteWindow = 10 * time.Minute
)

// statusWriter is what one reference's write-back has learnt so far.
type statusWriter struct {
	err error

	path     string // empty until looked up
	guessed  bool   // the CRD could not be read
	verified bool   // a write at the path has shown in /scale
	wrong    bool   // a write at the path has failed to show in /scale
	refused  string // the resourceVersion at which the object's schema refused the write
	failures int
	retryAt  time.Time

	object  types.UID
	written int
	writes  []time.Time // when that count was written to that object
}

// untilWriteBack returns how long to wait before the status has to be written, or zero if that is due.
func (wk *worker) untilWriteBack(desired desiredStatus) time.Duration {
	s := &wk.status
	if wk.scale == nil || !desired.wanted || builtIn(wk.kind.resource.Group) ||
		int(wk.scale.Status.Replicas) == desired.replicas {
		s.err, wk.deferredSince = nil, time.Time{}
		return never
	}
	if s.object != wk.scale.UID || s.written != desired.replicas {
		s.object, s.written = wk.scale.UID, desired.replicas
		s.writes, s.refused = nil, ""
	}
	switch n := len(s.writes); {
	case s.refused == wk.scale.ResourceVersion:
		return never
	case time.Now().Before(s.retryAt):
		return time.Until(s.retryAt)
	case n == maxRewrites && s.writes[n-1].Sub(s.writes[0]) < rewriteWindow:
		s.err = fmt.Errorf("another controller set it back %d times, "+
			"so Echelon has stopped until the count changes; stop that controller", n)
		return never
	}
	return 0
}

// writeBack makes /scale show that status. It returns how long to wait before the next turn.
func (wk *worker) writeBack(ctx context.Context, replicas int) time.Duration {
	s := &wk.status
	if ctx.Err() != nil {
		return never
	}
	// A write in flight is finished even when the operator is stopping.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), requestTimeout)
	defer cancel()
	retry, err := wk.tryWrite(ctx, replicas)
	s.err = err
	if errors.Is(err, errTransient) {
		s.failures++
		retry = timing.Backoff(s.failures, kube.RecheckInterval)
		s.retryAt = time.Now().Add(retry)
	} else {
		s.failures = 0
	}
	return retry
}

var errTransient = errors.New("it will be tried again")

func (wk *worker) tryWrite(ctx context.Context, replicas int) (time.Duration, error) {
	s := &wk.status
	permission := wk.kind.access(wk.r.namespace, wk.r.ref.Name).Write
	forbidden := fmt.Errorf("that is forbidden to the operator; grant it %s", permission)
	if wk.Permissions.Missing(ctx, permission) {
		return time.Second, forbidden
	}
	if s.path == "" || s.guessed || s.wrong {
		if err := wk.lookUpPath(ctx); err != nil {
			return 0, fmt.Errorf("its CRD cannot be read, and %w: %w", errTransient, err)
		}
	}
	switch {
	case s.wrong && s.guessed:
		return kube.RecheckInterval, wk.wrongPath()
	case s.wrong:
		return never, wk.wrongPath()
	}
	object, err := wk.patch(ctx, permission, replicas)
	switch {
	case apierrors.IsConflict(err), apierrors.IsNotFound(err):
		version := wk.scale.ResourceVersion
		wk.read(ctx, false, newest)
		if wk.scale != nil && wk.scale.ResourceVersion == version {
			return 0, fmt.Errorf("%w: %w", errTransient, err)
		}
		return 0, nil
	case apierrors.IsForbidden(err):
		wk.Permissions.RecordDenied(permission, "its status is not written back")
		return time.Second, forbidden
	case apierrors.IsInvalid(err):
		s.refused = wk.scale.ResourceVersion
		return never, fmt.Errorf("its schema refuses %s by itself (%w); let its own controller fill in the rest", s.path, err)
	case err != nil:
		return 0, fmt.Errorf("%w: %w", errTransient, err)
	}
	s.writes = append(s.writes[max(0, len(s.writes)-maxRewrites+1):], time.Now())
	return wk.confirm(ctx, object, replicas)
}

// confirm checks that the write shows in /scale. The first write is read back. For later ones the response is enough,
// because the patch had the resourceVersion as a precondition.
func (wk *worker) confirm(
	ctx context.Context, object *unstructured.Unstructured, replicas int,
) (time.Duration, error) {
	s := &wk.status
	stored, found, _ := unstructured.NestedInt64(object.Object, fields(s.path)...)
	if s.verified && found && int(stored) == replicas {
		wk.scale.ResourceVersion = object.GetResourceVersion()
		wk.scale.Status.Replicas = int32(replicas) //nolint:gosec // it is a StatefulSet's count
		return never, nil
	}
	wk.read(ctx, false, newest)
	switch {
	case wk.scale == nil:
	case int(wk.scale.Status.Replicas) == replicas:
		s.verified = true
	case wk.scale.ResourceVersion == object.GetResourceVersion():
		s.wrong, s.writes = true, nil
		return kube.RecheckInterval, wk.wrongPath()
	}
	return 0, nil
}

func (wk *worker) wrongPath() error {
	if wk.status.guessed {
		return fmt.Errorf("a write to %s does not show in /scale, "+
			"and the CRD that has the correct path cannot be read; grant the operator %s",
			wk.status.path, crdPermission(wk.kind.resource))
	}
	return fmt.Errorf("a write to %s does not show in /scale; add that field to the CRD's schema", wk.status.path)
}

func fields(path string) []string { return strings.Split(strings.TrimPrefix(path, "."), ".") }

// patch writes the count to the object or to its /status, whichever the permission names.
func (wk *worker) patch(ctx context.Context, write kube.Permission, replicas int) (*unstructured.Unstructured, error) {
	patch := map[string]any{"metadata": map[string]any{"resourceVersion": wk.scale.ResourceVersion}}
	if err := unstructured.SetNestedField(patch, int64(replicas), fields(wk.status.path)...); err != nil {
		return nil, err
	}
	body, _ := json.Marshal(patch) // it holds only maps, a string and a number
	subresource := strings.Split(write.Resource, "/")[1:]
	return wk.Dynamic.Resource(wk.kind.resource).Namespace(write.Namespace).
		Patch(ctx, write.Name, types.MergePatchType, body, metav1.PatchOptions{}, subresource...)
}
