package kruise

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/dynamic"
	"k8s.io/utils/ptr"

	"echelon.dev/echelon/internal/discovery"
	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/workload"
)

// Adapter is a discovery.NumberedAdapter and a discovery.OptionalAdapter. The generic adapter finds the kind and
// writes its /scale.
type Adapter struct {
	*discovery.Scalable
	Dynamic dynamic.Interface
}

// Resource names the kind, however the user wrote it.
func (Adapter) Resource() schema.GroupResource { return Resource.GroupResource() }

func (a Adapter) objects(namespace string) dynamic.ResourceInterface {
	return a.Dynamic.Resource(Resource).Namespace(namespace)
}

// Source lists and watches a namespace, or all of them for "".
func (a Adapter) Source(namespace string) kube.Source { return kube.From(a.objects(namespace), "") }

// Get reads one object.
func (a Adapter) Get(ctx context.Context, namespace, name string) (runtime.Object, error) {
	return a.objects(namespace).Get(ctx, name, metav1.GetOptions{})
}

// Decode reads the object of an admission review.
func (Adapter) Decode(namespace string, object []byte) (*workload.Workload, *metav1.LabelSelector, error) {
	return Decode(namespace, object)
}

// OrdinalFields names the fields of the spec that say, with replicas, which pods the object asks for.
func (Adapter) OrdinalFields() []string { return []string{"ordinals", "reserveOrdinals"} }

// Convert makes no request.
func (Adapter) Convert(_ context.Context, object runtime.Object) *workload.Workload {
	return trim(object.(*unstructured.Unstructured)) //nolint:forcetypeassert // Source and Get deliver only these
}

func metadataOf(object *unstructured.Unstructured) *metav1.ObjectMeta {
	return &meta.AsPartialObjectMetadata(object).ObjectMeta
}

// trim gives an object that cannot be decoded an unknown count. The CRD does not check the pod template.
func trim(object *unstructured.Unstructured) *workload.Workload {
	text, _ := object.MarshalJSON() // It was decoded from JSON.
	w, _, err := Decode(object.GetNamespace(), text)
	if err != nil {
		unknown := workload.Scale{Err: discovery.Undecodable(err)}
		return workload.FromScale(Resource.GroupResource(), Kind, metadataOf(object), unknown)
	}
	return w
}

// Patch writes a count alone through /scale, which works while kruise-manager and its webhooks are down. Anything else
// goes to the object.
func (a Adapter) Patch(
	ctx context.Context, w *workload.Workload, patch workload.Patch, options metav1.PatchOptions,
) (*workload.Workload, error) {
	if patch.Spec.Replicas != nil && patch.Spec.Reserved == nil {
		return a.scale(ctx, w, patch, options)
	}
	body, err := encode(patch)
	if err != nil {
		return nil, err
	}
	object := &unstructured.Unstructured{}
	err = a.OnceOnly().Patch(types.MergePatchType).AbsPath("/apis", Resource.Group, Resource.Version).
		Namespace(w.Namespace).Resource(Resource.Resource).Name(w.ObjectName()).
		SetHeader("Accept", runtime.ContentTypeJSON).
		SpecificallyVersionedParams(&options, metav1.ParameterCodec, metav1.SchemeGroupVersion).
		Body(body).Do(ctx).Into(object)
	if err != nil {
		return nil, err
	}
	stored := trim(object)
	if reserved := ptr.Deref(patch.Spec.Reserved, stored.Reserved); reserved != stored.Reserved {
		return stored, fmt.Errorf("%w spec.reserveOrdinals from %s to %s",
			workload.ErrMutated, reserved, stored.Reserved)
	}
	return stored, patch.CheckStored(stored.Replicas, object.GetAnnotations())
}

func encode(patch workload.Patch) ([]byte, error) {
	if patch.Spec.Reserved == nil {
		return json.Marshal(patch)
	}
	type spec struct {
		workload.PatchSpec
		ReserveOrdinals []intstr.IntOrString `json:"reserveOrdinals"`
	}
	return json.Marshal(struct {
		Metadata workload.PatchMetadata `json:"metadata"`
		Spec     spec                   `json:"spec"`
	}{patch.Metadata, spec{patch.Spec, entriesOf(*patch.Spec.Reserved)}})
}

func (a Adapter) scale(
	ctx context.Context, w *workload.Workload, patch workload.Patch, options metav1.PatchOptions,
) (stored *workload.Workload, _ error) {
	body, err := json.Marshal(patch)
	if err != nil {
		return nil, err
	}
	written, err := a.PatchScale(ctx, w, body, options)
	if err != nil {
		return nil, err
	}
	if object, err := a.Get(ctx, w.Namespace, w.ObjectName()); err == nil && len(options.DryRun) == 0 {
		stored = a.Convert(ctx, object) // A Scale does not show the new generation.
	}
	return stored, patch.CheckStored(written, nil)
}

// AdvanceRevision makes the update revision the current one, which Kruise does not do under OnDelete. It returns the
// object as it is afterwards, with workload.ErrChanged if it no longer needs or allows that write.
func (a Adapter) AdvanceRevision(ctx context.Context, planned *workload.Workload) (*workload.Workload, error) {
	api := a.objects(planned.Namespace)
	object, err := api.Get(ctx, planned.ObjectName(), metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	live := trim(object)
	if !live.MayAdvanceRevision(planned) {
		return live, workload.ErrChanged
	}
	updated, _, _ := unstructured.NestedInt64(object.Object, "status", "updatedReplicas")
	err = cmp.Or(unstructured.SetNestedField(object.Object, live.UpdateRevision, "status", "currentRevision"),
		unstructured.SetNestedField(object.Object, updated, "status", "currentReplicas"))
	if err != nil {
		return nil, err
	}
	if object, err = api.UpdateStatus(ctx, object, metav1.UpdateOptions{FieldManager: workload.FieldManager}); err != nil {
		return nil, err
	}
	return trim(object), nil
}

// Restore replaces the pod template, and returns the metadata that the object had before. It returns
// workload.ErrChanged if the object was recreated, or its spec changed, since planned was read.
func (a Adapter) Restore(
	ctx context.Context, planned *workload.Workload, template map[string]json.RawMessage, options metav1.PatchOptions,
) (*metav1.ObjectMeta, error) {
	value, err := json.Marshal(template)
	if err != nil {
		return nil, err
	}
	api := a.objects(planned.Namespace)
	live, err := api.Get(ctx, planned.ObjectName(), metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	if live.GetUID() != planned.UID || live.GetGeneration() != planned.Generation {
		return nil, workload.ErrChanged
	}
	body := fmt.Appendf(nil, `[{"op":"test","path":"/metadata/uid","value":%q},`+
		`{"op":"test","path":"/metadata/generation","value":%d},{"op":"replace","path":"/spec/template","value":%s}]`,
		planned.UID, planned.Generation, value)
	_, err = api.Patch(ctx, planned.ObjectName(), types.JSONPatchType, body, options)
	return metadataOf(live), err
}
