package deadends

import (
	"errors"
	"slices"
	"time"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/mirror"
	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/timing"
)

// retryAfter is how long a failed write, a failed cancellation or a refused request waits before it is repeated.
const retryAfter = 5 * time.Second

// runDownscale carries out a step that the mirror planner has asked for.
func (w *world) runDownscale(step mirror.Scale) {
	op, name := &w.operator, step.Zone.Name
	stillValid := func(snap *group.Snapshot, leaving []int) bool {
		return step.StillValid(snap, snap.Zone(name), leaving, op.readings[name], w.now)
	}
	delete(op.writes, name)
	if refusal := w.scaleDown(w.set(name), step.Target.Downscale(step.To), stillValid); refusal != nil {
		op.writes[name] = mirror.Attempt{Failure: refusal, RetryAt: w.now.Add(retryAfter)}
		w.busy = true
	}
}

// scaleDown does what the guard does with a downscale: it records the intent, prepares the pods and writes the count.
func (w *world) scaleDown(
	set *statefulSet, downscale budget.Downscale, stillValid func(*group.Snapshot, []int) bool,
) *reason.Reason {
	const id = "intent"
	snap := w.pruned()
	z := snap.Zone(set.Name)
	leaving, refusal := budget.MayScaleDown(snap, z, downscale, w.now)
	if refusal != nil {
		return refusal
	}
	if !stillValid(snap, leaving) {
		return budget.Changed(z.Name)
	}
	budget.RecordIntent(snap, id, z, downscale, leaving, w.now)
	w.operator.ledger = snap.Ledger
	if z.Prepare {
		if ordinal, err := w.preparePods(snap, z, leaving); err != nil {
			w.operator.ledger.Edit(z.Name, func(rec *ledger.Record) {
				rec.DropIntent(id)
				if errors.Is(err, podcall.ErrNoAnswer) {
					rec.Unanswered = w.now.Add(ledger.ClaimLifetime)
				}
			})
			w.cancelPreparations(w.snapshot())
			return podcall.PrepareFailure(z, ordinal, err)
		}
	}
	w.setReplicas(set, downscale.To)
	return nil
}

// preparePods calls the pods that are down, and then the others. It returns the first failure that stops the downscale.
func (w *world) preparePods(snap *group.Snapshot, z *group.Zone, leaving []int) (failed int, err error) {
	for _, up := range []bool{false, true} {
		for _, ordinal := range slices.Backward(leaving) {
			if w.set(z.Name).pod(ordinal).up() != up {
				continue
			}
			_, err := w.call(podcall.RequestTo(settings.KeyPrepare, z, ordinal, z.PrepareURL))
			if err != nil && !budget.MayLeaveUnprepared(snap, z, ordinal, err) {
				return ordinal, err
			}
		}
	}
	return 0, nil
}

// cancelPreparations puts back in service the pods that were prepared for a downscale that did not happen.
func (w *world) cancelPreparations(snap *group.Snapshot) {
	op := &w.operator
	snap.Ledger = op.ledger
	for _, z := range snap.Zones {
		prepared := budget.PreparedWithoutIntent(snap, z)
		if prepared.IsZero() {
			delete(op.cancellations, z.Name)
			continue
		}
		// The controller's backoff for a cancellation grows to twice a claim's lifetime.
		if !w.now.Before(timing.Latest(op.cancellations[z.Name].RetryAt, op.ledger.Zones[z.Name].CancellingUntil)) {
			op.cancellations[z.Name] = mirror.Attempt{
				Failure: w.cancel(z, prepared), RetryAt: w.now.Add(2 * ledger.ClaimLifetime),
			}
		}
		last := op.cancellations[z.Name]
		w.wakeAt(last.RetryAt)
		if last.Failure != nil {
			op.reasons = append(op.reasons, last.Failure)
		}
	}
}

func (w *world) cancel(z *group.Zone, prepared ledger.Prepared) (failure *reason.Reason) {
	failures := podcall.Failures{}
	for _, ordinal := range prepared.Ordinals {
		if _, err := w.call(podcall.RequestTo(settings.KeyPrepare, z, ordinal, z.PrepareURL).Cancellation("")); err != nil {
			failures[ordinal], failure = err, podcall.CancelFailure(z, ordinal, err)
		}
	}
	answered := prepared.Without(func(ordinal int) bool { return failures[ordinal] != nil })
	w.operator.ledger.Edit(z.Name, func(rec *ledger.Record) {
		rec.CancellingUntil = w.now.Add(ledger.ClaimLifetime)
		rec.EndCancellation(w.now, answered, failures.MayStillArrive())
	})
	return failure
}
