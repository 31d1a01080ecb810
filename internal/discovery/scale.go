package discovery

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/scale"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
)

// requestTimeout limits each request. Without it, an aggregated API that hangs would look like a reference that does
// not change.
const requestTimeout = 20 * time.Second

var errAbsent = errors.New("does not exist")

// newest asks for an object as etcd has it now.
var newest = metav1.GetOptions{}

// getScale requests an object's /scale. It borrows the discovery client's REST client, which is bound to no API group.
func (l *Layer) getScale(
	ctx context.Context, k kind, namespace, name string, options metav1.GetOptions,
) (*autoscalingv1.Scale, error) {
	api, path := l.Discovery.RESTClient(), dynamic.LegacyAPIPathResolverFunc
	// Only an update would need a resolver for the kind of the Scale.
	scales := scale.New(api, k, path, nil).Scales(k.scope(namespace))
	found, err := scales.Get(ctx, k.resource.GroupResource(), name, options)
	if err == nil || !strings.Contains(err.Error(), "not convertible to autoscaling Scale") {
		return found, err
	}
	// The scale client rejects a whole Scale if it cannot parse the selector. Mirroring does not need the selector, and
	// lint has to show it, so such a Scale is read again without conversion.
	version := k.resource.GroupVersion()
	found = &autoscalingv1.Scale{}
	err = api.Get().AbsPath(rest.DefaultVersionedAPIPath(path(version.WithKind(k.name)), version)).
		NamespaceIfScoped(namespace, k.namespaced).Resource(k.resource.Resource).Name(name).SubResource("scale").
		Do(ctx).Into(found)
	return found, err
}

// readScale reads an object's /scale. Its errors name the annotation that points to the object.
func (l *Layer) readScale(
	ctx context.Context, k kind, namespace, name string, options metav1.GetOptions,
) (*autoscalingv1.Scale, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	setting := fmt.Sprintf("annotation %s: %q", settings.KeyMirrorName, display.Truncate(name))
	permission := k.access(namespace, name).Read
	forbidden := fmt.Errorf("%s %w to the operator; grant it %s", setting, reason.ErrForbidden, permission)
	if l.Permissions.Missing(ctx, permission) {
		return nil, forbidden
	}
	found, err := l.getScale(ctx, k, namespace, name, options)
	switch _, mistyped := errors.AsType[*json.UnmarshalTypeError](err); {
	case apierrors.IsForbidden(err):
		l.Permissions.RecordDenied(permission, "the StatefulSets that mirror it keep their replicas")
		return nil, forbidden
	case apierrors.IsNotFound(err):
		return nil, fmt.Errorf("%s %w; create the %s, or correct the name", setting, errAbsent, k.name)
	case apierrors.IsInternalError(err):
		return nil, fmt.Errorf("%s has no readable /scale; check that its replicas are set: %w", setting, err)
	case mistyped || runtime.IsNotRegisteredError(err):
		return nil, fmt.Errorf("%s answers /scale with something other than a Scale; name another kind", setting)
	case err != nil:
		return nil, fmt.Errorf("%s cannot be read now: %w", setting, err)
	case found.Spec.Replicas < 0:
		return nil, fmt.Errorf("%s asks for %d replicas; set them to 0 or more", setting, found.Spec.Replicas)
	}
	return found, nil
}

func readingOf(found *autoscalingv1.Scale, err error) group.Reading {
	if err != nil {
		return group.Reading{Err: err}
	}
	return group.Reading{Known: true, Replicas: int(found.Spec.Replicas)}
}
