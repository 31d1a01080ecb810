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

func (s *session) patch(ctx context.Context, z *group.Zone, change workload.Patch) (*workload.Workload, error) {
	var kind discovery.Adapter = s.workloads
	if z.Unnumbered {
		other := s.references.Scalable(s.metadata, z.Resource().String())
		if err := other.Resolve(ctx); err != nil {
			return nil, err
		}
		kind = other
	}
	stored, err := kind.Patch(ctx, z.Workload, change, metav1.PatchOptions{FieldManager: fieldManager})
	if err != nil {
		return nil, fmt.Errorf("changing %s: %w", workload.Describe(z.Name), err)
	}
	return stored, nil
}
