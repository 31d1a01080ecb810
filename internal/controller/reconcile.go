package controller

import (
	"context"
	"errors"
	"slices"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"
	"k8s.io/apimachinery/pkg/types"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/guard"
	"echelon.dev/echelon/internal/ledgersync"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/timing"
	"echelon.dev/echelon/internal/volume"
)

// reconciliation is the state of one reconcile of a group.
type reconciliation struct {
	*Controller
	mem  *groupMemory
	snap *group.Snapshot
	// readings holds each mirroring zone's reference, by the zone's name.
	readings map[string]group.Reading
	volumes  volume.Observed
	// remounts holds the pods that have to restart for a file system to grow.
	remounts []types.UID

	reasons []*reason.Reason
	wake    time.Time
	// err makes the reconcile be retried with a backoff. countAsFailed only counts it as failed in the metrics.
	err           error
	countAsFailed bool
}

func (c *Controller) reconcile(key group.Key, mem *groupMemory) {
	began := time.Now()
	if began.Before(mem.restsUntil) {
		c.Queue.AddAfter(key, mem.restsUntil.Sub(began))
		return
	}
	rec := &reconciliation{Controller: c, mem: mem, snap: c.Guard.Peek(key)}
	defer func() { mem.restsUntil = time.Now().Add(restAfter(rec.snap)) }()
	ctx, cancel := context.WithTimeout(mem.term.expired, reconcileTimeout)
	defer cancel()
	defer func() { c.Cluster.TrackAbsentZones(rec.snap.Absent) }() // deferred, so that the ledger has been read
	switch {
	case len(rec.snap.Zones) == 0:
		if rec.reconcileEmptyGroup(ctx) {
			c.Queue.Forget(key)
			return
		}
	case mem.term.elected:
		ctx, span := otel.Tracer("echelon").Start(ctx, "reconcile", trace.WithAttributes(
			attribute.String("k8s.namespace.name", key.Namespace), attribute.String("rollout_group", key.Name)))
		rec.reconcileAsElected(ctx)
		if interval := rec.rereadInterval(); interval > 0 && rec.err == nil {
			rec.wakeAt(mem.ledgersReadAt.Add(interval))
		}
		span.End()
		c.Metrics.observe(key, time.Since(began), rec.err != nil || rec.countAsFailed)
	default:
		rec.reconcileAsStandby(ctx)
	}

	mem.dropEmptyZones()
	if rec.err == nil {
		c.Queue.Forget(key)
	} else {
		c.Log.Debug("a reconcile failed and will be repeated",
			"namespace", key.Namespace, "group", key.Name, "err", rec.err)
		c.Queue.AddRateLimited(key)
	}
	// Look for expiries from the start of the reconcile, so that one that came while it ran is not missed.
	rec.wakeAt(ledgersync.NextExpiry(rec.snap, began))
	if !rec.wake.IsZero() {
		c.Queue.AddAfter(key, time.Until(rec.wake))
	}
}

// restAfter returns how long a group collects changes before its next reconcile. Both the cost of a reconcile and the
// number of changes grow with the pods, so without a rest the CPU time of a rollout would grow with their square.
func restAfter(snap *group.Snapshot) time.Duration {
	const freePods, perPod, longest = 100, 300 * time.Microsecond, time.Second
	pods := 0
	for _, z := range snap.RelevantZones() {
		pods += len(z.Pods)
	}
	return min(time.Duration(max(0, pods-freePods))*perPod, longest)
}

// reconcileAsElected observes, plans, applies and reports.
func (rec *reconciliation) reconcileAsElected(ctx context.Context) {
	if rec.Shadow {
		rec.reconcileInShadowMode(ctx)
		return
	}
	rec.observe(ctx)
	rec.answerClusters()
	rec.compareRevisions(ctx)

	scaling := rec.planScaling()
	volumes := rec.planVolumes()
	restarts := rec.planRollout(rec.snap, time.Now())

	rec.cancelPreparations()
	rec.applyScaling(ctx, scaling)
	rec.publishDownscales(ctx)
	rec.publishWishes(ctx)
	rec.applyRollout(ctx, restarts)
	rec.applyVolumes(ctx, volumes)
	rec.annotateReadyTimes(ctx)

	rec.report(ctx)
}

// reconcileEmptyGroup handles a group that has no StatefulSet. It keeps the group until its ledger counts no zone,
// and reports whether it has forgotten the group.
func (rec *reconciliation) reconcileEmptyGroup(ctx context.Context) bool {
	key := rec.snap.Key
	rec.forget(key)
	if rec.mem.term.elected {
		rec.reportEmptyGroup(ctx)
	}
	hasCopy := rec.mem.term.elected && !rec.Shadow && rec.recreateWorkloads(ctx, nil)
	if rec.mem.term.elected && !rec.Shadow && len(rec.snap.Ledger.Members) > 0 {
		rec.syncLedger(ctx)
		if rec.err != nil || slices.ContainsFunc(rec.snap.Absent, func(z *group.Zone) bool { return !z.IsRemote() }) {
			rec.wakeAt(time.Now().Add(resyncInterval))
			return false
		}
	}
	if hasCopy || rec.mem.statusWrite.failures > 0 {
		return false
	}
	rec.Guard.Forget(key)
	rec.mu.Lock()
	defer rec.mu.Unlock()
	delete(rec.groups, key)
	return true
}

// reconcileAsStandby follows up on the writes that its webhook admitted, which is all that a replica does while it is
// not the elected one.
func (rec *reconciliation) reconcileAsStandby(ctx context.Context) {
	if rec.Guard.Refused(rec.snap.Key) {
		rec.reportRefusalAsStandby(ctx)
		return
	}
	rec.forget(rec.snap.Key)
	rec.publishWishes(ctx)
	for _, record := range rec.snap.Ledger.Zones {
		if len(record.Intents) > 0 || !record.Shutdown.IsZero() || record.Unpublished {
			rec.syncLedger(ctx)
			rec.cancelPreparations()
			rec.publishDownscales(ctx)
			return
		}
	}
}

func (rec *reconciliation) explain(reasons ...*reason.Reason) {
	for _, why := range reasons {
		if why != nil {
			rec.reasons = append(rec.reasons, why)
		}
	}
}

// reportJob reports a job's last failure, if any, and schedules a reconcile for its next attempt.
func (rec *reconciliation) reportJob(j *job) {
	rec.explain(j.reason)
	if !j.running {
		rec.wakeAt(j.retryAt)
	}
}

func (rec *reconciliation) fail(zone, action string, err error) {
	if guard.IsRefusal(err) {
		rec.continueWithoutLedger(err)
		rec.explain(budget.DenyIfFrozen(rec.snap, rec.snap.Zones[0].Name))
		return
	}
	var failed job
	failed.end(err, zone, action, maxBackoff)
	rec.explain(failed.reason)
	rec.err = errors.Join(rec.err, err)
}

func (rec *reconciliation) wakeAt(t time.Time) { rec.wake = timing.Earliest(rec.wake, t) }

// background runs work outside the reconcile, and queues the group again afterwards.
func (rec *reconciliation) background(work func()) {
	c, key, mem := rec.Controller, rec.snap.Key, rec.mem
	mem.term.work.Add(1)
	rec.Go(func() {
		defer mem.term.work.Done()
		c.containPanic(key, mem, func() {
			work()
			if !mem.discarded.Load() { // After a panic, the group waits for its backoff.
				c.Queue.Add(key)
			}
		})
	})
}
