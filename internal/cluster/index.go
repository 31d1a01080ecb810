// Package cluster reads and writes the objects that groups are made of. It holds the cache, the live reads that confirm
// the cache against the API server, and the writes.
package cluster

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/rolloutgroup"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
	"echelon.dev/echelon/internal/zpdb"
)

// Index holds one namespace's objects. It is indexed so that the cost of a group's snapshot depends only on the size
// of that group.
type Index struct {
	workloads map[string]*workload.Workload
	owners    map[types.UID]*workload.Workload
	groups    buckets[group.Key]
	labels    buckets[workload.Label]
	mirrors   buckets[settings.Ref]
	kinds     buckets[schema.GroupResource]
	// contested holds the workloads that several groups claim, under each of those.
	contested buckets[string]

	rolloutGroups rolloutgroup.Groups

	pods map[string]*workload.Pod
	// numbered holds the kinds, of present and former workloads, that name their pods after themselves.
	numbered []schema.GroupResource
	// podsByWorkload holds the pods by the object that their name points to.
	podsByWorkload map[string]*siblings
	// podsBySelector holds the pods of each unnumbered workload that has a selector, by their names.
	podsBySelector map[string]map[string]*workload.Pod

	former map[string]formerWorkload
	pruned time.Time

	budgets  map[string]StoredBudget
	selected buckets[workload.Label] // Each budget is under one label of its selector.
	// singling holds the budgets whose selectors can tell apart two pods that are Like each other.
	singling map[string]bool
}

// buckets holds sets of names.
type buckets[K comparable] map[K]map[string]struct{}

func (b buckets[K]) add(key K, name string) {
	if b[key] == nil {
		b[key] = map[string]struct{}{}
	}
	b[key][name] = struct{}{}
}

func (b buckets[K]) remove(key K, name string) {
	delete(b[key], name)
	if len(b[key]) == 0 {
		delete(b, key)
	}
}

// NewIndex makes an empty Index.
func NewIndex() *Index {
	return &Index{
		workloads:      map[string]*workload.Workload{},
		owners:         map[types.UID]*workload.Workload{},
		groups:         buckets[group.Key]{},
		labels:         buckets[workload.Label]{},
		mirrors:        buckets[settings.Ref]{},
		kinds:          buckets[schema.GroupResource]{},
		numbered:       []schema.GroupResource{workload.StatefulSets},
		podsBySelector: map[string]map[string]*workload.Pod{},
		contested:      buckets[string]{},
		rolloutGroups:  rolloutgroup.Groups{},
		pods:           map[string]*workload.Pod{},
		podsByWorkload: map[string]*siblings{},
		singling:       map[string]bool{},
		former:         map[string]formerWorkload{},
		budgets:        map[string]StoredBudget{},
		selected:       buckets[workload.Label]{},
	}
}

// PutWorkload adds or replaces a StatefulSet, with what its RolloutGroup gives it.
func (idx *Index) PutWorkload(w *workload.Workload) {
	w = idx.rolloutGroups.Apply(w)
	old, oldPods := idx.workloads[w.Name], idx.podsBySelector[w.Name]
	if old != nil && group.KeyOf(old) != group.KeyOf(w) {
		idx.remember(old, false)
	}
	idx.removeWorkload(w.Name)
	idx.workloads[w.Name], idx.owners[w.UID] = w, w
	idx.kinds.add(w.Resource(), w.Name)
	idx.noteKind(w)
	idx.selectPods(w, old, oldPods)
	idx.editBuckets(w, buckets[group.Key].add, buckets[workload.Label].add, buckets[settings.Ref].add)
	for _, name := range w.ClaimedBy {
		idx.contested.add(name, w.Name)
	}
}

func (idx *Index) removeWorkload(name string) {
	if w := idx.workloads[name]; w != nil {
		delete(idx.workloads, name)
		delete(idx.owners, w.UID)
		delete(idx.podsBySelector, name)
		idx.kinds.remove(w.Resource(), name)
		idx.editBuckets(w, buckets[group.Key].remove, buckets[workload.Label].remove, buckets[settings.Ref].remove)
		for _, claimant := range w.ClaimedBy {
			idx.contested.remove(claimant, name)
		}
	}
}

type bucketEdit[K comparable] func(buckets[K], K, string)

func (idx *Index) editBuckets(
	w *workload.Workload, byGroup bucketEdit[group.Key], byLabel bucketEdit[workload.Label],
	byRef bucketEdit[settings.Ref],
) {
	byGroup(idx.groups, group.KeyOf(w), w.Name)
	for _, label := range w.Labels {
		byLabel(idx.labels, label, w.Name)
	}
	if !w.Mirror.IsZero() {
		byRef(idx.mirrors, w.Mirror.Canonical(), w.Name)
	}
}

// PutPod adds or replaces a pod.
func (idx *Index) PutPod(pod *workload.Pod) { idx.replacePod(pod.Name, pod) }

func (idx *Index) removePod(name string) { idx.replacePod(name, nil) }

// replacePod stores the pod of that name, or removes it for nil.
func (idx *Index) replacePod(name string, pod *workload.Pod) {
	old, object := idx.pods[name], workload.NameOf(name)
	delete(idx.pods, name)
	for _, selected := range idx.podsBySelector {
		delete(selected, name)
	}
	if pod != nil {
		idx.addPod(pod)
	}
	named := idx.siblingsNamed(object)
	named.replace(old, pod)
	if len(named.pods) > 0 {
		idx.podsByWorkload[object] = named
	} else {
		delete(idx.podsByWorkload, object)
	}
}

func (idx *Index) addPod(pod *workload.Pod) {
	idx.pods[pod.Name] = pod
	for _, w := range idx.selecting(pod) {
		idx.podsBySelector[w.Name][pod.Name] = pod
	}
}

// SetPods replaces every pod.
func (idx *Index) SetPods(pods []*workload.Pod) {
	idx.pods, idx.podsByWorkload = make(map[string]*workload.Pod, len(pods)), map[string]*siblings{}
	named := map[string][]*workload.Pod{}
	for _, selected := range idx.podsBySelector {
		clear(selected)
	}
	for _, pod := range pods {
		if idx.pods[pod.Name] != nil {
			continue // Two of the lists that the pods come from have it.
		}
		idx.addPod(pod)
		if isSibling(pod) {
			named[workload.NameOf(pod.Name)] = append(named[workload.NameOf(pod.Name)], pod)
		}
	}
	for object, pods := range named {
		idx.podsByWorkload[object] = siblingsOf(pods)
	}
}

// PutBudget adds or replaces a budget.
func (idx *Index) PutBudget(b StoredBudget) {
	idx.removeBudget(b.Name)
	idx.budgets[b.Name] = b
	idx.selected.add(b.indexLabel(), b.Name)
	if slices.ContainsFunc(b.Selector, workload.NamesOnePod) {
		idx.singling[b.Name] = true
	}
}

func (idx *Index) removeBudget(name string) {
	if b, known := idx.budgets[name]; known {
		delete(idx.budgets, name)
		delete(idx.singling, name)
		idx.selected.remove(b.indexLabel(), name)
	}
}

// Keys returns the key of every group.
func (idx *Index) Keys() []group.Key { return slices.Collect(maps.Keys(idx.groups)) }

// Snapshot returns a group without its ledgers. members are the zones that its ledger lists.
func (idx *Index) Snapshot(key group.Key, members ...ledger.Member) *group.Snapshot {
	snap := &group.Snapshot{Key: key}
	if !key.Ungrouped {
		snap.RolloutGroup = idx.rolloutGroups[key.Name]
		for _, name := range slices.Sorted(maps.Keys(idx.contested[key.Name])) {
			snap.Contested = append(snap.Contested, idx.workloads[name])
		}
	}
	matched := map[string]bool{}
	for name := range idx.groups[key] {
		z := idx.zone(name)
		snap.Zones = append(snap.Zones, z)
		if len(idx.budgets) > 0 {
			idx.match(z.Labels, matched)
			for _, pod := range idx.examplesOf(z) {
				idx.match(pod.Labels, matched)
			}
		}
	}
	for _, m := range members {
		if m.IsLocal() && !m.Outside && !m.Forgotten && idx.workloads[m.Zone()] == nil {
			idx.match(m.Labels, matched)
		}
	}
	group.SortZones(snap.Zones)
	snap.Sharers = idx.sharersOf(snap.Zones)
	outside := map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(matched)) {
		b := idx.budgets[name]
		if b.Err != nil {
			snap.Invalid = append(snap.Invalid, zpdb.Invalid{Name: name, Err: b.Err})
		}
		if b.Budget == nil {
			continue
		}
		snap.Budgets = append(snap.Budgets, b.Budget)
		for _, w := range idx.selectWorkloads(b.Selector) {
			if group.KeyOf(w) != key && !outside[w.Name] {
				outside[w.Name] = true
				snap.Outside = append(snap.Outside, idx.zone(w.Name))
			}
		}
	}
	idx.addAbsent(snap, members)
	addAbsentSharers(snap)
	group.SortZones(snap.Outside)
	return snap
}

func (idx *Index) zone(name string) *group.Zone {
	z := &group.Zone{Workload: idx.workloads[name], Pods: idx.podsNamedAfter(name)}
	if former, known := idx.former[name]; known && group.KeyOf(former.Workload) != z.Key() {
		z.Former = group.KeyOf(former.Workload)
	}
	if z.Unnumbered {
		z.Pods = workload.NumberPods(slices.Collect(maps.Values(idx.podsBySelector[name])))
		return z
	}
	unowned := func(pod *workload.Pod) bool { return pod.Owner != z.UID }
	if slices.ContainsFunc(idx.siblingsIn(name).examples(), unowned) && slices.ContainsFunc(z.Pods, unowned) {
		z.Unowned = slices.DeleteFunc(slices.Clone(z.Pods), func(pod *workload.Pod) bool { return !unowned(pod) })
		z.Pods = slices.DeleteFunc(slices.Clone(z.Pods), unowned)
	}
	return z
}

// examplesOf returns pods that, taken together, are selected by the same budgets as the zone's.
func (idx *Index) examplesOf(z *group.Zone) []*workload.Pod {
	if named := idx.siblingsIn(z.Name); !z.Unnumbered && len(named.pods) == len(z.Pods) && len(idx.singling) == 0 {
		return named.examples()
	}
	return z.Pods
}

// match adds to matched the names of the budgets that select an object with these labels.
func (idx *Index) match(labels workload.Labels, matched map[string]bool) {
	for name := range idx.selected[workload.Label{}] {
		matched[name] = true
	}
	for _, label := range labels {
		for name := range idx.selected[label] {
			if !matched[name] && idx.budgets[name].Selector.Selects(labels) {
				matched[name] = true
			}
		}
	}
}

func (idx *Index) selectWorkloads(selector workload.Labels) (workloads []*workload.Workload) {
	if len(selector) == 0 {
		return slices.Collect(maps.Values(idx.workloads))
	}
	rarest := slices.MinFunc(selector, func(a, b workload.Label) int {
		return cmp.Compare(len(idx.labels[a]), len(idx.labels[b]))
	})
	for name := range idx.labels[rarest] {
		if selector.Selects(idx.workloads[name].Labels) {
			workloads = append(workloads, idx.workloads[name])
		}
	}
	return workloads
}

// affectedByPod returns the groups that have to know when a pod changes.
func (idx *Index) affectedByPod(pod *workload.Pod) (keys []group.Key) {
	for _, zone := range idx.zonesNaming(pod.Name) {
		keys = slices.Concat(keys, idx.affectedByWorkload(idx.workloads[zone]),
			idx.affectedByWorkload(idx.former[zone].Workload))
	}
	for _, w := range idx.selecting(pod) {
		keys = append(keys, idx.affectedByWorkload(w)...)
	}
	return keys
}

// affectedByWorkload returns the groups that have to know when a StatefulSet changes.
func (idx *Index) affectedByWorkload(w *workload.Workload) []group.Key {
	if w == nil {
		return nil
	}
	keys := []group.Key{group.KeyOf(w)}
	for _, name := range w.ClaimedBy {
		keys = append(keys, group.KeyIn(w, name))
	}
	if w.Shares() {
		keys = append(keys, groupsSharingReference(idx, w)...)
	}
	return idx.appendBudgetPeers(keys, w.Labels, group.KeyOf(w))
}

// appendBudgetPeers appends the groups, other than own, that are under a budget that selects these labels.
func (idx *Index) appendBudgetPeers(keys []group.Key, labels workload.Labels, own group.Key) []group.Key {
	matched := map[string]bool{}
	idx.match(labels, matched)
	for name := range matched {
		for _, peer := range idx.selectWorkloads(idx.budgets[name].Selector) {
			if group.KeyOf(peer) != own {
				keys = append(keys, group.KeyOf(peer))
			}
		}
	}
	return keys
}

func (idx *Index) mirroring(ref settings.Ref) (workloads []*workload.Workload) {
	for name := range idx.mirrors[ref.Canonical()] {
		workloads = append(workloads, idx.workloads[name])
	}
	return workloads
}

func byWorkloadName(a, b *workload.Workload) int { return cmp.Compare(a.Name, b.Name) }

func (idx *Index) sharersOf(zones []*group.Zone) (sharers map[settings.Ref][]*workload.Workload) {
	for _, z := range zones {
		if !z.Shares() {
			continue
		}
		if sharers == nil {
			sharers = map[settings.Ref][]*workload.Workload{}
		}
		workloads := slices.DeleteFunc(idx.mirroring(z.Mirror), func(w *workload.Workload) bool { return !w.Shares() })
		slices.SortFunc(workloads, byWorkloadName)
		sharers[z.Mirror.Canonical()] = workloads
	}
	return sharers
}
