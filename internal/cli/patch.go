package cli

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"echelon.dev/echelon/internal/discovery"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/workload"
)

const fieldManager = "kubectl-echelon"

func annotation(z *group.Zone, key string, value *string) workload.Patch {
	return workload.Patch{Metadata: workload.PatchMetadata{UID: z.UID, Annotations: map[string]*string{key: value}}}
}

func (s *session) annotate(ctx context.Context, z *group.Zone, key string, value *string) error {
	_, err := s.patch(ctx, z, annotation(z, key, value))
	return err
}

// adapter returns the adapter of a zone's kind.
func (s *session) adapter(ctx context.Context, z *group.Zone) (discovery.Adapter, error) {
	if z.Resource() == s.workloads.Resource() {
		return s.workloads, nil
	}
	other := s.otherKind(z.Resource().String())
	return other, other.Resolve(ctx)
}

func (s *session) patch(ctx context.Context, z *group.Zone, change workload.Patch) (*workload.Workload, error) {
	kind, err := s.adapter(ctx, z)
	if err != nil {
		return nil, err
	}
	stored, err := kind.Patch(ctx, z.Workload, change, metav1.PatchOptions{FieldManager: fieldManager})
	if err != nil {
		return nil, fmt.Errorf("changing %s: %w", workload.Describe(z.Name), err)
	}
	return stored, nil
}
