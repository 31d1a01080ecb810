package discovery

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/scale"
	"k8s.io/utils/ptr"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/workload"
)

// Scalable is the OptionalAdapter for any kind with a /scale subresource. It watches the objects' metadata, and reads
// and writes their replicas through the scale client, so it needs to know nothing of their fields.
type Scalable struct {
	layer *Layer
	// typed is the kind as the user wrote it, in lower case.
	typed    string
	resolved atomic.Pointer[kind]
}

// Scalable returns the adapter for a kind, which is written as kubectl takes it: by its resource or its name, with or
// without its API group.
func (l *Layer) Scalable(typed string) *Scalable {
	return &Scalable{layer: l, typed: strings.ToLower(typed)}
}

// IsFor reports whether the user wrote that kind, with its API group.
func (s *Scalable) IsFor(resource schema.GroupResource, kindName string) bool {
	return s.typed == resource.String() || s.typed == strings.ToLower(kindName)+"."+resource.Group
}

// Resolve implements OptionalAdapter.
func (s *Scalable) Resolve(ctx context.Context) error {
	k, err := s.layer.catalog.lookUp(ctx, func(list *listing) (kind, error) { return list.findWorkloads(s.typed) })
	if err == nil {
		s.resolved.Store(&k)
	}
	return err
}

func (list *listing) findWorkloads(typed string) (kind, error) {
	word, apiGroup, hasGroup := strings.Cut(typed, ".")
	var found []kind
	var known []string
	for _, k := range list.kinds {
		resource := k.resource.GroupResource()
		named := (word == resource.Resource || word == strings.ToLower(k.name)) && (!hasGroup || apiGroup == resource.Group)
		// Each kind is listed once for each of its versions, the preferred one first.
		switch i := slices.IndexFunc(found, func(other kind) bool { return other.resource.GroupResource() == resource }); {
		case !k.namespaced:
		case named && i < 0:
			found = append(found, k)
		case named && k.hasScale && !found[i].hasScale:
			found[i] = k
		case k.hasScale:
			known = append(known, resource.String())
		}
	}
	switch cause := list.failed[apiGroup]; {
	case len(found) == 1:
		return found[0], nil
	case len(found) > 1:
		return kind{}, fmt.Errorf("%q %w alone; write %s or %s", typed, ErrNotServed,
			found[0].resource.GroupResource(), found[1].resource.GroupResource())
	case hasGroup && cause != nil:
		return kind{}, fmt.Errorf("%q is in %s, which does not answer: %w", typed, describeGroup(apiGroup), cause)
	}
	fix := "install its CRD, or correct the name"
	if nearest := display.Nearest(typed, known); nearest != "" {
		fix = "did you mean " + nearest + "?"
	}
	return kind{}, fmt.Errorf("%q %w; %s", typed, ErrNotServed, fix)
}

// AwaitChange implements OptionalAdapter.
func (s *Scalable) AwaitChange(ctx context.Context) {
	s.layer.mu.Lock()
	crdChanged := s.layer.crdChanged
	s.layer.mu.Unlock()
	kube.Sleep(ctx, kube.RecheckInterval, crdChanged)
	if !s.layer.watchingCRDs.Load() {
		s.layer.catalog.expire(time.Now().Add(-minCatalogAge))
	}
}

func (s *Scalable) kind() kind {
	unresolved := kind{resource: schema.ParseGroupResource(s.typed).WithVersion("")}
	return ptr.Deref(s.resolved.Load(), unresolved)
}

// Resource implements Adapter. Until the kind is resolved, it is what the user wrote.
func (s *Scalable) Resource() schema.GroupResource { return s.kind().resource.GroupResource() }

func (s *Scalable) objects(namespace string) metadata.ResourceInterface {
	return s.layer.Metadata.Resource(s.kind().resource).Namespace(namespace)
}

// Source implements Adapter.
func (s *Scalable) Source(namespace string) kube.Source { return kube.From(s.objects(namespace), "") }

// Get implements Adapter.
func (s *Scalable) Get(ctx context.Context, namespace, name string) (runtime.Object, error) {
	return s.objects(namespace).Get(ctx, name, metav1.GetOptions{})
}

// Convert reads the object's /scale. If that fails, the workload has a CountErr.
func (s *Scalable) Convert(ctx context.Context, object runtime.Object) *workload.Workload {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	meta := object.(*metav1.PartialObjectMetadata) //nolint:forcetypeassert // Source and Get deliver only these
	found, err := s.readScale(ctx, meta)
	// The count has to be that of the generation, so an object that has changed meanwhile is read again.
	for range 3 {
		if err != nil || found.ResourceVersion == meta.ResourceVersion || found.ResourceVersion == "" {
			break
		}
		later, getErr := s.objects(meta.Namespace).Get(ctx, meta.Name, metav1.GetOptions{})
		if getErr != nil || later.UID != meta.UID {
			break // The watch will tell.
		}
		meta = later
		if later.ResourceVersion != found.ResourceVersion {
			found, err = s.readScale(ctx, meta)
		}
	}
	return s.workloadOf(meta, found, err)
}

func (s *Scalable) workloadOf(
	meta *metav1.PartialObjectMetadata, found *autoscalingv1.Scale, err error,
) *workload.Workload {
	k, read := s.kind(), workload.Scale{Err: err}
	if err == nil {
		read.Replicas, read.StatusReplicas = int(found.Spec.Replicas), int(found.Status.Replicas)
		read.Selector = found.Status.Selector
	}
	return workload.FromScale(k.resource.GroupResource(), k.resource.GroupVersion().WithKind(k.name), &meta.ObjectMeta,
		read)
}

// NoScale is why the count of an object is unknown if its kind lacks /scale.
func NoScale(kind string) error {
	return fmt.Errorf("a %s has no scale subresource; take the kind out of -workloads, or add one if it has a CRD", kind)
}

// Undecodable is why the count of an object is unknown if its adapter cannot decode it.
func Undecodable(err error) error { return fmt.Errorf("it cannot be decoded; correct it: %w", err) }

func (s *Scalable) readScale(ctx context.Context, meta *metav1.PartialObjectMetadata) (*autoscalingv1.Scale, error) {
	if !s.kind().hasScale {
		_ = s.Resolve(ctx) // The CRD may have got one since.
	}
	k := s.kind()
	permission := k.access(meta.Namespace, "").Read
	forbidden := fmt.Errorf("its /scale %w; grant the operator %s", reason.ErrForbidden, permission)
	switch {
	case !k.hasScale:
		return nil, NoScale(k.name)
	case s.layer.Permissions.Missing(ctx, permission):
		return nil, forbidden
	}
	found, err := s.layer.getScale(ctx, k, meta.Namespace, meta.Name, newest)
	switch {
	case apierrors.IsForbidden(err):
		s.layer.Permissions.RecordDenied(permission, "the workloads of that kind keep their replicas")
		return nil, forbidden
	case apierrors.IsInternalError(err):
		return nil, fmt.Errorf("it has no readable /scale; set its replicas once, as with kubectl scale: %w", err)
	case err != nil:
		return nil, fmt.Errorf("its /scale cannot be read now: %w", err)
	case found.Spec.Replicas < 0:
		return nil, fmt.Errorf("it asks for %d replicas; set them to 0 or more", found.Spec.Replicas)
	}
	return found, nil
}

// Patch writes the replicas through /scale, and anything else to the object. A patch may hold only one of the two.
func (s *Scalable) Patch(
	ctx context.Context, w *workload.Workload, patch workload.Patch, options metav1.PatchOptions,
) (*workload.Workload, error) {
	body, err := json.Marshal(patch)
	if err != nil {
		return nil, err
	}
	if patch.Spec.Replicas == nil {
		meta, err := s.objects(w.Namespace).Patch(ctx, w.ObjectName(), types.MergePatchType, body, options)
		if err != nil {
			return nil, err
		}
		stored := s.Convert(ctx, meta)
		return stored, patch.CheckStored(stored.Replicas, meta.Annotations)
	}
	written, err := s.PatchScale(ctx, w, body, options)
	if err != nil {
		return nil, err
	}
	var stored *workload.Workload
	if object, err := s.Get(ctx, w.Namespace, w.ObjectName()); err == nil && len(options.DryRun) == 0 {
		stored = s.Convert(ctx, object) // A Scale does not show the new generation.
	}
	return stored, patch.CheckStored(written, nil)
}

// PatchScale sends a merge patch to a workload's /scale, once. It returns the replicas that were stored.
func (s *Scalable) PatchScale(
	ctx context.Context, w *workload.Workload, body []byte, options metav1.PatchOptions,
) (int, error) {
	k := s.kind()
	scales := scale.New(s.OnceOnly(), k, dynamic.LegacyAPIPathResolverFunc, nil)
	written, err := scales.Scales(w.Namespace).Patch(ctx, k.resource, w.ObjectName(), types.MergePatchType, body, options)
	if apierrors.IsForbidden(err) && strings.Contains(err.Error(), "cannot patch") {
		return 0, fmt.Errorf("that %w; grant the operator patch on %s/scale", reason.ErrForbidden, w.Resource())
	}
	if err != nil {
		return 0, err
	}
	return int(written.Spec.Replicas), nil
}

// OnceOnly returns a client of the API server whose patches are never retried.
func (s *Scalable) OnceOnly() rest.Interface { return onceOnly{s.layer.Discovery.RESTClient()} }

// onceOnly keeps the client from retrying a patch, since a retry could send a downscale long after its claim.
type onceOnly struct{ rest.Interface }

func (c onceOnly) Patch(patchType types.PatchType) *rest.Request {
	return c.Interface.Patch(patchType).MaxRetries(0)
}
