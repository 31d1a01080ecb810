package group

import (
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/workload"
)

// RecordSource names the group whose ledger should have the zone's record, and reports
// whether this group's ledger lacks it.
func (snap *Snapshot) RecordSource(z *Zone) (source Key, behind bool) {
	m, listed := snap.Ledger.Member(z.Name)
	switch marker := z.Marker; {
	case !marker.IsZero() && marker.Group != z.Group:
		return KeyIn(z.Workload, marker.Group), m.Sequence <= marker.Sequence || m.Absence == ledger.Relabelled
	case z.Former != Key{} && (!listed || m.Outside || m.Absence != ""):
		return z.Former, true
	}
	return snap.Key, MarkerIsAhead(z, m)
}

// MarkerIsAhead reports whether the zone's marker was written from a later state than a ledger's entry has.
func MarkerIsAhead(z *Zone, m ledger.Member) bool {
	return z.Marker.UID == z.UID && m.Sequence < z.Marker.Sequence
}

// LacksRecord reports whether the ledger lacks the zone's record.
func (snap *Snapshot) LacksRecord(z *Zone) bool {
	_, behind := snap.RecordSource(z)
	return behind
}

// MissingRecords lists the zones whose record the ledger lacks, by the group whose ledger should have it.
func (snap *Snapshot) MissingRecords() (zones map[Key][]string) {
	for _, z := range snap.Zones {
		if source, behind := snap.RecordSource(z); behind && snap.LedgerErr == nil {
			if zones == nil {
				zones = map[Key][]string{}
			}
			zones[source] = append(zones[source], z.Name)
		}
	}
	return zones
}

// PendingMarker returns the marker that the zone should have according to the ledger, and whether it has to be written.
func (snap *Snapshot) PendingMarker(z *Zone) (marker workload.Marker, due bool) {
	m, _ := snap.Ledger.Member(z.Name)
	marker = workload.Marker{Group: z.Group, UID: z.UID, Progress: m.Progress}
	if snap.Spans() {
		marker.Clusters, marker.Cluster = snap.Span.Clusters, snap.Span.Self
	}
	// A marker that names another ledger is the only sign that the present one has to be put on hold.
	onHold := snap.LedgerErr == nil && (snap.Moved() == nil || !snap.Ledger.Hold.Until.IsZero())
	if z.IsRemote() || (!onHold && (marker.Clusters != "" || z.Marker.Clusters != "")) {
		return marker, false
	}
	return marker, snap.Durable && !snap.LacksRecord(z) && !z.Deleting &&
		m.UID == z.UID && m.Absence == "" && !marker.IsZero() && marker != z.Marker
}
