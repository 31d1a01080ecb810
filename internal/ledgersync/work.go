package ledgersync

import (
	"slices"
	"time"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
	"echelon.dev/echelon/internal/zpdb"
)

// shareDecommission repairs the shared ledgers after a write that reached only some of them.
func shareDecommission(snap *group.Snapshot, readAt time.Time) {
	own := snap.Ledger.Decommission
	leaving := group.ZoneNamed(snap.Members(), own.Zone())
	snap.EditShared(func(name string, l *ledger.Ledger) {
		z := group.ZoneNamed(snap.Members(), l.Decommission.Zone())
		abandoned := z != nil && own.Pod == "" && !readAt.Before(l.Decommission.Since.Add(ledger.ClaimLifetime))
		// The budget's other groups would drop a pod whose zone they do not see.
		seen := leaving != nil &&
			slices.ContainsFunc(snap.Budgets, func(b *zpdb.Budget) bool { return b.Name == name && b.Covers(leaving.Workload) })
		if abandoned || (l.Decommission.Pod == "" && seen) {
			l.Decommission = own
		}
	})
}

// pruneOrphans drops the decommissions and catch-ups of a zone that neither exists nor is listed, as in a ledger from a
// release that listed no zones. The group's own ledger first waits orphanGrace for that zone to come back.
func pruneOrphans(snap *group.Snapshot, readAt time.Time) {
	zones := snap.Listed()
	drop := func(l *ledger.Ledger) (found bool) {
		orphan := func(zone string) bool {
			orphaned := group.ZoneNamed(zones, zone) == nil && !workload.IsRemote(zone)
			found = found || orphaned
			return orphaned
		}
		l.DropDecommissions(func(d ledger.Decommission) bool { return orphan(d.Zone()) })
		l.DropCatchUps(func(c ledger.CatchUp) bool { return orphan(c.Zone()) })
		return found
	}
	snap.EditShared(func(_ string, l *ledger.Ledger) { drop(l) })
	if snap.Spans() {
		drop(&snap.Ledger) // Such a ledger has always listed its zones.
		return
	}
	rest, since := snap.Ledger, snap.Ledger.Orphaned
	rest.Orphaned = time.Time{}
	if found := drop(&rest); found && since.IsZero() {
		snap.Ledger.Orphaned = readAt.UTC()
	} else if !found || !readAt.Before(since.Add(ledger.OrphanGrace)) {
		snap.Ledger = rest
	}
}

// removed reports whether a pod is gone and its zone no longer asks for it.
func removed(z *group.Zone, pod string) bool {
	ordinal := workload.OrdinalOf(pod)
	return z != nil && z.AnyPod(ordinal) == nil && !z.Wants(ordinal)
}

// CaughtUp records that a pod's after-restart hook has succeeded. The entry stays while the pod is claimed, because the
// pod's own replacement will have to catch up too.
func CaughtUp(snap *group.Snapshot, pod *workload.Pod) {
	snap.EditLedgers(func(l *ledger.Ledger) {
		l.CatchUps = slices.Clone(l.CatchUps)
		for i := range l.CatchUps {
			if l.CatchUps[i].Pod == pod.Name {
				l.CatchUps[i].Replaces = pod.UID
			}
		}
		pruneCatchUps(l, seenZones(snap))
	})
}

func pruneCatchUps(l *ledger.Ledger, zones []*group.Zone) {
	l.DropCatchUps(func(c ledger.CatchUp) bool {
		z := group.ZoneNamed(zones, c.Zone())
		unhooked := z != nil && z.Absence == "" &&
			z.AfterRestartURL == "" && z.ProblemWith(settings.KeyAfterRestartURL) == nil
		if unhooked || removed(z, c.Pod) {
			return true
		}
		if l.Hold.Code == reason.LedgerRebuilt || l.Hold.Code == reason.LedgerMoved {
			return false // a claim that was lost may still take the pod down
		}
		_, pod := group.Find(zones, c.Pod)
		return pod != nil && pod.UID == c.Replaces && !pod.Terminating &&
			!slices.ContainsFunc(l.Claims, func(claim ledger.Claim) bool { return claim.UID == pod.UID })
	})
}
