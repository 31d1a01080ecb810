package discovery

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"echelon.dev/echelon/internal/kube"
)

// sharedPath lets the references of one kind share a read of its CRD, which can be large.
type sharedPath struct {
	expired atomic.Bool

	mu   sync.Mutex
	path string
	read time.Time
}

func (p *sharedPath) get(read func() (string, error)) (string, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.expired.Swap(false) || time.Since(p.read) >= kube.RecheckInterval {
		path, err := read()
		if err != nil {
			p.read = time.Time{}
			return "", err
		}
		p.path, p.read = path, time.Now()
	}
	return p.path, nil
}

func (f *follower) definitionRight() kube.Right {
	return kube.Right{Verbs: "get", Group: definitions.Group, Resource: definitions.Resource, Name: f.kind.resource.GroupResource().String()}
}

func (f *follower) lookUpPath(ctx context.Context) error {
	path, err := f.watch.path.get(func() (string, error) { return f.readPath(ctx) })
	if err != nil {
		return err
	}
	s := &f.status
	if s.guessed = path == ""; s.guessed {
		path = usualStatusPath
	}
	if path != s.path {
		s.path, s.proven, s.wrong = path, false, false
	}
	return nil
}

// readPath returns the kind's statusReplicasPath, or "" if it has no CRD that may be read.
func (f *follower) readPath(ctx context.Context) (string, error) {
	right := f.definitionRight()
	if f.Rights.Missing(ctx, right) {
		return "", nil
	}
	object, err := f.Dynamic.Resource(definitions).Get(ctx, right.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsForbidden(err):
		f.Rights.Deny(right, "status is written to "+usualStatusPath+" and confirmed through /scale")
		return "", nil
	case apierrors.IsNotFound(err): // an aggregated API
		return "", nil
	case err != nil:
		return "", err
	}
	var crd struct {
		Spec struct {
			Versions []struct {
				Name         string `json:"name"`
				Subresources struct {
					Scale struct {
						StatusReplicasPath string `json:"statusReplicasPath"`
					} `json:"scale"`
				} `json:"subresources"`
			} `json:"versions"`
		} `json:"spec"`
	}
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &crd); err != nil {
		return "", err
	}
	for _, version := range crd.Spec.Versions {
		if version.Name == f.kind.resource.Version {
			return version.Subresources.Scale.StatusReplicasPath, nil
		}
	}
	return "", nil
}
