package deadends

import (
	"cmp"
	"slices"
	"time"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/ledgersync"
	"echelon.dev/echelon/internal/mirror"
	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/rollout"
)

// operator is the stored ledger, and what the controller remembers between reconciles.
type operator struct {
	ledger   ledger.Ledger
	readings map[string]group.Reading

	observations             map[string]mirror.Observation
	scaling                  mirror.Memory
	scaleCalls, rolloutCalls podcall.Calls
	// writes and cancellations hold each zone's last failure, by the zone's name.
	writes, cancellations map[string]mirror.Attempt

	waitingSince time.Time
	lastZone     string
	reserved     bool

	// reasons are those of the last reconcile.
	reasons []*reason.Reason
}

func newOperator() operator {
	return operator{
		readings: map[string]group.Reading{}, scaleCalls: podcall.Calls{}, rolloutCalls: podcall.Calls{},
		writes: map[string]mirror.Attempt{}, cancellations: map[string]mirror.Attempt{},
	}
}

// reconcile does what package controller does, with calls and writes that take no time.
func (w *world) reconcile() {
	w.operator.reasons = nil
	snap := w.syncLedger()
	w.busy = false
	w.scale(snap)
	w.cancelPreparations(snap)
	if w.busy {
		snap = w.pruned()
	}
	snap.Ledger = w.operator.ledger
	w.roll(snap)
	w.wakeAt(ledgersync.NextExpiry(snap, w.now))
}

// pruned returns the snapshot that a transaction of the guard decides on.
func (w *world) pruned() *group.Snapshot {
	snap := w.snapshot()
	ledgersync.Prune(snap, w.now)
	w.operator.ledger = snap.Ledger
	return snap
}

func (w *world) syncLedger() *group.Snapshot {
	snap := w.pruned()
	observed := mirror.Observe(snap, w.operator.observations, w.now)
	_ = observed.Record(snap, w.now)
	w.operator.observations, w.operator.ledger = observed.Zones, snap.Ledger
	return snap
}

// store applies an action to the ledger, and returns the snapshot with the result.
func (w *world) store(snap *group.Snapshot, change group.Change) *group.Snapshot {
	if change(snap, w.now) == nil {
		w.operator.ledger = snap.Ledger
	}
	w.busy = true
	return snap
}

func (w *world) scale(snap *group.Snapshot) {
	op := &w.operator
	plan := mirror.Next(mirror.Input{
		Snapshot: snap, Readings: op.readings, LastCalls: op.scaleCalls, Attempts: op.writes, Memory: op.scaling, Now: w.now,
	})
	op.scaling, op.reasons = plan.Memory, append(op.reasons, plan.Reasons...)
	plan.Calls.Forget(op.scaleCalls, snap)
	w.wakeAt(plan.Calls.Wake)
	for _, z := range plan.ClearFailure {
		delete(op.writes, z.Name)
	}
	for _, step := range plan.Upscales {
		_ = w.scaleUp(w.set(step.Zone.Name), step.To) // After a refusal, the next plan gives the reason.
	}
	for _, round := range plan.Delays {
		stored := snap
		if round.NeedsLedger {
			stored = w.store(w.snapshot(), round.Record)
		}
		w.makeCalls(round.Calls(stored, true), op.scaleCalls)
	}
	for _, step := range plan.Downscales {
		w.runDownscale(step)
	}
	for _, change := range plan.Decommissions {
		w.recordDecommission(change)
	}
	for _, forget := range plan.Forgets {
		w.store(w.snapshot(), forget.Record)
	}
	if plan.Targets != nil {
		w.store(w.snapshot(), plan.Targets.Record)
	}
	if plan.SameDecommission(op.ledger) {
		w.makeCalls(plan.Calls.Due, op.scaleCalls)
	}
}

func (w *world) recordDecommission(change mirror.DecommissionChange) {
	change.Reading = w.operator.readings[change.Zone.Name]
	for _, leaving := range w.store(w.pruned(), change.Record).TakingDown {
		w.checkTakeDown(w.podNamed(leaving.Name), "a decommission", false)
	}
}

func (w *world) roll(snap *group.Snapshot) {
	op := &w.operator
	reserved := snap.ActiveReservation(w.now).For == ledger.Restart
	if op.reserved && !reserved {
		op.waitingSince = w.now
	}
	op.reserved = reserved
	plan := rollout.Next(rollout.Input{
		Snapshot: snap, LastCalls: op.rolloutCalls, DownscaleTargets: mirror.DownscaleTargets(snap, op.readings),
		WaitingSince: op.waitingSince, LastZone: op.lastZone, Now: w.now,
	})
	before := *snap
	_ = plan.Record(snap, w.now)
	// The next plan goes by the answers to the checks that this one has stored.
	w.busy = w.busy || (w.group != nil && !snap.SameLedgers(&before))
	w.busy = w.busy || len(snap.Ledger.CatchUps) < len(op.ledger.CatchUps) // A downscale may be waiting for that.
	budget.Claim(snap, plan.Wave, w.now)
	op.ledger, op.reasons = snap.Ledger, append(op.reasons, plan.Reasons...)
	deletes := slices.DeleteFunc(plan.Wave, func(d group.Disruption) bool { return d.Action != group.Delete })
	for _, d := range deletes {
		p := w.podNamed(d.Pod.Name)
		w.checkHandOver(p)
		w.checkTakeDown(p, "a restart", false)
		w.deletePod(p, "is deleted by Echelon")
	}
	switch {
	case len(deletes) > 0:
		op.waitingSince, op.lastZone, op.reserved = w.now, deletes[0].Zone.Name, false
	case plan.Waiting || len(plan.Wave) > 0:
		op.waitingSince = cmp.Or(op.waitingSince, w.now)
	default:
		op.waitingSince = time.Time{}
	}
	plan.Calls.Forget(op.rolloutCalls, snap)
	w.makeCalls(plan.Calls.Due, op.rolloutCalls)
	w.wakeAt(plan.Calls.Wake)
	for _, z := range plan.Complete {
		set := w.set(z.Name)
		set.CurrentRevision = set.UpdateRevision
		w.setChanged(set, "has completed its rollout")
	}
}

func (w *world) makeCalls(due []podcall.Request, last podcall.Calls) {
	for _, request := range due {
		since, err := w.call(request)
		last[request.Hook] = last[request.Hook].Begin(request, w.now).End(since, err, w.now)
		w.busy = true
	}
}
