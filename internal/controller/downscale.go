package controller

import (
	"context"
	"errors"
	"time"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/guard"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/mirror"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/timing"
	"echelon.dev/echelon/internal/workload"
)

// startDownscale runs a downscale in the background.
func (rec *reconciliation) startDownscale(step mirror.Scale) {
	mem, z := rec.mem, step.Zone
	mem.mu.Lock()
	defer mem.mu.Unlock()
	zm := mem.zone(z)
	ctx, stop := context.WithTimeout(mem.term.expired, 2*ledger.ClaimLifetime)
	zm.write.running = true
	zm.downscaleTo, zm.stopDownscale = step.To, stop
	rec.background(func() {
		defer stop()
		err := rec.scaleDown(ctx, step)
		if err == nil {
			rec.announce(z, scaledReason(reason.ScaledDown, "down", step))
		} else if errors.Is(ctx.Err(), context.Canceled) {
			err = context.Canceled
		}
		mem.mu.Lock()
		defer mem.mu.Unlock()
		zm.write.end(err, z.Name, "scaling down", maxBackoff)
	})
}

// scaleDown reads the reference again, and has the guard check and make the downscale.
func (c *Controller) scaleDown(ctx context.Context, step mirror.Scale) error {
	z := step.Zone
	reading := c.confirmReference(ctx, z)
	if reading.Err != nil {
		return reading.Err
	}
	if z.Prepare {
		// Try a dry run first, so that pods are not prepared again and again for a write that a policy refuses.
		if err := c.Cluster.SetOrdinals(ctx, z.Workload, step.Next(), true); err != nil {
			return err
		}
	}
	return c.Guard.ScaleDown(ctx, guard.DownscaleRequest{
		Key: z.Key(), Zone: z.Name, UID: z.UID, From: z.Replicas, Downscale: step.Downscale(),
		StillValid: func(snap *group.Snapshot, live *group.Zone, leaving []int, now time.Time) bool {
			return step.StillValid(snap, live, leaving, reading, now)
		},
	})
}

// confirmReference reads from the API server the reference that decides a zone's target, if there is one.
func (c *Controller) confirmReference(ctx context.Context, z *group.Zone) group.Reading {
	if z.Force != nil || z.Mirror.IsZero() {
		return group.Reading{}
	}
	return c.References.Confirm(ctx, z.Namespace, z.Mirror)
}

// cancelPreparations starts putting back in service the pods that were prepared for a downscale that will not happen.
func (rec *reconciliation) cancelPreparations() {
	mem, key, now := rec.mem, rec.snap.Key, time.Now()
	mem.mu.Lock()
	defer mem.mu.Unlock()
	for _, z := range rec.snap.Zones {
		j := &mem.zone(z).cancel
		if budget.PreparedWithoutIntent(rec.snap, z).IsZero() {
			*j = job{running: j.running}
			continue
		}
		rec.explain(j.reason)
		frozen := rec.snap.LedgerErr != nil && !rec.mayCancelUnrecorded(z)
		if !j.due(now) || now.Before(rec.snap.Ledger.Zones[z.Name].CancellingUntil) || frozen {
			rec.wake = timing.Next(now, rec.wake, j.retryAt)
			continue
		}
		j.running = true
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
			if err == nil && len(undone.Ordinals) == 0 && undone.Again.IsZero() {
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
	return rec.Guard.AmendRecord(ctx, z, func(r *ledger.Record) { r.Published(at) })
}
