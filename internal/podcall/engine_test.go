package podcall_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
	gt "echelon.dev/echelon/test/grouptest"
)

// fakePods records calls, such as "prepare 2 new". A call in replies ends at once, and any other succeeds in a second.
type fakePods struct {
	replies gt.Replies

	mu    sync.Mutex
	calls []string
}

func (p *fakePods) engine() podcall.Engine { return podcall.Engine{Pods: p, Health: p} }

func (p *fakePods) answer(ctx context.Context, verb string, ordinal int, url string) error {
	call := fmt.Sprint(verb, " ", ordinal, " ", url)
	p.mu.Lock()
	p.calls = append(p.calls, call)
	p.mu.Unlock()
	reply := p.replies[call]
	switch {
	case errors.Is(reply, gt.ErrHangs):
		<-ctx.Done()
		return podcall.ErrNoAnswer
	case reply == nil:
		<-time.After(time.Second)
	}
	return reply
}

func (p *fakePods) Delay(ctx context.Context, _ *workload.Workload, ordinal int, url string) (time.Time, error) {
	return gt.Now, p.answer(ctx, "delay", ordinal, url)
}

func (p *fakePods) Prepare(ctx context.Context, _ *workload.Workload, ordinal int, url string) error {
	return p.answer(ctx, "prepare", ordinal, url)
}

func (p *fakePods) Cancel(ctx context.Context, _ *workload.Workload, ordinal int, url string) error {
	return p.answer(ctx, "cancel", ordinal, url)
}

func (p *fakePods) Ask(ctx context.Context, _ *workload.Workload, ordinal int, url string, cancel bool) error {
	if cancel {
		return p.answer(ctx, "withdraw", ordinal, url)
	}
	return p.answer(ctx, "ask", ordinal, url)
}

func (p *fakePods) Check(ctx context.Context, query string) error {
	return p.answer(ctx, "query", 0, query)
}

var zone = gt.Zone("a", 3).Build()

func requestOn(key string) podcall.Request { return podcall.RequestTo(key, zone, 2, "new") }

func TestOnlyACallThatCanBeUndoneNeedsAFreshDecision(t *testing.T) {
	for call, tc := range map[string]struct {
		request    podcall.Request
		needsFresh bool
	}{
		"delay 2 new":    {requestOn(settings.KeyDelayURL), true},
		"cancel 2 new":   {requestOn(settings.KeyDelayURL).Cancellation(""), true},
		"prepare 2 new":  {requestOn(settings.KeyPrepare), true},
		"withdraw 2 new": {requestOn(settings.KeyDecommissionURL).Cancellation(""), true},
		"ask 2 new":      {requestOn(settings.KeyBeforeRestartURL), false},
		"query 0 new":    {requestOn(settings.KeyHealthQuery), false},
	} {
		t.Run(call, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				fresh, stale := &fakePods{}, &fakePods{}
				since, err := fresh.engine().Send(t.Context(), zone.Workload, tc.request, time.Now().Add(1-5*time.Second))
				require.NoError(t, err)
				require.Equal(t, []string{call}, fresh.calls)
				require.Equal(t, call == "delay 2 new", since.Equal(gt.Now))

				_, err = stale.engine().Send(t.Context(), zone.Workload, tc.request, time.Now().Add(-5*time.Second))
				if tc.needsFresh {
					require.ErrorIs(t, err, ledger.ErrSlow)
					require.Empty(t, stale.calls)
				} else {
					require.NoError(t, err)
					require.Equal(t, []string{call}, stale.calls)
				}
			})
		})
	}
}

func TestOnlyANotYetFromTheFormerURLCounts(t *testing.T) {
	for name, tc := range map[string]struct{ current, former, want error }{
		"both URLs agree":                  {nil, nil, nil},
		"the former URL is broken":         {nil, gt.ErrBroken, nil},
		"the former URL never answers":     {nil, gt.ErrHangs, nil},
		"the former URL is still working":  {nil, podcall.ErrNotYet, podcall.ErrNotYet},
		"the current URL is broken":        {gt.ErrBroken, nil, gt.ErrBroken},
		"the current URL is still working": {podcall.ErrNotYet, nil, podcall.ErrNotYet},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				pods := &fakePods{replies: gt.Replies{"withdraw 2 new": tc.current, "withdraw 2 old": tc.former}}
				request, began := requestOn(settings.KeyDecommissionURL).Cancellation("old"), time.Now()
				_, err := pods.engine().Send(t.Context(), zone.Workload, request, began)
				require.ErrorIs(t, err, tc.want)
				require.Equal(t, []string{"withdraw 2 new", "withdraw 2 old"}, pods.calls)
				require.Less(t, time.Since(began), ledger.ClaimLifetime)
			})
		})
	}
}

func TestSendAllStopsAfterAFailedPreparationButNotAfterAFailedCancellation(t *testing.T) {
	ordinals := slices.Collect(workload.Ordinals{Replicas: 100}.All)
	const excused = 95
	prepare := requestOn(settings.KeyPrepare)
	for name, tc := range map[string]struct {
		request  podcall.Request
		replies  gt.Replies
		failures podcall.Failures
		stops    bool
		takes    time.Duration
	}{
		"every pod is prepared, 32 at a time": {prepare, nil, podcall.Failures{}, false, 4 * time.Second},
		"a failed preparation waits for those that have started": {
			prepare, gt.Replies{"prepare 90 new": gt.ErrBroken}, podcall.Failures{90: gt.ErrBroken}, true, time.Second,
		},
		"a failure that is excused holds up no other": {
			prepare, gt.Replies{"prepare 95 new": gt.ErrBroken}, podcall.Failures{excused: gt.ErrBroken},
			false, 4 * time.Second,
		},
		"a failed cancellation holds up no other": {
			prepare.Cancellation(""), gt.Replies{"cancel 90 new": gt.ErrBroken}, podcall.Failures{90: gt.ErrBroken},
			false, 4 * time.Second,
		},
		"a call that hangs is given up before its claim expires": {
			prepare, gt.Replies{"prepare 90 new": gt.ErrHangs}, podcall.Failures{90: podcall.ErrNoAnswer},
			false, 35 * time.Second,
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				pods, began := &fakePods{replies: tc.replies}, time.Now()
				stops := func(ordinal int, _ error) bool { return !tc.request.Cancel && ordinal != excused }
				require.Equal(t, tc.failures,
					pods.engine().SendAll(t.Context(), zone.Workload, tc.request, ordinals, began, stops))
				require.Equal(t, tc.takes, time.Since(began))
				if tc.stops {
					// One more call may already have been waiting for a slot.
					require.LessOrEqual(t, len(pods.calls), podcall.CallsAtOnce+1)
				} else {
					require.Len(t, pods.calls, len(ordinals))
				}
			})
		})
	}
}

func TestFailuresNameTheHighestPodAndWhetherACallMayStillArrive(t *testing.T) {
	failures := podcall.Failures{3: gt.ErrBroken, 10: podcall.ErrReplied}
	ordinal, err := failures.Highest()
	require.Equal(t, 10, ordinal)
	require.ErrorIs(t, err, podcall.ErrReplied)
	require.False(t, failures.MayStillArrive())
	failures[1] = podcall.ErrNoAnswer
	require.True(t, failures.MayStillArrive())
}
