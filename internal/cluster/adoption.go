package cluster

import (
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"echelon.dev/echelon/internal/workload"
)

// Adoptable returns the ordinals of the pods that a new StatefulSet would adopt, in ascending order.
func (c *Cluster) Adoptable(ctx context.Context, namespace, name, selector string) ([]int, error) {
	// If an older StatefulSet of this name still exists, the creation succeeds only after that one has gone. It may
	// leave its pods behind, so they count as ownerless too.
	predecessor, err := c.GetWorkload(ctx, namespace, name)
	if err != nil {
		return nil, fmt.Errorf("reading the StatefulSet: %w", err)
	}
	var ordinals []int
	_, object := workload.SplitZoneName(name)
	err = c.eachListedPod(ctx, namespace, selector, func(listed listedPod) error {
		pod, err := listed.metadata()
		owner := metav1.GetControllerOfNoCopy(pod)
		ownerless := owner == nil || (predecessor != nil && owner.UID == predecessor.UID)
		if workload.NameOf(pod.Name) == object && ownerless && pod.DeletionTimestamp == nil {
			ordinals = append(ordinals, workload.OrdinalOf(pod.Name))
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("listing its pods: %w", err)
	}
	slices.Sort(ordinals)
	return ordinals, nil
}
