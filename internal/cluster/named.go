package cluster

import (
	"cmp"
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"echelon.dev/echelon/internal/workload"
)

// This file ties pods to the workloads that name them. Workloads of two kinds can have one name, so a pod's name does
// not tell its zone.

func (idx *Index) noteKind(w *workload.Workload) {
	if !w.Unnumbered && !slices.Contains(idx.numbered, w.Resource()) {
		idx.numbered = append(idx.numbered, w.Resource())
	}
}

// zonesNaming returns the names that the zone of a pod may have.
func (idx *Index) zonesNaming(pod string) (zones []string) {
	for _, resource := range idx.numbered {
		zones = append(zones, workload.ZoneName(resource, workload.NameOf(pod)))
	}
	return zones
}

// podsNamedAfter returns the pods that are named after a zone, apart from those that another kind owns.
func (idx *Index) podsNamedAfter(zone string) []*workload.Pod {
	named := idx.siblingsIn(zone)
	foreign := func(pod *workload.Pod) bool { return pod.Owner != "" && pod.OwnerZone() != zone }
	if slices.ContainsFunc(named.examples(), foreign) {
		return slices.DeleteFunc(slices.Clone(named.pods), foreign)
	}
	return named.share()
}

// siblingsIn returns the pods that are named after a zone's object, whichever kind owns them.
func (idx *Index) siblingsIn(zone string) *siblings {
	_, object := workload.SplitZoneName(zone)
	return idx.siblingsNamed(object)
}

func (idx *Index) siblingsNamed(object string) *siblings {
	if named := idx.podsByWorkload[object]; named != nil {
		return named
	}
	return &siblings{}
}

// Owner returns the workload that a pod's owner reference names, or nil if the cache does not have it.
func (c *Cache) Owner(namespace string, owner types.UID) *workload.Workload {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.read(namespace).owners[owner]
}

// GetOwner is like Owner, and asks the API server if the cache does not have the workload. The zone is the one that the
// owner reference names.
func (c *Cluster) GetOwner(ctx context.Context, namespace, zone string, owner types.UID) (*workload.Workload, error) {
	resource, _ := workload.SplitZoneName(zone)
	if w := c.Owner(namespace, owner); w != nil || owner == "" || c.Numbered(resource) == nil {
		return w, nil
	}
	w, err := c.GetWorkload(ctx, namespace, zone)
	if w == nil || w.UID != owner {
		return nil, err
	}
	return w, nil
}

// GetNamesake reads the workload that a pod without an owner is named after. It returns nil if there is none, and
// prefers one that selects the pod.
func (c *Cluster) GetNamesake(ctx context.Context, pod *workload.Pod) (found *workload.Workload, _ error) {
	for _, resource := range c.WorkloadKinds() {
		if c.Numbered(resource) == nil {
			continue
		}
		w, err := c.GetWorkload(ctx, pod.Namespace, workload.ZoneName(resource, workload.NameOf(pod.Name)))
		if err != nil || (w != nil && w.Selector.Selects(pod.Labels)) {
			return w, err
		}
		found = cmp.Or(found, w)
	}
	return found, nil
}
