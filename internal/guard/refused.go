package guard

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"time"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/ledgerstore"
)

// A cancellation is normally recorded before its calls, so that no downscale starts meanwhile. While the ledger's
// writes are refused, no downscale can start either. So the calls are made without a record, once two reads a claim's
// lifetime apart show the same ledger, and no intent in it.

// Refused reports whether the last write of one of the group's ledgers was refused. Each transaction then tries again.
func (g *Guard) Refused(key group.Key) bool { return g.writes.of(key).refusal != nil }

// IsRefusal reports whether the API server refused to store a ledger, and will do so until a person acts.
func IsRefusal(err error) bool {
	_, refused := errors.AsType[*ledgerstore.RefusedError](err)
	return refused
}

func (g *Guard) noteRefusal(key group.Key, err error) {
	refusal, refused := errors.AsType[*ledgerstore.RefusedError](err)
	if !refused {
		return
	}
	known := g.Refused(key)
	g.writes.edit(key, func(h *writeHistory) { h.refusal = refusal })
	if !known {
		g.Changed(key)
	}
}

func (g *Guard) endRefusal(key group.Key) {
	g.writes.edit(key, func(h *writeHistory) { h.refusal, h.noIntentSince = nil, nil })
}

// noteZonesWithoutIntent takes a live snapshot that was pruned, and the version of the group's ledger in it.
func (g *Guard) noteZonesWithoutIntent(snap *group.Snapshot, version string) {
	g.writes.edit(snap.Key, func(h *writeHistory) {
		if h.version != version {
			h.version, h.noIntentSince = version, nil
		}
		since := map[string]time.Time{}
		for _, z := range snap.Zones {
			if len(snap.Ledger.Zones[z.Name].Intents) == 0 {
				since[z.Name] = cmp.Or(h.noIntentSince[z.Name], snap.Arrived)
			}
		}
		h.noIntentSince = since
	})
}

// CancelsUnrecordedAt returns the time from which a zone's pods may be put back in service although the ledger cannot
// record that. It is zero if the ledger can be written, or if the zone may have an intent.
func (g *Guard) CancelsUnrecordedAt(key group.Key, zone string) time.Time {
	return g.writes.of(key).cancelsUnrecordedAt(zone)
}

func (h writeHistory) cancelsUnrecordedAt(zone string) time.Time {
	since, found := h.noIntentSince[zone]
	if h.refusal == nil || !found {
		return time.Time{}
	}
	return since.Add(ledger.ClaimLifetime)
}

// ConfirmNoIntent makes the second read, and reports whether it allows a cancellation without a record. The calls
// count as decided at readAt.
func (g *Guard) ConfirmNoIntent(ctx context.Context, key group.Key, zone string) (readAt time.Time, confirmed bool) {
	history, readAt := g.writes.of(key), time.Now()
	if from := history.cancelsUnrecordedAt(zone); from.IsZero() || readAt.Before(from) || g.Reread(ctx, key) != nil {
		return readAt, false
	}
	own, _ := g.Ledgers.Peek(g.LedgerOf(key))
	return readAt, own.Err == nil && own.Version() == history.version
}

// blockDownscales keeps this process from claiming a downscale of the zone until that time. Zero lifts the block.
func (g *Guard) blockDownscales(key group.Key, zone string, until time.Time) {
	g.writes.edit(key, func(h *writeHistory) {
		blocked := map[string]time.Time{}
		maps.Copy(blocked, h.cancellingUntil)
		blocked[zone] = until
		maps.DeleteFunc(blocked, func(_ string, end time.Time) bool { return !time.Now().Before(end) })
		h.cancellingUntil = blocked
	})
}
