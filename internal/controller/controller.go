// Package controller turns the planners' steps into writes. Each group has one reconcile at a time, on a goroutine of
// its own. Work that waits for a pod runs in the background, and queues the group again when it ends.
package controller

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/guard"
	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/ledgerstore"
	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/rolloutgroup"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/status"
	"echelon.dev/echelon/internal/workload"
)

// Cluster reads StatefulSets and pods from the cache, and makes the writes that take no pod down.
type Cluster interface {
	Keys() []group.Key
	Pod(namespace, name string) *workload.Pod
	RolloutGroups() []*rolloutgroup.Group
	Relists() int
	TrackAbsentZones(absent []*group.Zone)
	Mirroring(scope string, ref settings.Ref) []*workload.Workload
	GetWorkload(ctx context.Context, namespace, name string) (*workload.Workload, error)

	SetOrdinals(ctx context.Context, planned *workload.Workload, next workload.Ordinals, dryRun bool) error
	WriteLastDownscale(ctx context.Context, w *workload.Workload, at time.Time) error
	WriteMarker(ctx context.Context, w *workload.Workload, marker workload.Marker) error
	WriteDesired(ctx context.Context, w *workload.Workload, replicas int) error
	RemoveDesired(ctx context.Context, w *workload.Workload) error
	WriteStatus(ctx context.Context, g *rolloutgroup.Group, status rolloutgroup.Status) error
	WayFrom(ctx context.Context, w *workload.Workload, revision string) (ledger.Way, error)
	AdvanceRevision(ctx context.Context, w *workload.Workload) error
	MayWriteReadyTime(ctx context.Context, namespace string) bool
	WriteReadyTime(ctx context.Context, pod *workload.Pod, at time.Time) error
}

// References reads the objects whose replica counts the zones mirror, and writes their status.
type References interface {
	Follow(key group.Key, refs []settings.Ref)
	Read(namespace string, ref settings.Ref) group.Reading
	Confirm(ctx context.Context, namespace string, ref settings.Ref) group.Reading
	Namespaced(namespace string, ref settings.Ref) bool
	WriteBack(namespace string, ref settings.Ref, replicas int, wanted bool)
}

// Options are what a Controller needs.
type Options struct {
	Queue      Queue
	Cluster    Cluster
	References References
	// Volumes and Copies are optional. Without them no claim grows, and no workload is recreated.
	Volumes  Volumes
	Copies   Copies
	Calls    podcall.Engine
	Guard    *guard.Guard
	Reporter *status.Reporter
	Metrics  *Metrics
	Log      *slog.Logger
	// CountVerdict counts a budget's verdict on a restart in the metrics.
	CountVerdict func(budget.Verdict)
	// FollowLedger has a group queued whenever another cluster changes its ledger. An ID without a cluster ends that. It
	// is optional.
	FollowLedger func(group.Key, ledgerstore.ID)
	// Replicated means that other replicas write the ledgers too, so a resync reads them again.
	Replicated bool
	// Shadow turns on shadow mode, in which the Controller decides and reports, and changes nothing.
	Shadow bool
	// ReadyTimePatchTimeout bounds one write of the ready-time annotation.
	ReadyTimePatchTimeout time.Duration
	// Go starts background work. If it is nil, each piece of work gets a goroutine at once.
	Go func(work func())
}

const (
	reconcilesAtOnce = 32
	// resyncInterval is how often pods are told again whether they stay or leave.
	resyncInterval = 5 * time.Minute
	// reconcileTimeout bounds the requests of one reconcile. It is shorter than a claim's lifetime.
	reconcileTimeout = 30 * time.Second
	// stopGrace is how long running work may take to finish when a term ends.
	stopGrace  = 15 * time.Second
	maxBackoff = 30 * time.Second
)

// Controller reconciles groups. On a replica that is not the elected one, it only follows up on the downscales that
// this replica's webhook admitted.
type Controller struct {
	Options

	mu     sync.Mutex
	term   *term
	groups map[group.Key]*groupMemory

	board status.Board
	// writingBack keeps an older status of a shared reference from overtaking a newer one.
	writingBack sync.Mutex

	memberWrites memberWrites
}

// New makes a Controller that does not act as the elected replica until Lead is called.
func New(options Options) *Controller {
	if options.Go == nil {
		options.Go = func(work func()) { go work() }
	}
	if options.FollowLedger == nil {
		options.FollowLedger = func(group.Key, ledgerstore.ID) {}
	}
	return &Controller{Options: options, term: newTerm(false), groups: map[group.Key]*groupMemory{}}
}

// Run reconciles groups until the context ends, and then waits for running work. Lead must have returned by then.
func (c *Controller) Run(ctx context.Context) {
	defer context.AfterFunc(ctx, c.Queue.ShutDown)()
	for slots := kube.NewSlots(reconcilesAtOnce); ; {
		key, closed := c.Queue.Get()
		if closed {
			break
		}
		release := slots.Take(ctx)
		if ctx.Err() != nil {
			break
		}
		c.mu.Lock()
		mem := c.groups[key]
		if mem == nil || mem.term != c.term || mem.discarded.Load() {
			mem = newGroupMemory(c.term)
			c.groups[key] = mem
		}
		mem.term.work.Go(func() {
			defer c.Queue.Done(key)
			defer release()
			c.containPanic(key, mem, func() { c.reconcile(key, mem) })
			c.markReconciled(mem.term, key)
		})
		c.mu.Unlock()
	}
	c.beginTerm(newTerm(false))
}

// Lead makes this replica scale and roll out until the context ends, and then waits for running work.
func (c *Controller) Lead(ctx context.Context) {
	elected := newTerm(true)
	c.beginTerm(elected)
	c.findCopies(ctx, elected)
	<-ctx.Done()
	c.beginTerm(newTerm(false))
}

func (c *Controller) beginTerm(next *term) {
	c.mu.Lock()
	last, keys := c.term, c.Cluster.Keys()
	c.term, next.unreconciled = next, map[group.Key]bool{}
	for _, key := range keys {
		next.unreconciled[key] = true
		c.Queue.Add(key)
	}
	for _, g := range c.Cluster.RolloutGroups() { // One that selects nothing needs a status too.
		c.Queue.Add(group.Key{Namespace: g.Namespace, Name: g.Name})
	}
	c.mu.Unlock()
	last.finish()
}

func (c *Controller) markReconciled(t *term, key group.Key) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(t.unreconciled, key)
}

// Started reports whether this replica is the elected one, and has reconciled every group that existed at its election.
func (c *Controller) Started() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.term.elected && len(c.term.unreconciled) == 0
}

func (c *Controller) forget(key group.Key) {
	c.References.Follow(key, nil)
	c.releaseVolumes(key)
	c.FollowLedger(key, ledgerstore.ID{})
	c.Reporter.Report(&group.Snapshot{Key: key}, nil, time.Now())
	c.Metrics.forget(key)
	c.board.Remove(key)
}
