package controller

import (
	"context"
	"reflect"
	"slices"
	"time"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/guard"
	"echelon.dev/echelon/internal/ledger"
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
	if upToDate && !rec.membersNeedWrite(&expected) {
		mem.observations, rec.snap = observations, &expected
		return stored
	}
	if upToDate && len(stored.Zones) > 0 && onlyScaledUp(expected.Ledger.Members, stored.Ledger.Members) {
		mem.observations, rec.snap = observations, &expected
		rec.recordUpscale(ctx, stored.Ledger.Members)
		return stored
	}
	if upToDate {
		defer rec.memberWrites.Add(-1)
		if rec.memberWrites.Add(1) > maxMemberWrites {
			rec.wakeAt(time.Now().Add(memberWriteRetry))
			mem.observations, rec.snap = observations, &expected
			return stored
		}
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

// At a first start, all groups have a list of zones to store. Each write needs a list of StatefulSets, for which the
// API server may read the whole namespace from etcd. So only a few groups write at once. The others go on with their
// work and try again.
const (
	maxMemberWrites  = 8
	memberWriteRetry = 2 * time.Second
)

// upscaleRecordDelay is how long the ledger may list a zone with fewer replicas than it has.
// An immediate write would compete with a burst of upscales.
const upscaleRecordDelay = 3 * time.Second

// membersNeedWrite reports whether the ledger's list of zones has to be written now.
func (rec *reconciliation) membersNeedWrite(expected *group.Snapshot) bool {
	mem, stored := rec.mem, rec.snap.Ledger.Members
	if !mem.term.elected || slices.EqualFunc(expected.Ledger.Members, stored, ledger.Member.Equal) {
		mem.membersStaleSince = time.Time{}
		return false
	}
	if mem.membersStaleSince.IsZero() {
		mem.membersStaleSince = time.Now()
	}
	due := mem.membersStaleSince.Add(upscaleRecordDelay)
	if onlyScaledUp(expected.Ledger.Members, stored) && time.Now().Before(due) {
		rec.wakeAt(due)
		return false
	}
	return true
}

func onlyScaledUp(members, stored []ledger.Member) bool {
	return slices.EqualFunc(members, stored, func(next, old ledger.Member) bool {
		old.Replicas = max(old.Replicas, next.Replicas)
		return next.Absence == "" && next.Equal(old)
	})
}

// recordUpscale stores higher counts on the word of the cache. If that is out of date, a zone that turns absent only
// has more pods that count as down.
func (rec *reconciliation) recordUpscale(ctx context.Context, known []ledger.Member) {
	_, err := rec.Guard.Amend(ctx, rec.snap.Key, func(snap *group.Snapshot, _ time.Time) error {
		ledgersync.ReplaceMembers(snap, known, rec.snap.Ledger.Members)
		return nil
	})
	if err != nil {
		rec.fail(rec.snap.Zones[0].Name, "listing the zones in the ledger", err)
	}
}

// markStale records that changes of the zones may have been missed since they were last observed.
func (mem *groupMemory) markStale() {
	for name, observation := range mem.observations {
		observation.Stale = true
		mem.observations[name] = observation
	}
}
