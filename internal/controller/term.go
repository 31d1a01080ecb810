package controller

import (
	"context"
	"sync"
	"time"

	"echelon.dev/echelon/internal/group"
)

// term is a period during which this replica is the elected one, or during which it is not.
type term struct {
	elected bool
	// stopping is cancelled when the term ends, and stops the calls that are safe to drop at once.
	// expired is cancelled at most stopGrace later, and stops the rest.
	stopping, expired context.Context //nolint:containedctx // they bound the goroutines that reconciles start
	stop, expire      context.CancelFunc
	work              sync.WaitGroup
	// unreconciled holds the groups that existed when the term began and have not been reconciled since.
	// It is guarded by the Controller's mutex.
	unreconciled map[group.Key]bool
	copies       knownCopies
}

func newTerm(elected bool) *term {
	t := &term{elected: elected}
	t.stopping, t.stop = context.WithCancel(context.Background())
	t.expired, t.expire = context.WithCancel(context.Background())
	return t
}

// finish ends the term and waits for its running work.
func (t *term) finish() {
	t.stop()
	defer time.AfterFunc(stopGrace, t.expire).Stop()
	t.work.Wait()
	t.expire()
}
