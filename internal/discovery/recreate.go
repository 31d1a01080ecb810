package discovery

import (
	"context"
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

// RecreatingAdapter is the Adapter of a kind whose claim templates change only when the object is created again.
type RecreatingAdapter interface {
	Adapter
	// Export returns the planned version of a workload as a manifest, with those sizes in its claim templates.
	Export(ctx context.Context, planned *workload.Workload, sizes settings.VolumeSizes) (json.RawMessage, error)
	// Orphan deletes the version that was copied, and leaves its pods and claims.
	Orphan(ctx context.Context, c *workload.Copy) error
	Create(ctx context.Context, c *workload.Copy, options metav1.CreateOptions) error
	// RestoreManagers gives an object that Create has made the managedFields of the copy.
	RestoreManagers(ctx context.Context, c *workload.Copy) error
}
