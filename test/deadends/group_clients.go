package deadends

import (
	"maps"
	"strconv"
	"time"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/rolloutgroup"
	"echelon.dev/echelon/internal/workload"
)

// This file stands in for what the webhooks and the guard do only for a group that has a RolloutGroup.

// writeOnce writes a zone's target a single time. If the group's budget does not allow it now, it becomes a wish.
func (w *world) writeOnce(set *statefulSet, target int) {
	if set.Desired != nil {
		return
	}
	var refusal *reason.Reason
	if target > set.Replicas {
		refusal = w.scaleUp(set, target)
	} else {
		refusal = w.scaleDown(set, budget.Downscale{To: target}, func(*group.Snapshot, []int) bool { return true })
	}
	if refusal != nil {
		set.Desired = &target
		w.setChanged(set, "has a wish for "+strconv.Itoa(target))
	}
}

// scaleUp claims a quorum's new voter, and writes the count.
func (w *world) scaleUp(set *statefulSet, to int) *reason.Reason {
	if set.Quorum {
		snap := w.pruned()
		if refusal := budget.ClaimGrowth(snap, snap.Zone(set.Name), to, w.now); refusal != nil {
			w.busy = true
			return refusal
		}
		w.operator.ledger = snap.Ledger
	}
	w.setReplicas(set, to)
	return nil
}

// askChecks runs the checks for one review of an eviction, until they need time or have an answer. It returns nil if
// they let the pod go.
func (w *world) askChecks(snap *group.Snapshot, z *group.Zone, pod *workload.Pod) *reason.Reason {
	const answerLifetime = 30 * time.Second
	calls := w.drain.calls
	defer maps.DeleteFunc(calls, func(hook podcall.Hook, _ podcall.Call) bool {
		return hook.Key != string(rolloutgroup.StepDown)
	})
	for {
		scheduler := podcall.NewScheduler(calls, w.now)
		stepDown, wait := budget.NewQuestions(snap, scheduler, answerLifetime, w.now).BeforeEviction(z, pod)
		if wait == nil {
			return nil
		}
		if stepDown {
			budget.Claim(snap, []group.Disruption{{Zone: z, Pod: pod, Action: group.StepDown, Cause: ledger.HandOver}}, w.now)
		}
		w.makeCalls(scheduler.Due, calls)
		if stepDown || len(scheduler.Due) == 0 {
			return wait.Reason
		}
	}
}
