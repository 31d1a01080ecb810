package discovery

import (
	"context"
	"encoding/json"
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/workload"
)

// Adapter reads and writes the workloads of one kind. Mirroring, rollouts, the webhooks and the plugin all reach
// their workloads through one. The package workload/statefulset has the adapter for StatefulSets, and Scalable is the
// one for any other kind.
type Adapter interface {
	Resource() schema.GroupResource
	// Source lists and watches a namespace, or all of them for "".
	Source(namespace string) kube.Source
	// Get reads one object.
	Get(ctx context.Context, namespace, name string) (runtime.Object, error)
	// Convert makes a workload of an object that came from Source or Get. It may have to make a request.
	Convert(ctx context.Context, object runtime.Object) *workload.Workload
	// Patch changes a workload, and returns it as it was stored.
	Patch(
		ctx context.Context, w *workload.Workload, patch workload.Patch, options metav1.PatchOptions,
	) (*workload.Workload, error)
}

// NumberedAdapter is the Adapter of a kind whose pods have stable names, and which Echelon can roll out.
type NumberedAdapter interface {
	Adapter
	// Decode reads the object of an admission review. It also returns the whole selector, which may be nil.
	Decode(namespace string, object []byte) (*workload.Workload, *metav1.LabelSelector, error)
	// OrdinalFields names the fields of the spec that say, with replicas, which pods an object asks for.
	OrdinalFields() []string
	AdvanceRevision(ctx context.Context, planned *workload.Workload) (*workload.Workload, error)
	// Restore replaces the pod template, and returns the metadata that the object had before.
	Restore(
		ctx context.Context, planned *workload.Workload, template map[string]json.RawMessage, options metav1.PatchOptions,
	) (*metav1.ObjectMeta, error)
}

// OptionalAdapter is the Adapter of a kind that the cluster may not have.
type OptionalAdapter interface {
	Adapter
	// Resolve finds the kind. It returns an ErrNotServed if the cluster has none that can be a zone.
	Resolve(ctx context.Context) error
	// AwaitChange returns when it is worth calling Resolve again.
	AwaitChange(ctx context.Context)
}

// ErrNotServed means that a kind does not exist in the cluster.
var ErrNotServed = errors.New("is not a namespaced kind that the API server serves")
