package guard

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/ledgerstore"
)

// Pacer decides when this process's transactions run. It only avoids
// conflicts: safety comes from the compare-and-swap.
type Pacer interface {
	// Acquire waits until no other transaction holds any of the ledgers.
	Acquire(ctx context.Context, ids []ledgerstore.ID) (release func(), err error)
	// Pause waits for a random time below the limit.
	Pause(ctx context.Context, limit time.Duration)
}

func (g *Guard) pacer() Pacer {
	if g.Pacer != nil {
		return g.Pacer
	}
	return &g.locks
}

// locks is the default Pacer. It has one lock for each ledger in use, and leaves the order of waiters to the runtime.
type locks struct {
	mu   sync.Mutex
	held map[ledgerstore.ID]*lock
}

type lock struct {
	token chan struct{}
	users int
}

func (l *locks) Acquire(ctx context.Context, ids []ledgerstore.ID) (release func(), err error) {
	if len(ids) == 0 {
		return func() {}, nil
	}
	id := ids[0]
	held := l.addUsers(id, 1)
	select {
	case held.token <- struct{}{}:
	case <-ctx.Done():
		l.addUsers(id, -1)
		return nil, fmt.Errorf("waiting for other requests on the ledger %s: %w", id.Name, ctx.Err())
	}
	releaseFirst := func() {
		<-held.token
		l.addUsers(id, -1)
	}
	releaseRest, err := l.Acquire(ctx, ids[1:])
	if err != nil {
		releaseFirst()
		return nil, err
	}
	return func() {
		releaseRest()
		releaseFirst()
	}, nil
}

func (*locks) Pause(ctx context.Context, limit time.Duration) {
	kube.Sleep(ctx, rand.N(limit), nil) //nolint:gosec // jitter
}

// addUsers changes the number of transactions that hold or wait for a lock, and drops a lock that has none.
func (l *locks) addUsers(id ledgerstore.ID, change int) *lock {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.held == nil {
		l.held = map[ledgerstore.ID]*lock{}
	}
	held := l.held[id]
	if held == nil {
		held = &lock{token: make(chan struct{}, 1)}
		l.held[id] = held
	}
	held.users += change
	if held.users == 0 {
		delete(l.held, id)
	}
	return held
}
