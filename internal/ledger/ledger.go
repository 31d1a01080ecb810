package ledger

import (
	"maps"
	"time"

	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/workload"
)

// Ledger is the state of a group that must outlive a process, and on which the operator's replicas must agree. Its JSON
// is a stored format: docs/architecture.md has the rules for changing it.
type Ledger struct {
	// Members lists the group's zones, and the zones that share a budget with them, in name order.
	Members []Member `json:"members,omitempty"`
	Hold    Hold     `json:"hold,omitzero"`

	Claims      []Claim           `json:"claims,omitempty"`
	Reservation Reservation       `json:"turn,omitzero"`
	Drain       Drain             `json:"drain,omitzero"`
	Zones       map[string]Record `json:"zones,omitempty"`

	Decommission Decommission `json:"decommission,omitzero"`
	// Queued holds the decommissions that zones brought from other groups while another decommission was
	// active. Their pods count as down.
	Queued []Decommission `json:"queued,omitempty"`
	// CancelledAt is when Echelon last stopped making the calls that cancel a decommission.
	CancelledAt time.Time `json:"calledOff,omitzero"`
	CatchUps    []CatchUp `json:"catchUps,omitempty"`
	// Orphaned is the time since which the StatefulSet of a pod in Decommission or CatchUps has neither existed in the
	// group nor been listed in Members.
	Orphaned  time.Time `json:"orphaned,omitzero"`
	Promotion Promotion `json:"promotion,omitzero"`

	// Notes and Last are for display.
	Notes []reason.Reason `json:"notes,omitempty"`
	Last  Operation       `json:"last,omitzero"`
}

// Record is the state of one zone.
type Record struct {
	LastDownscale time.Time `json:"lastDownscale,omitzero"`
	// Unpublished means that LastDownscale has yet to reach the annotation or the zone tracker.
	Unpublished bool `json:"unpublished,omitempty"`

	Intents []Intent `json:"intents,omitempty"`

	// Delayed and Shutdown list the pods that may have been called on the
	// delayed-downscale URL and on the prepare-downscale URL.
	Delayed  Prepared `json:"delayed,omitzero"`
	Shutdown Prepared `json:"shutdown,omitzero"`
	// Cancelling lists those of Delayed whose cancellation has begun. They cannot leave until it has succeeded.
	Cancelling Prepared `json:"recalled,omitzero"`
	// ListedAt is when a pod was last added to Delayed. A preparation that a pod confirmed before then
	// may have been cancelled since.
	ListedAt time.Time `json:"listed,omitzero"`
	// FirstAnswers holds, by ordinal, the start of the delay of each pod whose own timestamp is implausible.
	FirstAnswers map[int]FirstAnswer `json:"firstAnswers,omitempty"`
	// DelayEnds is for display. The pods' own timestamps decide.
	DelayEnds time.Time `json:"delayEnds,omitzero"`
	// CancellingUntil works like a lease: until then, calls that cancel the preparations in Shutdown may be in flight.
	CancellingUntil time.Time `json:"undoUntil,omitzero"`
	// Unanswered is the time until which a call that timed out may still prepare a pod.
	Unanswered time.Time `json:"unanswered,omitzero"`

	Growth  workload.Growth `json:"growth,omitzero"`
	Cleanup Cleanup         `json:"cleanup,omitzero"`
	Release Release         `json:"release,omitzero"`
}

// IsEmpty reports whether the record holds nothing.
func (rec Record) IsEmpty() bool {
	return rec.LastDownscale.IsZero() && len(rec.Intents) == 0 && rec.Delayed.IsZero() && rec.Shutdown.IsZero() &&
		rec.CancellingUntil.IsZero() && rec.Growth.IsZero() && rec.Cleanup == Cleanup{} && rec.Release == Release{}
}

// Edit changes a zone's record. Copies of the ledger are not affected, as long
// as the function replaces the record's slices and maps and does not write to them.
func (l *Ledger) Edit(zone string, edit func(*Record)) {
	record, exists := l.Zones[zone]
	edit(&record)
	if !exists && record.IsEmpty() {
		return
	}
	zones := map[string]Record{}
	maps.Copy(zones, l.Zones)
	zones[zone] = record
	if record.IsEmpty() {
		delete(zones, zone)
	}
	l.Zones = zones
	if len(zones) == 0 {
		l.Zones = nil
	}
}
