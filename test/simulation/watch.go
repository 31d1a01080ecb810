package simulation

import (
	"slices"
	"time"

	"echelon.dev/echelon/internal/cluster"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/timing"
	"echelon.dev/echelon/internal/workload"
	"echelon.dev/echelon/internal/zpdb"
)

// watch carries one resource's changes to one replica, in order and with a lag.
type watch struct {
	proc     *process
	resource string
	// source is the cluster that it reads, if that may be another than the replica's own.
	source *site
	// list takes the present state, and returns what puts that in the cache.
	list func() (replace func())

	events  []func()
	due     bool
	stalled time.Time
	broken  bool // it gets no events until it has listed again
	// behindSince is when the cache was last known to be current. It means nothing while the cache is current.
	behindSince time.Time
}

// watches has groups and nodes only in a scenario with a RolloutGroup, and claims only in one with volumes.
type watches struct {
	sets, pods, reference, leases, groups, nodes, claims *watch
	// others has one for each of the otherKinds, in a scenario that has any of them.
	others []*watch
	// shared has those of the other clusters, and of the ledger in each cluster.
	shared []*watch
}

func (ws watches) of(k kind) *watch {
	if k == nativeSet {
		return ws.sets
	}
	return ws.others[slices.Index(otherKinds, k)]
}

func present(all ...*watch) []*watch {
	return slices.DeleteFunc(all, func(wt *watch) bool { return wt == nil })
}

func (ws watches) all() []*watch {
	own := present(ws.groups, ws.nodes, ws.sets, ws.pods, ws.reference, ws.leases, ws.claims)
	return append(append(own, ws.others...), ws.shared...)
}

// viewFrom returns a time before which the replica has seen every change to workloads, pods and claims.
func (proc *process) viewFrom() time.Time {
	from, ws := proc.w.now, proc.watches
	for _, wt := range append(present(ws.sets, ws.pods, ws.claims), ws.others...) {
		if !wt.current() && wt.behindSince.Before(from) {
			from = wt.behindSince
		}
	}
	return from
}

// watch fills the replica's caches and keeps them informed.
func (proc *process) watch() {
	proc.watches = watches{
		sets:      &watch{proc: proc, resource: "statefulsets", list: proc.listerOf(proc.site, nativeSet)},
		pods:      &watch{proc: proc, resource: "pods", list: proc.podLister(proc.site)},
		reference: &watch{proc: proc, resource: "the reference", list: proc.references.list},
		leases:    &watch{proc: proc, resource: "leases", list: proc.listLeases},
	}
	if proc.w.rolloutGroup {
		proc.watches.groups = &watch{proc: proc, resource: "rolloutgroups", list: proc.listRolloutGroups}
		proc.watches.nodes = &watch{proc: proc, resource: "nodes", list: proc.listNodes}
	}
	if proc.w.volumes {
		proc.watches.claims = &watch{proc: proc, resource: "claims", list: proc.volumes.list}
	}
	if proc.w.mixed() {
		for _, k := range otherKinds {
			wt := &watch{proc: proc, resource: string(k), list: proc.listerOf(proc.site, k)}
			proc.watches.others = append(proc.watches.others, wt)
		}
	}
	if proc.w.spans() {
		proc.watchClusters()
	}
	for _, watch := range proc.watches.all() {
		watch.list()()
	}
	if proc.w.budget != noBudget {
		proc.cache.ReplaceBudgets(namespace, []cluster.StoredBudget{proc.w.storedBudget()})
	}
}

func (w *world) storedBudget() cluster.StoredBudget {
	spec := &zpdb.Spec{
		Selector:       &zpdb.Selector{MatchLabels: map[string]string{"app": "store"}},
		MaxUnavailable: &w.allowance,
	}
	if w.budget == byPartition {
		spec.PodNamePartitionRegex = `zone-.-(.)`
	}
	b, err := zpdb.Parse("store", spec)
	if err != nil {
		panic(err)
	}
	b.GuardsDeletes = w.guardDeletes && w.without != settings.KeyGuardDeletes
	return cluster.StoredBudget{
		Namespace: namespace, Name: b.Name, UID: "budget", Generation: 1, Selector: b.Selector, Budget: b,
	}
}

func (proc *process) listerOf(s *site, k kind) func() func() {
	cache, _ := proc.viewOf(s)
	return func() func() {
		var workloads []*workload.Workload
		for _, z := range proc.w.zones {
			if z.site == s && z.kind == k && !z.set.gone {
				workloads = append(workloads, z.set.trim(proc.skew))
			}
		}
		return func() { cache.ReplaceWorkloadsOf(k.resource().GroupResource(), namespace, workloads) }
	}
}

func (proc *process) podLister(in *site) func() func() {
	cache, _ := proc.viewOf(in)
	return func() func() {
		var pods []*workload.Pod
		for s := range proc.w.slots {
			if s.zone.site == in && s.pod != nil {
				pods = append(pods, s.pod.trim(proc.skew))
			}
		}
		return func() { cache.ReplacePods(namespace, pods) }
	}
}

func (wt *watch) send(event func()) {
	wt.fallBehind()
	if !wt.broken {
		wt.events = append(wt.events, event)
		wt.schedule()
	}
}

func (wt *watch) fallBehind() {
	if wt.current() {
		wt.behindSince = wt.proc.w.now
	}
}

func (wt *watch) schedule() {
	if w := wt.proc.w; !wt.due && len(wt.events) > 0 {
		wt.due = true
		wt.proc.after(max(0, wt.heldUntil().Sub(w.now))+w.moment(), wt.deliver)
	}
}

func (wt *watch) deliver() {
	w, n := wt.proc.w, len(wt.events)
	if w.now.Before(wt.heldUntil()) {
		n = 0
	} else if w.faulty() && w.chance(30) {
		n = min(n, 1)
	}
	for _, event := range wt.events[:n] {
		event()
	}
	wt.events, wt.due = wt.events[n:], false
	wt.schedule()
}

// heldUntil is when neither a lag nor a partition keeps its events back any more.
func (wt *watch) heldUntil() time.Time {
	return timing.Latest(wt.stalled, wt.proc.site.cuts[wt.source].until)
}

func (wt *watch) current() bool { return len(wt.events) == 0 && !wt.broken }

func (wt *watch) lag(d time.Duration) {
	w := wt.proc.w
	wt.stalled = w.now.Add(d)
	w.count(wt.proc.name, "has a watch lag:", wt.resource+" for "+d.Round(time.Millisecond).String())
}

// relist drops the changes of a while, and then replaces the cache.
func (wt *watch) relist(gap time.Duration) {
	w := wt.proc.w
	if wt.broken {
		return
	}
	w.count(wt.proc.name, "has a watch break:", wt.resource+" for "+gap.Round(time.Millisecond).String())
	wt.fallBehind()
	wt.broken, wt.events = true, nil
	wt.proc.after(gap, func() {
		wt.broken, wt.stalled = false, w.now.Add(w.spread(time.Millisecond, 5*time.Second))
		wt.events = []func(){wt.list()}
		wt.schedule()
	})
}
