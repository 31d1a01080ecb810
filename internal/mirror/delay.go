package mirror

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/timing"
	"echelon.dev/echelon/internal/workload"
)

// preparation is the request that starts or continues a pod's delay.
func (pl *planner) preparation(ordinal int) podcall.Request {
	return podcall.RequestTo(settings.KeyDelayURL, pl.z, ordinal, pl.round.url)
}

// cancellation is the request that tells a pod that it stays.
func (pl *planner) cancellation(ordinal int) podcall.Request {
	if listed := pl.record.Delayed; listed.Lists(ordinal) {
		return pl.preparation(ordinal).Cancellation(listed.OtherURL(pl.round.url))
	}
	return pl.preparation(ordinal).Cancellation("")
}

// epoch is when the target last changed or a resync became due. Calls from before then are repeated.
func (pl *planner) epoch() time.Time { return timing.Latest(pl.memory.targetSince, pl.ResyncedAt) }

func (pl *planner) ask(request podcall.Request, since time.Time) podcall.Answer {
	return pl.plan.Calls.AskAfterChange(request, since, pl.epoch())
}

// lastPreparation returns the last call that prepared the pod, or the zero Call.
func (pl *planner) lastPreparation(ordinal int) podcall.Call {
	return pl.plan.Calls.Last(pl.preparation(ordinal))
}

// cancelDelays puts the pods that stay back in service. Pods that the ledger lists are called until they answer.
// The others are called once per epoch and pod incarnation, since another operator, or an earlier pod with that
// ordinal, may have left them prepared.
//
// A pod that leaves in a later step is not told that it stays. It may share a data partition
// with a pod of a zone that is a step ahead, and its DELETE would end that partition's drain.
func (pl *planner) cancelDelays(final workload.Ordinals) {
	z, listed, explained := pl.z, pl.record.Delayed, false
	// Only a failed call shows that the missing pod above inTheWay cannot leave as it is.
	missingPodIsNeeded := pl.inTheWay.Replicas > 0 && pl.lastPreparation(pl.inTheWay.End()).Err != nil
	for _, ordinal := range listed.Ordinals {
		since, cancelling := pl.epoch(), pl.record.Cancelling.Lists(ordinal)
		if !cancelling {
			since = pl.Now // Another process may have prepared the pod since this process last called it.
		}
		pod := z.Pod(ordinal)
		holdsUpCreation := missingPodIsNeeded && pl.inTheWay.Wants(ordinal) && pod != nil && isRunning(pod) && !pod.Ready
		needed := cancelling || final.Wants(ordinal) || holdsUpCreation
		// A write that removes the pod may still be applied, and must not find the pod back in service.
		if !needed || !z.Wants(ordinal) || pl.Snapshot.IsPodForgotten(z, ordinal) ||
			budget.Removing(pl.Snapshot, z, ordinal) {
			continue
		}
		if answer := pl.ask(pl.cancellation(ordinal), since); answer.Succeeded {
			pl.round.answered = append(pl.round.answered, cancelled{ordinal, answer.Err})
		} else if answer.Err != nil && !explained {
			explained = true
			pl.explain(podcall.CancelFailure(z, ordinal, answer.Err))
		}
	}
	for _, pod := range z.Pods.Of(final) {
		if z.Delay > 0 && isRunning(pod) && !listed.Lists(pod.Ordinal) {
			pl.ask(pl.cancellation(pod.Ordinal), pl.epoch())
		}
	}
}

// belowMissing returns the ordinals below the highest leaving pod that is missing and has to be prepared. Under
// OrderedReady, Kubernetes creates that pod only while all of those are Ready, and a pod that drains may not be.
func (pl *planner) belowMissing(leaving []int) workload.Ordinals {
	for _, ordinal := range slices.Backward(leaving) {
		if pl.z.Ordered && pl.z.Pod(ordinal) == nil && !pl.excused(ordinal) {
			return pl.z.Resized(pl.z.Position(ordinal))
		}
	}
	return workload.Ordinals{}
}

// isRunning does not require Ready, since a pod may fail its readiness probe just because it is draining.
func isRunning(pod *workload.Pod) bool {
	return pod.Phase == corev1.PodRunning && !pod.Terminating && !pod.CannotRecover()
}

// delay prepares the leaving pods. It returns the highest of them that has to stay for now, or -1 if none has to.
func (pl *planner) delay(leaving []int) (staying int) {
	z, top := pl.z, pl.z.NextToLeave()
	if slices.ContainsFunc(leaving, pl.record.Cancelling.Lists) {
		pl.waitsFor(budget.Cancelling(z))
		return top
	}
	var failed, unanswered *reason.Reason
	preparing := func() *reason.Reason {
		return reason.New(reason.PreparingPods, z.Name, workload.Object(z.Name), "preparing %s for removal",
			z.DescribePods(leaving))
	}
	for _, ordinal := range slices.Backward(leaving) {
		if pl.inTheWay.Wants(ordinal) {
			unanswered = cmp.Or(unanswered, preparing())
			break
		}
		if !pl.record.Delayed.ListsOn(pl.round.url, ordinal) {
			pl.round.list = append(pl.round.list, ordinal)
		}
		switch answer := pl.ask(pl.preparation(ordinal), pl.epoch()); {
		case pl.excused(ordinal):
		case answer.Err != nil && failed == nil:
			failed = podcall.PrepareFailure(z, ordinal, answer.Err)
		case answer.Since.IsZero() && unanswered == nil:
			unanswered = preparing()
		}
	}
	if pl.waitsFor(cmp.Or(failed, unanswered)) {
		return top
	}

	leaving = slices.DeleteFunc(slices.Clone(leaving), pl.excused)
	pl.reportImpossibleTimestamps(leaving)
	staying = -1
	for _, ordinal := range leaving {
		pl.round.ends = timing.Latest(pl.round.ends, pl.delayEnd(ordinal))
		if pl.Now.Before(pl.delayEnd(ordinal)) {
			staying = ordinal
		}
	}
	if staying == top {
		pl.waitsFor(reason.New(reason.DownscaleDelayed, z.Name, "pod/"+z.PodName(top),
			"%s", pl.describeDelay(leaving, top)).Ending(pl.delayEnd(top)))
	}
	return staying
}

// excused reports whether a pod may leave without a delay, because it is out of reach and has never served.
func (pl *planner) excused(ordinal int) bool {
	return budget.MayLeaveUnprepared(pl.Snapshot, pl.z, ordinal, pl.lastPreparation(ordinal).Err)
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
	since := pl.lastPreparation(ordinal).Since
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
	answer := ledger.FirstAnswer{At: pl.lastPreparation(ordinal).Ended.UTC()}
	if pod := pl.z.Pod(ordinal); pod != nil {
		answer.UID = pod.UID
	}
	if first, recorded := pl.record.FirstAnswers[ordinal]; recorded && first.UID == answer.UID {
		return first
	}
	return answer
}

// reportImpossibleTimestamps reports the pods whose timestamp is impossible, and plans to record in the ledger when
// their delay started.
func (pl *planner) reportImpossibleTimestamps(leaving []int) {
	impossible := slices.DeleteFunc(slices.Clone(leaving), func(ordinal int) bool {
		return !pl.isImpossible(pl.lastPreparation(ordinal).Since)
	})
	if len(impossible) == 0 {
		return
	}
	pl.round.firstAnswers = map[int]ledger.FirstAnswer{}
	for _, ordinal := range impossible {
		if first := pl.firstAnswer(ordinal); first != pl.record.FirstAnswers[ordinal] {
			pl.round.firstAnswers[ordinal] = first
		}
	}
	pod := pl.z.PodName(impossible[len(impossible)-1])
	why := reason.New(reason.TimestampInvalid, pl.z.Name, "pod/"+pod,
		"pod %s answers with a timestamp from before %s existed, so its delay counts from its first answer; "+
			"it has to give Unix seconds", pod, pl.z.Name)
	why.Advisory = true
	pl.explain(why)
}

// recheck calls the pods again just before they are removed, since someone may have cancelled or restarted their
// preparation. It reports whether all of them have answered.
func (pl *planner) recheck(leaving []int, kept workload.Ordinals) bool {
	pl.rechecking = true
	pl.memory.recheck = cmp.Or(pl.memory.recheck, pl.Now)
	answered := true
	for _, ordinal := range leaving {
		if !kept.Wants(ordinal) {
			answer := pl.plan.Calls.AskAfterChange(pl.preparation(ordinal), pl.memory.recheck,
				timing.Latest(pl.epoch(), pl.memory.recheck))
			stillUnreachable := pl.excused(ordinal) && !answer.Pending && !answer.Asked.Before(pl.memory.recheck)
			answered = answered && (answer.Succeeded || stillUnreachable)
			if stillUnreachable {
				pl.unanswered[ordinal] = answer.Err
			}
		}
	}
	return answered
}

// delayStillValid reports whether the pods' answers, on which the step was planned, are still valid for the zone
// and the ledger as they are now.
func (s Scale) delayStillValid(z *group.Zone, rec ledger.Record, leaving []int) bool {
	return !slices.ContainsFunc(leaving, func(ordinal int) bool {
		_, planned := slices.BinarySearch(s.leaving, ordinal)
		cancelled := !rec.Delayed.Lists(ordinal) || rec.Cancelling.Lists(ordinal) || !rec.ListedAt.Equal(s.listedAt)
		return !planned || cancelled || podcall.IncarnationOf(z.Pod(ordinal)) != podcall.IncarnationOf(s.Zone.Pod(ordinal))
	})
}
