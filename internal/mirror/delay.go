package mirror

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/timing"
	"echelon.dev/echelon/internal/workload"
)

// Request describes one of the step's calls on the delayed-downscale URL.
func (s Step) Request(ordinal int, cancel bool) podcall.Request {
	request := podcall.RequestTo(s.Zone, ordinal, s.URL, cancel)
	if cancel && s.delayed.Lists(ordinal) {
		request.Former = s.delayed.OtherURL(s.URL)
	}
	return request
}

// lastCall returns the last call to an ordinal if that was the same request, or else the zero Call.
func (pl *planner) lastCall(ordinal int, cancel bool) podcall.Call {
	return pl.progress.Calls[ordinal].Of(pl.step.Request(ordinal, cancel))
}

// ensureCall reports whether the request has succeeded in a call made at or after since. If not, it plans the call
// as soon as the pod's earlier calls and the limit on concurrent calls allow.
func (pl *planner) ensureCall(ordinal int, cancel bool, since time.Time) bool {
	call := pl.progress.Calls[ordinal]
	done, at := call.Next(pl.step.Request(ordinal, cancel), since, pl.Now)
	switch {
	case at.IsZero():
	case at.After(pl.Now) && !call.Asked.Before(pl.progress.Epoch):
		pl.wakeAt(at)
	case cancel && pl.hasCallSlot(true, pl.step.Cancel):
		pl.step.Cancel = append(pl.step.Cancel, ordinal)
	case !cancel && pl.hasCallSlot(false, pl.step.Prepare) && !slices.Contains(pl.step.Prepare, ordinal):
		pl.step.Prepare = append(pl.step.Prepare, ordinal)
	}
	return done
}

// hasCallSlot reports whether one more call fits under the limit on concurrent calls. Preparations and
// cancellations are counted separately, so that pods that hang on one kind do not block the other.
func (pl *planner) hasCallSlot(cancel bool, planned []int) bool {
	if pl.pending == nil {
		pl.pending = map[bool]int{}
		for _, call := range pl.progress.Calls {
			if call.Pending {
				pl.pending[call.Cancel]++
			}
		}
	}
	return pl.pending[cancel]+len(planned) < podcall.CallsAtOnce
}

// cancelDelays puts the pods that stay back in service. Pods that the ledger lists are called until they answer.
// The others are called once per epoch and pod incarnation, since another operator, or an earlier pod with that
// ordinal, may have left them prepared.
//
// A pod that leaves in a later step is not told that it stays. It may share a data partition
// with a pod of a zone that is a step ahead, and its DELETE would end that partition's drain.
func (pl *planner) cancelDelays(final, afterStep int) {
	z := pl.z
	record := pl.Snapshot.Ledger.Zones[z.Name]
	listed := record.Delayed
	pl.step.URL = cmp.Or(z.DelayURL, listed.URL)
	var failed []int
	for _, ordinal := range listed.Ordinals {
		since := pl.progress.Epoch
		if !record.Cancelling.Lists(ordinal) {
			since = pl.Now // Another process may have prepared the pod since this process last called it.
		}
		needed := z.Resized(final).Wants(ordinal) || pl.blocksStep(ordinal, afterStep)
		switch {
		case !z.Wants(ordinal) || (!needed && !record.Cancelling.Lists(ordinal)):
		case budget.Removing(pl.Snapshot, z, ordinal):
			// The write that removes the pod may still be applied, and must not find the pod back in service.
		case pl.ensureCall(ordinal, true, since):
			pl.step.Unlist = append(pl.step.Unlist, ordinal)
		case pl.lastCall(ordinal, true).Err != nil:
			failed = append(failed, ordinal)
		}
	}
	if len(failed) > 0 {
		pl.step.Reasons = append(pl.step.Reasons, podcall.CancelFailure(z, failed[0], pl.lastCall(failed[0], true).Err))
	}
	if z.Delay == 0 {
		return
	}
	for _, pod := range z.Pods.In(z.Resized(final).Span()) {
		if isRunning(pod) && !listed.Lists(pod.Ordinal) {
			pl.ensureCall(pod.Ordinal, true, pl.progress.Epoch)
		}
	}
}

// isRunning does not require Ready, since a pod may fail its readiness probe just because it is draining.
func isRunning(pod *workload.Pod) bool {
	return pod.Phase == corev1.PodRunning && !pod.Terminating && !pod.Failing()
}

// blocksStep reports whether the current step is waiting for this pod to be Ready. A pod that is draining may never
// become Ready.
func (pl *planner) blocksStep(ordinal, afterStep int) bool {
	pod := pl.z.Pod(ordinal)
	return pl.z.Resized(afterStep).Wants(ordinal) && pod != nil && isRunning(pod) && !pod.Ready
}

// delay prepares the leaving pods. It returns the count that is left when the
// highest ordinals whose delay is over are removed.
func (pl *planner) delay(leaving []int, to int) int {
	z := pl.z
	record := pl.Snapshot.Ledger.Zones[z.Name]
	listed := record.Delayed
	if slices.ContainsFunc(leaving, record.Cancelling.Lists) {
		pl.explainWait(budget.Cancelling(z))
		return z.Replicas
	}
	var failed, unanswered []int
	for _, ordinal := range slices.Backward(leaving) {
		if !listed.Lists(ordinal) || listed.URL != pl.step.URL {
			pl.step.List = append(pl.step.List, ordinal)
		}
		pl.ensureCall(ordinal, false, pl.progress.Epoch)
		if call := pl.lastCall(ordinal, false); call.Err != nil {
			failed = append(failed, ordinal)
		} else if call.Since.IsZero() {
			unanswered = append(unanswered, ordinal)
		}
	}
	if len(failed) > 0 {
		pl.explainWait(podcall.PrepareFailure(z, failed[0], pl.lastCall(failed[0], false).Err))
		return z.Replicas
	}
	if len(unanswered) > 0 {
		pl.explainWait(reason.New(reason.PreparingPods, z.Name, workload.Object(z.Name),
			"preparing %s for removal", z.DescribePods(leaving)))
		return z.Replicas
	}
	pl.reportImpossibleTimestamps(leaving)
	for _, ordinal := range leaving {
		pl.step.DelayEnds = timing.Latest(pl.step.DelayEnds, pl.delayEnd(ordinal))
		if pl.Now.Before(pl.delayEnd(ordinal)) {
			to = z.CountKeeping(ordinal)
		}
	}
	if to == z.Replicas {
		top := z.Highest()
		pl.explainWait(reason.New(reason.DownscaleDelayed, z.Name, "pod/"+z.PodName(top),
			"%s", pl.describeDelay(leaving, top)).Ending(pl.delayEnd(top)))
	}
	return to
}

func (pl *planner) describeDelay(leaving []int, top int) string {
	text := fmt.Sprintf("pod %s waits out its delay of %s until %s",
		pl.z.PodName(top), display.Duration(pl.z.Delay), display.Time(pl.delayEnd(top)))
	if len(leaving) > 1 {
		text += fmt.Sprintf(", the first of %d to leave", len(leaving))
	}
	return text
}

// delayEnd returns when a pod's delay is over. The pod's timestamp is truncated to whole seconds, so one more
// second makes sure that the full delay has passed.
func (pl *planner) delayEnd(ordinal int) time.Time {
	since := pl.lastCall(ordinal, false).Since
	if pl.isImpossible(since) {
		since = pl.firstAnswer(ordinal).At
	}
	return since.Add(pl.z.Delay).Add(time.Second)
}

// clockAllowance is how far a pod's clock may be behind before its timestamp counts as impossible.
const clockAllowance = time.Minute

// isImpossible reports whether a pod's timestamp is from before its zone first existed. That happens if the pod
// answers with its uptime, for example.
func (pl *planner) isImpossible(since time.Time) bool {
	member, _ := pl.Snapshot.Ledger.Member(pl.z.Name)
	return since.Before(timing.Earliest(member.Created, pl.z.Created).Add(-clockAllowance))
}

// firstAnswer returns the recorded first answer of the pod that now has the ordinal. If none is recorded, it
// returns that pod's last answer.
func (pl *planner) firstAnswer(ordinal int) ledger.FirstAnswer {
	answer := ledger.FirstAnswer{At: pl.lastCall(ordinal, false).Ended.UTC()}
	if pod := pl.z.Pod(ordinal); pod != nil {
		answer.UID = pod.UID
	}
	if first, recorded := pl.Snapshot.Ledger.Zones[pl.z.Name].FirstAnswers[ordinal]; recorded && first.UID == answer.UID {
		return first
	}
	return answer
}

// reportImpossibleTimestamps reports the pods whose timestamp is impossible, and plans to record in the ledger when
// their delay started.
func (pl *planner) reportImpossibleTimestamps(leaving []int) {
	impossible := slices.DeleteFunc(slices.Clone(leaving), func(ordinal int) bool {
		return !pl.isImpossible(pl.lastCall(ordinal, false).Since)
	})
	if len(impossible) == 0 {
		return
	}
	pl.step.FirstAnswers = map[int]ledger.FirstAnswer{}
	for _, ordinal := range impossible {
		if first := pl.firstAnswer(ordinal); first != pl.Snapshot.Ledger.Zones[pl.z.Name].FirstAnswers[ordinal] {
			pl.step.FirstAnswers[ordinal] = first
		}
	}
	pod := pl.z.PodName(impossible[len(impossible)-1])
	why := reason.New(reason.TimestampInvalid, pl.z.Name, "pod/"+pod,
		"pod %s answers with a timestamp from before %s existed, so its delay counts from Echelon's first call; "+
			"it has to give Unix seconds", pod, pl.z.Name)
	why.Advisory = true
	pl.step.Reasons = append(pl.step.Reasons, why)
}

// recheck calls the pods again just before they are removed, since someone may have cancelled or restarted their
// preparation. It reports whether all of them have answered.
func (pl *planner) recheck(leaving []int, to int) bool {
	pl.step.Recheck = true
	began := pl.progress.Recheck
	if began.IsZero() {
		began = pl.Now
	}
	answered := true
	for _, ordinal := range leaving {
		if !pl.z.Resized(to).Wants(ordinal) {
			answered = pl.ensureCall(ordinal, false, began) && answered
		}
	}
	return answered
}

// RecordPreparedPods records the step's calls on the delayed-downscale URL in a ledger that was just read. It
// returns the pods whose delay may be cancelled once that ledger is stored.
func (s Step) RecordPreparedPods(snap *group.Snapshot, now time.Time) (cancel []int) {
	z := s.Zone
	cancel = slices.DeleteFunc(slices.Clone(s.Cancel), func(ordinal int) bool { return budget.Removing(snap, z, ordinal) })
	snap.Ledger.Edit(z.Name, func(rec *ledger.Record) {
		unlisted := func(ordinal int) bool { return !rec.Delayed.Lists(ordinal) || rec.Delayed.URL != s.URL }
		if slices.ContainsFunc(s.List, unlisted) {
			rec.Delayed = rec.Delayed.With(s.URL, s.List)
			rec.ListedAt = now.UTC()
		}
		rec.Cancelling = rec.Cancelling.With("", slices.DeleteFunc(slices.Clone(cancel), func(ordinal int) bool {
			return !rec.Delayed.Lists(ordinal)
		}))
		rec.DelayEnds = s.DelayEnds
		answers := map[int]ledger.FirstAnswer{}
		maps.Copy(answers, rec.FirstAnswers)
		maps.Copy(answers, s.FirstAnswers)
		rec.FirstAnswers = answers
		rec.Unlist(func(ordinal int) bool { return slices.Contains(s.Unlist, ordinal) || !rec.Delayed.Lists(ordinal) })
	})
	return cancel
}

// delayStillValid reports whether the pods' answers, on which the step was planned, are still valid for the zone
// and the ledger as they are now.
func (s Step) delayStillValid(z *group.Zone, rec ledger.Record, leaving []int) bool {
	return !slices.ContainsFunc(leaving, func(ordinal int) bool {
		_, planned := slices.BinarySearch(s.leaving, ordinal)
		cancelled := !rec.Delayed.Lists(ordinal) || rec.Cancelling.Lists(ordinal) || !rec.ListedAt.Equal(s.listedAt)
		return !planned || cancelled || podcall.RequestTo(z, ordinal, s.URL, false) != s.Request(ordinal, false)
	})
}
