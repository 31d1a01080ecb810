// Package guard runs the planners' rules as transactions: read the ledgers,
// confirm the group against the API server, decide, and store by
// compare-and-swap. The controller and the webhooks take pods down only through it.
package guard

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"sync"
	"time"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
)

// Cluster is where views come from. They lack their ledgers.
type Cluster interface {
	View(key group.Key) *budget.View
	Live(ctx context.Context, key group.Key) (*budget.View, error)
}

// Ledgers is the ledger store.
type Ledgers interface {
	Peek(id ledger.ID) (ledger.Copy, bool)
	Read(ctx context.Context, id ledger.ID) (ledger.Copy, error)
	Swap(ctx context.Context, old ledger.Copy, next group.Ledger) error
	Forget(id ledger.ID)
}

// Pods calls the prepare-downscale URL.
type Pods interface {
	Prepare(ctx context.Context, set *group.Set, ordinal int, url string) error
	Cancel(ctx context.Context, set *group.Set, ordinal int, url string) error
}

// Guard is safe for concurrent use.
type Guard struct {
	Cluster Cluster
	Ledgers Ledgers
	Tracker *ledger.Tracker // nil unless the zone tracker is in use
	Pods    Pods
	// Changed is called for each group that a change of a ledger concerns. It must not block.
	Changed func(group.Key)
	// Pacer is optional.
	Pacer Pacer

	locks locks
	// confirmed holds when each group's ledgers were last read for a transaction.
	confirmed sync.Map
}

// ledgerIDs lists a view's ledgers in the order in which every replica locks and writes them.
func ledgerIDs(v *budget.View) (ids []ledger.ID) {
	for _, name := range v.Spanning() {
		ids = append(ids, ledger.OfBudget(v.Namespace, name))
	}
	return append(ids, ledger.OfGroup(v.Key))
}

// attach puts ledgers, in the order of ledgerIDs, into a view.
func attach(v *budget.View, copies []ledger.Copy) {
	v.Shared = map[string]group.Ledger{}
	for i, name := range v.Spanning() {
		v.Shared[name] = copies[i].Ledger
	}
	v.Ledger = copies[len(copies)-1].Ledger
	for _, c := range copies {
		if c.Err != nil {
			v.LedgerErr = c.Err
		}
	}
}

// Peek returns a group as this process last saw it, without a request.
func (g *Guard) Peek(key group.Key) *budget.View {
	v := g.Cluster.View(key)
	var copies []ledger.Copy
	for _, id := range ledgerIDs(v) {
		c, _ := g.Ledgers.Peek(id)
		copies = append(copies, c)
	}
	attach(v, copies)
	if g.Tracker != nil {
		v.Tracker = g.Tracker.Peek(key.Namespace)
	}
	return v
}

// Reread brings up to date what Peek returns of a group's ledgers.
func (g *Guard) Reread(ctx context.Context, key group.Key) error {
	v := g.Cluster.View(key)
	ids := ledgerIDs(v)
	unlock, err := g.pacer().Acquire(ctx, ids)
	if err != nil {
		return err
	}
	defer unlock()
	if _, err = g.read(ctx, ids); err != nil {
		return err
	}
	return g.track(ctx, v)
}

// Forget lets go of a group that no longer exists.
func (g *Guard) Forget(key group.Key) {
	g.Ledgers.Forget(ledger.OfGroup(key))
	g.confirmed.Delete(key)
}

func (g *Guard) read(ctx context.Context, ids []ledger.ID) (copies []ledger.Copy, err error) {
	copies = make([]ledger.Copy, len(ids))
	for i, id := range ids {
		if copies[i], err = g.Ledgers.Read(ctx, id); err != nil {
			return nil, err
		}
	}
	return copies, nil
}

// track reads the zone tracker, if a pause can depend on it.
func (g *Guard) track(ctx context.Context, v *budget.View) (err error) {
	if g.Tracker != nil && slices.ContainsFunc(v.Zones, func(z *group.Zone) bool { return z.Prepare || z.ZonePause > 0 }) {
		v.Tracker, err = g.Tracker.Read(ctx, v.Namespace)
	}
	return err
}

// Transaction is one decision on a group.
type Transaction struct {
	Key group.Key
	// Precheck may refuse from the cache once it is this transaction's turn. Optional.
	Precheck func() error
	// Decide gets a confirmed and settled view, and edits its ledgers. It may
	// run several times. If it returns an error, nothing is stored.
	Decide func(v *budget.View, now time.Time) error
	// DryRun stores nothing.
	DryRun bool
	// Tracked makes the view include the zone tracker.
	Tracked bool
}

// Transact runs a transaction, again after each conflict, and returns the view that it stored.
func (g *Guard) Transact(ctx context.Context, t Transaction) (v *budget.View, err error) {
	ids := ledgerIDs(g.Cluster.View(t.Key))
	err = g.retry(ctx, func() (err error) {
		if v, err = g.attempt(ctx, t, ids); v != nil {
			ids = ledgerIDs(v)
		}
		return err
	})
	return v, err
}

func (g *Guard) retry(ctx context.Context, attempt func() error) error {
	const attempts = 12
	for n := 1; ; n++ {
		if err := attempt(); !errors.Is(err, ledger.ErrConflict) || n == attempts {
			return err
		}
		g.pacer().Pause(ctx, time.Duration(n*n)*2*time.Millisecond)
	}
}

func (g *Guard) attempt(ctx context.Context, t Transaction, ids []ledger.ID) (*budget.View, error) {
	unlock, err := g.pacer().Acquire(ctx, ids)
	if err != nil {
		return nil, err
	}
	defer unlock()
	if t.Precheck != nil {
		if err := t.Precheck(); err != nil {
			return nil, err
		}
	}
	copies, err := g.read(ctx, ids)
	if err != nil {
		return nil, err
	}
	readAt := time.Now()
	g.confirmed.Store(t.Key, readAt)
	v, err := g.Cluster.Live(ctx, t.Key)
	if err != nil {
		return nil, err
	}
	if v.Arrived = time.Now(); !slices.Equal(ids, ledgerIDs(v)) {
		return v, ledger.ErrConflict
	}
	if t.Tracked {
		if err := g.track(ctx, v); err != nil {
			return nil, err
		}
	} else if g.Tracker != nil {
		v.Tracker = g.Tracker.Peek(v.Namespace)
	}
	attach(v, copies)
	v.Settle(readAt)
	if err := t.Decide(v, time.Now()); err != nil || t.DryRun || v.LedgerErr != nil {
		return v, err
	}
	return v, g.store(ctx, v, copies)
}

// Amend edits a group's ledgers without confirming anything, for changes that let no pod go down.
func (g *Guard) Amend(ctx context.Context, key group.Key, edit func(v *budget.View)) error {
	return g.retry(ctx, func() error {
		v := g.Cluster.View(key)
		ids := ledgerIDs(v)
		unlock, err := g.pacer().Acquire(ctx, ids)
		if err != nil {
			return err
		}
		defer unlock()
		copies, err := g.read(ctx, ids)
		if err != nil {
			return err
		}
		if attach(v, copies); v.LedgerErr != nil {
			return v.LedgerErr
		}
		edit(v)
		return g.store(ctx, v, copies)
	})
}

func (g *Guard) store(ctx context.Context, v *budget.View, copies []ledger.Copy) error {
	spanning := v.Spanning()
	for i, old := range copies {
		next := v.Ledger
		if i < len(spanning) {
			next = v.Shared[spanning[i]]
		}
		if reflect.DeepEqual(old.Ledger, next) {
			continue
		}
		err := g.Ledgers.Swap(ctx, old, next)
		if err != nil {
			return err
		}
		g.Changed(v.Key)
		for _, z := range v.Outside {
			g.Changed(z.Key())
		}
	}
	return nil
}
