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
	var dated dating
	_, err := g.Transact(ctx, Transaction{Key: key, Decide: func(snap *group.Snapshot, now time.Time) error {
		z, prepared, dated = snap.Zone(zone), ledger.Prepared{}, dating{now, now.Add(g.lead(snap))}
		if z == nil || snap.LedgerErr != nil || now.Before(snap.Ledger.Zones[zone].CancellingUntil) {
			return nil //nolint:nilerr // an unusable ledger is reported separately, for the whole group
		}
		prepared = budget.PreparedWithoutIntent(snap, z)
		if !prepared.IsZero() {
			snap.Ledger.Edit(zone, func(r *ledger.Record) { r.CancellingUntil = dated.date.Add(ledger.ClaimLifetime) })
		}
		return nil
	}})
	if IsRefusal(err) && !prepared.IsZero() {
		return g.cancelUnrecorded(ctx, z, prepared, err)
	}
	if err != nil || prepared.IsZero() {
		return Undone{}, err
	}
	began := g.sendFrom(ctx, key, dated, func(snap *group.Snapshot) bool {
		return snap.Ledger.Zones[zone].CancellingUntil.Equal(dated.date.Add(ledger.ClaimLifetime))
	})
	if err := ledger.CheckAge(began); err != nil {
		return Undone{}, err
	}
	answers := g.sendCancellations(ctx, z, prepared, began)
	undone := Undone{Ordinals: answers.backInService}

	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout+dated.date.Sub(dated.decided))
	defer cancel()
	_, err = g.Amend(ctx, key, func(snap *group.Snapshot, now time.Time) error {
		for _, ordinal := range answers.answered.Ordinals {
			snap.Ledger.NoteCancellation(z.Pod(ordinal), answers.refusals[ordinal], now)
		}
		snap.Ledger.Edit(zone, func(r *ledger.Record) {
			if began.Before(r.Unanswered) && !dated.date.Before(r.Unanswered) {
				// The calls left before their date, so one that prepares a pod may have come after them.
				r.EndCancellation(dated.date, ledger.Prepared{}, answers.failures.MayStillArrive())
				undone.Again = r.Unanswered
				return
			}
			undone.Again = r.EndCancellation(dated.date, answers.answered, answers.failures.MayStillArrive())
		})
		return nil
	})
	return undone, cmp.Or(err, answers.failure(z))
}

// cancelUnrecorded cancels preparations although the ledger's write was refused. The pods stay listed, so the calls are
// repeated until the ledger can record them.
func (g *Guard) cancelUnrecorded(
	ctx context.Context, z *group.Zone, prepared ledger.Prepared, refusal error,
) (Undone, error) {
	key := z.Key()
	earlier := g.writes.of(key).cancellingUntil[z.Name]
	// The block comes before the read, so a downscale in this process either meets the block or shows in the read.
	g.blockDownscales(key, z.Name, time.Now().Add(ledger.ClaimLifetime+cleanupTimeout))
	readAt, confirmed := g.ConfirmNoIntent(ctx, key, z.Name)
	if !confirmed || ledger.CheckAge(readAt) != nil {
		g.blockDownscales(key, z.Name, earlier)
		return Undone{}, refusal
	}
	answers := g.sendCancellations(ctx, z, prepared, readAt)
	if !answers.failures.MayStillArrive() {
		g.blockDownscales(key, z.Name, earlier)
	}
	return Undone{Ordinals: answers.backInService, Again: readAt.Add(ledger.ClaimLifetime)}, answers.failure(z)
}

// cancelAnswers is what the pods said to one round of cancellations.
type cancelAnswers struct {
	backInService []int
	// answered also holds the pods that cannot undo their preparation.
	answered ledger.Prepared
	// refusals holds every error, and failures those of the pods that have to be called again.
	refusals, failures podcall.Failures
}

func (g *Guard) sendCancellations(
	ctx context.Context, z *group.Zone, prepared ledger.Prepared, decidedAt time.Time,
) cancelAnswers {
	url := cmp.Or(z.PrepareURL, prepared.URL)
	request := podcall.Request{Hook: podcall.Hook{Key: settings.KeyPrepare}, URL: url}.Cancellation(prepared.OtherURL(url))
	neverStop := func(int, error) bool { return false }
	refusals := g.Calls.SendAll(ctx, z.Workload, request, prepared.Ordinals, decidedAt, neverStop)
	failures := maps.Clone(refusals)
	maps.DeleteFunc(failures, func(_ int, err error) bool { return errors.Is(err, podcall.ErrCannotUndo) })
	return cancelAnswers{
		backInService: prepared.Without(func(ordinal int) bool { return refusals[ordinal] != nil }).Ordinals,
		answered:      prepared.Without(func(ordinal int) bool { return failures[ordinal] != nil }),
		refusals:      refusals, failures: failures,
	}
}

func (answers cancelAnswers) failure(z *group.Zone) error {
	if len(answers.failures) == 0 {
		return nil
	}
	ordinal, err := answers.failures.Highest()
	return podcall.CancelFailure(z, ordinal, err)
}
