package kube

import (
	"context"
	"sync"
	"time"
)

// slotLifetime is when work that has not ended stops counting, so that work which hangs cannot use up the slots.
const slotLifetime = time.Second

// Slots keeps thousands of groups from sending their requests all at once. They are served in the order of arrival.
type Slots chan struct{}

// NewSlots returns that many Slots, which are all free.
func NewSlots(count int) Slots { return make(Slots, count) }

// Take waits for a slot, or for the context to end. The caller has to call release when its work is done.
func (s Slots) Take(ctx context.Context) (release func()) {
	select {
	case s <- struct{}{}:
		return s.hold()
	case <-ctx.Done():
		return func() {}
	}
}

// TryTake is like Take, but returns nil at once if no slot is free.
func (s Slots) TryTake() (release func()) {
	select {
	case s <- struct{}{}:
		return s.hold()
	default:
		return nil
	}
}

func (s Slots) hold() (release func()) {
	free := sync.OnceFunc(func() { <-s })
	timer := time.AfterFunc(slotLifetime, free)
	return func() {
		timer.Stop()
		free()
	}
}

// Pool runs work as slots come free. Work that waits has no goroutine yet, and so costs almost no memory.
type Pool struct {
	slots   Slots
	mu      sync.Mutex
	waiting []func()
}

// NewPool returns a Pool with that many slots.
func NewPool(count int) *Pool { return &Pool{slots: NewSlots(count)} }

// Go queues work, and does not block.
func (p *Pool) Go(work func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.waiting = append(p.waiting, work)
	if len(p.waiting) == 1 {
		go p.dispatch()
	}
}

// dispatch runs for as long as work is waiting.
func (p *Pool) dispatch() {
	for more := true; more; {
		release := p.slots.Take(context.Background())
		p.mu.Lock()
		work := p.waiting[0]
		p.waiting[0], p.waiting = nil, p.waiting[1:]
		more = len(p.waiting) > 0
		p.mu.Unlock()
		go func() {
			defer release()
			work()
		}()
	}
}
