// Package guard runs the planners' rules as transactions: read the ledgers,
// confirm the group against the API server, decide, and store by
// compare-and-swap. Every restart, eviction and downscale must be approved by this package,
// whether it comes from the controller or from a webhook.
package guard

import (
	"context"
	"slices"
	"sync"
	"time"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/ledgerstore"
	"echelon.dev/echelon/internal/ledgersync"
	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/workload"
)

// Cluster returns views of a group without their ledgers: View from the cache, and Live from the API server.
// The members are the list of zones in the group's ledger.
type Cluster interface {
	Snapshot(key group.Key, members ...ledger.Member) *group.Snapshot
	Live(ctx context.Context, key group.Key, members ...ledger.Member) (*group.Snapshot, error)
}

// Liveness finds the pods that are reported as Ready although their node is dead.
type Liveness interface {
	// Observe adds to a snapshot what is known already.
	Observe(snap *group.Snapshot)
	// Verify checks the pods that a decision needs to stay up. If it reports false, the decision has to be made again.
	Verify(ctx context.Context, snap *group.Snapshot) (bool, error)
	Forget(key group.Key)
}

// noLivenessCheck is the default Liveness, which believes that every Ready pod is up.
type noLivenessCheck struct{}

func (noLivenessCheck) Observe(*group.Snapshot) {}

func (noLivenessCheck) Verify(context.Context, *group.Snapshot) (bool, error) { return true, nil }

func (noLivenessCheck) Forget(group.Key) {}

func (g *Guard) liveness() Liveness {
	if g.Liveness != nil {
		return g.Liveness
	}
	return noLivenessCheck{}
}

// Ledgers is the ledger store.
type Ledgers interface {
	Peek(id ledgerstore.ID) (ledgerstore.Copy, bool)
	Read(ctx context.Context, id ledgerstore.ID) (ledgerstore.Copy, error)
	Swap(ctx context.Context, old ledgerstore.Copy, next ledger.Ledger) error
	Forget(id ledgerstore.ID)
}

// Writer sends the requests that take pods down. Nothing but the guard sends them.
type Writer interface {
	DeletePod(ctx context.Context, pod *workload.Pod) error
	UpdatePod(ctx context.Context, w *workload.Workload, pod *workload.Pod, mayDisrupt bool) error
	FinishUpdate(ctx context.Context, w *workload.Workload, pod *workload.Pod) error
	SetOrdinals(ctx context.Context, planned *workload.Workload, next workload.Ordinals, dryRun bool) error
}

// Guard is safe for concurrent use.
type Guard struct {
	Cluster Cluster
	Ledgers Ledgers
	// FirstCluster names the first cluster of a group, or returns "" for one without a list. It is optional.
	FirstCluster func(group.Key) string
	Tracker      *ledgerstore.Tracker // nil unless the zone tracker is in use
	Writer       Writer
	Calls        podcall.Engine
	// Changed is called for each group that is affected by a change of a ledger. It must not block.
	Changed func(group.Key)
	// Pacer and Liveness are optional.
	Pacer    Pacer
	Liveness Liveness
	// FinishWrites lets a ledger's write go on, on a goroutine of its own, after its caller has given up. Otherwise a
	// write that takes longer than a review would never be stored.
	FinishWrites bool

	// Go starts the checks that an eviction waits for, which may outlast its review. If it is nil, none is run.
	Go func(work func(context.Context))

	inquiries inquiries
	line      line
	locks     locks
	writes    writeHistories
	// ledgersReadAt holds when each group's ledgers were last read for a transaction.
	ledgersReadAt sync.Map
}

// ledgerIDs lists a snapshot's ledgers in the order in which every replica locks and writes them.
func ledgerIDs(snap *group.Snapshot) (ids []ledgerstore.ID) {
	for _, name := range snap.Spanning() {
		ids = append(ids, ledgerstore.OfBudget(snap.Namespace, name))
	}
	return append(ids, ledgerstore.OfGroup(snap.Key).In(snap.Span.Clusters.First()))
}

// LedgerOf names a group's ledger, as far as the cache shows where that is.
func (g *Guard) LedgerOf(key group.Key) ledgerstore.ID {
	if g.FirstCluster == nil {
		return ledgerstore.OfGroup(key)
	}
	return ledgerstore.OfGroup(key).In(g.FirstCluster(key))
}

// ledgerIn names the ledger that a marker points to.
func ledgerIn(key group.Key, marker workload.Marker) ledgerstore.ID {
	return ledgerstore.OfGroup(key).In(marker.Clusters.First())
}

// attachLedgers puts ledgers into a snapshot. They must be in the order of ledgerIDs.
func (g *Guard) attachLedgers(snap *group.Snapshot, copies []ledgerstore.Copy) {
	snap.Shared = map[string]ledger.Ledger{}
	for i, name := range snap.Spanning() {
		snap.Shared[name] = copies[i].Ledger
	}
	own := copies[len(copies)-1]
	snap.Ledger, snap.Durable = own.Ledger, own.Durable()
	for _, c := range copies {
		if c.Err != nil {
			snap.LedgerErr = c.Err
		}
	}
	if snap.Span.Err != nil {
		snap.LedgerErr = snap.Span.Err
	}
	if z := snap.Moved(); z != nil {
		former, _ := g.Ledgers.Peek(ledgerIn(snap.Key, z.Marker))
		snap.FormerLedger = &former.Ledger
	}
}

// observeLiveness adds to a snapshot what is known of the nodes in every cluster.
func (g *Guard) observeLiveness(snap *group.Snapshot) {
	g.liveness().Observe(snap)
	snap.ObservePeers(time.Now())
}

// cached returns a group as the cache has it, without its ledgers.
func (g *Guard) cached(key group.Key) *group.Snapshot {
	own, _ := g.Ledgers.Peek(g.LedgerOf(key))
	return g.Cluster.Snapshot(key, own.Members...)
}

// Peek returns a group as this process last saw it, without a request.
func (g *Guard) Peek(key group.Key) *group.Snapshot {
	own, _ := g.Ledgers.Peek(g.LedgerOf(key))
	snap := g.Cluster.Snapshot(key, own.Members...)
	var copies []ledgerstore.Copy
	for _, name := range snap.Spanning() {
		c, _ := g.Ledgers.Peek(ledgerstore.OfBudget(key.Namespace, name))
		copies = append(copies, c)
	}
	g.attachLedgers(snap, append(copies, own))
	ledgersync.DropPredecessor(snap, time.Now())
	g.observeLiveness(snap)
	if g.Tracker != nil {
		snap.Tracker = g.Tracker.Peek(key.Namespace)
	}
	return snap
}

// Reread reads a group's ledgers from the API server, so that Peek returns them up to date.
func (g *Guard) Reread(ctx context.Context, key group.Key) error {
	snap := g.cached(key)
	ids := ledgerIDs(snap)
	unlock, err := g.pacer().Acquire(ctx, ids)
	if err != nil {
		return err
	}
	defer unlock()
	if _, err = g.read(ctx, ids); err != nil {
		return err
	}
	return g.readTracker(ctx, snap)
}

// Refresh reads a ledger that another cluster has changed, and queues its group. It does nothing if this process has
// seen that resourceVersion already.
func (g *Guard) Refresh(ctx context.Context, key group.Key, version string) error {
	known, _ := g.Ledgers.Peek(g.LedgerOf(key))
	if version != "" && known.Err == nil && version == known.Version() {
		return nil
	}
	defer g.Changed(key)
	ctx, cancel := context.WithTimeout(ctx, cleanupTimeout)
	defer cancel()
	return g.Reread(ctx, key)
}

// Forget drops what is cached about a group that no longer exists.
func (g *Guard) Forget(key group.Key) {
	g.Ledgers.Forget(ledgerstore.OfGroup(key))
	g.ledgersReadAt.Delete(key)
	g.writes.edit(key, func(h *writeHistory) { *h = writeHistory{} })
	g.liveness().Forget(key)
}

func (g *Guard) read(ctx context.Context, ids []ledgerstore.ID) (copies []ledgerstore.Copy, err error) {
	copies = make([]ledgerstore.Copy, len(ids))
	for i, id := range ids {
		if copies[i], err = g.Ledgers.Read(ctx, id); err != nil {
			return nil, err
		}
	}
	return copies, nil
}

// readTracker reads the zone tracker, if a pause between zones can depend on it.
func (g *Guard) readTracker(ctx context.Context, snap *group.Snapshot) (err error) {
	needsTracker := func(z *group.Zone) bool { return z.Prepare || z.ZonePause > 0 }
	if g.Tracker != nil && slices.ContainsFunc(snap.Zones, needsTracker) {
		snap.Tracker, err = g.Tracker.Read(ctx, snap.Namespace)
	}
	return err
}
