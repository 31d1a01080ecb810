package discovery

import (
	"context"
	"errors"
	"fmt"
	"time"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
)

// requestTimeout limits each request. Without it, an aggregated API that hangs would look like a reference that does
// not change.
const requestTimeout = 20 * time.Second

var errAbsent = errors.New("does not exist")

func (l *Layer) client(k kind, namespace string) dynamic.ResourceInterface {
	return l.Dynamic.Resource(k.resource).Namespace(k.scope(namespace))
}

// readScale reads an object's /scale. Its errors name the annotation that points to the object.
func (l *Layer) readScale(ctx context.Context, k kind, namespace, name string) (*autoscalingv1.Scale, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	setting := fmt.Sprintf("annotation %s: %q", settings.KeyMirrorName, display.Truncate(name))
	permission := k.permission("get", "scale", namespace, name)
	forbidden := fmt.Errorf("%s %w to the operator; grant it %s", setting, reason.ErrForbidden, permission)
	if l.Permissions.Missing(ctx, permission) {
		return nil, forbidden
	}
	object, err := l.client(k, namespace).Get(ctx, name, metav1.GetOptions{}, "scale")
	switch {
	case apierrors.IsForbidden(err):
		l.Permissions.RecordDenied(permission, "the StatefulSets that mirror it keep their replicas")
		return nil, forbidden
	case apierrors.IsNotFound(err):
		return nil, fmt.Errorf("%s %w; create the %s, or correct the name", setting, errAbsent, k.name)
	case apierrors.IsInternalError(err):
		return nil, fmt.Errorf("%s has no readable /scale; check that its replicas are set: %w", setting, err)
	case err != nil:
		return nil, fmt.Errorf("%s cannot be read now: %w", setting, err)
	}
	scale := &autoscalingv1.Scale{}
	err = runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, scale)
	if err != nil || object.GetKind() != "Scale" {
		return nil, fmt.Errorf("%s answers /scale with something other than a Scale; name another kind", setting)
	}
	if scale.Spec.Replicas < 0 {
		return nil, fmt.Errorf("%s asks for %d replicas; set them to 0 or more", setting, scale.Spec.Replicas)
	}
	return scale, nil
}

func readingOf(scale *autoscalingv1.Scale, err error) group.Reading {
	if err != nil {
		return group.Reading{Err: err}
	}
	return group.Reading{Known: true, Replicas: int(scale.Spec.Replicas)}
}
