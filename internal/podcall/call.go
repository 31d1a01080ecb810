// Package podcall is the one engine for calls to pods: preparations, delays, decommissions, hooks, checks and queries.
// A planner asks a Scheduler what it needs to know, and gets an answer or a call that is due. An Engine then makes the
// call. The rules for retries, for concurrent calls and for calls that may arrive late are all here.
package podcall

import (
	"errors"
	"strconv"
	"time"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/rolloutgroup"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/timing"
	"echelon.dev/echelon/internal/workload"
)

// CallsAtOnce is how many of a zone's pods are called at the same time.
const CallsAtOnce = 32

// The outcomes of a call that the planners tell apart from other failures.
var (
	// ErrNoAnswer marks a call that timed out. The pod may still act on it.
	ErrNoAnswer = errors.New("no answer")
	// ErrReplied marks an error in the pod's reply, as opposed to a failure to reach the pod.
	ErrReplied = errors.New("replied")
	// ErrNotYet marks a valid answer that is not a success: the pod is still working, or the health query fails.
	ErrNotYet = errors.New("not yet")
	// ErrNotLeader is a pod's "no" to the check isLeader. It is a final answer, so the call is not repeated.
	ErrNotLeader = errors.New("it does not lead")
	// ErrCannotUndo marks a pod's final answer that it does not undo preparations. The call is not repeated.
	ErrCannotUndo = errors.New("it cannot undo a preparation")
)

// Unreachable is the error of a call that a pod answered neither by name nor at its IP.
type Unreachable struct {
	Err error
	// OldestVolume is the earliest time from which the pod's volumes may hold data. It is zero if the pod has none.
	OldestVolume time.Time
}

func (u *Unreachable) Error() string { return u.Err.Error() }

func (u *Unreachable) Unwrap() error { return u.Err }

// Hook names something that Echelon calls until it succeeds: a URL of one pod, or a zone's health
// query. It is not an admission webhook.
type Hook struct {
	// Key is the setting that gives the URL or the query, or the field of a check.
	Key     string
	Zone    string
	Ordinal int
}

// Request identifies a call: what is requested, and of which incarnation of a pod.
type Request struct {
	Hook
	Cancel bool
	// URL is the URL to call. For a health query it holds the query itself.
	URL string
	// Former is the URL from before an edit of the annotation, on which a cancellation is sent too. That URL may never
	// have worked, so it does not have to answer.
	Former string
	// Incarnation changes when the pod is replaced or restarts, since it may have forgotten the call then.
	Incarnation string
	// Check is set if the request runs a RolloutGroup's check, and has no URL.
	Check  *rolloutgroup.Check
	Target Target
}

// Target is what a check needs to know of its pod.
type Target struct {
	IP string
	// Port is the port of an HTTP check, or 0 if the pod has none of that name.
	Port int
	// Container is the pod's default container, or else its first.
	Container string
	// Zone is what $zone stands for: the topology zone if the group has a topologyKey, and otherwise the workload's name.
	Zone string
}

// CheckOn describes a run of a check on a pod.
func CheckOn(check *rolloutgroup.Check, snap *group.Snapshot, z *group.Zone, pod *workload.Pod) Request {
	request := RequestTo(string(check.Purpose), z, pod.Ordinal, "")
	request.Incarnation += " " + strconv.Itoa(pod.Restarts)
	request.Check, request.Target = check, Target{IP: pod.IP, Container: pod.Container, Zone: z.Name}
	if check.HTTP != nil {
		request.Target.Port = pod.Port(check.HTTP.Port)
	}
	if snap.Rules().TopologyKey != "" {
		request.Target.Zone = snap.TopologyZone(z, pod.Ordinal)
	}
	return request
}

// RequestTo describes a call to the pod that now has the ordinal, on the URL that the setting with that key gives.
func RequestTo(key string, z *group.Zone, ordinal int, url string) Request {
	return Request{Hook: Hook{key, z.Name, ordinal}, URL: url, Incarnation: IncarnationOf(z.Pod(ordinal))}
}

// IncarnationOf returns the value of Request.Incarnation for a pod, which is nil if it is missing.
func IncarnationOf(pod *workload.Pod) string {
	if pod == nil {
		return ""
	}
	return string(pod.UID) + strconv.FormatBool(pod.Ready) + strconv.FormatInt(pod.Transition.Unix(), 10) +
		" " + strconv.Itoa(pod.Restarts)
}

// Cancellation returns the request that undoes this one. The pod may also have been called on the former URL.
func (r Request) Cancellation(former string) Request {
	r.Cancel, r.Former = true, former
	return r
}

// reversible reports whether the hook has a call that undoes another, so that the order of its calls matters.
func (h Hook) reversible() bool {
	return h.Key == settings.KeyDelayURL || h.Key == settings.KeyPrepare || h.Key == settings.KeyDecommissionURL
}

// Call is the last request to one pod on one URL. Only the process that made it knows of it.
type Call struct {
	Request
	Asked   time.Time
	Pending bool

	// The following fields hold the last outcome of this request. A repeated call keeps them until it has ended.
	Since    time.Time // when the pod began to prepare
	Err      error
	Failures int
	Ended    time.Time
	// Repeats counts the calls of this request that have ended.
	Repeats int

	// inFlightUntil is the time until which a call like this one that timed out may still reach the pod.
	// oppositeInFlightUntil is the same for the opposite call: the DELETE for a POST, and the POST for a DELETE.
	inFlightUntil, oppositeInFlightUntil time.Time
}

// Begin returns the record of a new call to the same pod.
func (c Call) Begin(request Request, now time.Time) Call {
	if c.Cancel != request.Cancel {
		c.inFlightUntil, c.oppositeInFlightUntil = c.oppositeInFlightUntil, c.inFlightUntil
	}
	if c.Request != request {
		c = Call{Request: request, inFlightUntil: c.inFlightUntil, oppositeInFlightUntil: c.oppositeInFlightUntil}
	}
	c.Asked, c.Pending = now, true
	return c
}

// End returns the record with its outcome.
func (c Call) End(since time.Time, err error, now time.Time) Call {
	c.Pending = false
	c.Since, c.Err, c.Ended = since, err, now
	c.Repeats++
	c.Failures++
	if err == nil || errors.Is(err, ErrNotLeader) {
		c.Failures = 0
	}
	if errors.Is(err, ErrNoAnswer) {
		c.inFlightUntil = now.Add(ledger.ClaimLifetime)
	}
	return c
}

// Next reports whether the request has succeeded, or was refused for good, in a call made at or after since. If it has
// not, Next returns when to make the call, or the zero time while a call is in flight.
func (c Call) Next(request Request, since, now time.Time) (done bool, at time.Time) {
	switch {
	case c.Pending:
		// A pod gets one call at a time, because a POST could otherwise overtake the DELETE that cancels it.
		return false, time.Time{}
	case c.Request != request || c.Asked.IsZero():
		return false, now
	case c.Err != nil && !errors.Is(c.Err, ErrCannotUndo) && !errors.Is(c.Err, ErrNotLeader):
		return false, c.Ended.Add(c.retryDelay())
	case c.Asked.Before(since):
		return false, now
	case c.Asked.Before(c.oppositeInFlightUntil):
		return false, c.oppositeInFlightUntil
	}
	return true, time.Time{}
}

func (c Call) retryDelay() time.Duration {
	if errors.Is(c.Err, ErrNotYet) {
		return timing.Backoff(c.Failures, 5*time.Second)
	}
	return timing.Backoff(c.Failures, 15*time.Second)
}

// Errored reports whether the last call ended in an error other than a valid "not yet" or "no".
func (c Call) Errored() bool {
	return c.Err != nil && !errors.Is(c.Err, ErrNotYet) && !errors.Is(c.Err, ErrNotLeader)
}

// unreachableCalls is how many failed calls in a row show that a URL will never work. They take about three minutes.
const unreachableCalls = 16

// FailsPermanently reports whether the pod has answered with an error, or has been unreachable for a long time.
func (c Call) FailsPermanently() bool {
	return c.Errored() && (errors.Is(c.Err, ErrReplied) || c.Failures >= unreachableCalls)
}
