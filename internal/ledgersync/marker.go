package ledgersync

import (
	"slices"
	"time"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/timing"
	"echelon.dev/echelon/internal/workload"
)

// A zone's marker shows when the group's ledger lacks the zone's record, because the zone comes from another group or
// the ledger was lost. Nothing is decided until the record has been recovered.

// joinHold is how long both groups wait after a zone has changed its group. If the group is being renamed, that gives
// the other zones time to follow.
const joinHold = 10 * time.Second

// Recover copies the missing records from the ledgers of the zones' former groups, and rebuilds those that are lost.
func Recover(snap *group.Snapshot, former map[group.Key]ledger.Ledger, now time.Time) {
	for _, z := range snap.Zones {
		source, behind := snap.RecordSource(z)
		if !behind {
			continue
		}
		if source != snap.Key {
			takeOver(snap, z, former[source], now)
		}
		if m, _ := snap.Ledger.Member(z.Name); group.MarkerIsAhead(z, m) {
			rebuild(snap, z, now)
		}
		m, _ := snap.Ledger.Member(z.Name)
		m.Sequence = max(m.Sequence, z.Marker.Sequence) + 1
		snap.Ledger.PutMember(m)
		listPresent(snap, z, false)
	}
}

// takeOver copies a zone's record. The zones that stay behind hold copies of its data, so they count here for a while.
func takeOver(snap *group.Snapshot, z *group.Zone, former ledger.Ledger, now time.Time) {
	m, listed := former.Member(z.Name)
	if m.Outside {
		return
	}
	// Claims outlast a zone's entry.
	snap.Ledger.AddClaims(former.Claims)
	if !listed {
		return
	}
	snap.Ledger.PutMember(m)
	snap.Ledger.Edit(z.Name, func(rec *ledger.Record) { *rec = former.Zones[z.Name].Merge(*rec) })
	snap.Ledger.DropWorkOn(z.Name)
	copyWork(snap, z.Name, former)
	snap.Ledger.CancelledAt = timing.Latest(snap.Ledger.CancelledAt, former.CancelledAt)
	snap.Ledger.HoldUntil(former.Hold.Code, former.Hold.Until)
	if former.Promotion.At.After(snap.Ledger.Promotion.At) {
		snap.Ledger.Promotion = former.Promotion
	}
	for _, other := range former.Members {
		if !other.IsLocal() || other.Outside || snap.Zone(other.Zone()) != nil {
			continue
		}
		if other.Absence == ledger.Deleted {
			copyWork(snap, other.Zone(), former)
		} else {
			other.Absence, other.AbsentSince = ledger.Relabelled, now.UTC()
		}
		if !other.Forgotten {
			snap.Ledger.HoldUntil(reason.ZoneJoined, now.Add(joinHold))
		}
		other.Progress = workload.Progress{}
		snap.Ledger.PutMember(other)
		record := former.Zones[other.Zone()]
		snap.Ledger.Edit(other.Zone(), func(rec *ledger.Record) {
			kept := ledger.Record{
				Pause:   ledger.Pause{LastDownscale: record.LastDownscale},
				Removal: ledger.Removal{Intents: record.Intents},
				Release: record.Release,
			}
			*rec = kept.Merge(*rec)
		})
	}
}

func copyWork(snap *group.Snapshot, zone string, former ledger.Ledger) {
	for _, d := range former.Decommissions() {
		if d.Zone() == zone {
			snap.Ledger.AddDecommission(d)
		}
	}
	for _, c := range former.CatchUps {
		if c.Zone() == zone {
			snap.Ledger.AddCatchUp(c)
		}
	}
}

// rebuild replaces a lost record with the worst case that it may have held. Pods that are waiting for a downscale delay
// need no entry, since they keep their own timestamp and are told every few minutes whether they stay.
func rebuild(snap *group.Snapshot, z *group.Zone, now time.Time) {
	holdEnd := now.Add(ledger.ClaimLifetime).UTC()
	snap.EditLedgers(func(l *ledger.Ledger) { l.HoldUntil(reason.LedgerRebuilt, holdEnd) })
	// It is unknown whether a decommission was running or being cancelled. It is marked as being cancelled, and is
	// resumed later if it is still wanted.
	uncertain := slices.DeleteFunc(slices.Clone(snap.Ledger.Decommissions()), func(d ledger.Decommission) bool {
		return d.Zone() != z.Name
	})
	if name := z.Marker.Decommission; z.Names(name) && z.DecommissionURL != "" {
		uncertain = append(uncertain, ledger.Decommission{Pod: name, URL: z.DecommissionURL, Qualifier: z.Qualifier()})
	}
	snap.Ledger.DropDecommissions(func(d ledger.Decommission) bool { return d.Zone() == z.Name })
	for _, d := range uncertain {
		d.Since, d.Cancelling = now.UTC(), true
		snap.Ledger.AddDecommission(d)
		snap.Ledger.CancelledAt = now.UTC()
	}
	if z.Promote.At.After(snap.Ledger.Promotion.At) {
		snap.Ledger.Promotion = ledger.Promotion{By: z.Promote.By, At: z.Promote.At} // it may have passed its gate already
	}
	if z.Marker.CatchingUp {
		awaitEveryPod(snap, z)
	}
	snap.Ledger.Edit(z.Name, func(rec *ledger.Record) {
		rec.Growth, rec.LeftPrepared = workload.Growth{}, ledger.LeftPrepared{}
		if z.PrepareURL != "" {
			// The calls that cancel this preparation wait until the hold ends, because a write that
			// removes the pods may still be stored.
			rec.Shutdown = rec.Shutdown.With(z.PrepareURL, z.EveryOrdinal()) // An upscale may yet keep any pod.
			rec.CancellingUntil = holdEnd
		}
	})
}

// awaitEveryPod makes each pod of a zone count as down until it has answered its after-restart hook.
func awaitEveryPod(snap *group.Snapshot, z *group.Zone) {
	for ordinal := range z.All {
		catchUp := ledger.CatchUp{Pod: z.PodName(ordinal), Qualifier: z.Qualifier()}
		snap.EditLedgers(func(l *ledger.Ledger) { l.AddCatchUp(catchUp) })
	}
}

// NoteProgress copies to each zone's entry what its marker has to show.
func NoteProgress(snap *group.Snapshot) {
	for _, z := range snap.Zones {
		m, listed := snap.Ledger.Member(z.Name)
		if snap.LacksRecord(z) || !listed || m.Outside || m.Absence != "" {
			continue
		}
		progress := workload.Progress{Sequence: m.Sequence}
		progress.CatchingUp = slices.ContainsFunc(snap.Ledger.CatchUps, func(c ledger.CatchUp) bool {
			return c.Zone() == z.Name
		})
		for _, d := range snap.Ledger.Decommissions() {
			if d.Zone() == z.Name {
				progress.Decommission = d.Pod
			}
		}
		if progress != m.Progress {
			m.Progress = progress
			m.Sequence++
			snap.Ledger.PutMember(m)
		}
	}
}
