package mirror

import (
	"time"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

// A group that is its own budget takes a count that it cannot go to at once as a wish. The wish is kept in the
// annotation desired-replicas until the zone has that count.

// targetByHand returns the target of a zone that people scale themselves.
func targetByHand(snap *group.Snapshot, z *group.Zone) Target {
	desired := z.Desired
	if wish := snap.Ledger.Zones[z.Name].Wish; wish.Workload == z.UID && z.OwnBudget {
		desired = &wish.Replicas
	}
	if desired == nil {
		return Target{Known: true, Replicas: z.Replicas}
	}
	return Target{Known: true, Replicas: *desired, Source: "the annotation " + settings.KeyDesired, obeysZonePause: true}
}

// RecordWish returns the change that stores a wish until it is in the annotation.
func RecordWish(w *workload.Workload, replicas int) group.Change {
	return func(snap *group.Snapshot, now time.Time) error {
		snap.Ledger.Edit(w.Name, func(rec *ledger.Record) {
			rec.Wish = ledger.Wish{Workload: w.UID, Replicas: replicas, At: now.UTC()}
		})
		return nil
	}
}

// DropWish returns the change that removes a wish from the ledger, unless a later one has replaced it.
func DropWish(z *group.Zone, wish ledger.Wish) group.Change {
	return func(snap *group.Snapshot, _ time.Time) error {
		snap.Ledger.Edit(z.Name, func(rec *ledger.Record) {
			if rec.Wish.At.Equal(wish.At) {
				rec.Wish = ledger.Wish{}
			}
		})
		return nil
	}
}
