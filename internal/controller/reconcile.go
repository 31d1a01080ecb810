package controller

import (
	"context"
	"errors"
	"hash/crc32"
	"slices"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/ledgersync"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/status"
	"echelon.dev/echelon/internal/timing"
)

// reconciliation is the state of one reconcile of a group.
type reconciliation struct {
	*Controller
	mem  *groupMemory
	snap *group.Snapshot
	// readings holds each mirroring zone's reference, by the zone's name.
	readings map[string]group.Reading

	reasons []*reason.Reason
	wake    time.Time
	// err makes the reconcile be retried with a backoff. countAsFailed only counts it as failed in the metrics.
	err           error
	countAsFailed bool
}

func (c *Controller) reconcile(key group.Key, mem *groupMemory) {
	began := time.Now()
	rec := &reconciliation{Controller: c, mem: mem, snap: c.Guard.Peek(key)}
	ctx, cancel := context.WithTimeout(mem.term.expired, reconcileTimeout)
	defer cancel()
	defer func() { c.Cluster.TrackAbsentZones(rec.snap.Absent) }() // deferred, so that the ledger has been read
	switch {
	case len(rec.snap.Zones) == 0:
		if rec.reconcileEmptyGroup(ctx) {
			return
		}
	case mem.term.elected:
		ctx, span := otel.Tracer("echelon").Start(ctx, "reconcile", trace.WithAttributes(
			attribute.String("k8s.namespace.name", key.Namespace), attribute.String("rollout_group", key.Name)))
		rec.reconcileAsElected(ctx)
		mem.inPauseBetweenZones = slices.ContainsFunc(rec.reasons, func(r *reason.Reason) bool {
			return r.Code == reason.PauseBetweenZones
		})
		if interval := rec.rereadInterval(); interval > 0 && rec.err == nil {
			rec.wakeAt(mem.ledgersReadAt.Add(interval))
		}
		span.End()
		c.Metrics.observe(key, time.Since(began), rec.err != nil || rec.countAsFailed)
	default:
		rec.reconcileAsStandby(ctx)
	}

	mem.failures++
	if rec.err == nil {
		mem.failures = 0
	} else {
		c.Log.Debug("a reconcile failed and will be repeated",
			"namespace", key.Namespace, "group", key.Name, "err", rec.err)
		rec.wakeAt(time.Now().Add(timing.Backoff(mem.failures, maxBackoff)))
	}
	// Look for expiries from the start of the reconcile, so that one that came while it ran is not missed.
	rec.wakeAt(ledgersync.NextExpiry(rec.snap, began))
	if !rec.wake.IsZero() {
		c.Queue.AddAfter(key, time.Until(rec.wake))
	}
}

func (rec *reconciliation) reconcileAsElected(ctx context.Context) {
	if rec.Shadow {
		rec.reconcileInShadowMode(ctx)
		return
	}
	rec.resync()
	rec.loadLedgers(ctx)
	stored := rec.syncLedger(ctx)
	rec.writeMarkers(ctx, stored)
	rec.readReferences()
	rec.explain(status.Problems(rec.snap)...)
	rec.undoPreparations()
	rec.scale(ctx)
	rec.publishDownscales(ctx)
	rec.rollOut(ctx)
	rec.annotateReadyTimes(ctx)
	rec.report(ctx)
}

// reconcileEmptyGroup handles a group that has no StatefulSet. It keeps the group until its ledger counts no zone,
// and reports whether it has forgotten the group.
func (rec *reconciliation) reconcileEmptyGroup(ctx context.Context) bool {
	key := rec.snap.Key
	rec.forget(key)
	if rec.mem.term.elected && !rec.Shadow && len(rec.snap.Ledger.Members) > 0 {
		rec.syncLedger(ctx)
		if rec.err != nil || len(rec.snap.Absent) > 0 {
			rec.wakeAt(time.Now().Add(resyncInterval))
			return false
		}
	}
	rec.Guard.Forget(key)
	rec.mu.Lock()
	defer rec.mu.Unlock()
	delete(rec.groups, key)
	return true
}

// reconcileAsStandby follows up on downscales, which is all that a replica does while it is not the elected one.
func (rec *reconciliation) reconcileAsStandby(ctx context.Context) {
	rec.forget(rec.snap.Key)
	for _, record := range rec.snap.Ledger.Zones {
		if len(record.Intents) > 0 || !record.Shutdown.IsZero() || record.Unpublished {
			rec.syncLedger(ctx)
			rec.undoPreparations()
			rec.publishDownscales(ctx)
			return
		}
	}
}

func (rec *reconciliation) resync() {
	mem := rec.mem
	if time.Since(mem.resyncedAt) >= resyncInterval {
		mem.resyncedAt = time.Now()
	}
	rec.wakeAt(mem.resyncedAt.Add(resyncInterval))
}

// loadLedgers reads the ledgers in the first reconcile, and again whenever another process may have changed them,
// because they cannot be watched.
func (rec *reconciliation) loadLedgers(ctx context.Context) {
	mem := rec.mem
	// Another replica or the CLI may have taken a pod down. Its replacement has to be asked whether it has caught up.
	if digest := digestHookedPods(rec.snap); digest != mem.hookedPodsDigest {
		mem.hookedPodsDigest, mem.ledgersReadAt = digest, time.Time{}
	}
	interval := rec.rereadInterval()
	if mem.ledgersReadAt.IsZero() || (interval > 0 && time.Since(mem.ledgersReadAt) >= interval) {
		ctx, cancel := context.WithTimeout(ctx, reconcileTimeout/3)
		defer cancel()
		if err := rec.Guard.Reread(ctx, rec.snap.Key); err != nil {
			rec.continueWithoutLedger(err)
			return
		}
		if snap := rec.Guard.Peek(rec.snap.Key); len(snap.Zones) > 0 {
			mem.ledgersReadAt, rec.snap = time.Now(), snap
		}
	}
}

// absentZoneRereadInterval is how soon the operator notices that a user has made the group forget an absent zone.
const absentZoneRereadInterval = 5 * time.Second

// rereadInterval returns how long the cached ledgers and zone tracker may be used. Zero means that there is no limit.
func (rec *reconciliation) rereadInterval() time.Duration {
	snap := rec.snap
	anyZone := func(match func(*group.Zone) bool) bool { return slices.ContainsFunc(snap.Zones, match) }
	hasHookInProgress := func(l *ledger.Ledger) bool { return len(l.CatchUps) > 0 || l.Decommission.Pod != "" }
	switch {
	case len(snap.AllAbsent()) > 0:
		return absentZoneRereadInterval
	case snap.LedgerErr != nil || anyZone(func(z *group.Zone) bool { return snap.Tracker[z.Name].Err != nil }):
		return kube.RecheckInterval
	case len(snap.Shared) > 0 && slices.ContainsFunc(snap.Ledgers(), hasHookInProgress):
		return kube.RecheckInterval
	case rec.mem.inPauseBetweenZones, rec.Replicated && anyZone(func(z *group.Zone) bool { return z.Prepare }):
		// A user may end a pause between zones early, and a replica may die after it has prepared pods.
		return ledger.ClaimLifetime
	case rec.Replicated && len(snap.Budgets) > 0:
		return resyncInterval
	}
	return 0
}

func digestHookedPods(snap *group.Snapshot) (digest uint64) {
	for _, z := range snap.Zones {
		if z.AfterRestartURL != "" {
			for _, pod := range z.Pods {
				digest += uint64(crc32.ChecksumIEEE([]byte(pod.UID)))
			}
		}
	}
	return digest
}

// continueWithoutLedger lets the reconcile continue, but only with the work that takes no pod down.
func (rec *reconciliation) continueWithoutLedger(err error) {
	rec.snap.LedgerErr = err
	rec.err = errors.Join(rec.err, err)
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
			c.Queue.Add(key)
		})
	})
}
