package controller

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/guard"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/mirror"
	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/workload"
)

func (rec *reconciliation) planScaling() mirror.Plan {
	mem := rec.mem
	mem.mu.Lock()
	defer mem.mu.Unlock()
	maps.DeleteFunc(mem.zones, func(name string, _ *zoneMemory) bool { return rec.snap.Zone(name) == nil })
	attempts := map[string]mirror.Attempt{}
	for _, z := range rec.snap.Zones {
		zm := mem.zone(z)
		attempts[z.Name] = mirror.Attempt{
			Running: zm.write.running, To: zm.downscaleTo, Failure: zm.write.reason, RetryAt: zm.write.retryAt,
		}
	}
	plan := mirror.Next(mirror.Input{
		Snapshot: rec.snap, Readings: rec.readings, LastCalls: mem.scaleCalls, Attempts: attempts,
		Memory: mem.scaling, ResyncedAt: mem.resyncedAt, Replicated: rec.Replicated, Now: time.Now(),
	})
	// The memory is updated under the same lock, before any background work can change it.
	mem.scaling, mem.inPauseBetweenZones = plan.Memory, plan.Pausing
	plan.Calls.Forget(mem.scaleCalls, rec.snap)
	for _, z := range plan.ClearFailure {
		mem.zone(z).write = job{running: mem.zone(z).write.running}
	}
	return plan
}

func (rec *reconciliation) applyScaling(ctx context.Context, plan mirror.Plan) {
	rec.explain(plan.Reasons...)
	rec.wakeAt(plan.Calls.Wake)
	for _, z := range plan.Abort {
		rec.mem.lockedZone(z).stopDownscale()
	}
	var upscales sync.WaitGroup
	for _, step := range plan.Upscales {
		upscales.Go(func() { rec.containPanic(step.Zone.Key(), rec.mem, func() { rec.scaleUp(ctx, step) }) })
	}
	upscales.Wait()
	rec.writeBack()
	for _, round := range plan.Delays {
		rec.applyDelayRound(ctx, round)
	}
	for _, step := range plan.Downscales {
		rec.startDownscale(step)
	}
	for _, change := range plan.Decommissions {
		rec.recordDecommission(ctx, change)
	}
	for _, change := range plan.Cleanups {
		rec.amend(ctx, change.Zone, change.Record)
	}
	for _, forget := range plan.Forgets {
		if z := forget.Zone; rec.amend(ctx, z, forget.Record) {
			rec.Reporter.Announce(z.Workload, reason.New(reason.PodForgotten, z.Name, "pod/"+z.PodName(forget.Ordinals[0]),
				"%s gave up %s, which may now leave without preparation", forget.By, z.DescribePods(forget.Ordinals)))
		}
	}
	if plan.Targets != nil {
		rec.amend(ctx, rec.snap.Zones[0], plan.Targets.Record)
	}
	rec.startCalls(plan.Calls.Due, rec.mem.scaleCalls, rec.whileSameDecommission(rec.snap.Key, plan))
}

// amend stores a change that takes no pod down, and reports whether that succeeded.
func (rec *reconciliation) amend(ctx context.Context, z *group.Zone, change group.Change) bool {
	_, err := rec.Guard.Amend(ctx, rec.snap.Key, change)
	if err != nil {
		rec.fail(z.Name, "updating the ledger", err)
	}
	// If the ledger had the change already, nothing else queues the group.
	rec.wakeAt(time.Now().Add(time.Second))
	return err == nil
}

func (rec *reconciliation) scaleUp(ctx context.Context, step mirror.Scale) {
	var err error
	if step.To > step.Zone.Replicas { // A step that only reserves ordinals may add no pod.
		err = rec.Guard.AdmitUpscale(ctx, step.Zone.Workload, step.To, false)
	}
	if err == nil {
		err = rec.Cluster.SetOrdinals(ctx, step.Zone.Workload, step.Next(), false)
	}
	if err == nil {
		rec.announce(step.Zone, scaledReason(reason.ScaledUp, "up", step))
	} else {
		rec.Queue.Add(step.Zone.Key())
	}
	rec.mem.mu.Lock()
	defer rec.mem.mu.Unlock()
	rec.mem.zone(step.Zone).write.end(err, step.Zone.Name, "scaling up", maxBackoff)
}

func scaledReason(code reason.Code, direction string, step mirror.Scale) *reason.Reason {
	z := step.Zone
	return reason.New(code, z.Name, workload.Object(z.Name), "scaled %s %s", direction, step.Describe())
}

// writeBack writes the status of each zone's reference. It reads the cache, which has the upscales of this reconcile
// and the StatefulSets of other groups.
func (rec *reconciliation) writeBack() {
	rec.writingBack.Lock()
	defer rec.writingBack.Unlock()
	for _, z := range rec.snap.Zones {
		if z.Mirror.IsZero() {
			continue
		}
		scope := z.Namespace
		if !rec.References.Namespaced(z.Namespace, z.Mirror) {
			scope = ""
		}
		workloads := rec.Cluster.Mirroring(scope, z.Mirror)
		replicas, wanted := mirror.StatusAcross(rec.snap, z, workloads, rec.readings[z.Name])
		rec.References.WriteBack(z.Namespace, z.Mirror, replicas, wanted)
		for _, w := range workloads {
			if w.Namespace != z.Namespace {
				rec.References.WriteBack(w.Namespace, z.Mirror, replicas, wanted)
			}
		}
	}
}

func (rec *reconciliation) applyDelayRound(ctx context.Context, round mirror.DelayRound) {
	readAt := time.Now()
	calls := rec.recordDelayRound(ctx, round)
	if ledger.CheckAge(readAt) != nil {
		rec.wakeAt(time.Now().Add(time.Second)) // The write was slow. The next reconcile finds it stored, and calls then.
		return
	}
	rec.startCalls(calls, rec.mem.scaleCalls, decidedAt(readAt))
	if guard.IsRefusal(rec.snap.LedgerErr) {
		rec.cancelDelaysUnrecorded(ctx, round)
	}
}

// recordDelayRound records a round of calls in the ledger, and returns those that may be made.
func (rec *reconciliation) recordDelayRound(ctx context.Context, round mirror.DelayRound) []podcall.Request {
	z := round.Zone
	if !round.NeedsLedger || rec.snap.LedgerErr != nil {
		// If the ledger was read and is unusable, no process can use it, so none can be removing a pod.
		return round.Calls(rec.snap, rec.err == nil && !rec.snap.LedgerIsCutOff())
	}
	stored, err := rec.Guard.Amend(ctx, rec.snap.Key, round.Record)
	switch {
	case errors.Is(err, mirror.ErrZoneLeft):
		if !rec.snap.Ledger.HasLeft(z.Name) {
			rec.wakeAt(time.Now().Add(time.Second)) // The next reconcile repairs the ledger.
		}
		return nil
	case err != nil:
		rec.fail(z.Name, "updating the ledger", err)
		return round.Calls(rec.snap, false)
	case len(round.BackInService()) > 0:
		rec.Reporter.Announce(z.Workload, cancelledReason(z, round.BackInService()))
	}
	return round.Calls(stored, true)
}

// recordDecommission stores the start, the cancellation or the end of a decommission in the ledger.
func (rec *reconciliation) recordDecommission(ctx context.Context, change mirror.DecommissionChange) {
	z := change.Zone
	if change.Kind == mirror.Begin {
		change.Reading = rec.confirmReference(ctx, z)
	}
	err := change.Reading.Err
	if err == nil {
		_, err = rec.Guard.Transact(ctx, guard.Transaction{Key: z.Key(), Tracked: true, Decide: change.Record})
	}
	if err != nil {
		rec.wakeAt(time.Now().Add(time.Second))
	} else if change.Kind == mirror.End && change.Refusal == nil {
		rec.Reporter.Announce(z.Workload, cancelledReason(z, []int{workload.OrdinalOf(change.Before.Pod)}))
	}
	rec.mem.mu.Lock()
	defer rec.mem.mu.Unlock()
	if write := &rec.mem.zone(z).write; !write.running {
		write.end(err, z.Name, "recording the decommission", maxBackoff)
		rec.explain(write.reason)
	}
}
