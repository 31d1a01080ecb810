package ledgersync

import (
	"slices"
	"time"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/timing"
)

// DropPredecessor drops what an earlier group of the same name left in the ledger: its promotion, its history,
// its notes and its releases. Everything that makes the group wait is kept, such as a pause between zones or a soak.
func DropPredecessor(snap *group.Snapshot, now time.Time) {
	began, isNew := successorSince(snap)
	if !isNew {
		return
	}
	l := &snap.Ledger
	// The promotion is also what keeps the request for it from being used twice.
	stillRequested := slices.ContainsFunc(snap.Zones, func(z *group.Zone) bool {
		return !z.Promote.At.IsZero() && !z.Promote.At.After(l.Promotion.At)
	})
	if l.Promotion.At.Before(began) {
		l.Promotion.Open = nil
		if !stillRequested {
			l.Promotion = ledger.Promotion{}
		}
	}
	if l.Last.Ended.Before(began) {
		l.Last, l.History = ledger.Operation{}, nil
	}
	var notes []reason.Reason
	for _, note := range l.Notes {
		if !note.Since.Before(began) {
			notes = append(notes, note)
		}
	}
	l.Notes = notes
	for _, z := range snap.Zones {
		member, listed := l.Member(z.Name)
		newPods := !z.FirstExisted().Before(z.Created)
		if listed && member.Created.Before(began) && newPods && !now.Before(snap.SoakEnd(z)) {
			l.Edit(z.Name, func(rec *ledger.Record) { rec.Release, rec.Whereabouts = ledger.Release{}, ledger.Whereabouts{} })
		}
	}
}

// successorSince reports whether the ledger lists none of the group's StatefulSets, and no pod of an absent zone is
// left. If so, it returns when the oldest of the StatefulSets and their pods was created.
func successorSince(snap *group.Snapshot) (began time.Time, isNew bool) {
	for _, z := range snap.Present() {
		if member, _ := snap.Ledger.Member(z.Name); member.UID == z.UID {
			return time.Time{}, false
		}
		began = timing.Earliest(began, z.FirstExisted())
	}
	hasPods := func(z *group.Zone) bool { return len(z.Pods) > 0 }
	return began, !began.IsZero() && snap.LedgerErr == nil && !snap.HasUnseen() &&
		!slices.ContainsFunc(snap.Absent, hasPods)
}

// DropOutdatedReports drops the notes and countdowns of a ledger that the operator cannot keep up to date.
func DropOutdatedReports(snap *group.Snapshot) {
	snap.Ledger.Notes = nil
	for _, z := range snap.Zones {
		snap.Ledger.Edit(z.Name, func(rec *ledger.Record) { rec.DelayEnds = time.Time{} })
	}
}
