package guard

import (
	"context"
	"fmt"
	"reflect"
	"time"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/ledgerstore"
	"echelon.dev/echelon/internal/ledgersync"
	"echelon.dev/echelon/internal/panics"
)

// writeTimeout bounds the writes that go on after their caller has given up.
const writeTimeout = 30 * time.Second

// heldLocks is the locks of a transaction's ledgers. A write that outlives the transaction takes them over.
type heldLocks struct{ release func() }

func (h *heldLocks) unlock() { h.takeOver()() }

func (h *heldLocks) takeOver() (release func()) {
	release, h.release = h.release, func() {}
	return release
}

// swap is one write of a ledger.
type swap struct {
	old  ledgerstore.Copy
	next ledger.Ledger
}

// store writes the snapshot's ledgers where they differ from the copies that were read.
func (g *Guard) store(ctx context.Context, snap *group.Snapshot, copies []ledgerstore.Copy, held *heldLocks) error {
	ledgersync.NoteProgress(snap)
	key, swaps := snap.Key, g.planSwaps(snap, copies)
	affected := []group.Key{key}
	for _, z := range snap.Outside {
		affected = append(affected, z.Key())
	}
	if !g.FinishWrites || len(swaps) == 0 || ctx.Err() != nil {
		return g.swapAll(ctx, key, swaps, affected)
	}
	done := make(chan error, 1)
	go func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), writeTimeout)
		defer cancel()
		done <- panics.Catch(func() error { return g.swapAll(ctx, key, swaps, affected) })
	}()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		release := held.takeOver()
		go func() {
			<-done
			release()
		}()
		return fmt.Errorf("the API server is slow to store the ledger: %w", ctx.Err())
	}
}

// planSwaps also includes an unchanged ledger whose last write was refused, to find out whether that is over.
func (g *Guard) planSwaps(snap *group.Snapshot, copies []ledgerstore.Copy) (swaps []swap) {
	// The snapshot may have forgotten the zone that makes a budget span groups, so the ledgers to write are taken from
	// those that were read.
	shared := map[ledgerstore.ID]ledger.Ledger{}
	for name, l := range snap.Shared {
		shared[ledgerstore.OfBudget(snap.Namespace, name)] = l
	}
	refusal := g.writes.of(snap.Key).refusal
	for _, old := range copies {
		next, isShared := shared[old.ID]
		if !isShared {
			next = snap.Ledger
		}
		if !reflect.DeepEqual(old.Ledger, next) || (refusal != nil && refusal.ID == old.ID) {
			swaps = append(swaps, swap{old, next})
		}
	}
	return swaps
}

func (g *Guard) swapAll(ctx context.Context, key group.Key, swaps []swap, affected []group.Key) error {
	for _, s := range swaps {
		began := time.Now()
		err := g.Ledgers.Swap(ctx, s.old, s.next)
		g.noteDuration(key, time.Since(began), err)
		if err != nil {
			g.noteRefusal(key, err)
			return err
		}
		for _, changed := range affected {
			g.Changed(changed)
		}
	}
	g.endRefusal(key)
	return nil
}
