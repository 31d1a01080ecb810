package controller

import (
	"context"
	"reflect"
	"slices"
	"time"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/guard"
	"echelon.dev/echelon/internal/ledgersync"
	"echelon.dev/echelon/internal/mirror"
)

// syncLedger brings the ledgers up to date with the zones. The cache only tells whether anything has changed: apart
// from recordUpscale, a ledger is changed only on the basis of what the API server returns.
// It returns a snapshot with the ledgers as they are stored. The reconcile's own snapshot may be ahead of that.
func (rec *reconciliation) syncLedger(ctx context.Context) (stored *group.Snapshot) {
	mem := rec.mem
	stored = rec.snap
	if relists := rec.Cluster.Relists(); relists != mem.relists || rec.snap.LedgerErr != nil {
		mem.relists = relists
		mem.markStale()
	}
	if rec.snap.LedgerErr != nil {
		return stored
	}
	var observations map[string]mirror.Observation
	observe := func(snap *group.Snapshot, now time.Time) error {
		if !mem.term.elected {
			return nil
		}
		observed := mirror.Observe(snap, mem.observations, now)
		observations = observed.Zones
		return observed.Record(snap, now)
	}
	expected := *rec.snap
	lacksRecords := len(rec.snap.MissingRecords()) > 0
	ledgersync.Prune(&expected, time.Now())
	_ = observe(&expected, time.Now())
	// During a rollout the write can wait, because the next wave's write drops the claims of the previous wave.
	canWait := reflect.DeepEqual(expected.Ledger.Zones, rec.snap.Ledger.Zones) && rec.snap.Moved() == nil &&
		(!mem.term.elected || slices.ContainsFunc(rec.snap.Zones, (*group.Zone).NeedsRollout))
	apartFromMembers := expected
	apartFromMembers.Ledger.Members = rec.snap.Ledger.Members
	upToDate := !lacksRecords && !rec.Guard.Refused(rec.snap.Key) && (canWait || apartFromMembers.SameLedgers(rec.snap))
	if upToDate {
		if write := rec.nextMemberWrite(&expected); write != liveWrite {
			mem.observations, rec.snap = observations, &expected
			if write == upscaleWrite {
				rec.recordUpscale(ctx, stored.Ledger.Members)
			}
			return stored
		}
		defer rec.memberWrites.end(rec.Queue.Add)
	}
	live, err := rec.Guard.Transact(ctx, guard.Transaction{Key: rec.snap.Key, Decide: observe})
	switch {
	case guard.IsRefusal(err):
		rec.continueAfterRefusal(live, err)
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

// markStale records that changes of the zones may have been missed since they were last observed.
func (mem *groupMemory) markStale() {
	for name, observation := range mem.observations {
		observation.Stale = true
		mem.observations[name] = observation
	}
}
