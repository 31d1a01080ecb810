package controller

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"time"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/guard"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/ledgersync"
	"echelon.dev/echelon/internal/mirror"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/timing"
	"echelon.dev/echelon/internal/workload"
)

// syncLedger brings the ledgers up to date with the zones. The cache only tells whether anything has changed: a ledger
// is changed only on the basis of what the API server returns.
// It returns a view with the ledgers as they are stored. The reconcile's own view may be ahead of that.
func (rec *reconciliation) syncLedger(ctx context.Context) (stored *group.Snapshot) {
	mem := rec.mem
	stored = rec.snap
	if gaps := rec.Cluster.Relists(); gaps != mem.gaps || rec.snap.LedgerErr != nil {
		mem.gaps = gaps
		mem.markStale()
	}
	if rec.snap.LedgerErr != nil {
		return stored
	}
	var observations map[string]mirror.Observation
	observe := func(snap *group.Snapshot, now time.Time) error {
		if mem.term.elected {
			observations = mirror.Observe(snap, mem.observations, now)
		}
		return nil
	}
	expected := *rec.snap
	lacksRecords := len(rec.snap.MissingRecords()) > 0
	ledgersync.Prune(&expected, time.Now())
	_ = observe(&expected, time.Now())
	// During a rollout the write can wait, because the next wave's write drops the claims of the previous wave.
	canWait := reflect.DeepEqual(expected.Ledger.Zones, rec.snap.Ledger.Zones) &&
		(!mem.term.elected || slices.ContainsFunc(rec.snap.Zones, (*group.Zone).Rolling))
	apartFromMembers := expected
	apartFromMembers.Ledger.Members = rec.snap.Ledger.Members
	upToDate := !lacksRecords && (canWait || apartFromMembers.SameLedgers(rec.snap))
	if upToDate && !rec.membersNeedWrite(&expected) {
		mem.observations, rec.snap = observations, &expected
		return stored
	}
	live, err := rec.Guard.Transact(ctx, guard.Transaction{Key: rec.snap.Key, Decide: observe})
	switch {
	case err != nil && upToDate && len(rec.snap.Zones) > 0:
		// Every write that takes a pod down also stores the list of zones, so the rest of the reconcile can continue.
		mem.observations, rec.snap = observations, &expected
		rec.fail(rec.snap.Zones[0].Name, "listing the zones in the ledger", err)
	case err != nil:
		mem.markStale()
		rec.continueWithoutLedger(err)
	case live.LedgerErr != nil:
		rec.continueWithoutLedger(live.LedgerErr)
	case len(live.Zones) > 0 || len(rec.snap.Zones) == 0:
		mem.observations, rec.snap, stored = observations, live, live
	}
	return stored
}

// upscaleRecordDelay is how long the ledger may list a zone with fewer replicas than it has.
// An immediate write would compete with a burst of upscales.
const upscaleRecordDelay = 3 * time.Second

// membersNeedWrite reports whether the ledger's list of zones has to be written now.
func (rec *reconciliation) membersNeedWrite(expected *group.Snapshot) bool {
	mem, stored := rec.mem, rec.snap.Ledger.Members
	if !mem.term.elected || slices.EqualFunc(expected.Ledger.Members, stored, ledger.Member.Equal) {
		mem.membersStaleSince = time.Time{}
		return false
	}
	onlyScaledUp := slices.EqualFunc(expected.Ledger.Members, stored, func(next, old ledger.Member) bool {
		old.Replicas = max(old.Replicas, next.Replicas)
		return next.Absence == "" && next.Equal(old)
	})
	if mem.membersStaleSince.IsZero() {
		mem.membersStaleSince = time.Now()
	}
	if due := mem.membersStaleSince.Add(upscaleRecordDelay); onlyScaledUp && time.Now().Before(due) {
		rec.wakeAt(due)
		return false
	}
	return true
}

// markStale records that changes of the zones may have been missed since they were last observed.
func (mem *groupMemory) markStale() {
	for name, observation := range mem.observations {
		observation.Stale = true
		mem.observations[name] = observation
	}
}

// undoPreparations starts putting back in service the pods that were prepared for a downscale that will not happen.
func (rec *reconciliation) undoPreparations() {
	mem, key, now := rec.mem, rec.snap.Key, time.Now()
	mem.mu.Lock()
	defer mem.mu.Unlock()
	for _, z := range rec.snap.Zones {
		j := &mem.zone(z).undo
		if budget.PreparedWithoutIntent(rec.snap, z).IsZero() {
			*j = job{running: j.running}
			continue
		}
		if !j.due(now) || now.Before(rec.snap.Ledger.Zones[z.Name].CancellingUntil) || rec.snap.LedgerErr != nil {
			rec.explain(j.reason)
			if j.retryAt.After(now) {
				rec.wakeAt(j.retryAt)
			}
			continue
		}
		j.running = true
		rec.explain(j.reason)
		rec.background(func() {
			ctx, cancel := context.WithTimeout(mem.term.expired, 2*ledger.ClaimLifetime)
			defer cancel()
			undone, err := rec.Guard.CancelPreparations(ctx, key, z.Name)
			if len(undone.Ordinals) > 0 {
				rec.Reporter.Announce(z.Workload, cancelledReason(z, undone.Ordinals))
			}
			mem.mu.Lock()
			defer mem.mu.Unlock()
			j.end(err, z.Name, "putting pods back in service", 2*ledger.ClaimLifetime)
			if err == nil && len(undone.Ordinals) == 0 {
				undone.Again = time.Now().Add(time.Second) // the cache is behind
			}
			j.retryAt = timing.Latest(j.retryAt, undone.Again)
		})
	}
}

func cancelledReason(z *group.Zone, ordinals []int) *reason.Reason {
	return reason.New(reason.PreparationCancelled, z.Name, workload.Object(z.Name),
		"the downscale is cancelled: put %s back in service", z.DescribePods(ordinals))
}

// publishDownscales writes the time of each zone's last downscale where rollout-operator looks for it:
// in the zone tracker, or else in an annotation.
func (rec *reconciliation) publishDownscales(ctx context.Context) {
	for _, z := range rec.snap.Zones {
		record := rec.snap.Ledger.Zones[z.Name]
		if !record.Unpublished || rec.snap.LedgerErr != nil {
			continue
		}
		j := &rec.mem.lockedZone(z).publish
		if j.due(time.Now()) {
			j.end(rec.publishDownscale(ctx, z, record.LastDownscale), z.Name, "recording the last downscale", resyncInterval)
		}
		rec.reportJob(j)
	}
}

func (rec *reconciliation) publishDownscale(ctx context.Context, z *group.Zone, at time.Time) (err error) {
	tracker := rec.Guard.Tracker
	if tracker != nil {
		err = tracker.Write(ctx, z.Namespace, z.Name, at)
	}
	if tracker == nil || errors.Is(err, reason.ErrForbidden) {
		err = rec.Cluster.WriteLastDownscale(ctx, z.Workload, at)
	}
	if err != nil {
		return err
	}
	return rec.Guard.Amend(ctx, rec.snap.Key, func(snap *group.Snapshot) {
		snap.Ledger.Edit(z.Name, func(r *ledger.Record) { r.Unpublished = r.Unpublished && !r.LastDownscale.Equal(at) })
	})
}
