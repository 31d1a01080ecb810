package deadends

import (
	"cmp"
	"time"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/podcall"
)

// This file holds the clients that repeat a request until a webhook admits it.

// scaleByHand writes the target of each zone that Echelon does not scale, as a GitOps tool would.
func (w *world) scaleByHand() {
	w.refusals = nil
	for _, set := range w.sets {
		target := w.target(set.index)
		if !w.scaledByHand(set.index) || set.Replicas == target {
			continue
		}
		if w.group != nil {
			w.writeOnce(set, target)
			continue
		}
		if target > set.Replicas || !set.Prepare {
			w.setReplicas(set, target)
			continue
		}
		always := func(*group.Snapshot, []int) bool { return true }
		if refusal := w.scaleDown(set, budget.Downscale{To: target}, always); refusal != nil {
			w.refusals = append(w.refusals, refusal)
			w.wakeAt(w.now.Add(retryAfter))
		}
	}
}

// drain is the eviction of one pod.
type drain struct {
	// pod is nil once the pod is on its way out.
	pod *pod
	// since and last are the first and the last attempt that was refused.
	since, last time.Time
	// calls holds the calls of a RolloutGroup's checks.
	calls podcall.Calls
}

func (w *world) evict() {
	d := &w.drain
	if d.pod == nil || d.pod.terminating() || d.pod.set.pod(d.pod.ordinal) != d.pod {
		d.pod = nil
		return
	}
	if due := d.last.Add(retryAfter); w.now.Before(due) {
		w.wakeAt(due)
		return
	}
	snap := w.pruned()
	z, target := snap.Find(d.pod.name())
	verdict := budget.Evict(snap, z, target, w.now)
	if verdict.Claim && w.group != nil {
		verdict.Refusal = w.askChecks(snap, z, target)
	}
	if verdict.Refusal != nil {
		if !d.since.IsZero() {
			budget.NoteDrain(snap, budget.NodeDrain{Pod: target.Name, Since: d.since, Interval: retryAfter}, w.now)
		}
		d.since, d.last = cmp.Or(d.since, w.now), w.now
		w.wakeAt(w.now.Add(retryAfter))
	} else {
		if verdict.Claim {
			budget.Claim(snap, budget.Admitted(z, target), w.now)
		}
		w.checkHandOver(d.pod)
		if w.budget() != 0 || w.group != nil {
			w.checkTakeDown(d.pod, "an eviction", w.budget() == partitionBudget)
		}
		w.deletePod(d.pod, "is evicted")
	}
	w.operator.ledger = snap.Ledger
}
