package simulation

import (
	"context"
	"slices"
	"sync"
	"time"

	"echelon.dev/echelon/internal/ledgerstore"
)

// pacer lets the scheduler say when a transaction that had to wait goes on.
type pacer struct {
	proc *process

	mu sync.Mutex
	// line holds the transactions in their order of arrival. One runs when none before it needs any of its ledgers.
	line []*transaction
}

type transaction struct {
	ids     []ledgerstore.ID
	granted bool
	proceed chan struct{}
}

func (pc *pacer) Acquire(ctx context.Context, ids []ledgerstore.ID) (release func(), err error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	t := &transaction{ids: ids}
	release = func() { pc.leave(t) }
	pc.mu.Lock()
	pc.line = append(pc.line, t)
	t.granted = pc.clear(len(pc.line) - 1)
	if !t.granted {
		t.proceed = make(chan struct{})
	}
	pc.mu.Unlock()
	if t.proceed != nil {
		if err := pc.proc.await(ctx, t.proceed); err != nil {
			release()
			return nil, err
		}
	}
	return release, nil
}

// clear reports whether no earlier transaction in the line needs a ledger of the one at that place.
func (pc *pacer) clear(place int) bool {
	return !slices.ContainsFunc(pc.line[:place], func(earlier *transaction) bool {
		return slices.ContainsFunc(earlier.ids, func(id ledgerstore.ID) bool {
			return slices.Contains(pc.line[place].ids, id)
		})
	})
}

func (pc *pacer) leave(t *transaction) {
	pc.mu.Lock()
	defer pc.mu.Unlock()
	pc.line = slices.DeleteFunc(pc.line, func(other *transaction) bool { return other == t })
	if len(pc.line) > 0 {
		pc.proc.w.post(message{pc.proc, "unlock", "", pc.grant})
	}
}

func (pc *pacer) grant() {
	pc.mu.Lock()
	defer pc.mu.Unlock()
	for i, t := range pc.line {
		if !t.granted && pc.clear(i) {
			t.granted = true
			pc.proc.after(pc.proc.w.instant(), func() { close(t.proceed) })
		}
	}
}

func (pc *pacer) Pause(ctx context.Context, limit time.Duration) {
	proc, over := pc.proc, make(chan struct{})
	proc.w.post(message{proc, "pause", "", func() { proc.after(proc.w.between(0, limit), func() { close(over) }) }})
	_ = proc.await(ctx, over) // the next attempt meets the same error
}
