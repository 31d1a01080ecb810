package cluster

import (
	"maps"
	"slices"

	"echelon.dev/echelon/internal/workload"
)

// This file finds the pods of the unnumbered workloads, which only a selector ties to them.

// selectPods fills in the pods of a workload that was added.
func (idx *Index) selectPods(w, old *workload.Workload, oldPods map[string]*workload.Pod) {
	if w.PodSelector == nil {
		return
	}
	if old != nil && old.PodSelector != nil && old.PodSelector.String() == w.PodSelector.String() {
		idx.podsBySelector[w.Name] = oldPods
		return
	}
	pods := maps.Clone(idx.pods)
	maps.DeleteFunc(pods, func(_ string, pod *workload.Pod) bool { return !w.PodSelector.Matches(pod.Labels) })
	idx.podsBySelector[w.Name] = pods
}

// selecting returns the unnumbered workloads whose selector matches a pod, in name order.
func (idx *Index) selecting(pod *workload.Pod) (workloads []*workload.Workload) {
	for name := range idx.podsBySelector {
		if w := idx.workloads[name]; w.PodSelector.Matches(pod.Labels) {
			workloads = append(workloads, w)
		}
	}
	slices.SortFunc(workloads, byWorkloadName)
	return workloads
}

// Selecting returns the unnumbered workload that a pod counts in under a budget, or nil. A selector may also match
// the pods of a StatefulSet. If that has a budget or a RolloutGroup of its own, it decides on them.
func (c *Cache) Selecting(pod *workload.Pod) *workload.Workload {
	c.mu.RLock()
	defer c.mu.RUnlock()
	idx := c.read(pod.Namespace)
	owner := idx.owners[pod.Owner]
	if pod.Finished() || (owner != nil && (idx.hasBudget(owner) || idx.rolloutGroups[owner.Group] != nil)) {
		return nil
	}
	for _, w := range idx.selecting(pod) {
		if idx.hasBudget(w) {
			return w
		}
	}
	return nil
}

func (idx *Index) hasBudget(w *workload.Workload) bool {
	budgets := map[string]bool{}
	idx.match(w.Labels, budgets)
	return len(budgets) > 0
}
