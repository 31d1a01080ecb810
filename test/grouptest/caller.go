package grouptest

import (
	"errors"
	"path"
	"strconv"
	"time"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/rolloutgroup"
	"echelon.dev/echelon/internal/settings"
)

// Outcomes of a call, besides those that podcall names.
var (
	// ErrBroken is an answer that is neither yes nor "not yet".
	ErrBroken = errors.New("status 500")
	// ErrHangs leaves the call under way.
	ErrHangs = errors.New("hangs")
)

// Replies holds the outcome of each call that does not say yes. A call is named
// like "before-restart-url a-0", "cancel decommission-url a-2" "isLeader a-1" or "health-query a".
type Replies map[string]error

// Caller makes the calls that a planner asks for, as the controller would.
type Caller struct {
	Replies Replies
	// Made names the calls of the last Plan.
	Made  []string
	Calls podcall.Calls
}

// Plan runs a planner until it asks for no more calls. It returns when the next one is due, or zero.
func (c *Caller) Plan(snap *group.Snapshot, now time.Time, plan func(last podcall.Calls) *podcall.Scheduler) time.Time {
	c.Made = nil
	if c.Calls == nil {
		c.Calls = podcall.Calls{}
	}
	for {
		scheduler := plan(c.Calls)
		scheduler.Forget(c.Calls, snap)
		if len(scheduler.Due) == 0 {
			return scheduler.Wake
		}
		for _, request := range scheduler.Due {
			c.Made = append(c.Made, nameOf(request))
			c.Calls[request.Hook] = Call(c.Calls[request.Hook], request, time.Time{}, c.Replies[nameOf(request)], now)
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

func nameOf(hook podcall.Request) string {
	name := rolloutgroup.Purpose(path.Base(hook.Key)).Name() + " " + hook.Zone
	if hook.Key != settings.KeyHealthQuery {
		name += "-" + strconv.Itoa(hook.Ordinal)
	}
	if hook.Cancel {
		return "cancel " + name
	}
	return name
}
