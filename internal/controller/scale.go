package controller

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/guard"
	"echelon.dev/echelon/internal/mirror"
	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/timing"
	"echelon.dev/echelon/internal/workload"
)

func (rec *reconciliation) readReferences() {
	var refs []settings.Ref
	for _, z := range rec.snap.Zones {
		if !z.Mirror.IsZero() {
			refs = append(refs, z.Mirror)
		}
	}
	rec.References.Follow(rec.snap.Key, refs)
	rec.readings = map[string]group.Reading{}
	for _, z := range rec.snap.Zones {
		if !z.Mirror.IsZero() {
			rec.readings[z.Name] = rec.References.Read(z.Namespace, z.Mirror)
		}
	}
}

func (rec *reconciliation) scale(ctx context.Context) {
	steps, scheduler := rec.planScale()
	var upscales sync.WaitGroup
	for _, step := range steps {
		if step.Replicas > step.Zone.Replicas {
			upscales.Go(func() { rec.containPanic(step.Zone.Key(), rec.mem, func() { rec.scaleUp(ctx, step) }) })
		}
	}
	upscales.Wait()
	rec.writeBack()
	for _, step := range steps {
		rec.explain(step.Reasons...)
		rec.wakeAt(step.Wake)
		recordedAt := time.Now()
		recorded := rec.recordPreparedPods(ctx, &step)
		rec.startStep(step, recorded, recordedAt)
		rec.recordDecommission(ctx, step)
		rec.recordCleanup(ctx, step)
	}
	rec.callHooks(scheduler, rec.mem.scaleCalls, steps[0].Current)
}

func (rec *reconciliation) planScale() ([]mirror.Step, *podcall.Scheduler) {
	mem, snap := rec.mem, rec.snap
	in := mirror.Input{Snapshot: snap, Readings: rec.readings, Progress: map[string]mirror.Progress{}, Now: time.Now()}
	mem.mu.Lock()
	defer mem.mu.Unlock()
	in.Hooks = podcall.NewScheduler(mem.scaleCalls, in.Now)
	in.InFlightUntil = rec.inFlightUntil(in.Now)
	maps.DeleteFunc(mem.zones, func(name string, _ *zoneMemory) bool { return snap.Zone(name) == nil })
	for _, z := range snap.Zones {
		zm := mem.zone(z)
		target, _ := mirror.TargetOf(snap, z, in.Readings[z.Name])
		zm.setTarget(target, in.Now)
		if listedAt := snap.Ledger.Zones[z.Name].ListedAt; !listedAt.Equal(zm.listedAt) {
			zm.listedAt, zm.recheck = listedAt, time.Time{}
		}
		rec.detectCompetingWrite(z, zm, target, in.Now)
		in.Progress[z.Name] = mirror.Progress{
			Calls: zm.calls, Epoch: timing.Latest(zm.epoch, mem.resyncedAt), Recheck: zm.recheck,
			ScalingDown: zm.write.running, RetryAt: zm.write.retryAt,
		}
	}
	steps := mirror.Plan(in)
	for _, step := range steps {
		if zm := mem.zone(step.Zone); !step.Recheck {
			zm.recheck = time.Time{}
		} else if zm.recheck.IsZero() {
			zm.recheck = in.Now
		}
	}
	return steps, in.Hooks
}

// contestedFor is how long a competing write stays in the status. It has to be remembered, because the next reconcile
// undoes the write.
const contestedFor = 10 * time.Minute

func (rec *reconciliation) detectCompetingWrite(z *group.Zone, zm *zoneMemory, target mirror.Target, now time.Time) {
	if reason := mirror.Contested(z, zm.lastReplicas, target); reason != nil {
		zm.contested = reason.Ending(now.Add(contestedFor).UTC().Truncate(time.Minute))
	}
	zm.lastReplicas = z.Replicas
	if zm.contested != nil && now.Before(zm.contested.Until) {
		rec.explain(zm.contested)
		rec.wakeAt(zm.contested.Until)
	}
}

// setTarget resets the zone's progress when its target changes, and stops a running downscale that would now remove
// too many pods.
func (zm *zoneMemory) setTarget(target mirror.Target, now time.Time) {
	if zm.write.running && (!target.Known || target.Replicas > zm.downscaleTo) {
		zm.stopDownscale()
	}
	if target.Known && target.Replicas != zm.target {
		zm.target, zm.epoch = target.Replicas, now
		zm.write = job{running: zm.write.running}
	}
}

func (rec *reconciliation) scaleUp(ctx context.Context, step mirror.Step) {
	err := rec.Cluster.SetReplicas(ctx, step.Zone.Workload, step.Replicas, false)
	if err == nil {
		rec.announce(step.Zone, scaledReason(reason.ScaledUp, "up", step))
	}
	rec.mem.mu.Lock()
	defer rec.mem.mu.Unlock()
	rec.mem.zone(step.Zone).write.end(err, step.Zone.Name, "scaling up", maxBackoff)
	if err != nil {
		rec.Queue.Add(step.Zone.Key())
	}
}

func scaledReason(code reason.Code, direction string, step mirror.Step) *reason.Reason {
	z := step.Zone
	return reason.New(code, z.Name, workload.Object(z.Name), "scaled %s from %d to %d, as %s asks for %d",
		direction, z.Replicas, step.Replicas, step.Target.Source, step.Target.Replicas)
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
		replicas, wanted := mirror.Status(workloads, rec.readings[z.Name])
		rec.References.WriteBack(z.Namespace, z.Mirror, replicas, wanted)
		for _, w := range workloads {
			if w.Namespace != z.Namespace {
				rec.References.WriteBack(w.Namespace, z.Mirror, replicas, wanted)
			}
		}
	}
}

// recordPreparedPods records the step's calls in the ledger, and drops from the step the cancellations that must not
// be made. It reports whether the ledger lists the pods that are to be prepared.
func (rec *reconciliation) recordPreparedPods(ctx context.Context, step *mirror.Step) bool {
	z, record := step.Zone, rec.snap.Ledger.Zones[step.Zone.Name]
	delayMoved := !step.DelayEnds.IsZero() && !step.DelayEnds.Equal(record.DelayEnds)
	// Every cancellation needs a fresh read of the ledger: another process may be removing a pod that this process
	// believes to be staying.
	if len(step.List)+len(step.Unlist)+len(step.Cancel)+len(step.FirstAnswers) == 0 && !delayMoved {
		return true
	}
	if rec.snap.LedgerErr != nil {
		if rec.err != nil { // otherwise no process can use the ledger, so none can be removing a pod
			step.Cancel = nil
		}
		return len(step.List) == 0
	}
	var cancel []int
	var zoneLeft bool
	err := rec.Guard.Amend(ctx, rec.snap.Key, func(snap *group.Snapshot) {
		// Another group may have the zone's record by now, although the cache does not show that yet.
		zoneLeft = snap.Ledger.HasLeft(z.Name) || snap.LacksRecord(z)
		if !zoneLeft {
			cancel = step.RecordPreparedPods(snap, time.Now())
		}
	})
	if zoneLeft {
		step.Cancel = nil
		if !rec.snap.Ledger.HasLeft(z.Name) {
			rec.wakeAt(time.Now().Add(time.Second)) // the next reconcile repairs the ledger
		}
		return false
	}
	step.Cancel = cancel
	if err != nil {
		step.Cancel = nil
		rec.fail(z.Name, "updating the ledger", err)
		return len(step.List) == 0
	}
	if len(step.Unlist) > 0 {
		rec.Reporter.Announce(z.Workload, cancelledReason(z, step.Unlist))
	}
	return true
}

// startStep starts a step's calls to pods and its downscale.
func (rec *reconciliation) startStep(step mirror.Step, recorded bool, recordedAt time.Time) {
	rec.mem.mu.Lock()
	defer rec.mem.mu.Unlock()
	z, zm := step.Zone, rec.mem.zone(step.Zone)
	maps.DeleteFunc(zm.calls, func(ordinal int, call podcall.Call) bool { return !z.Wants(ordinal) && !call.Pending })
	for _, ordinal := range step.Cancel {
		rec.callDelayURL(z, zm, ordinal, step.Request(ordinal, true), recordedAt)
	}
	if recorded {
		for _, ordinal := range step.Prepare {
			rec.callDelayURL(z, zm, ordinal, step.Request(ordinal, false), recordedAt)
		}
		if step.Replicas < z.Replicas {
			rec.startDownscale(zm, step)
		}
	}
	isOtherWait := func(r *reason.Reason) bool { return r.Code != reason.CancellationRunning }
	if !step.Target.Known || (step.Target.Replicas == z.Replicas && rec.snap.Ledger.Decommission.Pod == "") {
		zm.write = job{running: zm.write.running}
	} else if why := zm.write.reason; why != nil && !slices.ContainsFunc(step.Reasons, isOtherWait) {
		rec.explain(step.Target.ExplainWait(z, why))
	}
}

// callDelayURL starts or cancels a pod's delay in the background. The caller must hold the memory's mutex.
func (rec *reconciliation) callDelayURL(
	z *group.Zone, zm *zoneMemory, ordinal int, request podcall.Request, recordedAt time.Time,
) {
	mem := rec.mem
	zm.calls[ordinal] = zm.calls[ordinal].Begin(request, time.Now())
	rec.background(func() {
		// If this process was frozen since it read the ledger, a newly elected replica may have made the opposite call.
		var since time.Time
		err := guard.CheckClaimAge(recordedAt)
		switch {
		case err != nil:
		case request.Cancel:
			err = rec.Pods.Cancel(mem.term.stopping, z.Workload, ordinal, request.URL)
			if request.Former != "" {
				ctx, cancel := context.WithDeadline(mem.term.stopping, guard.Deadline(recordedAt))
				defer cancel()
				_ = rec.Pods.Cancel(ctx, z.Workload, ordinal, request.Former)
			}
		default:
			since, err = rec.Pods.Delay(mem.term.stopping, z.Workload, ordinal, request.URL)
		}
		if err != nil {
			rec.Log.Debug("a call to a pod failed", "namespace", z.Namespace, "pod", z.PodName(ordinal), "err", err)
		}
		mem.mu.Lock()
		defer mem.mu.Unlock()
		zm.calls[ordinal] = zm.calls[ordinal].End(since, err, time.Now())
	})
}
