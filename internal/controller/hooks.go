package controller

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/guard"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/mirror"
	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

// callHooks starts the hook calls and health queries that a plan needs.
// isCurrent reports whether a ledger still has the decommission for which the calls were planned.
func (rec *reconciliation) callHooks(
	scheduler *podcall.Scheduler, calls podcall.Calls, isCurrent func(ledger.Ledger) bool,
) {
	mem := rec.mem
	rec.wakeAt(scheduler.Wake)
	mem.mu.Lock()
	defer mem.mu.Unlock()
	maps.DeleteFunc(calls, scheduler.Obsolete)
	for _, request := range scheduler.Due {
		z := rec.snap.Zone(request.Zone)
		if z == nil {
			continue
		}
		calls[request.Hook] = calls[request.Hook].Begin(request.Request, time.Now())
		rec.background(func() {
			err := rec.callHook(mem.term.stopping, z, request, isCurrent)
			mem.mu.Lock()
			defer mem.mu.Unlock()
			calls[request.Hook] = calls[request.Hook].End(time.Time{}, err, time.Now())
		})
	}
}

func (c *Controller) callHook(
	ctx context.Context, z *group.Zone, request podcall.HookRequest, isCurrent func(ledger.Ledger) bool,
) error {
	switch request.Key {
	case settings.KeyHealthQuery:
		return c.Health.Check(ctx, request.URL)
	case settings.KeyDecommissionURL:
		// This replica may have lost the election without knowing it. It must not start a decommission again that its
		// successor has cancelled.
		began := time.Now()
		readCtx, cancel := context.WithTimeout(ctx, reconcileTimeout/6)
		defer cancel()
		if err := c.Guard.Reread(readCtx, z.Key()); err != nil {
			return err
		}
		if !isCurrent(c.Guard.Peek(z.Key()).Ledger) {
			return errors.New("the ledger has changed")
		}
		if err := guard.CheckClaimAge(began); err != nil {
			return err
		}
	}
	err := c.Pods.Ask(ctx, z.Workload, request.Ordinal, request.URL, request.Cancel)
	if request.Former != "" {
		if answer := c.Pods.Ask(ctx, z.Workload, request.Ordinal, request.Former, true); errors.Is(answer,
			podcall.ErrNotYet) {
			return answer
		}
	}
	return err
}

// decommissionMemory is the ledger's decommission as it was last seen.
type decommissionMemory struct {
	since time.Time
	// ownsCalls means that this process has seen the ledger without a decommission, so no earlier process has called
	// the pod.
	ownsCalls bool
	// zones lists the zones that the group had at that time.
	zones         []string
	inFlightUntil time.Time
}

// inFlightUntil returns the time until which a call may still reach the pod that another process made before the
// decommission last changed.
func (rec *reconciliation) inFlightUntil(now time.Time) time.Time {
	last, decommission := &rec.mem.decommission, rec.snap.Ledger.Decommission
	if zone := workload.NameOf(decommission.Pod); decommission.Pod != "" && !slices.Contains(last.zones, zone) {
		last.ownsCalls = false // the decommission began in another group
	}
	switch {
	case rec.snap.LedgerErr != nil:
	case decommission.Pod == "":
		*last = decommissionMemory{ownsCalls: true}
		for _, z := range rec.snap.Zones {
			last.zones = append(last.zones, z.Name)
		}
	case !decommission.Cancelling && decommission.Since.Sub(rec.snap.Ledger.CancelledAt) > ledger.ClaimLifetime:
		last.inFlightUntil = time.Time{} // no call in the opposite direction can be in flight
	case !decommission.Since.Equal(last.since) && (rec.Replicated || !last.ownsCalls):
		last.since, last.inFlightUntil = decommission.Since, now.Add(ledger.ClaimLifetime)
	}
	return last.inFlightUntil
}

// recordDecommission stores the start, the cancellation or the end of a decommission in the ledger.
func (rec *reconciliation) recordDecommission(ctx context.Context, step mirror.Step) {
	if step.DecommissionChange == mirror.NoChange {
		return
	}
	z := step.Zone
	var reading group.Reading
	if step.DecommissionChange == mirror.Begin {
		reading = rec.confirmReference(ctx, z)
	}
	err := reading.Err
	if err == nil {
		decide := func(snap *group.Snapshot, now time.Time) error {
			if snap.LedgerErr != nil || !step.Record(snap, reading, now) {
				return guard.Changed(z.Name)
			}
			return nil
		}
		_, err = rec.Guard.Transact(ctx, guard.Transaction{Key: z.Key(), Tracked: true, Decide: decide})
	}
	if err == nil && step.DecommissionChange == mirror.End {
		ordinal := workload.OrdinalOf(rec.snap.Ledger.Decommission.Pod)
		rec.Reporter.Announce(z.Workload, cancelledReason(z, []int{ordinal}))
	}
	rec.mem.mu.Lock()
	defer rec.mem.mu.Unlock()
	if write := &rec.mem.zone(z).write; !write.running {
		write.end(err, z.Name, "recording the decommission", maxBackoff)
		rec.explain(write.reason)
	}
	if err != nil {
		rec.wakeAt(time.Now().Add(time.Second))
	}
}

// recordCleanup stores the progress of the cleanup that follows an upscale.
func (rec *reconciliation) recordCleanup(ctx context.Context, step mirror.Step) {
	name := step.Zone.Name
	planned := rec.snap.Ledger.Zones
	if step.Cleanup == planned[name].Cleanup {
		return
	}
	err := rec.Guard.Amend(ctx, rec.snap.Key, func(snap *group.Snapshot) {
		for zone, record := range snap.Ledger.Zones {
			if record.Cleanup != planned[zone].Cleanup && (zone == name || record.Cleanup.Running) {
				return
			}
		}
		snap.Ledger.Edit(name, func(r *ledger.Record) { r.Cleanup = step.Cleanup })
	})
	if err != nil {
		rec.fail(name, "updating the ledger", err)
	}
	rec.wakeAt(time.Now().Add(time.Second))
}
