package guard

import (
	"cmp"
	"context"
	"slices"
	"time"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/podcall"
)

// Undone is the outcome of Undo.
type Undone struct {
	// Ordinals are the pods that are back in service.
	Ordinals []int
	// Again is when to repeat the calls, because a call that prepares a pod may still be in flight. Zero means never.
	Again time.Time
}

// CancelPreparations puts back in service the pods that were prepared for a downscale that
// was refused, lost or reversed. No downscale of the zone is allowed meanwhile.
func (g *Guard) CancelPreparations(ctx context.Context, key group.Key, zone string) (Undone, error) {
	var z *group.Zone
	var prepared ledger.Prepared
	var began time.Time
	_, err := g.Transact(ctx, Transaction{Key: key, Decide: func(snap *group.Snapshot, now time.Time) error {
		z, prepared, began = snap.Zone(zone), ledger.Prepared{}, now
		if z == nil || snap.LedgerErr != nil || now.Before(snap.Ledger.Zones[zone].CancellingUntil) {
			return nil //nolint:nilerr // an unusable ledger is reported separately, for the whole group
		}
		prepared = budget.PreparedWithoutIntent(snap, z)
		if !prepared.IsZero() {
			snap.Ledger.Edit(zone, func(r *ledger.Record) { r.CancellingUntil = now.Add(ledger.ClaimLifetime) })
		}
		return nil
	}})
	if err != nil || prepared.IsZero() {
		return Undone{}, err
	}
	if err := CheckClaimAge(began); err != nil {
		return Undone{}, err
	}

	callCtx, cancel := context.WithDeadline(ctx, Deadline(began))
	defer cancel()
	url := cmp.Or(z.PrepareURL, prepared.URL)
	failures := callAll(prepared.Ordinals, false, func(ordinal int) error {
		if former := prepared.OtherURL(url); former != "" {
			// The error is ignored, because the annotation may have been changed because this URL never worked.
			_ = g.Pods.Cancel(callCtx, z.Workload, ordinal, former)
		}
		return g.Pods.Cancel(callCtx, z.Workload, ordinal, url)
	})
	done := prepared.Without(func(ordinal int) bool {
		return slices.ContainsFunc(failures, func(f failure) bool { return f.ordinal == ordinal })
	})

	undone := Undone{Ordinals: done.Ordinals}
	ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	err = g.Amend(ctx, key, func(snap *group.Snapshot) {
		snap.Ledger.Edit(zone, func(r *ledger.Record) {
			if !r.CancellingUntil.Equal(began.Add(ledger.ClaimLifetime)) {
				return // UndoUntil has passed, and the pods may have been prepared again
			}
			if began.Before(r.Unanswered) {
				undone.Again = r.Unanswered
			} else {
				r.Shutdown = r.Shutdown.Without(done.Lists)
			}
			// A cancellation that timed out may still arrive, and must not reach a pod that was prepared again.
			if !unanswered(failures) {
				r.CancellingUntil = time.Time{}
			}
		})
	})
	if err == nil && len(failures) > 0 {
		err = podcall.CancelFailure(z, failures[0].ordinal, failures[0].err)
	}
	return undone, err
}
