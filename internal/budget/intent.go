package budget

import (
	"slices"
	"time"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
)

// pendingIntents returns the intents that may still remove running pods from the zone.
func pendingIntents(snap *group.Snapshot, z *group.Zone) (intents []ledger.Intent) {
	for _, intent := range snap.Ledger.Zones[z.Name].Intents {
		if !intent.Harmless && intent.UID == z.UID && intent.Generation >= z.Generation {
			intents = append(intents, intent)
		}
	}
	return intents
}

// Removing reports whether a write that removes the ordinal may still be stored.
func Removing(snap *group.Snapshot, z *group.Zone, ordinal int) bool {
	return slices.ContainsFunc(pendingIntents(snap, z), func(i ledger.Intent) bool {
		return !i.Kept(z.Ordinals).Wants(ordinal)
	})
}

// HasIntent reports whether a decrease of the zone, as it is now, has been claimed.
func HasIntent(snap *group.Snapshot, z *group.Zone, downscale Downscale) bool {
	return slices.ContainsFunc(snap.Ledger.Zones[z.Name].Intents, func(i ledger.Intent) bool {
		return i.UID == z.UID && i.Generation == z.Generation && i.To == downscale.To && i.Move == downscale.Move
	})
}

// RecordIntent records an allowed decrease, and the pods that are about to be prepared for it.
func RecordIntent(snap *group.Snapshot, id string, z *group.Zone, downscale Downscale, leaving []int, now time.Time) {
	pods := z.PodsRemovedBy(downscale.Kept(z))
	snap.Ledger.Edit(z.Name, func(rec *ledger.Record) {
		rec.DropIntent(id)
		rec.Intents = append(rec.Intents, ledger.Intent{
			ID: id, UID: z.UID, Generation: z.Generation, From: z.Replicas, To: downscale.To, Move: downscale.Move,
			At: now, Harmless: len(leaving) == 0, Prepared: prepares(snap, z, downscale, leaving),
		})
		if z.Prepare {
			rec.Shutdown = rec.Shutdown.With(z.PrepareURL, leaving)
		}
	})
	if len(leaving) > 0 {
		// Other groups under the same budget do not read this group's ledger.
		snap.EditShared(func(_ string, l *ledger.Ledger) { l.Claim(ledger.Downscale, now, pods...) })
	}
	if len(leaving) > 0 && (z.Prepare || z.OwnBudget) {
		snap.TakingDown = slices.Concat(snap.TakingDown, pods)
	}
}

// PreparedWithoutIntent returns the pods that were prepared for a shutdown, and that no intent will remove any more.
func PreparedWithoutIntent(snap *group.Snapshot, z *group.Zone) ledger.Prepared {
	record := snap.Ledger.Zones[z.Name]
	return record.Shutdown.Without(func(ordinal int) bool {
		return !z.Wants(ordinal) || snap.IsPodForgotten(z, ordinal) ||
			slices.ContainsFunc(record.Intents, func(i ledger.Intent) bool { return !i.Kept(z.Ordinals).Wants(ordinal) })
	})
}

// prepares reports whether a downscale prepares every pod that it removes. Only Echelon's own downscales, which are the
// paced ones, serve a delay or a decommission.
func prepares(snap *group.Snapshot, z *group.Zone, downscale Downscale, leaving []int) bool {
	return len(leaving) == z.CountRemovedBy(downscale.Kept(z)) && len(snap.Ledger.Zones[z.Name].ForgottenPods) == 0 &&
		(z.Prepare || (downscale.ObeysZonePause && (z.Delay > 0 || z.DecommissionURL != "")))
}
