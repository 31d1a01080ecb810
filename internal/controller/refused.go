package controller

import (
	"context"
	"slices"
	"time"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/guard"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/mirror"
	"echelon.dev/echelon/internal/podcall"
)

// continueAfterRefusal lets the reconcile continue although the ledger's write was refused. It uses the live snapshot
// if there is one, because the stored ledger keeps its expired intents for as long as it cannot be written.
func (rec *reconciliation) continueAfterRefusal(live *group.Snapshot, err error) {
	if live != nil && len(live.Zones) > 0 {
		rec.snap = live
	}
	rec.mem.markStale()
	rec.continueWithoutLedger(err)
}

// mayCancelUnrecorded reports whether it is time to put a zone's pods back in service although the ledger's writes are
// refused. If that time is yet to come, it schedules a reconcile for then.
func (rec *reconciliation) mayCancelUnrecorded(z *group.Zone) bool {
	from := rec.Guard.CancelsUnrecordedAt(rec.snap.Key, z.Name)
	if from.IsZero() || !guard.IsRefusal(rec.snap.LedgerErr) {
		return false
	}
	if time.Now().Before(from) {
		rec.wakeAt(from)
		return false
	}
	return true
}

// cancelDelaysUnrecorded starts the cancellations of a round that the ledger cannot record. The pods stay listed, so
// the plan keeps asking for these calls. One that has succeeded is repeated only after a claim's lifetime.
func (rec *reconciliation) cancelDelaysUnrecorded(ctx context.Context, round mirror.DelayRound) {
	rec.mem.mu.Lock()
	due := slices.DeleteFunc(round.Calls(rec.snap, true), func(call podcall.Request) bool {
		now := time.Now()
		done, at := rec.mem.scaleCalls[call.Hook].Next(call, now.Add(-ledger.ClaimLifetime), now)
		return !call.Cancel || done || at.After(now)
	})
	rec.mem.mu.Unlock()
	if len(due) == 0 || !rec.mayCancelUnrecorded(round.Zone) {
		return
	}
	if readAt, confirmed := rec.Guard.ConfirmNoIntent(ctx, rec.snap.Key, round.Zone.Name); confirmed {
		rec.startCalls(due, rec.mem.scaleCalls, decidedAt(readAt))
	}
}

// reportRefusalAsStandby tries the refused write again, and reports it. The elected replica may have nothing to write,
// and then does not know of it.
func (rec *reconciliation) reportRefusalAsStandby(ctx context.Context) {
	rec.syncLedger(ctx)
	rec.cancelPreparations()
	rec.reasons = nil
	if guard.IsRefusal(rec.snap.LedgerErr) {
		rec.explain(budget.DenyIfFrozen(rec.snap, rec.snap.Zones[0].Name))
	}
	rec.wakeAt(rec.Reporter.Report(rec.snap, rec.reasons, time.Now()))
}
