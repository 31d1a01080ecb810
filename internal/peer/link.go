package peer

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"echelon.dev/echelon/internal/cluster"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

// retryEvery is how often a cluster is tried again after a request to it has failed.
const retryEvery = time.Second

type linkID struct {
	cluster string
	// theirs is the namespace there that stands for ours.
	ours, theirs string
}

// link watches one namespace of another cluster. After a request has failed, it refuses further ones at once until a
// probe in the background succeeds, so that decisions do not queue up behind a cluster that hangs.
type link struct {
	linkID

	api     cluster.Cluster
	changed func(group.Key)
	usedAt  time.Time // guarded by the mutex of Peers
	// settled is closed once the watches have filled the cache, or have failed to.
	settled chan struct{}
	failed  chan struct{}

	mu sync.Mutex
	// users holds the groups that have read through the link.
	users                        map[group.Key]bool
	watchFailure, requestFailure *group.ClusterError
}

func newLink(id linkID, clients cluster.Cluster, changed func(group.Key)) *link {
	l := &link{
		linkID: id, api: clients, changed: changed, users: map[group.Key]bool{},
		settled: make(chan struct{}), failed: make(chan struct{}, 1),
		watchFailure: Failure(id.cluster, cluster.ErrNotRead, Timeout),
	}
	l.api.Cache = cluster.NewCache(func(key group.Key) {
		key.Namespace = id.ours
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.users[key] {
			changed(key)
		}
	})
	return l
}

// run returns when the context ends, or when drop reports that nothing uses the link any more.
func (l *link) run(ctx context.Context, kinds cluster.Kinds, drop func() bool) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	settle := sync.OnceFunc(func() { close(l.settled) })
	go l.api.WatchZones(ctx, l.theirs, kinds, func(err error) {
		l.setFailure(&l.watchFailure, err)
		if !errors.Is(err, cluster.ErrNotRead) {
			settle()
		}
	})
	if err := l.probe(ctx); err != nil { // A watch of a cluster that hangs would not fail for a long time.
		l.setFailure(&l.requestFailure, err)
	}
	for ctx.Err() == nil && !drop() {
		if l.failure(&l.requestFailure) == nil {
			kube.Sleep(ctx, time.Minute, l.failed)
			continue
		}
		kube.Sleep(ctx, retryEvery, nil)
		l.setFailure(&l.requestFailure, l.probe(ctx))
	}
}

// probe sends the smallest requests that need what a decision needs.
func (l *link) probe(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	_, err := l.api.Workloads.Source(l.theirs).List(ctx, metav1.ListOptions{Limit: 1})
	if err == nil {
		_, err = l.api.Core.Pods(l.theirs).List(ctx, metav1.ListOptions{Limit: 1})
	}
	return err
}

func (l *link) failure(which **group.ClusterError) *group.ClusterError {
	l.mu.Lock()
	defer l.mu.Unlock()
	return *which
}

// setFailure records an error, or its end for nil. While a failure of one sort lasts, its first wording is kept.
func (l *link) setFailure(which **group.ClusterError, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var next *group.ClusterError
	if err != nil {
		next = new(*Failure(l.cluster, err, Timeout))
		next.Since = time.Now().UTC().Truncate(time.Second)
	}
	if last := *which; last == next || (last != nil && next != nil && last.Code == next.Code) {
		return
	}
	*which = next
	select {
	case l.failed <- struct{}{}:
	default:
	}
	for key := range l.users {
		l.changed(key)
	}
}

// use returns the key that a group has in the other cluster, and why the cache may be out of date.
func (l *link) use(key group.Key) (group.Key, *group.ClusterError) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.users[key] = true
	key.Namespace = l.theirs
	return key, cmp.Or(l.requestFailure, l.watchFailure)
}

func (l *link) Snapshot(key group.Key, members []ledger.Member) (*group.Snapshot, *group.ClusterError) {
	theirs, failure := l.use(key)
	if failure != nil {
		return nil, failure
	}
	return l.api.Snapshot(theirs, members...), nil
}

func (l *link) Live(
	ctx context.Context, key group.Key, members []ledger.Member,
) (*group.Snapshot, *group.ClusterError) {
	limited, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	if l.failure(&l.requestFailure) == nil {
		kube.Sleep(limited, Timeout, l.settled)
	}
	theirs, failure := l.use(key)
	if failure != nil {
		return nil, failure
	}
	snap, err := l.api.Live(limited, theirs, members...)
	if err != nil {
		return nil, l.noteFailure(ctx, err)
	}
	return snap, nil
}

// noteFailure records that a request has failed, unless its caller gave up first.
func (l *link) noteFailure(caller context.Context, err error) *group.ClusterError {
	if caller.Err() != nil {
		return group.NewClusterError(l.cluster, reason.ClusterUnreachable, "has not answered in the time that was left")
	}
	l.setFailure(&l.requestFailure, err)
	return cmp.Or(l.failure(&l.requestFailure), Failure(l.cluster, err, Timeout))
}

func (l *link) Mirroring(ref settings.Ref) []*workload.Workload {
	return l.api.Mirroring(l.theirs, ref)
}
