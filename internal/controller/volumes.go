package controller

import (
	"context"
	"errors"
	"time"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/volume"
	"echelon.dev/echelon/internal/workload"
)

// Volumes reads and grows PersistentVolumeClaims. cluster.Volumes implements it.
type Volumes interface {
	// Follow returns the claims of the group's namespace, and has the group queued when they change, until Release.
	Follow(ctx context.Context, key group.Key) ([]*workload.Volume, error)
	Release(key group.Key)
	Grow(ctx context.Context, growth workload.VolumeGrowth, dryRun bool) error
}

// maxGrowthsAtOnce bounds the claims that one reconcile writes. Their changes queue the group for the rest.
const maxGrowthsAtOnce = 16

type volumeMemory struct {
	restartDueAt time.Time
	// write is the last attempt to grow claims, of which the first was writeOf and was to get writeTo.
	write   job
	writeOf string
	writeTo settings.Size
	// recreations holds the last attempt of each recreation, by zone.
	recreations map[string]*job
	// searched holds the state in which each zone was last searched for a stored copy.
	searched map[string]zoneState
	// reported holds what was last announced of a recreation while the group had no zone, by zone.
	reported map[string]string
}

// observeVolumes reads the claims, if a zone asks for a size.
func (rec *reconciliation) observeVolumes(ctx context.Context) {
	if rec.Volumes == nil {
		return
	}
	seen := &rec.volumes
	seen.Copied, seen.RestartDueAt = rec.mem.term.copies.of(rec.snap.Key), rec.mem.volumes.restartDueAt
	if !volume.Wanted(rec.snap) {
		rec.Volumes.Release(rec.snap.Key)
		return
	}
	ctx, cancel := context.WithTimeout(ctx, reconcileTimeout/6)
	defer cancel()
	seen.Volumes, seen.Err = rec.Volumes.Follow(ctx, rec.snap.Key)
	seen.Known = seen.Err == nil
}

func (c *Controller) releaseVolumes(key group.Key) {
	if c.Volumes != nil {
		c.Volumes.Release(key)
	}
}

// planVolumes has to run before planRollout, which restarts the pods that it names.
func (rec *reconciliation) planVolumes() volume.Plan {
	plan := volume.Next(volume.Input{Snapshot: rec.snap, Observed: rec.volumes, Now: time.Now()})
	rec.remounts = plan.Restarts
	if len(plan.Restarts) > 0 {
		rec.mem.volumes.restartDueAt = time.Now()
	}
	return plan
}

func (rec *reconciliation) applyVolumes(ctx context.Context, plan volume.Plan) {
	rec.wakeAt(plan.Wake)
	rec.growVolumes(ctx, plan)
	rec.explain(plan.Reasons...)
	rec.recreateWorkloads(ctx, plan.Recreate)
}

func (rec *reconciliation) growVolumes(ctx context.Context, plan volume.Plan) {
	state := &rec.mem.volumes
	if len(plan.Grow) == 0 {
		state.write = job{}
		return
	}
	if first := plan.Grow[0]; first.Volume.Name != state.writeOf || first.To != state.writeTo {
		state.write, state.writeOf, state.writeTo = job{}, first.Volume.Name, first.To
	}
	if state.write.due(time.Now()) {
		err := rec.writeGrowths(ctx, plan.Zone, plan.Grow[:min(len(plan.Grow), maxGrowthsAtOnce)])
		state.write.end(err, plan.Zone.Name, "growing a claim", maxBackoff)
	}
	rec.reportJob(&state.write)
}

// writeGrowths writes none of the requests unless each of them passes as a dry run.
func (rec *reconciliation) writeGrowths(ctx context.Context, z *group.Zone, growths []workload.VolumeGrowth) error {
	for _, dryRun := range []bool{true, false} {
		for _, growth := range growths {
			name := growth.Volume.Name
			switch err := rec.Volumes.Grow(ctx, growth, dryRun); {
			case errors.Is(err, workload.ErrChanged), errors.Is(err, context.Canceled):
				return err
			case err != nil:
				return reason.New(reason.VolumeRefused, z.Name, "persistentvolumeclaim/"+name,
					"claim %s cannot be raised to %s, so no further claim is changed: %v", name, growth.To, err)
			case !dryRun:
				rec.Reporter.Announce(z.Workload, reason.New(reason.VolumeRequested, z.Name, "persistentvolumeclaim/"+name,
					"claim %s now requests %s in place of %s", name, growth.To, growth.Volume.Requested))
			}
		}
	}
	return nil
}
