package controller

import (
	"context"
	"errors"
	"hash/crc32"
	"slices"
	"time"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/status"
)

// observe completes the reconcile's snapshot: it reads the ledgers, brings them up to date, and reads the references.
func (rec *reconciliation) observe(ctx context.Context) {
	mem := rec.mem
	if time.Since(mem.resyncedAt) >= resyncInterval {
		mem.resyncedAt = time.Now()
	}
	rec.wakeAt(mem.resyncedAt.Add(resyncInterval))
	rec.loadLedgers(ctx)
	stored := rec.syncLedger(ctx)
	rec.writeMarkers(ctx, stored)
	rec.readReferences()
	rec.observeVolumes(ctx)
	rec.explain(status.Problems(rec.snap, time.Now())...)
}

func (rec *reconciliation) readReferences() {
	var refs []settings.Ref
	rec.readings = map[string]group.Reading{}
	for _, z := range rec.snap.Zones {
		if !z.Mirror.IsZero() {
			refs = append(refs, z.Mirror)
			rec.readings[z.Name] = rec.References.Read(z.Namespace, z.Mirror)
		}
	}
	for _, z := range rec.snap.Remote { // Only the references that this cluster follows anyway have a reading.
		if reading := rec.References.Read(z.Namespace, z.Mirror); reading.Known {
			rec.readings[z.Name] = reading
		}
	}
	rec.References.Follow(rec.snap.Key, refs)
}

// loadLedgers reads the ledgers in the first reconcile, and again whenever another process may have changed them,
// because only a ledger that clusters share is watched.
func (rec *reconciliation) loadLedgers(ctx context.Context) {
	mem := rec.mem
	// Another replica or the CLI may have taken a pod down. Its replacement has to be asked whether it has caught up.
	if digest := digestHookedPods(rec.snap); digest != mem.hookedPodsDigest {
		mem.hookedPodsDigest, mem.ledgersReadAt = digest, time.Time{}
	}
	if id := rec.Guard.LedgerOf(rec.snap.Key); id != mem.ledger {
		mem.ledger, mem.ledgersReadAt = id, time.Time{}
	}
	rec.FollowLedger(rec.snap.Key, mem.ledger)
	interval := rec.rereadInterval()
	if mem.ledgersReadAt.IsZero() || (interval > 0 && time.Since(mem.ledgersReadAt) >= interval) {
		ctx, cancel := context.WithTimeout(ctx, reconcileTimeout/3)
		defer cancel()
		if err := rec.Guard.Reread(ctx, rec.snap.Key); err != nil {
			rec.continueWithoutLedger(err)
			return
		}
		if snap := rec.Guard.Peek(rec.snap.Key); len(snap.Zones) > 0 {
			mem.ledgersReadAt, rec.snap = time.Now(), snap
		}
	}
}

// absentZoneRereadInterval is how soon the operator notices that a user has made the group forget an absent zone.
const absentZoneRereadInterval = 5 * time.Second

// rereadInterval returns how long the cached ledgers and zone tracker may be used. Zero means that there is no limit.
func (rec *reconciliation) rereadInterval() time.Duration {
	snap := rec.snap
	anyZone := func(match func(*group.Zone) bool) bool { return slices.ContainsFunc(snap.Zones, match) }
	hasHookInProgress := func(l *ledger.Ledger) bool { return len(l.CatchUps) > 0 || l.Decommission.Pod != "" }
	switch {
	case len(snap.RelevantAbsent()) > 0:
		return absentZoneRereadInterval
	case snap.LedgerErr != nil || anyZone(func(z *group.Zone) bool { return snap.Tracker[z.Name].Err != nil }):
		return kube.RecheckInterval
	case len(snap.Shared) > 0 && slices.ContainsFunc(snap.Ledgers(), hasHookInProgress):
		return kube.RecheckInterval
	case rec.mem.inPauseBetweenZones, rec.Replicated && anyZone(func(z *group.Zone) bool { return z.Prepare }):
		// A user may end a pause between zones early, and a replica may die after it has prepared pods.
		return ledger.ClaimLifetime
	case rec.Replicated && (len(snap.Budgets) > 0 || snap.RolloutGroup != nil):
		return resyncInterval
	}
	return 0
}

func digestHookedPods(snap *group.Snapshot) (digest uint64) {
	for _, z := range snap.Zones {
		if z.AfterRestartURL != "" {
			for _, pod := range z.Pods {
				digest += uint64(crc32.ChecksumIEEE([]byte(pod.UID)))
			}
		}
	}
	return digest
}

// continueWithoutLedger lets the reconcile continue, but only with the work that takes no pod down.
func (rec *reconciliation) continueWithoutLedger(err error) {
	rec.snap.LedgerErr = err
	rec.err = errors.Join(rec.err, err)
}
