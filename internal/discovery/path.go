package discovery

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"echelon.dev/echelon/internal/kube"
)

// sharedPath lets the references of one kind share a read of its CRD, which can be large.
type sharedPath struct {
	expired atomic.Bool

	mu   sync.Mutex
	path string
	read time.Time
}

func (shared *sharedPath) get(read func() (string, error)) (string, error) {
	shared.mu.Lock()
	defer shared.mu.Unlock()
	if shared.expired.Swap(false) || time.Since(shared.read) >= kube.RecheckInterval {
		path, err := read()
		if err != nil {
			shared.read = time.Time{}
			return "", err
		}
		shared.path, shared.read = path, time.Now()
	}
	return shared.path, nil
}

func crdPermission(resource schema.GroupVersionResource) kube.Permission {
	return kube.Permission{
		Verbs: "get", Group: crds.Group, Resource: crds.Resource, Name: resource.GroupResource().String(),
	}
}

func (wk *worker) lookUpPath(ctx context.Context) error {
	path, err := wk.watch.path.get(func() (string, error) {
		paths, err := wk.readPaths(ctx, wk.kind.resource)
		return paths.Status, err
	})
	if err != nil {
		return err
	}
	s := &wk.status
	s.guessed = path == ""
	path = cmp.Or(path, defaultStatusPath)
	if path != s.path {
		s.path, s.verified, s.wrong = path, false, false
	}
	return nil
}

// scalePaths are where a CRD keeps the counts of its /scale.
type scalePaths struct {
	Spec   string `json:"specReplicasPath"`
	Status string `json:"statusReplicasPath"`
}

// readPaths reads the paths from a kind's CRD. They are empty if the kind has no CRD, or if the operator may not read
// it.
func (l *Layer) readPaths(ctx context.Context, resource schema.GroupVersionResource) (scalePaths, error) {
	permission := crdPermission(resource)
	if builtIn(resource.Group) || l.Permissions.Missing(ctx, permission) {
		return scalePaths{}, nil
	}
	object, err := l.Dynamic.Resource(crds).Get(ctx, permission.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsForbidden(err):
		l.Permissions.RecordDenied(permission, "replicas are taken to be at "+defaultSpecPath+" and "+defaultStatusPath+
			"; a written status is confirmed through /scale")
		return scalePaths{}, nil
	case apierrors.IsNotFound(err): // an aggregated API
		return scalePaths{}, nil
	case err != nil:
		return scalePaths{}, err
	}
	var crd struct {
		Spec struct {
			Versions []struct {
				Name         string `json:"name"`
				Subresources struct {
					Scale scalePaths `json:"scale"`
				} `json:"subresources"`
			} `json:"versions"`
		} `json:"spec"`
	}
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &crd); err != nil {
		return scalePaths{}, err
	}
	for _, version := range crd.Spec.Versions {
		if version.Name == resource.Version {
			return version.Subresources.Scale, nil
		}
	}
	return scalePaths{}, nil
}
