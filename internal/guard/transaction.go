package guard

import (
	"cmp"
	"context"
	"errors"
	"time"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/ledgerstore"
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

	// ExpectsWrite says that Decide is likely to change the ledger. The first attempt then starts from the copy that this
	// process has, since a compare-and-swap proves as much as a read would.
	ExpectsWrite bool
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
		snap, err = g.try(ctx, attempt{Transaction: tx, ids: ids, former: former})
		tx.ExpectsWrite = false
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

func (g *Guard) retry(ctx context.Context, try func() error) error {
	const attempts = 12
	for n := 1; ; n++ {
		if err := try(); !errors.Is(err, ledgerstore.ErrConflict) || n == attempts {
			return err
		}
		g.pacer().Pause(ctx, time.Duration(n*n)*2*time.Millisecond)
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
