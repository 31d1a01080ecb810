package cluster

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

// ClustersOf returns the list of clusters that a group has here, or "". If its zones differ, it returns the list of the
// first that has one. A group without a workload keeps the list that it had, since its pods may still be running.
func (c *Cache) ClustersOf(key group.Key) (list settings.Clusters) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	idx, first := c.read(key.Namespace), ""
	consider := func(w *workload.Workload) {
		if w.Clusters != "" && (first == "" || w.Name < first) {
			list, first = w.Clusters, w.Name
		}
	}
	for name := range idx.groups[key] {
		consider(idx.workloads[name])
	}
	if len(idx.groups[key]) > 0 {
		return list
	}
	for _, former := range idx.former {
		if group.KeyOf(former.Workload) == key {
			consider(former.Workload)
		}
	}
	if g := idx.rolloutGroups[key.Name]; list == "" && g != nil && !key.Ungrouped {
		return settings.Parse(nil, g.Defaults.Annotations).Clusters
	}
	return list
}

// ErrNotRead means that a watch has yet to deliver its first list.
var ErrNotRead = errors.New("it has not been read yet")

// WatchZones fills the cache with what another cluster has to know of a namespace, until the context ends. It tells
// state why the cache may be out of date whenever that changes, or nil if it is not.
func (c *Cluster) WatchZones(ctx context.Context, namespace string, kinds Kinds, state func(error)) {
	type watch func(synced func(), broken func(error))
	watches := []watch{
		func(synced func(), broken func(error)) { c.watchWorkloads(ctx, namespace, synced, broken) },
		func(synced func(), broken func(error)) { c.watchPods(ctx, namespace, synced, broken) },
		func(synced func(), _ func(error)) { c.watchRolloutGroups(ctx, namespace, kinds, func() {}, synced) },
	}
	for _, kind := range c.OtherKinds {
		watches = append(watches, func(synced func(), _ func(error)) { c.watchOtherKind(ctx, kind, namespace, synced) })
	}
	var running sync.WaitGroup
	var mu sync.Mutex
	errs := slices.Repeat([]error{ErrNotRead}, len(watches))
	for i, run := range watches {
		set := func(err error) {
			mu.Lock()
			defer mu.Unlock()
			errs[i] = err
			failures := slices.DeleteFunc(slices.Clone(errs), func(err error) bool { return errors.Is(err, ErrNotRead) })
			state(cmp.Or(cmp.Or(failures...), cmp.Or(errs...)))
		}
		running.Go(func() { run(func() { set(nil) }, set) })
	}
	running.Wait()
}
