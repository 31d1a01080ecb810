package guard

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledgerstore"
	"echelon.dev/echelon/internal/ledgersync"
)

var errFormerUnread = errors.New("the ledger of a zone's former group has yet to be read")

// attempt is one try of a transaction.
type attempt struct {
	Transaction
	ids    []ledgerstore.ID
	former formerLedgers
	held   *heldLocks
}

// own names the group's own ledger.
func (a attempt) own() ledgerstore.ID { return a.ids[len(a.ids)-1] }

func (g *Guard) try(ctx context.Context, a attempt) (*group.Snapshot, error) {
	unlock, err := g.pacer().Acquire(ctx, a.ids)
	if err != nil {
		return nil, err
	}
	a.held = &heldLocks{unlock}
	defer a.held.unlock()
	snap, err := g.tryLocked(ctx, a)
	if a.ended != nil {
		a.ended(err)
	}
	return snap, err
}

func (g *Guard) tryLocked(ctx context.Context, a attempt) (*group.Snapshot, error) {
	if a.Precheck != nil {
		if err := a.Precheck(); err != nil {
			return nil, err
		}
	}
	known, _ := g.Ledgers.Peek(a.own())
	if a.ExpectsWrite && len(a.ids) == 1 && known.Durable() && !g.Refused(a.Key) {
		return g.tryUnread(ctx, a, known)
	}
	copies, err := g.read(ctx, a.ids)
	if err != nil {
		return nil, err
	}
	g.ledgersReadAt.Store(a.Key, time.Now())
	return g.tryOn(ctx, a, copies)
}

// tryUnread decides on a ledger that it has not read again. The decision counts only if a write has replaced that very
// version, which shows that the ledger was current during the lists.
func (g *Guard) tryUnread(ctx context.Context, a attempt, known ledgerstore.Copy) (*group.Snapshot, error) {
	began := time.Now()
	snap, err := g.tryOn(ctx, a, []ledgerstore.Copy{known})
	switch stored, _ := g.Ledgers.Peek(a.own()); {
	case stored.Durable() && stored.Version() != known.Version():
		g.ledgersReadAt.Store(a.Key, began)
		return snap, err
	case snap == nil, err != nil && ctx.Err() != nil:
		return snap, err // Nothing was decided, or no time is left to decide again.
	}
	return snap, ledgerstore.ErrConflict
}

// tryOn lists the group, decides, and stores the decision in place of the copies.
func (g *Guard) tryOn(ctx context.Context, a attempt, copies []ledgerstore.Copy) (*group.Snapshot, error) {
	readAt := time.Now()
	snap, err := g.Cluster.Live(ctx, a.Key, copies[len(copies)-1].Members...)
	if err != nil {
		return nil, err
	}
	snap.Arrived = time.Now()
	if !slices.Equal(a.ids, ledgerIDs(snap)) {
		return snap, ledgerstore.ErrConflict
	}
	if a.Tracked {
		if err := g.readTracker(ctx, snap); err != nil {
			return nil, err
		}
	} else if g.Tracker != nil {
		snap.Tracker = g.Tracker.Peek(snap.Namespace)
	}
	g.attachLedgers(snap, copies)
	ledgersync.DropPredecessor(snap, readAt)
	if len(a.former.unread(snap)) > 0 {
		return snap, errFormerUnread
	}
	if len(snap.MissingRecords()) > 0 {
		// The recovered records get a write of their own, because the decision may store nothing.
		// The next attempt then lists the zones that this write adds.
		ledgersync.Recover(snap, a.former, time.Now())
		if !a.DryRun {
			return snap, cmp.Or(g.store(ctx, snap, copies, a.held), ledgerstore.ErrConflict)
		}
	}
	g.observeLiveness(snap)
	ledgersync.Prune(snap, readAt)
	if g.Refused(a.Key) {
		g.noteZonesWithoutIntent(snap, copies[len(copies)-1].Version())
	}
	undecided := snap
	snap, err = g.decide(ctx, a.Transaction, undecided)
	if clusters := snap.Unvouched(time.Now()); err == nil && !a.DryRun && len(clusters) > 0 {
		asked := askToVouch(undecided, clusters, time.Now())
		return undecided, cmp.Or(g.store(ctx, undecided, copies, a.held), error(asked))
	}
	if refusal := g.writes.of(a.Key).refusal; err == nil && a.DryRun && refusal != nil {
		return snap, refusal
	}
	if err != nil || a.DryRun || snap.LedgerErr != nil || (a.alreadyStored != nil && *a.alreadyStored) {
		return snap, err
	}
	return snap, g.store(ctx, snap, copies, a.held)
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
