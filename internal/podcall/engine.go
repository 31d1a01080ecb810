package podcall

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/panics"
	"echelon.dev/echelon/internal/rolloutgroup"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

// Pods makes single HTTP requests to pods, each with a timeout. podclient.Client implements it.
type Pods interface {
	Delay(ctx context.Context, w *workload.Workload, ordinal int, url string) (time.Time, error)
	Prepare(ctx context.Context, w *workload.Workload, ordinal int, url string) error
	Cancel(ctx context.Context, w *workload.Workload, ordinal int, url string) error
	Ask(ctx context.Context, w *workload.Workload, ordinal int, url string, cancel bool) error
}

// Health runs a health query. If the query does not pass, the error is an ErrNotYet.
type Health interface {
	Check(ctx context.Context, query string) error
}

// Checks runs a request's check once. A "no" is an ErrNotLeader for isLeader, and an ErrNotYet for the others.
// check.Client implements it.
type Checks interface {
	Run(ctx context.Context, w *workload.Workload, r Request) error
}

// Engine makes the calls.
type Engine struct {
	Pods   Pods
	Health Health
	Checks Checks
}

// Send makes a call that was decided on a ledger at the given time. For a delay, it returns when that began.
func (e Engine) Send(ctx context.Context, w *workload.Workload, r Request, decidedAt time.Time) (time.Time, error) {
	// If this process was frozen since it read the ledger, a newly elected replica may have made the opposite call.
	if err := ledger.CheckAge(decidedAt); err != nil && (r.reversible() || r.Key == string(rolloutgroup.StepDown)) {
		return time.Time{}, err
	}
	return e.send(ctx, w, r, decidedAt)
}

// send calls the URL, and for a cancellation the former URL too. That one may have been replaced because it never
// worked, so only a "not yet" from it counts.
func (e Engine) send(ctx context.Context, w *workload.Workload, r Request, decidedAt time.Time) (time.Time, error) {
	since, err := e.call(ctx, w, r, r.URL)
	if r.Former == "" {
		return since, err
	}
	ctx, cancel := ledger.WithDeadline(ctx, decidedAt)
	defer cancel()
	if _, formerErr := e.call(ctx, w, r, r.Former); errors.Is(formerErr, ErrNotYet) {
		return since, formerErr
	}
	return since, err
}

func (e Engine) call(ctx context.Context, w *workload.Workload, r Request, url string) (time.Time, error) {
	switch {
	case r.Check != nil:
		return time.Time{}, e.Checks.Run(ctx, w, r)
	case r.Key == settings.KeyHealthQuery:
		return time.Time{}, e.Health.Check(ctx, url)
	case r.Key != settings.KeyDelayURL && r.Key != settings.KeyPrepare:
		return time.Time{}, e.Pods.Ask(ctx, w, r.Ordinal, url, r.Cancel)
	case r.Cancel:
		return time.Time{}, e.Pods.Cancel(ctx, w, r.Ordinal, url)
	case r.Key == settings.KeyPrepare:
		return time.Time{}, e.Pods.Prepare(ctx, w, r.Ordinal, url)
	}
	return e.Pods.Delay(ctx, w, r.Ordinal, url)
}

// Failures holds the error of each call that failed, by the pod's ordinal.
type Failures map[int]error

// Highest returns the failure of the pod with the highest ordinal. There has to be one.
func (f Failures) Highest() (ordinal int, err error) {
	ordinal = slices.Max(slices.Collect(maps.Keys(f)))
	return ordinal, f[ordinal]
}

// MayStillArrive reports whether a call has timed out.
func (f Failures) MayStillArrive() bool {
	return errors.Is(errors.Join(slices.Collect(maps.Values(f))...), ErrNoAnswer)
}

// SendAll makes the same request of several pods under a claim, from the highest ordinal down. It starts no further
// call after a failure for which stops is true. It always waits for the calls that have started, so that a later
// cancellation cannot overtake them.
func (e Engine) SendAll(
	ctx context.Context, w *workload.Workload, r Request, ordinals []int, claimedAt time.Time,
	stops func(ordinal int, err error) bool,
) Failures {
	ctx, cancel := ledger.WithDeadline(ctx, claimedAt)
	defer cancel()
	var mu sync.Mutex
	var failed atomic.Bool
	var calls errgroup.Group
	calls.SetLimit(CallsAtOnce)
	failures := Failures{}
	for _, ordinal := range slices.Backward(ordinals) {
		if failed.Load() {
			break
		}
		request := r
		request.Ordinal = ordinal
		calls.Go(func() error {
			err := panics.Catch(func() error {
				_, err := e.send(ctx, w, request, claimedAt)
				return err
			})
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				failures[ordinal] = err
				failed.Store(failed.Load() || stops(ordinal, err))
			}
			return nil
		})
	}
	_ = calls.Wait()
	return failures
}
