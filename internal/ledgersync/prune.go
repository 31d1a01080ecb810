// Package ledgersync keeps a group's ledgers in step with the cluster. It lists the group's zones, drops the entries
// that are over, and recovers the records that a ledger lacks. It does no I/O.
package ledgersync

import (
	"maps"
	"slices"
	"time"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/timing"
	"echelon.dev/echelon/internal/workload"
)

// Prune drops the ledger entries that the zones show to be over. The result may be stored only if the zones
// were read from the API server after the ledgers, and after readAt. On a cached snapshot, the result only tells
// whether such a read is worth making.
func Prune(snap *group.Snapshot, readAt time.Time) {
	settleMove(snap, readAt)
	zones := seenZones(snap)
	trackWhereabouts(snap)
	pruneJoining(snap, readAt)
	snap.EditLedgers(func(l *ledger.Ledger) {
		pruneClaims(l, zones, readAt)
		pruneScaling(snap, l, zones)
		if !readAt.Before(l.Hold.Until) {
			l.Hold = ledger.Hold{}
		}
		pruneCatchUps(l, zones)
		l.DropDecommissions(func(d ledger.Decommission) bool {
			return removed(group.ZoneNamed(zones, d.Zone()), d.Pod) || givenUp(snap, d)
		})
		if !readAt.Before(l.Reservation.Until) {
			l.Reservation = ledger.Reservation{}
		}
		if !readAt.Before(l.Recovery.Until) {
			l.Recovery = ledger.Recovery{}
		}
		if !readAt.Before(l.Drain.Until) {
			l.Drain = ledger.NodeDrain{}
		}
	})
	// The records are pruned first, because a downscale that they show starts a pause between zones, for
	// which its zone has to stay listed.
	pruneRecords(snap, readAt)
	absent := len(snap.Absent) + len(snap.ForgottenZones)
	syncMembers(snap, readAt)
	if len(snap.Absent)+len(snap.ForgottenZones) < absent {
		pruneRecords(snap, readAt)
	}
	pruneOrphans(snap, readAt)
	shareDecommission(snap, readAt)
}

func pruneClaims(l *ledger.Ledger, zones []*group.Zone, readAt time.Time) {
	for _, c := range l.Claims {
		if c.Cause == ledger.Eviction && !readAt.Before(c.ExpiresAt()) {
			l.NoteFutile(c) // If the eviction has taken effect, the entry is dropped again below.
		}
	}
	l.DropFutile(func(f ledger.FutileEviction) bool {
		z, pod := group.FindAny(zones, f.Pod)
		if z == nil && workload.IsRemote(f.Pod) {
			return !readAt.Before(f.Until)
		}
		return pod == nil || z.Absence != "" || pod.UID != f.UID || pod.Terminating || !readAt.Before(f.Until)
	})
	l.DropClaims(func(c ledger.Claim) bool {
		expired := !readAt.Before(c.ExpiresAt())
		z, pod := group.FindAny(zones, c.Pod)
		if z == nil {
			return expired
		}
		return c.Done(pod) || (expired && (c.Cause != ledger.Restart || z.Absence != ""))
	})
}

// pruneScaling drops the targets that have been reached, and the warnings about pods that have been replaced.
func pruneScaling(snap *group.Snapshot, l *ledger.Ledger, zones []*group.Zone) {
	if len(l.Targets) > 0 {
		l.EditTargets(func(targets map[string]int) {
			maps.DeleteFunc(targets, func(name string, target int) bool {
				z := group.ZoneNamed(zones, name)
				return isKeptHere(snap, name) && (z == nil || z.Absence != "" || z.Replicas <= target)
			})
		})
	}
	l.DropStillPrepared(func(p ledger.StillPrepared) bool {
		z, pod := group.FindAny(zones, p.Pod)
		return pod == nil || pod.UID != p.UID || !z.Wants(pod.Ordinal)
	})
}

// givenUp reports whether a person has forgotten the pod, and its zone no longer asks for it. On a lost node, the pod's
// object may stay for good.
func givenUp(snap *group.Snapshot, d ledger.Decommission) bool {
	z, ordinal := group.ZoneNamed(snap.Members(), d.Zone()), workload.OrdinalOf(d.Pod)
	return z != nil && !z.Wants(ordinal) && snap.IsPodForgotten(z, ordinal)
}

// leftPrepared adds the ordinals that an intent's write has removed, if it is certain that the write was stored.
func leftPrepared(left ledger.LeftPrepared, intent ledger.Intent, z *group.Zone) ledger.LeftPrepared {
	stored := z.UID == intent.UID && z.Generation == intent.Generation+1 && z.Replicas == intent.To
	if !stored || !intent.Prepared || intent.Moves() || (len(z.ClaimTemplates) == 0 && !z.OtherStorage) {
		return left
	}
	removed := z.Resized(intent.From).AddedSince(z.Ordinals, 0)
	if left.Workload == z.UID && left.Generation >= intent.Generation {
		removed = removed.Joined(left.Ordinals)
	}
	return ledger.LeftPrepared{Workload: z.UID, Generation: z.Generation, Ordinals: removed}
}

func pruneRecords(snap *group.Snapshot, readAt time.Time) {
	zones := slices.Concat(snap.Zones, snap.Absent, snap.ForgottenZones)
	var records map[string]ledger.Record
	for name, rec := range snap.Ledger.Zones {
		z := group.ZoneNamed(zones, name)
		if isKeptHere(snap, name) {
			pruneRecord(&rec, z, readAt, timing.Latest(readAt, snap.Arrived))
		}
		if rec.IsEmpty() || (z == nil && workload.IsRemote(name) && isKeptHere(snap, name)) {
			continue
		}
		if records == nil {
			records = make(map[string]ledger.Record, len(snap.Ledger.Zones))
		}
		records[name] = rec
	}
	snap.Ledger.Zones = records
}

// mayHaveBeenStored reports whether the write of an intent that is over may have been stored.
func mayHaveBeenStored(intent ledger.Intent, z *group.Zone) bool {
	switch {
	case z.Absence == ledger.Deleted || z.Absence == ledger.Unseen || z.UID != intent.UID:
		return true // the StatefulSet that could tell is gone
	case z.Generation <= intent.Generation:
		return false
	}
	// After two changes, the second may have reversed it.
	return z.Replicas < intent.From || intent.Moves() || z.Generation > intent.Generation+1
}

// pruneRecord drops the parts of a zone's record that are over. The zone is nil if it neither exists nor is listed. The
// lists of prepared pods are kept then, since the StatefulSet may be recreated while its pods keep running.
func pruneRecord(rec *ledger.Record, z *group.Zone, readAt, arrived time.Time) {
	var open []ledger.Intent
	for _, intent := range rec.Intents {
		moved := z != nil && (z.UID != intent.UID || z.Generation > intent.Generation)
		if !moved && readAt.Before(intent.ExpiresAt()) {
			open = append(open, intent)
			continue
		}
		if z != nil && !intent.Harmless && mayHaveBeenStored(intent, z) {
			// A slow list request can show a write that was stored long after the list was requested.
			rec.Downscaled(z.Workload, timing.Earliest(arrived, intent.ExpiresAt()))
		}
		if z != nil {
			rec.LeftPrepared = leftPrepared(rec.LeftPrepared, intent, z)
		}
		// Whoever recorded the intent may still be calling the pods.
		rec.Unanswered = timing.Latest(rec.Unanswered, intent.ExpiresAt())
	}
	rec.Intents = open
	if !readAt.Before(rec.CancellingUntil) {
		rec.CancellingUntil = time.Time{}
	}
	if z == nil || readAt.Sub(rec.ForgetHandled) >= settings.RequestLifetime {
		rec.ForgetHandled = time.Time{}
	}
	if z == nil {
		rec.LastDownscale, rec.Unpublished, rec.Growth = time.Time{}, false, workload.Growth{}
		rec.Cleanup, rec.Release, rec.InPlace = ledger.Cleanup{}, ledger.Release{}, ledger.InPlace{}
		rec.ForgottenPods, rec.LeftPrepared = nil, ledger.LeftPrepared{}
		rec.Whereabouts, rec.CaughtUp, rec.Wish = ledger.Whereabouts{}, nil, ledger.Wish{}
		return
	}
	if z.Absence != "" {
		rec.Growth = workload.Growth{} // nobody watches its pods start
	}
	gone := func(ordinal int) bool { return !z.Wants(ordinal) && z.AnyPod(ordinal) == nil }
	rec.Shutdown = rec.Shutdown.Without(gone)
	if rec.Shutdown.IsZero() {
		rec.Unanswered = time.Time{}
	}
	rec.Unlist(gone)
	if len(rec.ForgottenPods) > 0 {
		rec.EditForgottenPods(func(pods map[int]ledger.Forgotten) {
			maps.DeleteFunc(pods, func(ordinal int, f ledger.Forgotten) bool {
				return gone(ordinal) || !f.AppliesTo(z.AnyPod(ordinal))
			})
		})
	}
}

// DropExpiredClaims drops the claims that are past their lifetime. A refusal that comes
// from the cache must not depend on them, since another replica may have dropped them.
func DropExpiredClaims(snap *group.Snapshot, now time.Time) {
	Prune(snap, now)
	snap.EditLedgers(func(l *ledger.Ledger) {
		l.DropClaims(func(c ledger.Claim) bool { return !now.Before(c.ExpiresAt()) })
	})
}

// DropUntimedEntries drops the entries that make a pod count as down with no time limit. A refusal may depend on those
// only if the ledger was just read from the API server.
func DropUntimedEntries(snap *group.Snapshot) {
	snap.EditLedgers(func(l *ledger.Ledger) { l.Decommission, l.Queued, l.CatchUps = ledger.Decommission{}, nil, nil })
}

// NextExpiry is when something in the ledgers next expires, or zero.
func NextExpiry(snap *group.Snapshot, now time.Time) (next time.Time) {
	consider := func(t time.Time) { next = timing.Next(now, next, t) }
	consider(snap.Ledger.Orphaned.Add(ledger.OrphanGrace))
	consider(snap.Ledger.Joining.Until)
	for _, q := range snap.Ledger.Questions {
		if q.Open() {
			consider(q.Since.Add(group.VouchLifetime))
		}
	}
	for _, node := range snap.Liveness.Dead {
		consider(node.Until)
	}
	for _, z := range snap.AbsentOrForgotten() {
		m, _ := snap.Ledger.Member(z.Name)
		consider(ForgetsAt(snap, z))
		consider(waitsEndAt(snap, z))
		consider(m.AbsentSince.Add(ledger.ClaimLifetime))
	}
	for _, l := range snap.Ledgers() {
		consider(l.Hold.Until)
		consider(l.Reservation.Until)
		consider(l.Drain.Until)
		consider(l.Recovery.Until)
		for _, futile := range l.Futile {
			consider(futile.Until)
		}
		for _, claim := range l.Claims {
			consider(claim.ExpiresAt())
		}
		for _, rec := range l.Zones {
			consider(rec.CancellingUntil)
			for _, intent := range rec.Intents {
				consider(intent.ExpiresAt())
			}
		}
	}
	return next
}
