package discovery

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/workload"
)

// Adapter reads and writes the workloads of one kind. Mirroring, rollouts, the webhooks and the plugin all reach
// their workloads through one. The package workload/statefulset documents the methods.
type Adapter interface {
	Resource() schema.GroupResource
	Decode(namespace string, object []byte) (*workload.Workload, *metav1.LabelSelector, error)
	Trim(object runtime.Object) *workload.Workload
	Source(namespace string) kube.Source
	Get(ctx context.Context, namespace, name string) (runtime.Object, error)
	Patch(
		ctx context.Context, w *workload.Workload, patch workload.Patch, options metav1.PatchOptions,
	) (*workload.Workload, error)
	AdvanceRevision(ctx context.Context, planned *workload.Workload) (*workload.Workload, error)
}
