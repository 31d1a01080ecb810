package kube

import (
	"context"
	"sync"
	"time"
)

const (
	slotCount = 32
	// slotLifetime is when work that has not ended stops counting, so that work which hangs cannot use up the slots.
	slotLifetime = time.Second
)

// Slots keeps thousands of groups from sending their requests all at once. They are served in the order of arrival.
type Slots chan struct{}

// NewSlots returns Slots that are all free.
func NewSlots() Slots { return make(Slots, slotCount) }

// Take waits for a slot, or for the context to end. The caller has to call release when its work is done.
func (s Slots) Take(ctx context.Context) (release func()) {
	select {
	case s <- struct{}{}:
	case <-ctx.Done():
		return func() {}
	}
	free := sync.OnceFunc(func() { <-s })
	timer := time.AfterFunc(slotLifetime, free)
	return func() {
		timer.Stop()
		free()
	}
}
