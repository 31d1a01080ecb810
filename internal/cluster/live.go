package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/selection"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/panics"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

// Live returns a group with its StatefulSets and pods as the API server has them now, without its ledgers.
// Budgets, RolloutGroups and nodes come from the cache.
func (c *Cluster) Live(ctx context.Context, key group.Key, members ...ledger.Member) (*group.Snapshot, error) {
	assumed := c.Snapshot(key, members...)
	// The queries depend on the group's zones, so the lists are repeated if the group has changed.
	for range 4 {
		queries, podSelector := workloadQueries(assumed), podQuery(assumed)
		live, err := c.list(ctx, key, members, queries, podSelector)
		if err != nil && ctx.Err() != nil {
			// All the lists fail when the context ends. The message should not depend on which one noticed first.
			return nil, fmt.Errorf("listing the StatefulSets and pods of %s: %w", key.Name, ctx.Err())
		}
		if err != nil {
			return nil, err
		}
		if queriesCover(queries, podSelector, live) {
			return live, nil
		}
		assumed = live
	}
	return nil, errors.New("the group's StatefulSets keep changing")
}

// queriesCover reports whether the queries that were sent cover the group as it turned out to be.
func queriesCover(sent []metav1.ListOptions, pods string, live *group.Snapshot) bool {
	notSent := func(query metav1.ListOptions) bool { return !slices.Contains(sent, query) }
	return len(live.Listed()) == 0 || (podQuery(live) == pods && !slices.ContainsFunc(workloadQueries(live), notSent))
}

func workloadQueries(snap *group.Snapshot) []metav1.ListOptions {
	own := workload.LabelsOf(map[string]string{settings.KeyGroup: snap.Name})
	queries := []metav1.ListOptions{{LabelSelector: labels.Set(own.Map()).String()}}
	if snap.Ungrouped {
		queries[0] = byName(snap.Name)
	}
	if selector := snap.Rules().Selector; selector != nil {
		queries = append(queries, metav1.ListOptions{LabelSelector: selector.String()})
	}
	for _, z := range snap.Listed() {
		if z.Absence != "" {
			queries = append(queries, byName(z.Name))
		}
	}
	for _, b := range snap.Budgets {
		if snap.Ungrouped || !own.Selects(b.Selector) {
			queries = append(queries, metav1.ListOptions{LabelSelector: labels.Set(b.Selector.Map()).String()})
		}
	}
	return queries
}

func byName(name string) metav1.ListOptions {
	return metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", name).String()}
}

// podQuery returns one selector that covers every zone, so that a single list shows all their pods at the same
// moment.
func podQuery(snap *group.Snapshot) string {
	zones := snap.Listed()
	if len(zones) == 0 {
		return ""
	}
	values := map[string][]string{}
	for _, z := range zones {
		for key, value := range z.Selector.Map() {
			values[key] = append(values[key], value)
		}
	}
	selector := labels.NewSelector()
	for key, in := range values {
		if requirement, err := labels.NewRequirement(key, selection.In, in); err == nil && len(in) == len(zones) {
			selector = selector.Add(*requirement)
		}
	}
	if selector.Empty() {
		return workload.PodLabel
	}
	return selector.String()
}

func (c *Cluster) list(
	ctx context.Context, key group.Key, members []ledger.Member, queries []metav1.ListOptions, podSelector string,
) (*group.Snapshot, error) {
	var pods []*workload.Pod
	workloads := make([][]*workload.Workload, len(queries))
	requests, ctx := errgroup.WithContext(ctx)
	for i, query := range queries {
		requests.Go(panics.Catching(func() error {
			list, err := c.Workloads.Source(key.Namespace).List(ctx, query)
			if err != nil {
				return fmt.Errorf("listing the StatefulSets of %s: %w", key.Name, err)
			}
			return meta.EachListItem(list, func(object runtime.Object) error {
				workloads[i] = append(workloads[i], c.trimmed(object))
				return nil
			})
		}))
	}
	if podSelector != "" {
		requests.Go(panics.Catching(func() (err error) {
			if pods, err = c.confirmPods(ctx, key.Namespace, podSelector); err != nil {
				return fmt.Errorf("listing the pods of %s: %w", key.Name, err)
			}
			return nil
		}))
	}
	if err := requests.Wait(); err != nil {
		return nil, err
	}
	return c.Compose(key, slices.Concat(workloads...), pods, members...), nil
}

// trimmed converts a workload. If the cache has the same version, it returns that, to save parsing the settings again.
func (c *Cluster) trimmed(object runtime.Object) *workload.Workload {
	read, _ := meta.Accessor(object) // Every workload has metadata.
	cached := c.Workload(read.GetNamespace(), read.GetName())
	if cached != nil && cached.UID == read.GetUID() && cached.ResourceVersion == read.GetResourceVersion() {
		return cached
	}
	return c.Workloads.Trim(object)
}

// Compose builds a snapshot from objects that were just read, and from the cached budgets.
func (c *Cache) Compose(
	key group.Key, workloads []*workload.Workload, pods []*workload.Pod, members ...ledger.Member,
) *group.Snapshot {
	live := NewIndex()
	live.SetPods(pods)
	for _, w := range workloads {
		c.RefreshWorkload(w)
	}

	c.mu.RLock()
	defer c.mu.RUnlock()
	cached := c.read(key.Namespace)
	live.rolloutGroups = cached.rolloutGroups
	for _, w := range workloads {
		// A StatefulSet can be in several lists, which were made at different moments.
		if other := live.workloads[w.Name]; other == nil || kube.Newer(w.ResourceVersion, other.ResourceVersion) {
			live.PutWorkload(w)
		}
	}
	live.budgets, live.selected, live.former = cached.budgets, cached.selected, cached.former
	snap := live.Snapshot(key, members...)
	if len(snap.Sharers) > 0 {
		// The lists leave out the zones of other groups that share a reference, so those come from the cache.
		for _, workloads := range cached.sharersOf(snap.Zones) {
			for _, w := range workloads {
				if group.KeyOf(w) != key && live.workloads[w.Name] == nil {
					live.PutWorkload(w)
				}
			}
		}
		snap.Sharers = live.sharersOf(snap.Zones)
		addAbsentSharers(snap)
	}
	return c.complete(snap)
}

var podResource = corev1.SchemeGroupVersion.WithResource("pods")

func (c *Cluster) listPodMetadata(
	ctx context.Context, namespace, selector string,
) (*metav1.PartialObjectMetadataList, error) {
	return c.Metadata.Resource(podResource).Namespace(namespace).List(ctx, metav1.ListOptions{LabelSelector: selector})
}

// confirmPods lists metadata only, and fetches the pods that the cache does not have at that version.
func (c *Cluster) confirmPods(ctx context.Context, namespace, selector string) ([]*workload.Pod, error) {
	list, err := c.listPodMetadata(ctx, namespace, selector)
	if err != nil {
		return nil, err
	}
	pods := make([]*workload.Pod, len(list.Items))
	requests, ctx := errgroup.WithContext(ctx)
	requests.SetLimit(parallelRequests)
	for i := range list.Items {
		item := &list.Items[i]
		if !workload.CanBeInZone(item) {
			continue
		}
		cached := c.Pod(namespace, item.Name)
		if cached != nil && cached.UID == item.UID && cached.ResourceVersion == item.ResourceVersion {
			pods[i] = cached
			continue
		}
		requests.Go(panics.Catching(func() (err error) {
			pods[i], err = c.GetPod(ctx, namespace, item.Name)
			return err
		}))
	}
	err = requests.Wait()
	return slices.DeleteFunc(pods, func(pod *workload.Pod) bool { return pod == nil }), err
}

// Pod returns a StatefulSet's pod, or nil.
func (c *Cache) Pod(namespace, name string) *workload.Pod {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.read(namespace).pods[name]
}

// GetPod reads a pod from the API server. It returns nil if the pod does not exist.
func (c *Cluster) GetPod(ctx context.Context, namespace, name string) (*workload.Pod, error) {
	pod, err := c.Core.Pods(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, ignoreNotFound(err)
	}
	return workload.PodOf(pod), nil
}

// GetWorkload reads a StatefulSet from the API server. It returns nil if the StatefulSet does not exist.
func (c *Cluster) GetWorkload(ctx context.Context, namespace, name string) (*workload.Workload, error) {
	object, err := c.Workloads.Get(ctx, namespace, name)
	if err != nil {
		return nil, ignoreNotFound(err)
	}
	w := c.trimmed(object)
	c.RefreshWorkload(w)
	return c.WithDefaults(w), nil
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
