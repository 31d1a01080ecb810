package controller

import (
	"context"
	"errors"
	"time"

	"echelon.dev/echelon/internal/guard"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/timing"
	"echelon.dev/echelon/internal/workload"
)

// job is work that is retried with a backoff when it fails.
type job struct {
	running  bool
	failures int
	retryAt  time.Time
	// reason explains the last failure. It is nil if the first attempt met a concurrent change, since the plan is then
	// made again at once.
	reason *reason.Reason
}

func (j *job) due(now time.Time) bool { return !j.running && !now.Before(j.retryAt) }

// end records the outcome of an attempt. The action names what failed, unless the error is a Reason itself.
// The limit caps the backoff.
func (j *job) end(err error, zone, action string, limit time.Duration) {
	if err == nil {
		*j = job{}
		return
	}
	j.running = false
	j.failures++
	j.retryAt = time.Now().Add(timing.Backoff(j.failures, limit))
	why, explained := errors.AsType[*reason.Reason](err)
	switch {
	case errors.Is(err, workload.ErrChanged), errors.Is(err, context.Canceled),
		explained && why.Code == reason.ObjectChanged:
		j.reason = reason.New(reason.ObjectChanged, zone, action,
			"%s conflicted with another change, and will be tried again", action)
		if j.failures == 1 {
			j.reason, j.retryAt = nil, time.Time{}
		}
	case guard.IsRefusal(err):
		j.reason = nil // The next reconcile reports it for the whole group.
	case explained:
		j.reason = why
	default:
		j.reason = reason.New(reason.RequestFailed, zone, action,
			"%s failed and will be tried again: %v", action, err)
	}
}
