package ledger

import (
	"cmp"
	"slices"

	"echelon.dev/echelon/internal/timing"
	"echelon.dev/echelon/internal/workload"
)

// Merge returns the ledger with everything added that an older copy of it may still require. If it adds too much, that
// costs only a repeated call to a pod, or a wait that expires.
func (l Ledger) Merge(older Ledger) Ledger {
	newer := l
	outdated := func(d Decommission, in, other *Ledger) bool {
		zone := d.Zone()
		own, _ := in.Member(zone)
		theirs, _ := other.Member(zone)
		return own.Sequence < theirs.Sequence
	}
	l.DropDecommissions(func(d Decommission) bool { return outdated(d, &newer, &older) })
	for _, d := range older.Decommissions() {
		if !outdated(d, &older, &newer) {
			l.AddDecommission(d)
		}
	}
	for _, m := range older.Members {
		if i := l.memberIndex(m.ZoneID); i < 0 || l.Members[i].Sequence < m.Sequence {
			l.PutMember(m)
		}
	}
	for zone := range newer.Zones {
		// An ordinal that one copy lists as never started may have run by the time the other was written.
		l.Edit(zone, func(rec *Record) { rec.Growth, rec.LeftPrepared = workload.Growth{}, LeftPrepared{} })
	}
	for zone, record := range older.Zones {
		l.Edit(zone, func(rec *Record) { *rec = rec.Merge(record) })
	}
	l.AddClaims(older.Claims)
	l.Joining = cmp.Or(l.Joining, older.Joining)
	for _, c := range older.CatchUps {
		l.AddCatchUp(c)
	}
	l.CancelledAt = timing.Latest(l.CancelledAt, older.CancelledAt)
	l.HoldUntil(older.Hold.Code, older.Hold.Until)
	if older.Promotion.At.After(l.Promotion.At) {
		l.Promotion = older.Promotion
	}
	return l
}

// Merge returns the record with the times, the intents and the prepared pods of an older one.
func (rec Record) Merge(older Record) Record {
	rec.LastDownscale = timing.Latest(rec.LastDownscale, older.LastDownscale)
	rec.Unpublished = rec.Unpublished || older.Unpublished
	for _, intent := range older.Intents {
		if !slices.ContainsFunc(rec.Intents, func(i Intent) bool { return i.ID == intent.ID }) {
			rec.Intents = append(slices.Clip(rec.Intents), intent)
		}
	}
	rec.Delayed = rec.Delayed.merge(older.Delayed)
	rec.Shutdown = rec.Shutdown.merge(older.Shutdown)
	rec.Cancelling = rec.Cancelling.merge(older.Cancelling)
	rec.ListedAt = timing.Latest(rec.ListedAt, older.ListedAt)
	rec.CancellingUntil = timing.Latest(rec.CancellingUntil, older.CancellingUntil)
	rec.Unanswered = timing.Latest(rec.Unanswered, older.Unanswered)
	rec.RemovedVoters = slices.Compact(slices.Sorted(slices.Values(slices.Concat(rec.RemovedVoters, older.RemovedVoters))))
	rec.Wish = cmp.Or(rec.Wish, older.Wish)
	rec.Cleanup = cmp.Or(rec.Cleanup, older.Cleanup)
	rec.Release = cmp.Or(rec.Release, older.Release)
	return rec
}
