package budget

import (
	"reflect"
	"time"

	"echelon.dev/echelon/internal/group"
)

// Settle drops from the ledgers what the zones show to be over. The result may
// be stored only if the zones were read from the API server after the ledgers,
// and after the given time. On a cached view it tells whether that is worth doing.
func (v *View) Settle(readAt time.Time) {
	zones := v.everyZone()
	v.EditLedgers(func(l *group.Ledger) {
		l.Drop(func(c group.Claim) bool {
			lapsed := !readAt.Before(c.Lapse())
			z, p := find(zones, c.Pod)
			if z == nil {
				return lapsed
			}
			return p == nil || p.UID != c.UID || (lapsed && c.Cause != group.Restart)
		})
		settleCatchUps(l, zones)
		if d := l.Decommission; d.Pod != "" && removed(zones, d.Pod) {
			l.Decommission = group.Decommission{}
		}
		if !readAt.Before(l.Turn.Until) {
			l.Turn = group.Turn{}
		}
		if !readAt.Before(l.Drain.Until) {
			l.Drain = group.Drain{}
		}
	})
	v.settleOrphans(readAt)
	v.shareDecommission(readAt)
	for name := range v.Ledger.Zones {
		v.Ledger.Edit(name, func(r *group.Record) { settleRecord(r, v.Zone(name), readAt, group.Latest(readAt, v.Arrived)) })
	}
}

// settleRecord gets a nil zone if the StatefulSet has left the group. What its
// pods were told is kept then, since it may be recreated around them.
func settleRecord(r *group.Record, z *group.Zone, readAt, arrived time.Time) {
	var open []group.Intent
	for _, intent := range r.Intents {
		moved := z != nil && (z.UID != intent.UID || z.Generation > intent.Generation)
		// After two changes, the second may have reversed it.
		if moved && z.UID == intent.UID && (z.Replicas < intent.From || z.Generation > intent.Generation+1) && !intent.Harmless {
			// A list that was slow can show a write that landed long after it was asked for.
			r.Downscaled(z, group.Earliest(arrived, intent.Lapse()))
		}
		if !moved && readAt.Before(intent.Lapse()) {
			open = append(open, intent)
		} else {
			// Whoever made it may still be calling the pods.
			r.Unanswered = group.Latest(r.Unanswered, intent.Lapse())
		}
	}
	r.Intents = open
	if !readAt.Before(r.UndoUntil) {
		r.UndoUntil = time.Time{}
	}
	if z == nil {
		r.LastDownscale, r.Unpublished, r.Growth = time.Time{}, false, group.Growth{}
		r.Cleanup, r.Release = group.Cleanup{}, group.Release{}
		return
	}
	gone := func(ordinal int) bool { return !z.Wants(ordinal) && z.Pod(ordinal) == nil }
	if r.Shutdown = r.Shutdown.Without(gone); r.Shutdown.IsZero() {
		r.Unanswered = time.Time{}
	}
	r.Unlist(gone)
}

// Forget drops the claims that are past their lifetime. A refusal that comes
// from the cache must not rest on them, since another replica may have dropped them.
func (v *View) Forget(now time.Time) {
	v.Settle(now)
	v.EditLedgers(func(l *group.Ledger) { l.Drop(func(c group.Claim) bool { return !now.Before(c.Lapse()) }) })
}

// ForgetProgress drops what counts as down with no time limit. Only a ledger that was just read can back a refusal on those.
func (v *View) ForgetProgress() {
	v.EditLedgers(func(l *group.Ledger) { l.Decommission, l.CatchUps = group.Decommission{}, nil })
}

// SameLedgers reports whether two views of a group hold the same in their ledgers.
func (v *View) SameLedgers(other *View) bool {
	return reflect.DeepEqual(&v.Ledger, &other.Ledger) && (len(v.Shared)+len(other.Shared) == 0 || reflect.DeepEqual(v.Shared, other.Shared))
}

// NextLapse is when something in the ledgers next runs out, or zero.
func (v *View) NextLapse(now time.Time) (next time.Time) {
	consider := func(t time.Time) {
		if t.After(now) {
			next = group.Earliest(next, t)
		}
	}
	consider(v.Ledger.Orphaned.Add(orphanGrace))
	for _, l := range v.Ledgers() {
		consider(l.Turn.Until)
		consider(l.Drain.Until)
		for _, claim := range l.Claims {
			consider(claim.Lapse())
		}
		for _, r := range l.Zones {
			consider(r.UndoUntil)
			for _, intent := range r.Intents {
				consider(intent.Lapse())
			}
		}
	}
	return next
}
