package discovery

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"

	"echelon.dev/echelon/internal/reason"
)

// Parent reads the metadata of an object. A request on the object's /scale needs that, because a Scale carries no
// labels.
func (l *Layer) Parent(
	ctx context.Context, resource schema.GroupVersionResource, namespace, name string,
) (*metav1.PartialObjectMetadata, error) {
	return l.Metadata.Resource(resource).Namespace(namespace).Get(ctx, name, metav1.GetOptions{})
}

// Replicas returns the counts that /scale would show for two versions of an object, given as JSON. A count that is
// not set is nil.
func (l *Layer) Replicas(
	ctx context.Context, resource schema.GroupVersionResource, old, next []byte,
) (from, to *int, err error) {
	paths, err := l.readPaths(ctx, resource)
	if err != nil {
		return nil, nil, err
	}
	path := cmp.Or(paths.Spec, defaultSpecPath)
	from, to = countAt(path, old), countAt(path, next)
	if permission := crdPermission(resource); from == nil && to == nil && l.Permissions.Missing(ctx, permission) {
		return nil, nil, fmt.Errorf("they are not at %s, and its CRD %w to the operator; grant it %s",
			path, reason.ErrForbidden, permission)
	}
	return from, to, nil
}

// ReplicasPointer returns where the objects of a kind keep their replicas, as a JSON pointer.
func (l *Layer) ReplicasPointer(ctx context.Context, resource schema.GroupVersionResource) (string, error) {
	paths, err := l.readPaths(ctx, resource)
	return "/" + strings.Join(fields(cmp.Or(paths.Spec, defaultSpecPath)), "/"), err
}

func countAt(path string, text []byte) *int {
	var object map[string]any
	if json.Unmarshal(text, &object) != nil {
		return nil
	}
	if count, found, _ := unstructured.NestedInt64(object, fields(path)...); found {
		return new(int(count))
	}
	return nil
}
