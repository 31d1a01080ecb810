package podcall

import (
	"maps"
	"slices"
	"time"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/timing"
)

// Calls holds the last call to each hook.
type Calls map[Hook]Call

// AnswerLifetime is how long a successful answer stays valid. It has to outlast the slowest call of a wave.
const AnswerLifetime = 30 * time.Second

// Scheduler turns what a planner needs to know into the calls that are due. It does no I/O, and does not change the
// Calls that it reads.
type Scheduler struct {
	// Due holds the calls to make now.
	Due []Request
	// Wake is when the plan has to be made again even if nothing changes, or zero.
	Wake time.Time

	calls Calls
	now   time.Time
	// asked holds the hooks that the plan needs, and whether a call to each is due.
	asked map[Hook]bool
	busy  map[lane]int
}

// lane is the calls that count towards one limit of CallsAtOnce. Cancellations have their own, so that pods that hang
// on one kind of call do not block the other.
type lane struct {
	key, zone string
	cancel    bool
}

func (r Request) lane() lane { return lane{r.Key, r.Zone, r.Cancel} }

// NewScheduler returns a scheduler for one plan.
func NewScheduler(calls Calls, now time.Time) *Scheduler {
	s := &Scheduler{calls: calls, now: now, asked: map[Hook]bool{}, busy: map[lane]int{}}
	for _, call := range calls {
		if call.Pending {
			s.busy[call.lane()]++
		}
	}
	return s
}

// WakeAt asks for the plan to be made again at that time, unless it has passed.
func (s *Scheduler) WakeAt(t time.Time) { s.Wake = timing.Next(s.now, s.Wake, t) }

// Answer is what is known of a request. If neither Succeeded nor Err is set, it has no outcome yet.
type Answer struct {
	Succeeded bool
	// Call is the last call that was made for the request, or the zero Call.
	Call
}

// Last returns the last call that was made for the request, or the zero Call.
func (s *Scheduler) Last(request Request) Call {
	if call := s.calls[request.Hook]; call.Request == request {
		return call
	}
	return Call{}
}

// Recall is like Last, and keeps the call for the next plan.
func (s *Scheduler) Recall(request Request) Call {
	if _, asked := s.asked[request.Hook]; !asked {
		s.asked[request.Hook] = false
	}
	return s.Last(request)
}

// Ask succeeds only if a call made at or after since has succeeded. Otherwise it schedules the next call.
func (s *Scheduler) Ask(request Request, since time.Time) Answer {
	return s.AskAfterChange(request, since, time.Time{})
}

// AskAfterChange is like Ask, but repeats a call from before the given change at once, without a backoff.
func (s *Scheduler) AskAfterChange(request Request, since, change time.Time) Answer {
	call, due := s.calls[request.Hook], s.asked[request.Hook]
	done, at := call.Next(request, since, s.now)
	switch {
	case at.After(s.now) && !call.Asked.Before(change):
		s.WakeAt(at)
	case !at.IsZero() && !due && s.busy[request.lane()] < CallsAtOnce:
		s.Due = append(s.Due, request)
		s.busy[request.lane()]++
		due = true
	}
	s.asked[request.Hook] = due
	return Answer{done, s.Last(request)}
}

// AskPod is Ask for one of a pod's hook URLs. It accepts an answer that is up to AnswerLifetime old.
func (s *Scheduler) AskPod(key string, z *group.Zone, ordinal int, url string) Answer {
	return s.Ask(RequestTo(key, z, ordinal, url), s.now.Add(-AnswerLifetime))
}

// Take removes the calls to one setting's URL from those that are due, and returns them.
func (s *Scheduler) Take(key string) []Request {
	taken := slices.DeleteFunc(slices.Clone(s.Due), func(r Request) bool { return r.Key != key })
	s.Due = slices.DeleteFunc(s.Due, func(r Request) bool { return r.Key == key })
	return taken
}

// Forget removes the calls that the plan did not need, since a later plan must not use their answers. It keeps a call
// that may still arrive. It also keeps a pod's last call on the delayed-downscale URL for as long as the pod is wanted,
// because every pod is told there whether it stays.
func (s *Scheduler) Forget(calls Calls, snap *group.Snapshot) {
	maps.DeleteFunc(calls, func(hook Hook, call Call) bool {
		_, needed := s.asked[hook]
		mayArrive := hook.reversible() && s.now.Before(timing.Latest(call.inFlightUntil, call.oppositeInFlightUntil))
		z := snap.Zone(hook.Zone)
		told := hook.Key == settings.KeyDelayURL && z != nil && z.Wants(hook.Ordinal)
		return !needed && !call.Pending && !mayArrive && !told
	})
}
