package podcall

import (
	"time"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/timing"
)

// Hook names something that Echelon calls until it succeeds: a URL of one pod, or a zone's health
// query. It is not an admission webhook.
type Hook struct {
	// Key is the setting that gives the URL or the query.
	Key     string
	Zone    string
	Ordinal int
}

// HookRequest is a call to make now.
type HookRequest struct {
	Hook
	Request
}

// Calls holds the last call to each hook.
type Calls map[Hook]Call

// AnswerLifetime is how long a successful answer stays valid. It has to outlast the slowest call of a wave.
const AnswerLifetime = 30 * time.Second

// Scheduler turns what a planner needs to know into the calls that are due.
type Scheduler struct {
	Calls Calls
	Now   time.Time

	Due []HookRequest
	// Wake is when the next call is due, or zero.
	Wake    time.Time
	pending int
	needed  map[Hook]bool
}

// NewScheduler returns a scheduler for one plan.
func NewScheduler(calls Calls, now time.Time) *Scheduler {
	s := &Scheduler{Calls: calls, Now: now, needed: map[Hook]bool{}}
	for _, call := range calls {
		if call.Pending {
			s.pending++
		}
	}
	return s
}

// Answer is the outcome of calling a hook. If neither Yes nor Err is set, the call has no outcome yet.
type Answer struct {
	Succeeded bool
	Err       error
	// Failures counts the calls in a row that have failed.
	Failures int
}

// Ask answers Yes only if a call made at or after since has succeeded. Otherwise it schedules the next call.
func (s *Scheduler) Ask(hook Hook, request Request, since time.Time) Answer {
	call, alreadyNeeded := s.Calls[hook], s.needed[hook]
	s.needed[hook] = true
	done, at := call.Next(request, since, s.Now)
	switch {
	case at.After(s.Now):
		s.Wake = timing.Earliest(s.Wake, at)
	case !at.IsZero() && !alreadyNeeded && s.pending+len(s.Due) < CallsAtOnce:
		s.Due = append(s.Due, HookRequest{hook, request})
	}
	return Answer{Succeeded: done, Err: call.Of(request).Err, Failures: call.Of(request).Failures}
}

// Obsolete reports whether a call can be forgotten. An answer that this plan did not need
// must not be used by a later plan.
func (s *Scheduler) Obsolete(hook Hook, call Call) bool {
	mayStillArrive := hook.Key == settings.KeyDecommissionURL &&
		s.Now.Before(timing.Latest(call.inFlightUntil, call.oppositeInFlightUntil))
	return !s.needed[hook] && !call.Pending && !mayStillArrive
}

// Pod is Ask for one of a pod's hook URLs. It accepts an answer that is up to AnswerLifetime old.
func (s *Scheduler) Pod(key string, z *group.Zone, ordinal int, url string) Answer {
	return s.Ask(Hook{key, z.Name, ordinal}, RequestTo(z, ordinal, url, false), s.Now.Add(-AnswerLifetime))
}
