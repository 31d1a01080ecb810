package guard

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/ledgerstore"
	"echelon.dev/echelon/internal/ledgersync"
)

// Transaction is one decision on a group.
type Transaction struct {
	Key group.Key
	// Precheck may refuse from the cache, once the transaction holds the locks of its ledgers. Optional.
	Precheck func() error
	// Decide gets a snapshot that was confirmed against the API server and pruned, and edits its ledgers.
	// It may run several times. If it returns an error, nothing is stored.
	Decide group.Change
	// DryRun stores nothing.
	DryRun bool
	// Tracked makes the snapshot include the zone tracker.
	Tracked bool

	// alreadyStored may point to a flag that Decide sets if the stored ledgers hold all that it needs.
	alreadyStored *bool
	// ended is told the outcome of each attempt, while that still holds the locks. Optional.
	ended func(error)
}

// Transact runs a transaction, retries it after a conflict, and returns the snapshot that it stored. Where other
// clusters have to vouch for their pods first, it waits a little for that, and then refuses with a *reason.Reason.
func (g *Guard) Transact(ctx context.Context, tx Transaction) (*group.Snapshot, error) {
	for until := checkWaitEnd(ctx); ; {
		snap, err := g.transact(ctx, tx)
		asked, waits := errors.AsType[*unvouched](err)
		if !waits {
			return snap, err
		}
		if !g.awaitLedger(ctx, tx.Key, until, asked.isAnsweredIn) {
			return snap, asked.refusal
		}
	}
}

func (g *Guard) transact(ctx context.Context, tx Transaction) (snap *group.Snapshot, err error) {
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
	held := &heldLocks{unlock}
	defer held.unlock()
	snap, err := g.attemptLocked(ctx, tx, ids, former, held)
	if tx.ended != nil {
		tx.ended(err)
	}
	return snap, err
}

func (g *Guard) attemptLocked(
	ctx context.Context, tx Transaction, ids []ledgerstore.ID, former formerLedgers, held *heldLocks,
) (*group.Snapshot, error) {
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
	g.attachLedgers(snap, copies)
	ledgersync.DropPredecessor(snap, readAt)
	if len(former.unread(snap)) > 0 {
		return snap, errFormerUnread
	}
	if len(snap.MissingRecords()) > 0 {
		// The recovered records get a write of their own, because the decision may store nothing.
		// The next attempt then lists the zones that this write adds.
		ledgersync.Recover(snap, former, time.Now())
		if !tx.DryRun {
			return snap, cmp.Or(g.store(ctx, snap, copies, held), ledgerstore.ErrConflict)
		}
	}
	g.observeLiveness(snap)
	ledgersync.Prune(snap, readAt)
	if g.Refused(tx.Key) {
		g.noteZonesWithoutIntent(snap, copies[len(copies)-1].Version())
	}
	undecided := snap
	snap, err = g.decide(ctx, tx, undecided)
	if clusters := snap.Unvouched(time.Now()); err == nil && !tx.DryRun && len(clusters) > 0 {
		asked := askToVouch(undecided, clusters, time.Now())
		return undecided, cmp.Or(g.store(ctx, undecided, copies, held), error(asked))
	}
	if refusal := g.writes.of(tx.Key).refusal; err == nil && tx.DryRun && refusal != nil {
		return snap, refusal
	}
	if err != nil || tx.DryRun || snap.LedgerErr != nil || (tx.alreadyStored != nil && *tx.alreadyStored) {
		return snap, err
	}
	return snap, g.store(ctx, snap, copies, held)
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
		g.observeLiveness(snap)
	}
}

// Amend edits a group's ledgers without confirming the group against the API server, and returns the snapshot that it
// stored. It is for changes that take no pod down.
func (g *Guard) Amend(ctx context.Context, key group.Key, change group.Change) (snap *group.Snapshot, err error) {
	err = g.retry(ctx, func() error {
		snap = g.cached(key)
		ids := ledgerIDs(snap)
		unlock, err := g.pacer().Acquire(ctx, ids)
		if err != nil {
			return err
		}
		held := &heldLocks{unlock}
		defer held.unlock()
		copies, err := g.read(ctx, ids)
		if err != nil {
			return err
		}
		g.attachLedgers(snap, copies)
		if err := cmp.Or(snap.LedgerErr, change(snap, time.Now())); err != nil {
			return err
		}
		return g.store(ctx, snap, copies, held)
	})
	return snap, err
}

// AmendRecord is Amend for an edit of one zone's record that cannot fail.
func (g *Guard) AmendRecord(ctx context.Context, z *group.Zone, edit func(*ledger.Record)) error {
	_, err := g.Amend(ctx, z.Key(), func(snap *group.Snapshot, _ time.Time) error {
		snap.Ledger.Edit(z.Name, edit)
		return nil
	})
	return err
}
