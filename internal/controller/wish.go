package controller

import (
	"context"
	"time"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/mirror"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

// wishDelay lets the write to /scale that brought a wish finish first. A change of the annotation would make it fail
// with a conflict.
const wishDelay = time.Second

// publishWishes moves each wish from the ledger to the annotation desired-replicas, and removes the annotations of
// wishes that have been fulfilled.
func (rec *reconciliation) publishWishes(ctx context.Context) {
	for _, z := range rec.snap.Zones {
		wish := rec.snap.Ledger.Zones[z.Name].Wish
		if rec.snap.LedgerErr != nil || (wish.At.IsZero() && (len(z.FulfilledWishes()) == 0 || !rec.mem.term.elected)) {
			continue
		}
		if due := wish.At.Add(wishDelay); time.Now().Before(due) {
			rec.wakeAt(due)
			continue
		}
		j := &rec.mem.lockedZone(z).wish
		if j.due(time.Now()) {
			j.end(rec.publishWish(ctx, z, wish), z.Name, "writing the annotation "+settings.KeyDesired, maxBackoff)
		}
		rec.reportJob(j)
	}
}

func (rec *reconciliation) publishWish(ctx context.Context, z *group.Zone, wish ledger.Wish) error {
	if wish.At.IsZero() {
		return rec.Cluster.RemoveDesired(ctx, z.Workload)
	}
	// Another replica may have published this wish long ago, or have recorded a later one.
	if err := rec.Guard.Reread(ctx, rec.snap.Key); err != nil {
		return err
	}
	if !rec.Guard.Peek(rec.snap.Key).Ledger.Zones[z.Name].Wish.At.Equal(wish.At) {
		rec.Queue.Add(rec.snap.Key)
		return nil
	}
	if err := rec.writeDesired(ctx, z.Workload, wish); err != nil {
		return err
	}
	_, err := rec.Guard.Amend(ctx, rec.snap.Key, mirror.DropWish(z, wish))
	return err
}

// writeDesired writes nothing if the workload that the wish was made for is gone. The cache cannot tell that, since it
// may be the one that is behind.
func (rec *reconciliation) writeDesired(ctx context.Context, w *workload.Workload, wish ledger.Wish) (err error) {
	if wish.Workload != w.UID {
		w, err = rec.Cluster.GetWorkload(ctx, w.Namespace, w.Name)
	}
	if err != nil || w == nil || wish.Workload != w.UID || !w.OwnBudget {
		return err
	}
	return rec.Cluster.WriteDesired(ctx, w, wish.Replicas)
}
