package cluster

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

// Cache holds the objects of every watched namespace, trimmed to the fields that Echelon uses, and reports which
// groups a change affects. A scope is the namespace that a watch covers, or "" for all namespaces.
type Cache struct {
	changed func(group.Key)

	mu         sync.RWMutex
	namespaces map[string]*Index
	// The errors are kept by scope.
	budgetsErr, rolloutGroupsErr map[string]error
	// nodes is empty until a group has a topologyKey.
	nodes   map[string]workload.Labels
	relists int

	// These hold the live lists that are under way. Each has its own lock.
	statefulSetLists sharedLists[*workload.Workload]
	podLists         sharedLists[*workload.Pod]
}

// NewCache makes an empty Cache, which calls changed for each group that a change affects. That function must not
// block or call the Cache.
func NewCache(changed func(group.Key)) *Cache {
	return &Cache{
		changed: changed, namespaces: map[string]*Index{}, nodes: map[string]workload.Labels{},
		budgetsErr: map[string]error{}, rolloutGroupsErr: map[string]error{},
	}
}

var emptyIndex = NewIndex()

func (c *Cache) read(namespace string) *Index {
	return cmp.Or(c.namespaces[namespace], emptyIndex)
}

func (c *Cache) edit(namespace string, edit func(*Index) []group.Key) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.editLocked(namespace, edit)
}

func (c *Cache) editLocked(namespace string, edit func(*Index) []group.Key) {
	idx := c.namespaces[namespace]
	if idx == nil {
		idx = NewIndex()
		c.namespaces[namespace] = idx
	}
	for _, key := range edit(idx) {
		c.changed(key)
	}
	if len(idx.workloads)+len(idx.pods)+len(idx.budgets)+len(idx.rolloutGroups) == 0 {
		delete(c.namespaces, namespace)
	}
}

// replace splits a complete list by namespace, and calls fill for each namespace of the scope. It then reports the
// namespace's groups as changed, both those from before and those from after.
func replace[T any](c *Cache, scope string, all []T, namespaceOf func(T) string, fill func(*Index, []T)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	parts := map[string][]T{}
	for namespace := range c.namespaces {
		if scope == "" || scope == namespace {
			parts[namespace] = nil
		}
	}
	for _, object := range all {
		parts[namespaceOf(object)] = append(parts[namespaceOf(object)], object)
	}
	for namespace, part := range parts {
		c.editLocked(namespace, func(idx *Index) []group.Key {
			before := idx.Keys()
			fill(idx, part)
			return append(before, idx.Keys()...)
		})
	}
}

// PutWorkload stores a StatefulSet from a watch event, unless Echelon's own write has already stored a newer version.
func (c *Cache) PutWorkload(w *workload.Workload) {
	c.edit(w.Namespace, func(idx *Index) []group.Key { return putWorkload(idx, w) })
}

// RefreshWorkload stores a StatefulSet from the response to a request, unless the cache has since seen it deleted.
func (c *Cache) RefreshWorkload(w *workload.Workload) {
	c.edit(w.Namespace, func(idx *Index) []group.Key {
		if idx.owners[w.UID] == nil {
			return nil
		}
		return putWorkload(idx, w)
	})
}

func putWorkload(idx *Index, w *workload.Workload) []group.Key {
	old := idx.workloads[w.Name]
	if old != nil && old.UID == w.UID && !kube.Newer(w.ResourceVersion, old.ResourceVersion) {
		// The same version may turn out to have a /scale that can be read, or that cannot.
		if w.ResourceVersion != old.ResourceVersion || fmt.Sprint(w.CountErr) == fmt.Sprint(old.CountErr) {
			return nil
		}
	}
	keys := idx.affectedByWorkload(old)
	idx.PutWorkload(w)
	w = idx.workloads[w.Name]
	if old != nil && (old.Mirror != w.Mirror || old.Leader != w.Leader) {
		keys = append(keys, groupsMirroring(idx, w.AsReference())...) // The change may have ended a loop.
	}
	if old != nil && old.Mirror != w.Mirror {
		keys = append(keys, groupsSharingReference(idx, old)...)
	}
	return slices.Concat(keys, idx.affectedByWorkload(w), idx.affectedByWorkload(idx.former[w.Name].Workload))
}

// groupsSharingReference returns the groups that mirror the same reference as a StatefulSet. They have to compute the
// reference's status again when that StatefulSet stops mirroring it, or changes while it has a share.
func groupsSharingReference(idx *Index, w *workload.Workload) []group.Key {
	return groupsMirroring(idx, w.Mirror)
}

func groupsMirroring(idx *Index, ref settings.Ref) (keys []group.Key) {
	for _, other := range idx.mirroring(ref) {
		keys = append(keys, group.KeyOf(other))
	}
	return keys
}

// RemoveWorkload removes a StatefulSet after a watch event.
func (c *Cache) RemoveWorkload(w *workload.Workload) {
	c.edit(w.Namespace, func(idx *Index) []group.Key {
		w := idx.rolloutGroups.Apply(w)
		if last := idx.workloads[w.Name]; last != nil && w.CountErr != nil {
			w = last // The /scale of an object that is gone cannot be read.
		}
		keys := append(idx.affectedByWorkload(idx.workloads[w.Name]), groupsSharingReference(idx, w)...)
		idx.removeWorkload(w.Name)
		idx.remember(w, true)
		return keys
	})
}

// ReplaceWorkloads replaces the StatefulSets of a scope with a complete list.
func (c *Cache) ReplaceWorkloads(scope string, all []*workload.Workload) {
	c.ReplaceWorkloadsOf(workload.StatefulSets, scope, all)
}

// ReplaceWorkloadsOf replaces the workloads of one kind in a scope with a complete list.
func (c *Cache) ReplaceWorkloadsOf(resource schema.GroupResource, scope string, all []*workload.Workload) {
	if len(all) == 0 && resource != workload.StatefulSets && len(c.workloadsOf(resource, scope)) == 0 {
		return // A kind that stays absent wakes no group.
	}
	replace(c, scope, all, func(w *workload.Workload) string { return w.Namespace },
		func(idx *Index, workloads []*workload.Workload) {
			c.relists++
			gone := maps.Clone(idx.workloads)
			maps.DeleteFunc(gone, func(_ string, w *workload.Workload) bool { return w.Resource() != resource })
			for _, w := range workloads {
				delete(gone, w.Name)
				idx.PutWorkload(w)
			}
			for name, w := range gone {
				idx.removeWorkload(name)
				idx.remember(w, false)
			}
		})
}

// PutPod stores a pod from a watch event.
func (c *Cache) PutPod(pod *workload.Pod) {
	c.edit(pod.Namespace, func(idx *Index) []group.Key { return putPod(idx, pod) })
}

// RefreshPod updates a pod with what a request has shown, unless the cache has since seen the pod deleted.
func (c *Cache) RefreshPod(namespace, name string, uid types.UID, refresh func(workload.Pod) *workload.Pod) {
	c.edit(namespace, func(idx *Index) []group.Key {
		if old := idx.pods[name]; old != nil && old.UID == uid {
			return putPod(idx, refresh(*old))
		}
		return nil
	})
}

func putPod(idx *Index, pod *workload.Pod) []group.Key {
	if old := idx.pods[pod.Name]; old != nil && old.UID == pod.UID {
		if kube.Newer(old.ResourceVersion, pod.ResourceVersion) {
			return nil
		}
		pod.Terminating = pod.Terminating || old.Terminating
	}
	var keys []group.Key
	if old := idx.pods[pod.Name]; old != nil && !slices.Equal(old.Labels, pod.Labels) {
		keys = idx.affectedByPod(old)
	}
	idx.PutPod(pod)
	return append(keys, idx.affectedByPod(pod)...)
}

// RemovePod removes a pod after a watch event.
func (c *Cache) RemovePod(pod *workload.Pod) {
	c.edit(pod.Namespace, func(idx *Index) []group.Key {
		old := idx.pods[pod.Name]
		if old == nil {
			return nil
		}
		idx.removePod(pod.Name)
		return idx.affectedByPod(old)
	})
}

// ReplacePods replaces the pods of a scope with a complete list.
func (c *Cache) ReplacePods(scope string, all []*workload.Pod) {
	replace(c, scope, all, func(pod *workload.Pod) string { return pod.Namespace },
		func(idx *Index, pods []*workload.Pod) {
			c.relists++
			idx.SetPods(pods)
		})
}

// WakeNodes reports every group that has a pod on one of the nodes as changed.
func (c *Cache) WakeNodes(names []string) {
	nodes := sets.New(names...)
	c.mu.RLock()
	defer c.mu.RUnlock()
	for _, idx := range c.namespaces {
		for _, pod := range idx.pods {
			if !nodes.Has(pod.Node) {
				continue
			}
			for _, key := range idx.affectedByPod(pod) {
				c.changed(key)
			}
		}
	}
}

// Snapshot returns a group as the cache has it, without its ledgers. members are the zones that its ledger lists.
func (c *Cache) Snapshot(key group.Key, members ...ledger.Member) *group.Snapshot {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.complete(c.read(key.Namespace).Snapshot(key, members...))
}

// complete adds to a snapshot what the cache knows beyond one namespace. The caller must hold the mutex.
func (c *Cache) complete(snap *group.Snapshot) *group.Snapshot {
	snap.BudgetsErr = c.budgetsErrFor(snap.Namespace)
	snap.RolloutGroupsErr = cmp.Or(c.rolloutGroupsErr[snap.Namespace], c.rolloutGroupsErr[""])
	snap.NodeZones, snap.Loops = c.nodeZones(snap), c.read(snap.Namespace).LoopsIn(snap)
	return snap
}

// setErr records why a kind cannot be read in a scope.
func (c *Cache) setErr(byScope map[string]error, scope string, err error) {
	c.mu.Lock()
	before := byScope[scope]
	byScope[scope] = err
	c.mu.Unlock()
	if (before == nil) != (err == nil) {
		for _, key := range c.Keys() {
			c.changed(key)
		}
	}
}

// Keys returns the key of every group.
func (c *Cache) Keys() (keys []group.Key) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for _, idx := range c.namespaces {
		keys = append(keys, idx.Keys()...)
	}
	return keys
}

// Workload returns a StatefulSet, or nil.
func (c *Cache) Workload(namespace, name string) *workload.Workload {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.read(namespace).workloads[name]
}

// WorkloadsIn returns the StatefulSets of a namespace, in name order.
func (c *Cache) WorkloadsIn(namespace string) []*workload.Workload {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.SortedFunc(maps.Values(c.read(namespace).workloads), byWorkloadName)
}

// Mirroring returns the StatefulSets of a scope that mirror a reference.
func (c *Cache) Mirroring(scope string, ref settings.Ref) (workloads []*workload.Workload) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if scope != "" {
		return c.read(scope).mirroring(ref)
	}
	for _, idx := range c.namespaces {
		workloads = append(workloads, idx.mirroring(ref)...)
	}
	return workloads
}

// Relists returns how often the cache was refilled from a complete list. Each time, it may have missed changes.
func (c *Cache) Relists() int {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.relists
}
