package guard

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/panics"
	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/rolloutgroup"
	"echelon.dev/echelon/internal/workload"
)

// An eviction may have to wait for the checks of a RolloutGroup. They run in the background, so that a check which is
// slower than a review still ends. The review that follows then finds its answer.

const (
	// maxCheckWait is the longest that one review waits for answers.
	maxCheckWait = 3 * time.Second
	// unusedAnswerLifetime is how long an answer waits for the next review. It covers the retries of drainers.
	unusedAnswerLifetime = 30 * time.Second
	// inquiryLifetime is how long an inquiry is kept after its last review.
	inquiryLifetime = 10 * time.Minute
)

// inquiry holds the calls that were made for the eviction of one pod.
type inquiry struct {
	mu    sync.Mutex
	calls podcall.Calls
	// ended counts the calls that have ended.
	ended  atomic.Int64
	usedAt time.Time // guarded by the mutex of inquiries
}

type inquiries struct {
	mu    sync.Mutex
	byPod map[types.UID]*inquiry
}

func (all *inquiries) of(pod *workload.Pod) *inquiry {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.byPod == nil {
		all.byPod = map[types.UID]*inquiry{}
	}
	if all.byPod[pod.UID] == nil {
		maps.DeleteFunc(all.byPod, func(_ types.UID, old *inquiry) bool { return time.Since(old.usedAt) > inquiryLifetime })
		all.byPod[pod.UID] = &inquiry{calls: podcall.Calls{}}
	}
	all.byPod[pod.UID].usedAt = time.Now()
	return all.byPod[pod.UID]
}

// round is what one decision has made of an inquiry.
type round struct {
	*inquiry
	snap      *group.Snapshot
	scheduler *podcall.Scheduler
	// endedBefore is the inquiry's count of ended calls at the decision.
	endedBefore int64
	// wait is nil if the checks let the pod go.
	wait *budget.Wait
	// stepDown means that one of the calls that are due needs a claim.
	stepDown bool
}

// askChecks decides on the answers that there are. It returns nil if there is nothing to ask.
func (g *Guard) askChecks(snap *group.Snapshot, z *group.Zone, pod *workload.Pod, dryRun bool, now time.Time) *round {
	if rules := snap.Rules(); g.Go == nil || (rules.SafeToStop == nil && rules.StepDown == nil) {
		return nil
	}
	r := &round{inquiry: g.inquiries.of(pod), snap: snap}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.endedBefore, r.scheduler = r.ended.Load(), podcall.NewScheduler(r.calls, now)
	r.stepDown, r.wait = budget.NewQuestions(snap, r.scheduler, unusedAnswerLifetime, now).BeforeEviction(z, pod)
	if dryRun && r.wait != nil && r.wait.Gate == reason.SteppingDown && !r.wait.Code.Fault() {
		r.stepDown, r.wait = false, nil // The real eviction would go on once the pod has stepped down.
	}
	if dryRun {
		r.stepDown = false
		r.scheduler.Take(string(rolloutgroup.StepDown))
	}
	return r
}

// start makes the calls that are due. It tells a pod to step down only if that pod is claimed.
func (g *Guard) start(r *round, claimed bool) {
	if !claimed {
		r.scheduler.Take(string(rolloutgroup.StepDown))
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, request := range r.scheduler.Due {
		z, decidedAt := group.ZoneNamed(r.snap.Members(), request.Zone), time.Now()
		if z == nil || r.calls[request.Hook].Pending {
			continue // Another review of the same pod has started it.
		}
		r.calls[request.Hook] = r.calls[request.Hook].Begin(request, decidedAt)
		g.Go(func(ctx context.Context) {
			err := panics.Catch(func() error {
				if z.IsRemote() {
					return g.AskCluster(ctx, r.snap, z.Cluster(), request.Check)
				}
				_, err := g.Calls.Send(ctx, z.Workload, request, decidedAt)
				return err
			})
			r.mu.Lock()
			defer r.mu.Unlock()
			r.calls[request.Hook] = r.calls[request.Hook].End(time.Time{}, err, time.Now())
			r.ended.Add(1)
		})
	}
}

// useAnswers drops the answers that a verdict was given on, so that the next review asks again.
func (r *round) useAnswers() {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.calls, func(hook podcall.Hook, call podcall.Call) bool {
		return !call.Pending && hook.Key != string(rolloutgroup.StepDown)
	})
}

// worthDeciding reports whether a new decision could differ: all the calls have ended, or one of them has failed.
func (r *round) worthDeciding() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ended.Load() == r.endedBefore {
		return !r.scheduler.Wake.IsZero() && !time.Now().Before(r.scheduler.Wake)
	}
	calls := slices.Collect(maps.Values(r.calls))
	return !slices.ContainsFunc(calls, func(call podcall.Call) bool { return call.Pending }) ||
		slices.ContainsFunc(calls, func(call podcall.Call) bool { return !call.Pending && call.Errored() })
}

// awaitAnswers reports whether there is something new to decide on before that time.
func (g *Guard) awaitAnswers(ctx context.Context, r *round, until time.Time) bool {
	for pause := 5 * time.Millisecond; ctx.Err() == nil &&
		time.Now().Before(until); pause = min(2*pause, maxCheckWait/10) {
		if r.worthDeciding() {
			return true
		}
		g.pacer().Pause(ctx, pause)
	}
	return false
}

// checkWaitEnd returns until when a review may wait for answers, and still have the time to decide on them.
func checkWaitEnd(ctx context.Context) time.Time {
	if deadline, limited := ctx.Deadline(); limited {
		return time.Now().Add(min(maxCheckWait, time.Until(deadline)/2))
	}
	return time.Now().Add(maxCheckWait)
}

// refusal is the verdict on an eviction that the checks hold back.
func (r *round) refusal() budget.Verdict {
	why := *r.wait.Reason
	if why.Code == reason.BeforeRestart {
		why.Message += "; ask again"
	}
	return budget.RetryLater(&why)
}
