package guard

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"time"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/settings"
)

// Undone is the outcome of CancelPreparations.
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
	if err := ledger.CheckAge(began); err != nil {
		return Undone{}, err
	}

	url := cmp.Or(z.PrepareURL, prepared.URL)
	request := podcall.Request{Hook: podcall.Hook{Key: settings.KeyPrepare}, URL: url}.Cancellation(prepared.OtherURL(url))
	failures := g.Calls.SendAll(ctx, z.Workload, request, prepared.Ordinals, began, func(int, error) bool { return false })
	undone := Undone{Ordinals: prepared.Without(func(ordinal int) bool { return failures[ordinal] != nil }).Ordinals}
	refusals := maps.Clone(failures)
	maps.DeleteFunc(failures, func(_ int, err error) bool { return errors.Is(err, podcall.ErrCannotUndo) })
	answered := prepared.Without(func(ordinal int) bool { return failures[ordinal] != nil })

	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	_, err = g.Amend(ctx, key, func(snap *group.Snapshot, now time.Time) error {
		for _, ordinal := range answered.Ordinals {
			snap.Ledger.NoteCancellation(z.Pod(ordinal), refusals[ordinal], now)
		}
		snap.Ledger.Edit(zone, func(r *ledger.Record) {
			undone.Again = r.EndCancellation(began, answered, failures.MayStillArrive())
		})
		return nil
	})
	if err == nil && len(failures) > 0 {
		ordinal, failure := failures.Highest()
		return undone, podcall.CancelFailure(z, ordinal, failure)
	}
	return undone, err
}
