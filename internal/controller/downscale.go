package controller

import (
	"context"
	"errors"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/guard"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/mirror"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/workload"
)

// startDownscale runs a downscale in the background. The caller must hold the memory's mutex.
func (rec *reconciliation) startDownscale(zm *zoneMemory, step mirror.Step) {
	mem, z := rec.mem, step.Zone
	ctx, stop := context.WithTimeout(mem.term.expired, 2*ledger.ClaimLifetime)
	zm.write.running = true
	zm.downscaleTo, zm.stopDownscale = step.Replicas, stop
	rec.background(func() {
		defer stop()
		err := rec.downscale(ctx, step)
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

// downscale checks everything that the step depends on against the API server. It then claims the downscale, prepares
// the leaving pods and writes the replica count.
func (c *Controller) downscale(ctx context.Context, step mirror.Step) error {
	z := step.Zone
	reading := c.confirmReference(ctx, z)
	if reading.Err != nil {
		return reading.Err
	}
	if z.Prepare {
		// Try a dry run first, so that pods are not prepared again and again for a write that a policy refuses.
		if err := c.Cluster.SetReplicas(ctx, z.Workload, step.Replicas, true); err != nil {
			return err
		}
	}
	permit, err := c.Guard.Downscale(ctx, guard.DownscaleRequest{
		Key: z.Key(), Zone: z.Name, UID: z.UID, From: z.Replicas, Downscale: step.Target.Downscale(step.Replicas),
		Check: func(snap *group.Snapshot, live *group.Zone, leaving []int, now time.Time) *reason.Reason {
			if !step.StillValid(snap, live, leaving, reading, now) {
				return guard.Changed(z.Name)
			}
			return nil
		},
	})
	if err != nil {
		return err
	}
	for {
		if err := c.writeDownscale(ctx, permit, step.Replicas); !errors.Is(err, workload.ErrLate) {
			return err
		}
	}
}

// writeDownscale writes a permitted downscale while its claim is fresh. It abandons the permit if the write is certain
// to have failed.
func (c *Controller) writeDownscale(ctx context.Context, permit *guard.Permit, replicas int) error {
	if err := errors.Join(ctx.Err(), c.Guard.Refresh(ctx, permit)); err != nil {
		c.Guard.Abandon(ctx, permit)
		return err
	}
	writeCtx, cancel := context.WithDeadline(ctx, permit.Deadline())
	defer cancel()
	err := c.Cluster.SetReplicas(writeCtx, permit.Zone.Workload, replicas, false)
	if refused(err) && !errors.Is(err, workload.ErrLate) {
		c.Guard.Abandon(ctx, permit)
	}
	return err
}

// confirmReference reads from the API server the reference that decides a zone's target, if there is one.
func (c *Controller) confirmReference(ctx context.Context, z *group.Zone) group.Reading {
	if z.Force != nil || z.Mirror.IsZero() {
		return group.Reading{}
	}
	return c.References.Confirm(ctx, z.Namespace, z.Mirror)
}

// refused reports whether a write is certain not to have been stored.
func refused(err error) bool {
	status, answered := errors.AsType[*apierrors.StatusError](err)
	return errors.Is(err, workload.ErrChanged) || (answered && status.Status().Code < http.StatusInternalServerError)
}
