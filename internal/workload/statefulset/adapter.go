// Package statefulset is the adapter for apps/v1 StatefulSets. It makes every request for them.
package statefulset

import (
	"context"
	"encoding/json"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	appsclient "k8s.io/client-go/kubernetes/typed/apps/v1"

	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/workload"
)

// Adapter is a discovery.Adapter.
type Adapter struct{ API appsclient.AppsV1Interface }

// Resource names the kind.
func (Adapter) Resource() schema.GroupResource { return workload.StatefulSets }

// Decode reads the object of an admission review. It also returns the whole selector, which may be nil.
func (Adapter) Decode(namespace string, object []byte) (*workload.Workload, *metav1.LabelSelector, error) {
	var sts appsv1.StatefulSet
	if err := json.Unmarshal(object, &sts); err != nil {
		return nil, nil, err
	}
	sts.Namespace = namespace
	return workload.FromStatefulSet(&sts), sts.Spec.Selector, nil
}

// OrdinalFields names the fields of the spec that say, with replicas, which pods the object asks for.
func (Adapter) OrdinalFields() []string { return []string{"ordinals"} }

// Trim converts an object that came from Source.
func (Adapter) Trim(object runtime.Object) *workload.Workload {
	return workload.FromStatefulSet(object.(*appsv1.StatefulSet)) //nolint:forcetypeassert // Source delivers only these
}

// Convert is Trim.
func (a Adapter) Convert(_ context.Context, object runtime.Object) *workload.Workload {
	return a.Trim(object)
}

// Source lists and watches a namespace, or all of them for "".
func (a Adapter) Source(namespace string) kube.Source {
	return kube.From(a.API.StatefulSets(namespace), "")
}

// Get reads one object, which Trim can convert.
func (a Adapter) Get(ctx context.Context, namespace, name string) (runtime.Object, error) {
	return a.API.StatefulSets(namespace).Get(ctx, name, metav1.GetOptions{})
}

// Patch changes a StatefulSet, and returns it as it was stored.
//
// It writes spec.replicas on the object and not on its /scale. The Role of rollout-operator allows only that, and the
// admission policies that a cluster has for StatefulSets do not see a write to /scale.
func (a Adapter) Patch(
	ctx context.Context, w *workload.Workload, patch workload.Patch, options metav1.PatchOptions,
) (*workload.Workload, error) {
	body, err := json.Marshal(patch)
	if err != nil {
		return nil, err
	}
	request := a.API.RESTClient().Patch(types.MergePatchType).UseProtobufAsDefault().
		Namespace(w.Namespace).Resource("statefulsets").Name(w.Name).
		VersionedParams(&options, scheme.ParameterCodec).Body(body)
	if patch.Spec.Replicas != nil {
		request.MaxRetries(0) // A retry could send a downscale long after its claim.
	}
	sts := &appsv1.StatefulSet{}
	if err := request.Do(ctx).Into(sts); err != nil {
		return nil, err
	}
	stored := workload.FromStatefulSet(sts)
	return stored, patch.CheckStored(stored.Replicas, sts.Annotations)
}

// AdvanceRevision makes the update revision the current one, which Kubernetes does not do under OnDelete. It returns
// the StatefulSet as it is afterwards, with workload.ErrChanged if it no longer needs or allows that write.
func (a Adapter) AdvanceRevision(ctx context.Context, planned *workload.Workload) (*workload.Workload, error) {
	api := a.API.StatefulSets(planned.Namespace)
	sts, err := api.Get(ctx, planned.Name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	live := workload.FromStatefulSet(sts)
	if !live.MayAdvanceRevision(planned) {
		return live, workload.ErrChanged
	}
	sts.Status.CurrentRevision, sts.Status.CurrentReplicas = sts.Status.UpdateRevision, sts.Status.UpdatedReplicas
	if sts, err = api.UpdateStatus(ctx, sts, metav1.UpdateOptions{FieldManager: workload.FieldManager}); err != nil {
		return nil, err
	}
	return workload.FromStatefulSet(sts), nil
}
