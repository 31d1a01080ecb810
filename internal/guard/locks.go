package guard

import (
	"context"
	"fmt"
	"sync"

	"echelon.dev/echelon/internal/ledger"
)

// locks queues this process's transactions on a ledger. That only saves
// conflicts: safety comes from the compare-and-swap.
type locks struct {
	mu   sync.Mutex
	held map[ledger.ID]*lock
}

type lock struct {
	token chan struct{}
	users int
}

func (l *locks) acquire(ctx context.Context, ids []ledger.ID) (release func(), err error) {
	if len(ids) == 0 {
		return func() {}, nil
	}
	id := ids[0]
	held := l.use(id, 1)
	select {
	case held.token <- struct{}{}:
	case <-ctx.Done():
		l.use(id, -1)
		return nil, fmt.Errorf("waiting for other requests on the ledger %s: %w", id.Name, ctx.Err())
	}
	releaseFirst := func() {
		<-held.token
		l.use(id, -1)
	}
	releaseRest, err := l.acquire(ctx, ids[1:])
	if err != nil {
		releaseFirst()
		return nil, err
	}
	return func() { releaseRest(); releaseFirst() }, nil
}

func (l *locks) use(id ledger.ID, change int) *lock {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.held == nil {
		l.held = map[ledger.ID]*lock{}
	}
	held := l.held[id]
	if held == nil {
		held = &lock{token: make(chan struct{}, 1)}
		l.held[id] = held
	}
	if held.users += change; held.users == 0 {
		delete(l.held, id)
	}
	return held
}
