// Package guard runs the planners' rules as transactions: read the ledgers,
// confirm the group against the API server, decide, and store by
// compare-and-swap. Every restart, eviction and downscale must be approved by this package,
// whether it comes from the controller or from a webhook.
package guard

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"slices"
	"sync"
	"time"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/ledgerstore"
	"echelon.dev/echelon/internal/ledgersync"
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
	// Observe adds to a view what is known already.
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

// Pods calls the prepare-downscale URL.
type Pods interface {
	Prepare(ctx context.Context, w *workload.Workload, ordinal int, url string) error
	Cancel(ctx context.Context, w *workload.Workload, ordinal int, url string) error
}

// Guard is safe for concurrent use.
type Guard struct {
	Cluster Cluster
	Ledgers Ledgers
	Tracker *ledgerstore.Tracker // nil unless the zone tracker is in use
	Pods    Pods
	// Changed is called for each group that is affected by a change of a ledger. It must not block.
	Changed func(group.Key)
	// Pacer and Liveness are optional.
	Pacer    Pacer
	Liveness Liveness

	locks locks
	// ledgersReadAt holds when each group's ledgers were last read for a transaction.
	ledgersReadAt sync.Map
}

// ledgerIDs lists a view's ledgers in the order in which every replica locks and writes them.
func ledgerIDs(snap *group.Snapshot) (ids []ledgerstore.ID) {
	for _, name := range snap.Spanning() {
		ids = append(ids, ledgerstore.OfBudget(snap.Namespace, name))
	}
	return append(ids, ledgerstore.OfGroup(snap.Key))
}

// attachLedgers puts ledgers into a view. They must be in the order of ledgerIDs.
func attachLedgers(snap *group.Snapshot, copies []ledgerstore.Copy) {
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
}

// cached returns a group as the cache has it, without its ledgers.
func (g *Guard) cached(key group.Key) *group.Snapshot {
	own, _ := g.Ledgers.Peek(ledgerstore.OfGroup(key))
	return g.Cluster.Snapshot(key, own.Members...)
}

// Peek returns a group as this process last saw it, without a request.
func (g *Guard) Peek(key group.Key) *group.Snapshot {
	own, _ := g.Ledgers.Peek(ledgerstore.OfGroup(key))
	snap := g.Cluster.Snapshot(key, own.Members...)
	var copies []ledgerstore.Copy
	for _, name := range snap.Spanning() {
		c, _ := g.Ledgers.Peek(ledgerstore.OfBudget(key.Namespace, name))
		copies = append(copies, c)
	}
	attachLedgers(snap, append(copies, own))
	g.liveness().Observe(snap)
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

// Forget drops what is cached about a group that no longer exists.
func (g *Guard) Forget(key group.Key) {
	g.Ledgers.Forget(ledgerstore.OfGroup(key))
	g.ledgersReadAt.Delete(key)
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

// Transaction is one decision on a group.
type Transaction struct {
	Key group.Key
	// Precheck may refuse from the cache, once the transaction holds the locks of its ledgers. Optional.
	Precheck func() error
	// Decide gets a view that was confirmed against the API server and pruned, and edits its ledgers.
	// It may run several times. If it returns an error, nothing is stored.
	Decide func(snap *group.Snapshot, now time.Time) error
	// DryRun stores nothing.
	DryRun bool
	// Tracked makes the view include the zone tracker.
	Tracked bool
}

// Transact runs a transaction, retries it after a conflict, and returns the view that it stored.
func (g *Guard) Transact(ctx context.Context, tx Transaction) (snap *group.Snapshot, err error) {
	ids, former := ledgerIDs(g.cached(tx.Key)), formerLedgers{}
	err = g.retry(ctx, func() (err error) {
		snap, err = g.attempt(ctx, tx, ids, former)
		if snap != nil {
			ids = ledgerIDs(snap)
		}
		if errors.Is(err, errFormerUnread) {
			return cmp.Or(g.readFormerLedgers(ctx, snap, former, tx.DryRun), ledgerstore.ErrConflict)
		}
		return err
	})
	return snap, err
}

func (g *Guard) retry(ctx context.Context, attempt func() error) error {
	const attempts = 12
	for n := 1; ; n++ {
		if err := attempt(); !errors.Is(err, ledgerstore.ErrConflict) || n == attempts {
			return err
		}
		g.pacer().Pause(ctx, time.Duration(n*n)*2*time.Millisecond)
	}
}

var errFormerUnread = errors.New("the ledger of a zone's former group has yet to be read")

func (g *Guard) attempt(
	ctx context.Context, tx Transaction, ids []ledgerstore.ID, former formerLedgers,
) (*group.Snapshot, error) {
	unlock, err := g.pacer().Acquire(ctx, ids)
	if err != nil {
		return nil, err
	}
	defer unlock()
	if tx.Precheck != nil {
		if err := tx.Precheck(); err != nil {
			return nil, err
		}
	}
	copies, err := g.read(ctx, ids)
	if err != nil {
		return nil, err
	}
	readAt := time.Now()
	g.ledgersReadAt.Store(tx.Key, readAt)
	snap, err := g.Cluster.Live(ctx, tx.Key, copies[len(copies)-1].Members...)
	if err != nil {
		return nil, err
	}
	snap.Arrived = time.Now()
	if !slices.Equal(ids, ledgerIDs(snap)) {
		return snap, ledgerstore.ErrConflict
	}
	if tx.Tracked {
		if err := g.readTracker(ctx, snap); err != nil {
			return nil, err
		}
	} else if g.Tracker != nil {
		snap.Tracker = g.Tracker.Peek(snap.Namespace)
	}
	attachLedgers(snap, copies)
	if len(former.unread(snap)) > 0 {
		return snap, errFormerUnread
	}
	if len(snap.MissingRecords()) > 0 {
		// The recovered records get a write of their own, because the decision may store nothing.
		// The next attempt then lists the zones that this write adds.
		ledgersync.Recover(snap, former, time.Now())
		if !tx.DryRun {
			return snap, cmp.Or(g.store(ctx, snap, copies), ledgerstore.ErrConflict)
		}
	}
	g.liveness().Observe(snap)
	ledgersync.Prune(snap, readAt)
	snap, err = g.decide(ctx, tx, snap)
	if err != nil || tx.DryRun || snap.LedgerErr != nil {
		return snap, err
	}
	return snap, g.store(ctx, snap, copies)
}

// decide repeats the decision until the pods that it needs to stay up are verified to be up.
func (g *Guard) decide(ctx context.Context, tx Transaction, snap *group.Snapshot) (*group.Snapshot, error) {
	for {
		decided := new(*snap)
		if err := tx.Decide(decided, time.Now()); err != nil {
			return decided, err
		}
		if verified, err := g.liveness().Verify(ctx, decided); verified || err != nil {
			return decided, err
		}
		g.liveness().Observe(snap)
	}
}

// Amend edits a group's ledgers without confirming the group against the API server.
// It is for changes that take no pod down.
func (g *Guard) Amend(ctx context.Context, key group.Key, edit func(snap *group.Snapshot)) error {
	return g.retry(ctx, func() error {
		snap := g.cached(key)
		ids := ledgerIDs(snap)
		unlock, err := g.pacer().Acquire(ctx, ids)
		if err != nil {
			return err
		}
		defer unlock()
		copies, err := g.read(ctx, ids)
		if err != nil {
			return err
		}
		attachLedgers(snap, copies)
		if snap.LedgerErr != nil {
			return snap.LedgerErr
		}
		edit(snap)
		return g.store(ctx, snap, copies)
	})
}

func (g *Guard) store(ctx context.Context, snap *group.Snapshot, copies []ledgerstore.Copy) error {
	ledgersync.NoteProgress(snap)
	// The view may have forgotten the zone that makes a budget span groups, so the ledgers to write are taken from
	// those that were read.
	shared := map[ledgerstore.ID]ledger.Ledger{}
	for name, l := range snap.Shared {
		shared[ledgerstore.OfBudget(snap.Namespace, name)] = l
	}
	for _, old := range copies {
		next, isShared := shared[old.ID]
		if !isShared {
			next = snap.Ledger
		}
		if reflect.DeepEqual(old.Ledger, next) {
			continue
		}
		err := g.Ledgers.Swap(ctx, old, next)
		if err != nil {
			return err
		}
		g.Changed(snap.Key)
		for _, z := range snap.Outside {
			g.Changed(z.Key())
		}
	}
	return nil
}
