package simulation

import (
	"context"
	"strconv"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"echelon.dev/echelon/internal/cluster"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/ledgerstore"
	"echelon.dev/echelon/internal/peer"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

// retryInterval is how often a replica tries again after a request to another cluster has failed.
const retryInterval = time.Second

// joinClusters gives the replica's guard the other clusters, as internal/operator does it.
func (proc *process) joinClusters(local *cluster.Cluster, ledgers *ledgerstore.Store) {
	w, g := proc.w, proc.guard
	proc.links, proc.follower = map[*site]*link{}, &ledgerFollower{proc: proc, watches: map[*site]*watch{}}
	for _, to := range w.sitesBesides(proc.site) {
		l := &link{proc: proc, to: to, api: *local}
		l.api.Cache = cluster.NewCache(proc.queue.Add)
		proc.links[to] = l
	}
	clusters := &peer.Clusters{
		Self: proc.site.name, Local: local, Link: func(to, _ string) peer.Link { return proc.links[w.siteNamed(to)] },
	}
	open := func(to string) (func(string) ledgerstore.ConfigMaps, ledgerstore.Permissions) {
		l := proc.links[w.siteNamed(to)]
		api := linkedConfigMaps{configMapClient{proc, l.to}, l}
		return func(string) ledgerstore.ConfigMaps { return api }, local.Permissions
	}
	g.Cluster, g.FirstCluster = clusters, clusters.First
	g.Ledgers = &ledgerstore.Stores{Local: ledgers, Self: proc.site.name, Open: open}
}

// watchClusters adds the watches of the other clusters and of the ledger.
func (proc *process) watchClusters() {
	w := proc.w
	add := func(s *site, resource string, list func() func()) *watch {
		wt := &watch{proc: proc, source: s, resource: s.qualify(resource), list: list}
		proc.watches.shared = append(proc.watches.shared, wt)
		return wt
	}
	proc.watches.reference.source = w.sites[w.referenceHome]
	for _, s := range w.sites {
		proc.follower.watches[s] = add(s, "ledger", func() func() { return proc.follower.list(s) })
		if l := proc.links[s]; l != nil {
			l.watches.sets = add(s, "statefulsets", proc.listerOf(s, nativeSet))
			l.watches.pods = add(s, "pods", proc.podLister(s))
			l.noticeCut()
		}
	}
}

// viewOf returns the replica's cache of a cluster, and the watches that fill it.
func (proc *process) viewOf(s *site) (*cluster.Cache, *watches) {
	if l := proc.links[s]; l != nil {
		return l.api.Cache, &l.watches
	}
	return proc.cache, &proc.watches
}

// link stands in for a replica's connection to another cluster. As the real one does, it refuses requests at once
// after one has failed, until the cluster answers again.
type link struct {
	proc    *process
	to      *site
	api     cluster.Cluster
	watches watches
	// failure is written only by the scheduler.
	failure atomic.Pointer[group.ClusterError]
}

func (l *link) Snapshot(key group.Key, members []ledger.Member) (*group.Snapshot, *group.ClusterError) {
	if failure := l.failure.Load(); failure != nil {
		return nil, failure
	}
	return l.api.Snapshot(key, members...), nil
}

func (l *link) Live(
	ctx context.Context, key group.Key, members []ledger.Member,
) (*group.Snapshot, *group.ClusterError) {
	if failure := l.failure.Load(); failure != nil {
		return nil, failure
	}
	limited, cancel := context.WithTimeout(addressed(ctx, l.to), peer.Timeout)
	defer cancel()
	snap, err := l.api.Live(limited, key, members...)
	if err != nil {
		return nil, l.noteFailure(ctx)
	}
	return snap, nil
}

func (l *link) Mirroring(ref settings.Ref) []*workload.Workload {
	return l.api.Mirroring(namespace, ref)
}

// unreachable has one wording, so that it does not matter which of several requests has failed first.
func (l *link) unreachable() *group.ClusterError {
	return peer.Failure(l.to.name, errReset, peer.Timeout)
}

// noteFailure tells the scheduler that a request has failed, unless its caller gave up first.
func (l *link) noteFailure(caller context.Context) *group.ClusterError {
	if deadline, limited := caller.Deadline(); caller.Err() == nil && (!limited || time.Now().Before(deadline)) {
		l.proc.w.post(message{l.proc, "unreachable", l.to.name, l.fail})
	}
	return l.unreachable()
}

// noticeCut is when a watch breaks, if a partition still lasts.
func (l *link) noticeCut() {
	if l.proc.w.cutBetween(l.proc.site, l.to) != "" {
		l.fail()
	}
}

func (l *link) fail() {
	if l.failure.Load() != nil {
		return
	}
	l.setFailure("cannot reach", l.unreachable())
	l.probe()
}

func (l *link) probe() {
	w := l.proc.w
	l.proc.after(max(0, l.proc.site.cuts[l.to].until.Sub(w.now))+retryInterval+w.moment(), func() {
		if w.cutBetween(l.proc.site, l.to) != "" {
			l.probe()
		} else {
			l.setFailure("reaches", nil)
		}
	})
}

func (l *link) setFailure(what string, failure *group.ClusterError) {
	w := l.proc.w
	w.note(l.proc.name, what, l.to.name)
	l.failure.Store(failure)
	l.proc.queue.Add(w.zones[0].key())
	l.proc.follower.watches[l.to].send(l.proc.follower.list(l.to))
}

// linkedConfigMaps reaches the ledger in another cluster.
type linkedConfigMaps struct {
	configMapClient
	link *link
}

func (c linkedConfigMaps) Get(ctx context.Context, name string, options metav1.GetOptions) (*corev1.ConfigMap, error) {
	if failure := c.link.failure.Load(); failure != nil {
		return nil, failure
	}
	limited, cancel := context.WithTimeout(ctx, peer.Timeout)
	defer cancel()
	object, err := c.configMapClient.Get(limited, name, options)
	if err == nil || apierrors.IsNotFound(err) || ctx.Err() != nil {
		return object, err
	}
	return nil, c.link.noteFailure(ctx)
}

// ledgerFollower stands in for peer.LedgerWatches, for the one group that a scenario has.
type ledgerFollower struct {
	proc    *process
	watches map[*site]*watch
	// asked is the only field that the operator's goroutines use.
	asked atomic.Pointer[ledgerstore.ID]

	followed *site
	// version is the last one that the watch has delivered, and due means that the guard has yet to be told.
	version      string
	due, running bool
}

func (f *ledgerFollower) follow(_ group.Key, id ledgerstore.ID) {
	if last := f.asked.Swap(&id); last != nil && *last == id {
		return
	}
	f.proc.w.post(message{f.proc, "follow", "", func() {
		f.followed = nil
		if id.Cluster != "" {
			f.followed = f.proc.w.siteNamed(id.Cluster)
			f.watches[f.followed].send(f.list(f.followed))
		}
	}})
}

// announceLedger sends a change of a cluster's ledger to the replicas that watch it.
func (w *world) announceLedger(s *site) {
	for _, proc := range w.processes {
		if f := proc.follower; f != nil && f.followed == s {
			f.watches[s].send(f.list(s))
		}
	}
}

func (f *ledgerFollower) list(s *site) func() {
	w, version := f.proc.w, ""
	if stored := w.ledgerIn(s, w.zones[0]); stored.version > 0 {
		version = strconv.Itoa(stored.version)
	}
	return func() {
		if f.followed == s {
			f.version, f.due = version, true
			f.refreshAfter(w.instant())
		}
	}
}

// refreshAfter has the guard read the ledger, one request at a time and until it succeeds.
func (f *ledgerFollower) refreshAfter(wait time.Duration) {
	if f.running || !f.due {
		return
	}
	proc, w := f.proc, f.proc.w
	f.running = true
	proc.after(wait, func() {
		key, version := w.zones[0].key(), f.version
		f.due = false
		go func() {
			err := proc.guard.Refresh(proc.lifetime, key, version)
			w.post(message{proc, "refreshed", "", func() {
				pause := w.instant()
				if err != nil {
					f.due, pause = true, pause+retryInterval
				}
				f.running = false
				f.refreshAfter(pause)
			}})
		}()
	})
}
