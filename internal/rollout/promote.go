package rollout

import (
	"slices"
	"time"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/ledgersync"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
)

// newestPromoteRequest returns the newest request to promote that the ledger has not recorded yet.
func newestPromoteRequest(snap *group.Snapshot, now time.Time) (newest settings.Promote, found bool) {
	newest.At = snap.Ledger.Promotion.At
	for _, z := range ownZones(snap.Zones) {
		if z.Promote.At.After(newest.At) && now.Sub(z.Promote.At).Abs() < settings.RequestLifetime {
			newest, found = z.Promote, true
		}
	}
	return newest, found && snap.LedgerErr == nil
}

// promote lets the rollout past the gate at which the plan waits, and records who asked.
func (pl *planner) promote(request settings.Promote) *reason.Reason {
	z, last := pl.Snapshot.Zone(pl.gateZone), pl.Snapshot.Ledger.Promotion
	record := ledger.Promotion{By: request.By, At: request.At, Gate: pl.gate, Zone: pl.gateZone}
	switch {
	case z == nil:
		record.Zone, record.Open, record.Revision = last.Zone, last.Open, last.Revision
		pl.Snapshot.Ledger.Promotion = record
		return reason.New(reason.Promoted, pl.Snapshot.Zones[0].Name, settings.KeyPromote,
			"%s asked to pass a gate, and the rollout was not waiting at one", request.By)
	case pl.gate == reason.AfterRestart:
		availability := budget.AvailabilityOf(pl.Snapshot, ledger.Restart, pl.Now)
		for _, pod := range z.Pods {
			if pod.Up() && availability.CatchingUp(pod) {
				ledgersync.CaughtUp(pl.Snapshot, pod)
			}
		}
		pl.passCaughtUp(z)
	case pl.absentAnalysis != nil:
		pl.Snapshot.Ledger.Edit(pl.absentAnalysis.Name, func(rec *ledger.Record) { rec.Release.Passed = true })
	case !z.NeedsRollout():
		rel := pl.release(z)
		rel.Passed = true
		pl.setRelease(z, rel)
	default:
		record.Revision = z.UpdateRevision
		if last.Zone == z.Name && last.Revision == z.UpdateRevision {
			record.Open = slices.Clip(last.Open)
		}
		record.Open = append(record.Open, pl.gate)
	}
	pl.Snapshot.Ledger.Promotion = record
	return reason.New(reason.Promoted, z.Name, settings.KeyPromote,
		"%s passed the gate %s of %s once", request.By, pl.gate, z.Name)
}

// promoted reports whether a person has opened a gate for the zone's next wave.
func (pl *planner) promoted(z *group.Zone, gate reason.Code) bool {
	record := pl.Snapshot.Ledger.Promotion
	return record.Zone == z.Name && record.Revision == z.UpdateRevision && slices.Contains(record.Open, gate)
}
