package guard

import (
	"context"
	"slices"
	"strings"
	"time"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/timing"
)

// sharedPrefix begins the ID of an intent that was dated ahead. A review of the same downscale may be admitted on such
// an intent without another write, so it is never withdrawn before it expires.
const sharedPrefix = "shared-"

func isShared(id string) bool { return strings.HasPrefix(id, sharedPrefix) }

// claim stores the permit's intent, or renews it.
func (g *Guard) claim(ctx context.Context, p *permit, renewal bool) error {
	var next permit
	var dated dating
	var reused bool
	decide := func(snap *group.Snapshot, now time.Time) error {
		z, leaving, err := g.checkDownscale(snap, p, renewal, now)
		if err != nil {
			return err
		}
		next = *p
		next.snap, next.live, next.leaving = snap, z, leaving
		var shared ledger.Intent
		shared, reused = next.sharedIntent()
		if !reused {
			dated = dating{now, g.recordIntent(&next, now)}
			return nil
		}
		next.id, dated = shared.ID, dating{timing.Earliest(now, shared.At), shared.At}
		snap.TakingDown = slices.Concat(snap.TakingDown, z.PodsRemovedBy(p.Kept(z)))
		return nil
	}
	tx := Transaction{Key: p.Key, DryRun: p.DryRun, Tracked: true, Decide: decide, alreadyStored: &reused}
	if _, err := g.Transact(ctx, tx); err != nil {
		return err
	}
	*p = next
	p.claimedAt = g.sendFrom(ctx, p.Key, dated, func(snap *group.Snapshot) bool {
		_, found := p.intentIn(snap)
		return found
	})
	return nil
}

// checkDownscale returns the zone and the ordinals that leave, or a refusal.
func (g *Guard) checkDownscale(
	snap *group.Snapshot, p *permit, renewal bool, now time.Time,
) (*group.Zone, []int, error) {
	z := snap.Zone(p.Zone)
	if z == nil || z.UID != p.UID || z.Replicas != p.From {
		return nil, nil, budget.Changed(p.Zone)
	}
	leaving, refusal := budget.MayScaleDown(snap, z, p.Downscale, now)
	if refusal != nil {
		return nil, nil, refusal
	}
	if until := g.writes.of(p.Key).cancellingUntil[z.Name]; now.Before(until) {
		return nil, nil, budget.Cancelling(z).Ending(until)
	}
	_, stillClaimed := p.intentIn(snap)
	if (p.StillValid != nil && !p.StillValid(snap, z, leaving, now)) ||
		(renewal && (!stillClaimed || !slices.Equal(leaving, p.leaving))) {
		return nil, nil, budget.Changed(z.Name)
	}
	return z, leaving, nil
}

// recordIntent adds the permit's intent to its snapshot, and returns the intent's date.
func (g *Guard) recordIntent(p *permit, now time.Time) time.Time {
	earlier, _ := p.intentIn(p.snap)
	// Echelon's own write is reviewed too.
	date := timing.Latest(g.claimDate(p.snap, p.live.PodsRemovedBy(p.Kept(p.live)), true, now), earlier.At)
	if g.lead(p.snap) > 0 && !isShared(p.id) {
		p.snap.Ledger.Edit(p.Zone, func(rec *ledger.Record) { rec.DropIntent(p.id) })
		p.id = sharedPrefix + p.id
	}
	budget.RecordIntent(p.snap, p.id, p.live, p.Downscale, p.leaving, date)
	return date
}

func (p *permit) intentIn(snap *group.Snapshot) (ledger.Intent, bool) {
	for _, intent := range snap.Ledger.Zones[p.Zone].Intents {
		if intent.ID == p.id {
			return intent, true
		}
	}
	return ledger.Intent{}, false
}

// sharedIntent returns a fresh intent that already records everything that the permit's review would record.
func (p *permit) sharedIntent() (ledger.Intent, bool) {
	z, record := p.live, p.snap.Ledger.Zones[p.Zone]
	unlisted := func(ordinal int) bool { return !record.Shutdown.ListsOn(z.PrepareURL, ordinal) }
	if !p.inReview || !z.Prepare || slices.ContainsFunc(p.leaving, unlisted) {
		return ledger.Intent{}, false
	}
	for _, l := range p.snap.Shared {
		if len(p.leaving) > 0 && !freshlyClaimed(&l, ledger.Downscale, z.PodsRemovedBy(p.Kept(z))) {
			return ledger.Intent{}, false
		}
	}
	for _, intent := range record.Intents {
		sameWrite := intent.UID == z.UID && intent.Generation == z.Generation && intent.To == p.To && intent.Move == p.Move
		if sameWrite && isShared(intent.ID) && intent.Harmless == (len(p.leaving) == 0) && ledger.CheckAge(intent.At) == nil {
			return intent, true
		}
	}
	return ledger.Intent{}, false
}
