package grouptest

import (
	"errors"
	"maps"
	"path"
	"strconv"
	"time"

	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/settings"
)

// Outcomes of a call, besides those that group names.
var (
	// ErrBroken is an answer that is neither yes nor "not yet".
	ErrBroken = errors.New("status 500")
	// ErrHangs leaves the call under way.
	ErrHangs = errors.New("hangs")
)

// Replies holds the outcome of each call that does not say yes. A call is named
// like "before-restart-url a-0", "cancel decommission-url a-2" or "health-query a".
type Replies map[string]error

// Caller makes the calls that a planner asks for, as the controller would.
type Caller struct {
	Replies Replies
	// Made names the calls of the last Plan.
	Made  []string
	calls podcall.Calls
}

// Plan runs a planner until it asks for no more calls. It returns when the next one is due, or zero.
func (c *Caller) Plan(now time.Time, plan func(*podcall.Scheduler)) time.Time {
	c.Made = nil
	if c.calls == nil {
		c.calls = podcall.Calls{}
	}
	for {
		scheduler := podcall.NewScheduler(c.calls, now)
		plan(scheduler)
		maps.DeleteFunc(c.calls, scheduler.Obsolete)
		if len(scheduler.Due) == 0 {
			return scheduler.Wake
		}
		for _, hook := range scheduler.Due {
			c.Made = append(c.Made, nameOf(hook))
			c.calls[hook.Hook] = Call(c.calls[hook.Hook], hook.Request, time.Time{}, c.Replies[nameOf(hook)], now)
		}
	}
}

// Call is the record after a call that takes no time, or hangs.
func Call(last podcall.Call, request podcall.Request, since time.Time, outcome error, now time.Time) podcall.Call {
	call := last.Begin(request, now)
	if errors.Is(outcome, ErrHangs) {
		return call
	}
	return call.End(since, outcome, now)
}

func nameOf(hook podcall.HookRequest) string {
	name := path.Base(hook.Key) + " " + hook.Zone
	if hook.Key != settings.KeyHealthQuery {
		name += "-" + strconv.Itoa(hook.Ordinal)
	}
	if hook.Cancel {
		return "cancel " + name
	}
	return name
}
