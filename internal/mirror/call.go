package mirror

import (
	"strconv"
	"time"

	"echelon.dev/echelon/internal/group"
)

// Call is a request to one pod on the delayed-downscale URL.
type Call struct {
	Request
	Asked   time.Time
	Pending bool

	// The last outcome of this request, which a repeat leaves standing until it has its own.
	Since    time.Time // when the pod began to prepare
	Err      error
	Failures int
	Ended    time.Time
}

// Request is what was asked of whom.
type Request struct {
	Cancel bool
	URL    string
	// Life changes when the pod is replaced or restarts, since it may have forgotten the call then.
	Life string
}

// RequestTo describes a call to the pod that now has the ordinal.
func RequestTo(z *group.Zone, ordinal int, url string, cancel bool) Request {
	request := Request{Cancel: cancel, URL: url}
	if p := z.Pod(ordinal); p != nil {
		request.Life = string(p.UID) + strconv.FormatBool(p.Ready) + strconv.FormatInt(p.Transition.Unix(), 10)
	}
	return request
}

// Begin returns the record of a new call to the same ordinal.
func (c Call) Begin(request Request, now time.Time) Call {
	if c.Request != request {
		c = Call{Request: request}
	}
	c.Asked, c.Pending = now, true
	return c
}

// End returns the record with its outcome.
func (c Call) End(since time.Time, err error, now time.Time) Call {
	c.Pending, c.Since, c.Err, c.Ended = false, since, err, now
	if c.Failures++; err == nil {
		c.Failures = 0
	}
	return c
}

// RetryAt is when a failed call is repeated.
func (c Call) RetryAt() time.Time { return c.Ended.Add(group.Backoff(c.Failures, 15*time.Second)) }
