package podcall_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	gt "echelon.dev/echelon/test/grouptest"
)

func TestWhenACallIsDue(t *testing.T) {
	postTo := func(zone gt.ZoneBuilder) podcall.Request {
		return podcall.RequestTo(settings.KeyDelayURL, zone.Build(), 0, gt.HookURL)
	}
	post := postTo(gt.Zone("a", 3))
	cancel := post.Cancellation("")
	after := func(last podcall.Call, request podcall.Request, outcomes ...error) podcall.Call {
		for _, outcome := range outcomes {
			last = gt.Call(last, request, time.Time{}, outcome, gt.Now)
		}
		return last
	}
	none, broken, notYet := podcall.Call{}, gt.ErrBroken, podcall.ErrNotYet
	answered, unanswered := after(none, post, nil), after(none, post, podcall.ErrNoAnswer)
	for name, tc := range map[string]struct {
		call    podcall.Call
		request podcall.Request
		since   time.Time
		done    bool
		at      time.Time
	}{
		"the first call is due now":             {call: none, request: post, at: gt.Now},
		"a successful call is done":             {call: answered, request: post, since: gt.Now, done: true},
		"a success that is too old is repeated": {call: answered, request: post, since: gt.In(1), at: gt.Now},
		"a success is repeated after the pod was replaced": {
			call: answered, request: postTo(gt.Zone("a", 3).Pod(0, gt.Replaced)), at: gt.Now,
		},
		"a success is repeated after the pod restarted": {
			call: answered, request: postTo(gt.Zone("a", 3).Pod(0, gt.ReadyFor(0))), at: gt.Now,
		},
		"no call is made while one is in flight": {call: after(none, post, gt.ErrHangs), request: cancel},
		"failures back off": {
			call: after(none, post, broken, broken, broken), request: post, at: gt.In(4 * time.Second),
		},
		"a success resets the backoff": {
			call: after(none, post, broken, broken, nil, broken), request: post, at: gt.In(time.Second),
		},
		"a pod that is still working is called every 5 s": {
			call: after(none, post, notYet, notYet, notYet, notYet, notYet), request: post, at: gt.In(5 * time.Second),
		},
		"a failure does not delay the cancellation": {call: after(none, post, broken), request: cancel, at: gt.Now},

		"cancelling a call that timed out is repeated later": {
			call: after(unanswered, cancel, nil), request: cancel, at: gt.In(45 * time.Second),
		},
		"a cancellation is done once the call that timed out cannot arrive": {
			call:    gt.Call(after(unanswered, cancel, nil), cancel, time.Time{}, nil, gt.In(45*time.Second)),
			request: cancel,
			done:    true,
		},
		"a successful repeat of a call that timed out is done at once": {
			call: after(unanswered, post, nil), request: post, done: true,
		},
	} {
		t.Run(name, func(t *testing.T) {
			done, at := tc.call.Next(tc.request, tc.since, gt.Now)
			require.Equal(t, tc.done, done)
			require.Equal(t, tc.at, at)
		})
	}
}

func TestNoMoreThan32CallsAreInFlight(t *testing.T) {
	z := gt.Zone("a", 50).Build()
	pending := podcall.RequestTo(settings.KeyBeforeRestartURL, z, 50, gt.HookURL)
	scheduler := podcall.NewScheduler(podcall.Calls{pending.Hook: podcall.Call{}.Begin(pending, gt.Now)}, gt.Now)
	for ordinal := range 100 {
		require.Zero(t, scheduler.AskPod(settings.KeyBeforeRestartURL, z, ordinal/2, gt.HookURL))
	}
	require.Len(t, scheduler.Due, 31)
	require.Equal(t, 30, scheduler.Due[30].Ordinal, "a pod is called once, however often a plan asks")
}

func TestASuccessIsKeptOnlyWhilePlansNeedIt(t *testing.T) {
	var caller gt.Caller
	ask := func(s *podcall.Scheduler) {
		s.AskPod(settings.KeyBeforeRestartURL, gt.Zone("a", 3).Build(), 0, gt.HookURL)
	}
	calls := func(after time.Duration, plan func(*podcall.Scheduler)) int {
		caller.Plan(gt.Given{gt.Zone("a", 3)}.Snapshot(), gt.In(after), func(last podcall.Calls) *podcall.Scheduler {
			scheduler := podcall.NewScheduler(last, gt.In(after))
			plan(scheduler)
			return scheduler
		})
		return len(caller.Made)
	}
	require.Equal(t, 1, calls(0, ask))
	require.Equal(t, 0, calls(podcall.AnswerLifetime, ask))
	require.Equal(t, 1, calls(podcall.AnswerLifetime+1, ask))
	require.Equal(t, 0, calls(podcall.AnswerLifetime+1, func(*podcall.Scheduler) {}))
	require.Equal(t, 1, calls(podcall.AnswerLifetime+1, ask))
}

func TestOnlyAnInvalidOrMissingAnswerIsAFault(t *testing.T) {
	for err, want := range map[error]reason.Code{
		nil:                 reason.BeforeRestart,
		podcall.ErrNotYet:   reason.BeforeRestart,
		gt.ErrBroken:        reason.HookFailed,
		podcall.ErrNoAnswer: reason.HookFailed,
	} {
		answer := podcall.Answer{Call: podcall.Call{Err: err}}
		why := answer.Reason(reason.BeforeRestart, gt.Zone("a", 3).Build(), 1, "is asked")
		require.Equal(t, string(want)+" pod/a-1", gt.Brief(why))
	}
}

func TestCallsThatHangBlockOnlyThoseOfTheSameZoneSettingAndDirection(t *testing.T) {
	a, b := gt.Zone("a", 50).Build(), gt.Zone("b", 50).Build()
	hanging := podcall.Calls{}
	for ordinal := range podcall.CallsAtOnce {
		request := podcall.RequestTo(settings.KeyDelayURL, a, ordinal, gt.DelayURL)
		hanging[request.Hook] = podcall.Call{}.Begin(request, gt.Now)
	}
	next := podcall.RequestTo(settings.KeyDelayURL, a, 40, gt.DelayURL)
	for name, tc := range map[string]struct {
		request podcall.Request
		due     int
	}{
		"another pod waits":         {next, 0},
		"a cancellation is made":    {next.Cancellation(""), 1},
		"another zone is called":    {podcall.RequestTo(settings.KeyDelayURL, b, 40, gt.DelayURL), 1},
		"another setting is called": {podcall.RequestTo(settings.KeyDecommissionURL, a, 40, gt.HookURL), 1},
	} {
		t.Run(name, func(t *testing.T) {
			scheduler := podcall.NewScheduler(hanging, gt.Now)
			scheduler.Ask(tc.request, gt.Now)
			require.Len(t, scheduler.Due, tc.due)
		})
	}
}
