package guard

import (
	"context"
	"time"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/workload"
)

// AdmitUpscale decides on an increase of a workload's replicas, whoever writes it. It counts a quorum's new voter as
// down until the write shows. A refusal is a *reason.Reason.
func (g *Guard) AdmitUpscale(ctx context.Context, w *workload.Workload, to int, dryRun bool) error {
	if !w.Quorum {
		return nil
	}
	claim := func(snap *group.Snapshot, now time.Time) error {
		z := snap.Zone(w.Name)
		if z == nil || z.UID != w.UID || z.Replicas != w.Replicas {
			return budget.Changed(w.Name)
		}
		if refusal := budget.ClaimGrowth(snap, z, to, now); refusal != nil {
			return refusal
		}
		return nil
	}
	snap, err := g.Transact(ctx, Transaction{Key: group.KeyOf(w), DryRun: dryRun, Decide: claim})
	if IsRefusal(err) && budget.StartsTogether(snap) {
		return nil // There is no majority that the claim would protect.
	}
	return err
}
