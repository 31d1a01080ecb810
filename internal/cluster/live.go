package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/selection"

	"echelon.dev/echelon/internal/discovery"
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
		queries, podSelectors := workloadQueries(assumed), podQueries(assumed)
		live, err := c.list(ctx, key, members, queries, podSelectors)
		if err != nil && ctx.Err() != nil {
			// All the lists fail when the context ends. The message should not depend on which one noticed first.
			return nil, fmt.Errorf("listing the StatefulSets and pods of %s: %w", key.Name, ctx.Err())
		}
		if err != nil {
			return nil, err
		}
		if queriesCover(queries, podSelectors, live) {
			return live, nil
		}
		assumed = live
	}
	return nil, errors.New("the group's StatefulSets keep changing")
}

// queriesCover reports whether the queries that were sent cover the group as it turned out to be.
func queriesCover(sent []workloadQuery, pods []string, live *group.Snapshot) bool {
	notSent := func(query workloadQuery) bool { return !slices.Contains(sent, query) }
	return len(live.Listed()) == 0 ||
		(slices.Equal(podQueries(live), pods) && !slices.ContainsFunc(workloadQueries(live), notSent))
}

// workloadQuery asks for the workloads of every kind that match a label selector, or for the one that is a zone.
type workloadQuery struct{ selector, zone string }

func workloadQueries(snap *group.Snapshot) []workloadQuery {
	own := workload.LabelsOf(map[string]string{settings.KeyGroup: snap.Name})
	queries := []workloadQuery{{selector: labels.Set(own.Map()).String()}}
	if snap.Ungrouped {
		queries[0] = workloadQuery{zone: snap.Name}
	}
	if selector := snap.Rules().Selector; selector != nil {
		queries = append(queries, workloadQuery{selector: selector.String()})
	}
	for _, z := range snap.Listed() {
		if z.Absence != "" {
			queries = append(queries, workloadQuery{zone: z.Name})
		}
	}
	for _, b := range snap.Budgets {
		if snap.Ungrouped || !own.Selects(b.Selector) {
			queries = append(queries, workloadQuery{selector: labels.Set(b.Selector.Map()).String()})
		}
	}
	return queries
}

// listWorkloads answers a query for one kind.
func (c *Cluster) listWorkloads(
	ctx context.Context, kind discovery.Adapter, namespace string, query workloadQuery,
) (workloads []*workload.Workload, err error) {
	options := metav1.ListOptions{LabelSelector: query.selector}
	if query.zone != "" {
		resource, name := workload.SplitZoneName(query.zone)
		if resource != kind.Resource() {
			return nil, nil
		}
		options.FieldSelector = fields.OneTermEqualSelector("metadata.name", name).String()
	}
	list, err := kind.Source(namespace).List(ctx, options)
	if err != nil {
		return nil, err
	}
	err = meta.EachListItem(list, func(object runtime.Object) error {
		workloads = append(workloads, c.trimmed(ctx, kind, object))
		return nil
	})
	return workloads, err
}

// listStatefulSets answers a query for StatefulSets, perhaps with a request that other groups share.
func (c *Cluster) listStatefulSets(
	ctx context.Context, namespace string, query workloadQuery,
) ([]*workload.Workload, error) {
	if query.zone != "" {
		return c.listWorkloads(ctx, c.Workloads, namespace, query)
	}
	send := func(ctx context.Context, selector string) ([]*workload.Workload, error) {
		return c.listWorkloads(ctx, c.Workloads, namespace, workloadQuery{selector: selector})
	}
	labelsOf := func(w *workload.Workload) labels.Labels { return w.Stored().Labels }
	return c.statefulSetLists.list(ctx, namespace, query.selector, send, labelsOf)
}

// podQueries returns the selectors that cover the pods of every zone.
func podQueries(snap *group.Snapshot) (selectors []string) {
	var numbered []*group.Zone
	for _, z := range snap.Listed() {
		if !z.Unnumbered {
			numbered = append(numbered, z)
		} else if z.PodSelector != nil {
			selectors = append(selectors, z.PodSelector.String())
		}
	}
	if len(numbered) > 0 {
		selectors = append(selectors, podQuery(numbered))
	}
	return selectors
}

// podQuery returns one selector that covers every zone, so that a single list shows all their pods at the same
// moment.
func podQuery(zones []*group.Zone) string {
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
	ctx context.Context, key group.Key, members []ledger.Member, queries []workloadQuery, podSelectors []string,
) (*group.Snapshot, error) {
	// A kind of which the cache has no workload here has none that this group could have counted on.
	others := slices.DeleteFunc(slices.Clone(c.OtherKinds), func(kind discovery.OptionalAdapter) bool {
		return kind.Resource() == c.Workloads.Resource() || len(c.workloadsOf(kind.Resource(), key.Namespace)) == 0
	})
	pods := make([][]*workload.Pod, len(podSelectors))
	workloads := make([][]*workload.Workload, len(queries)*(1+len(others)))
	requests, listing := errgroup.WithContext(ctx)
	for i, query := range queries {
		requests.Go(panics.Catching(func() (err error) {
			if workloads[i], err = c.listStatefulSets(listing, key.Namespace, query); err != nil {
				return fmt.Errorf("listing the StatefulSets of %s: %w", key.Name, err)
			}
			return nil
		}))
		for k, kind := range others {
			requests.Go(panics.Catching(func() error {
				workloads[(k+1)*len(queries)+i] = c.listOtherKind(listing, kind, key.Namespace, query)
				return listing.Err()
			}))
		}
	}
	for i, selector := range podSelectors {
		requests.Go(panics.Catching(func() (err error) {
			if pods[i], err = c.listPods(listing, key.Namespace, selector); err != nil {
				return fmt.Errorf("listing the pods of %s: %w", key.Name, err)
			}
			return nil
		}))
	}
	if err := requests.Wait(); err != nil {
		return nil, err
	}
	return c.Compose(key, slices.Concat(workloads...), slices.Concat(pods...), members...), nil
}

// trimmed converts a workload. If the cache has the same version, it returns that, to save parsing the settings again.
func (c *Cluster) trimmed(ctx context.Context, kind discovery.Adapter, object runtime.Object) *workload.Workload {
	read, _ := meta.Accessor(object) // Every workload has metadata.
	cached := c.Workload(read.GetNamespace(), workload.ZoneName(kind.Resource(), read.GetName()))
	if cached != nil && cached.CountErr == nil && cached.UID == read.GetUID() &&
		cached.ResourceVersion == read.GetResourceVersion() {
		return cached
	}
	return kind.Convert(ctx, object)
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
	live.budgets, live.selected, live.singling = cached.budgets, cached.selected, cached.singling
	live.former = cached.former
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

// listPods returns the pods that a selector matches, perhaps from a request that other groups share.
func (c *Cluster) listPods(ctx context.Context, namespace, selector string) ([]*workload.Pod, error) {
	send := func(ctx context.Context, selector string) ([]*workload.Pod, error) {
		return c.confirmPods(ctx, namespace, selector)
	}
	return c.podLists.list(ctx, namespace, selector, send, func(pod *workload.Pod) labels.Labels { return pod.Labels })
}

// confirmPods lists metadata only, and fetches the pods that the cache does not have at that version.
func (c *Cluster) confirmPods(ctx context.Context, namespace, selector string) ([]*workload.Pod, error) {
	var pods []*workload.Pod
	var changed []string
	err := c.eachListedPod(ctx, namespace, selector, func(listed listedPod) error {
		cached := c.Pod(namespace, listed.name)
		if cached != nil && cached.UID == listed.uid && cached.ResourceVersion == listed.version {
			pods = append(pods, cached)
			return nil
		}
		meta, err := listed.metadata()
		if err == nil && c.mayBeInZone(meta) {
			changed = append(changed, listed.name)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	fetched := make([]*workload.Pod, len(changed))
	requests, ctx := errgroup.WithContext(ctx)
	requests.SetLimit(parallelRequests)
	for i, name := range changed {
		requests.Go(panics.Catching(func() (err error) {
			fetched[i], err = c.GetPod(ctx, namespace, name)
			return err
		}))
	}
	err = requests.Wait()
	return append(pods, slices.DeleteFunc(fetched, func(pod *workload.Pod) bool { return pod == nil })...), err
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

// GetWorkload reads a zone's workload from the API server. It returns nil if that does not exist.
func (c *Cluster) GetWorkload(ctx context.Context, namespace, name string) (*workload.Workload, error) {
	resource, objectName := workload.SplitZoneName(name)
	kind := c.adapterFor(resource)
	if kind == nil {
		return nil, fmt.Errorf("the objects of %s are not read; add the kind to -workloads", resource)
	}
	object, err := kind.Get(ctx, namespace, objectName)
	if err != nil {
		return nil, ignoreNotFound(err)
	}
	w := c.trimmed(ctx, kind, object)
	c.RefreshWorkload(w)
	return c.WithDefaults(w), nil
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
