package budget

import (
	"cmp"
	"errors"
	"fmt"
	"hash/fnv"
	"slices"
	"strconv"
	"syscall"
	"time"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/rolloutgroup"
	"echelon.dev/echelon/internal/timing"
	"echelon.dev/echelon/internal/workload"
)

// Questions asks the checks of a RolloutGroup about pods that the budget would let go. Rollouts and evictions both
// use it. It does no I/O: it reads the answers that the scheduler has, and schedules the calls that are due.
type Questions struct {
	snap  *group.Snapshot
	calls *podcall.Scheduler
	now   time.Time
	// since is the earliest time at which a call may have been made for its answer to count.
	since time.Time
	// availability does not count the pods of the wave that is being asked about, nor one that serves during a resize.
	// An eviction relies on such a pod, so it has a say.
	availability *Availability
	// state changes whenever a pod of the group comes, goes or restarts.
	state string
}

// NewQuestions accepts an answer until keepFor after the slowest check may have ended.
func NewQuestions(snap *group.Snapshot, calls *podcall.Scheduler, keepFor time.Duration, now time.Time) *Questions {
	snap = snap.Numbered()
	var slowest time.Duration
	for _, check := range snap.Rules().Checks() {
		slowest = max(slowest, check.Timeout)
	}
	state := fnv.New64a()
	for _, z := range snap.Members() {
		for _, pod := range z.Pods {
			_, _ = fmt.Fprintln(state, podcall.IncarnationOf(pod), pod.Restarts, pod.Terminating)
		}
	}
	availability := AvailabilityOf(snap, ledger.Restart, now)
	availability.awaitsResizes = false
	return &Questions{
		snap: snap, calls: calls, now: now, since: now.Add(-slowest - keepFor),
		availability: availability, state: strconv.FormatUint(state.Sum64(), 16),
	}
}

// Wait is why the checks hold a pod back.
type Wait struct {
	*reason.Reason
	// Gate is the gate that a promotion opens.
	Gate reason.Code
	// Asking means that no check has said no, and that an answer is still to come.
	Asking bool
}

// FirstWait returns the first wait that has an answer behind it, or else the first that has none, or else nil.
func FirstWait(waits ...*Wait) *Wait {
	if i := slices.IndexFunc(waits, func(w *Wait) bool { return w != nil && !w.Asking }); i >= 0 {
		return waits[i]
	}
	return cmp.Or(waits...)
}

func (q *Questions) request(check *rolloutgroup.Check, z *group.Zone, pod *workload.Pod) podcall.Request {
	request := podcall.CheckOn(check, q.snap, z, pod)
	request.Incarnation += q.state
	return request
}

// lastStepDown returns the last call that told the pod to step down. The call may make pods turn not Ready, so unlike
// an answer it stays valid when the group changes.
func (q *Questions) lastStepDown(z *group.Zone, pod *workload.Pod) podcall.Call {
	if q.snap.Rules().StepDown == nil {
		return podcall.Call{}
	}
	return q.calls.Recall(podcall.CheckOn(q.snap.Rules().StepDown, q.snap, z, pod))
}

// ask runs a check on one pod. It accepts no answer to a call from before the given time.
func (q *Questions) ask(check *rolloutgroup.Check, z *group.Zone, pod *workload.Pod, after time.Time) podcall.Answer {
	return q.calls.Ask(q.request(check, z, pod), timing.Latest(q.since, after))
}

// portOpensWithin is how long after a pod has turned Ready it is no fault that the port of caughtUp is closed. An
// admin port, such as ZooKeeper's, may open later than the one that the readiness probe tries.
const portOpensWithin = time.Minute

// askAbout runs a check about a pod: on the pod itself, or on each of its peers. The text in what follows the pod's
// name in the reason.
func (q *Questions) askAbout(
	check *rolloutgroup.Check, z *group.Zone, pod *workload.Pod, gate reason.Code, what string,
) *Wait {
	after := q.lastStepDown(z, pod).Ended
	waitFor := func(answer podcall.Answer, what string) *Wait {
		if answer.Succeeded {
			return nil
		}
		why := answer.Reason(gate, z, pod.Ordinal, what)
		starting := gate == reason.AfterRestart && q.now.Sub(pod.Transition) < portOpensWithin
		if starting && errors.Is(answer.Err, syscall.ECONNREFUSED) {
			why.Code = gate
		}
		return &Wait{why, gate, answer.Err == nil}
	}
	if !check.FromPeers {
		return waitFor(q.ask(check, z, pod, after), "has yet to say that it "+what)
	}
	var first *Wait
	voters, peers, asked := 0, 0, map[string]bool{}
	for _, other := range q.snap.Members() {
		voters += other.Replicas
		for _, peer := range other.WantedPods() {
			if peer == pod || asked[other.Cluster()] || !q.IsWitness(check, other, peer) {
				continue
			}
			who := "pod " + peer.Name
			if other.IsRemote() { // That cluster's operator asks all of its pods.
				who, asked[other.Cluster()] = "the pods in cluster "+other.Cluster(), true
			}
			peers++
			first = FirstWait(first, waitFor(q.ask(check, other, peer, after), "waits for "+who+" to say that it "+what))
		}
	}
	if peers == 0 && (voters > 1 || len(q.snap.Absent) > 0) {
		return &Wait{Gate: gate, Reason: reason.New(gate, z.Name, "pod/"+pod.Name,
			"no other pod is up and has caught up, so none can say that pod %s %s", pod.Name, what)}
	}
	return first
}

// IsWitness reports whether a check that is asked of peers is asked of this one. For caughtUp it need only be Ready,
// since all the pods may be waiting for that check themselves.
func (q *Questions) IsWitness(check *rolloutgroup.Check, z *group.Zone, peer *workload.Pod) bool {
	if check.Purpose != rolloutgroup.CaughtUp {
		return !q.availability.Down(z, peer)
	}
	_, dead := q.snap.Liveness.Dead[peer.Node]
	return peer.Up() && !dead && q.snap.Liveness.Silent[z.Cluster()] == nil
}

// CaughtUp returns nil if the pod passes the check caughtUp.
func (q *Questions) CaughtUp(z *group.Zone, pod *workload.Pod) *Wait {
	return q.askAbout(q.snap.Rules().CaughtUp, z, pod, reason.AfterRestart, "has caught up")
}

// SafeToStop returns nil if the pod passes the check safeToStop, or if the group has none. The wave holds the pods that
// are to go together.
func (q *Questions) SafeToStop(z *group.Zone, pod *workload.Pod, wave []*workload.Pod) *Wait {
	check := q.snap.Rules().SafeToStop
	if check == nil || (!check.FromPeers && q.onFailedRevision(z, pod)) {
		return nil
	}
	if going := q.aboutToStop(wave); going != nil {
		return &Wait{Gate: reason.BeforeRestart, Reason: reason.New(reason.BeforeRestart, z.Name, "pod/"+going.Name,
			"the check safeToStop waits until pod %s has stopped, since no answer can take that into account before",
			going.Name)}
	}
	return q.askAbout(check, z, pod, reason.BeforeRestart, "is safe to stop")
}

// onFailedRevision reports whether the pod does not catch up on a revision that has since been replaced. Its own
// answers may be as broken as it is, and must not keep the fix out.
func (q *Questions) onFailedRevision(z *group.Zone, pod *workload.Pod) bool {
	return q.snap.Lags(z, pod) && z.Outdated(pod) && z.OnUnfinishedRevision(pod)
}

// aboutToStop returns a pod outside the wave that has been let go and still serves, or nil.
func (q *Questions) aboutToStop(wave []*workload.Pod) *workload.Pod {
	claims := AvailabilityOf(q.snap, ledger.Eviction, q.now).claims
	for _, z := range q.snap.Members() {
		for _, pod := range z.Pods {
			claim, claimed := claims[pod.UID]
			claimed = claimed && q.now.Before(claim.ExpiresAt())
			if pod.Ready && (claimed || pod.Terminating || !z.Wants(pod.Ordinal)) && !slices.Contains(wave, pod) {
				return pod
			}
		}
	}
	return nil
}

// leaderPoll is how often a pod that has been told to step down is asked whether it still leads.
const leaderPoll = time.Second

// IsLeader asks whether the pod leads. There is a wait for as long as that is unknown.
func (q *Questions) IsLeader(z *group.Zone, pod *workload.Pod) (leads bool, wait *Wait) {
	check := q.snap.Rules().IsLeader
	if check == nil {
		return false, nil
	}
	stepDown := q.lastStepDown(z, pod)
	if stepDown.Pending {
		return true, nil // Whatever it would answer now, it stays until that call has ended.
	}
	after := stepDown.Ended
	if last := q.calls.Last(q.request(check, z, pod)); !after.IsZero() && last.Err == nil && !last.Ended.IsZero() {
		if next := last.Ended.Add(leaderPoll); q.now.Before(next) {
			q.calls.WakeAt(next)
		} else {
			after = timing.Latest(after, next)
		}
	}
	answer := q.ask(check, z, pod, after)
	if answer.Succeeded || (answer.Errored() && q.onFailedRevision(z, pod)) {
		return answer.Succeeded && answer.Err == nil, nil
	}
	if !answer.Errored() {
		answer.Err = nil // An earlier "no" is not the cause of this wait.
	}
	gate, what := reason.BeforeRestart, "has yet to say whether it leads"
	if !after.IsZero() {
		gate, what = reason.SteppingDown, stillLeads
	}
	return false, &Wait{answer.Reason(gate, z, pod.Ordinal, what), gate, answer.Err == nil}
}

const stillLeads = "has yet to hand its leadership over"

const (
	// handOverTime is how long a leader gets after it has agreed to step down, before it is told again.
	handOverTime = 30 * time.Second
	// After quickStepDowns calls in a row have not ended a pod's leadership, the next ones are so far apart that the
	// pod's claim expires in between. Other pods can then be evicted.
	quickStepDowns = 3
	stepDownPause  = 2 * ledger.ClaimLifetime
)

// StepDown decides what to do with a pod that leads. It returns no wait if the group has no stepDown, or nobody to hand
// over to. If due is true, the pod has to be claimed before the scheduler's calls are made.
func (q *Questions) StepDown(z *group.Zone, pod *workload.Pod) (due bool, wait *Wait) {
	check := q.snap.Rules().StepDown
	hasPods := func(other *group.Zone) bool { return other != z && other.Replicas > 0 }
	if check == nil || (z.Replicas == 1 && !slices.ContainsFunc(q.snap.Members(), hasPods)) {
		return false, nil
	}
	request, last := podcall.CheckOn(check, q.snap, z, pod), q.lastStepDown(z, pod)
	next := last.Ended
	if last.Repeats >= quickStepDowns {
		next = next.Add(stepDownPause)
	} else if last.Err == nil {
		next = next.Add(handOverTime)
	}
	if q.now.Before(next) {
		q.calls.WakeAt(next)
	} else {
		q.calls.Ask(request, q.now)
	}
	why := podcall.Answer{Call: last}.Reason(reason.SteppingDown, z, pod.Ordinal, stillLeads)
	return slices.Contains(q.calls.Due, request), &Wait{why, reason.SteppingDown, last.Err == nil &&
		last.Repeats < quickStepDowns}
}

// AwaitHandOver returns a wait while a pod outside the wave is stepping down. It may hand over to a pod of the wave
// that has just said that it does not lead.
func (q *Questions) AwaitHandOver(z *group.Zone, wave []*workload.Pod) *Wait {
	for _, claim := range q.snap.Ledger.Claims {
		_, pod := group.Find(q.snap.Present(), claim.Pod)
		if !claim.StepDown || claim.Done(pod) || !pod.Up() || !q.now.Before(claim.ExpiresAt()) {
			continue
		}
		if !slices.Contains(wave, pod) {
			why := reason.New(reason.SteppingDown, z.Name, "pod/"+pod.Name,
				"pod %s is stepping down, and any other pod may become the leader", pod.Name)
			return &Wait{Gate: reason.SteppingDown, Reason: why.Ending(claim.ExpiresAt())}
		}
	}
	return nil
}

// BeforeEviction asks the checks about a pod that the budget would let someone else take down. If stepDown is true, the
// pod has to be claimed before the scheduler's calls are made.
func (q *Questions) BeforeEviction(z *group.Zone, pod *workload.Pod) (stepDown bool, wait *Wait) {
	if !pod.Up() || z.Unnumbered {
		return false, nil
	}
	if wait := q.AwaitHandOver(z, []*workload.Pod{pod}); wait != nil {
		return false, wait
	}
	var leads bool
	if q.snap.Rules().StepDown != nil {
		leads, wait = q.IsLeader(z, pod)
	}
	wait = FirstWait(q.SafeToStop(z, pod, []*workload.Pod{pod}), wait)
	if wait != nil || !leads {
		return false, wait
	}
	return q.StepDown(z, pod)
}
