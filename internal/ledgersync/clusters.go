package ledgersync

import (
	"slices"
	"time"

	"k8s.io/utils/ptr"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/workload"
)

// In a ledger that clusters share, each cluster keeps the entries on its own zones and pods. So two operators never
// undo each other's writes, and one that cannot see a cluster drops nothing that the others still need.

// renewHoldEvery keeps a hold from being renewed with every reconcile.
const renewHoldEvery = 5 * time.Second

// settleMove makes a ledger fit for this cluster's zones after the group has moved to it. The ledger may be new, or may
// be left from an earlier time. The former one may have admitted requests until a moment ago, so the hold is renewed
// for as long as a marker still names that one.
func settleMove(snap *group.Snapshot, now time.Time) {
	if snap.LedgerErr != nil || !snap.Durable {
		return
	}
	if snap.Moved() != nil {
		inheritMembers(snap)
	}
	for _, z := range snap.Zones {
		if m, _ := snap.Ledger.Member(z.Name); snap.HasMoved(z) && now.Sub(m.MovedAt).Abs() >= renewHoldEvery {
			startAnew(snap, z, now)
		}
		for _, cluster := range z.Marker.Clusters.Names() {
			dropped := cluster != z.Marker.Cluster && !snap.Span.Clusters.Has(cluster)
			if dropped && len(membersIn(&snap.Ledger, cluster)) == 0 {
				snap.Ledger.PutMember(ledger.Member{ZoneID: ledger.AllZonesOf(cluster)})
			}
		}
	}
}

// startAnew assumes the worst of what the former ledger held on a zone, and starts its pause and its soak again.
func startAnew(snap *group.Snapshot, z *group.Zone, now time.Time) {
	snap.Ledger.Edit(z.Name, func(rec *ledger.Record) {
		*rec = rec.Merge(formerLedger(snap).Zones[z.Name])
		rec.Release = ledger.Release{}
		if z.ZonePause > 0 {
			rec.LastDownscale = now.UTC()
		}
	})
	copyWork(snap, z.Name, formerLedger(snap))
	rebuild(snap, z, now)
	if z.AfterRestartURL != "" { // The list can change before the marker shows a pod that was just taken down.
		awaitEveryPod(snap, z)
	}
	m, _ := snap.Ledger.Member(z.Name)
	m.MovedAt = now.UTC()
	snap.Ledger.PutMember(m)
	snap.Ledger.HoldUntil(reason.LedgerMoved, now.Add(ledger.ClaimLifetime+renewHoldEvery))
}

// inheritMembers lists the zones that only the former ledger knows of: the absent ones of this cluster, and those of
// the clusters that have yet to write to this one.
func inheritMembers(snap *group.Snapshot) {
	before := snap.Ledger
	for _, m := range formerLedger(snap).Members {
		_, listed := before.Member(m.Zone())
		hasWritten := slices.ContainsFunc(membersIn(&before, m.Cluster), func(other ledger.Member) bool {
			return !other.IsPlaceholder()
		})
		if listed || m.Outside || (m.Cluster == "" && m.Absence == "") || (m.Cluster != "" && hasWritten) {
			continue
		}
		m.Progress, m.MovedAt = workload.Progress{}, time.Time{} // Its own cluster has to rebuild its record.
		snap.Ledger.PutMember(m)
	}
}

func membersIn(l *ledger.Ledger, cluster string) []ledger.Member {
	return slices.DeleteFunc(slices.Clone(l.Members), func(m ledger.Member) bool { return m.Cluster != cluster })
}

// isLongGone reports whether the entry is that of a zone in a cluster that was forgotten and has left the list. It is
// kept for a while, since the marker of a zone in a third cluster may still name that cluster.
func isLongGone(snap *group.Snapshot, m ledger.Member, readAt time.Time) bool {
	return m.Cluster != "" && m.Forgotten && !snap.Span.Clusters.Has(m.Cluster) &&
		!readAt.Before(m.AbsentSince.Add(ledger.RememberFor))
}

// isKeptHere reports whether this cluster prunes the record of a zone. It takes over from a cluster that was forgotten.
func isKeptHere(snap *group.Snapshot, zone string) bool {
	if !workload.IsRemote(zone) {
		return true
	}
	m, listed := snap.Ledger.Member(zone)
	return (m.Forgotten && group.ZoneNamed(snap.Remote, zone) == nil) ||
		(!listed && !snap.Span.Clusters.Has(m.Cluster))
}

// seenZones returns the zones whose pods are known.
func seenZones(snap *group.Snapshot) []*group.Zone {
	return slices.DeleteFunc(snap.Listed(), func(z *group.Zone) bool { return z.Absence == ledger.Unseen })
}

// ownAbsent returns the zones of this cluster that the ledger lists and that have left the group or its budgets.
func ownAbsent(snap *group.Snapshot) []*group.Zone {
	return slices.DeleteFunc(snap.AbsentOrForgotten(), (*group.Zone).IsRemote)
}

// ForgetCluster stops counting the zones of a cluster that cannot be read or relied on. It reports false if the group
// counts none.
func ForgetCluster(snap *group.Snapshot, cluster string) (forgotten bool) {
	for _, z := range snap.Absent {
		if z.Absence == ledger.Unseen && z.Cluster() == cluster {
			forgotten = ForgetZone(snap, z.Name) || forgotten
		}
	}
	return forgotten
}

func formerLedger(snap *group.Snapshot) ledger.Ledger {
	return ptr.Deref(snap.FormerLedger, ledger.Ledger{})
}
