// Package ledger defines the state of a group that must outlive a process, and on which the operator's replicas must
// agree. Each workflow has a section of its own, and edits no other. Only ledgersync, which drops what is over and
// recovers what was lost, edits all of them.
//
// The JSON of these types is a stored format: docs/architecture.md has the rules for changing it.
package ledger

import (
	"maps"
	"time"

	"echelon.dev/echelon/internal/workload"
)

// Ledger is the stored state of one group.
type Ledger struct {
	Membership
	Disruptions
	Decommissioning
	Scaling
	Leadership
	Consultation
	// Promotion and Recovery are edited by the rollout planner.
	Promotion Promotion         `json:"promotion,omitzero"`
	Recovery  Recovery          `json:"recovery,omitzero"`
	Zones     map[string]Record `json:"zones,omitempty"`
	Display
	// DisplayOf holds, by cluster, the Display of each other cluster's operator, with the names that it uses.
	DisplayOf map[string]Display `json:"displayOf,omitempty"`
}

// Record is the stored state of one zone.
type Record struct {
	Pause
	Removal
	Delay
	Whereabouts
	// CaughtUp is edited by the rollout planner. It holds each pod's last answer to the check caughtUp, by ordinal.
	CaughtUp map[int]Checked `json:"caughtUp,omitempty"`
	// Wish is edited by the mirror planner.
	Wish Wish `json:"wish,omitzero"`
	// ForgottenPods is edited by the mirror planner. It holds the pods that a person has given up, by ordinal.
	ForgottenPods map[int]Forgotten `json:"forgottenPods,omitempty"`
	// ForgetHandled is edited by the mirror planner. It is the time of the last recorded request to forget pods.
	ForgetHandled time.Time `json:"forgetHandled,omitzero"`
	// LeftPrepared is filled by ledgersync and trimmed by the mirror planner.
	LeftPrepared LeftPrepared `json:"leftPrepared,omitzero"`
	// Growth and Cleanup are edited by the mirror planner, and Release by the rollout planner.
	Growth  workload.Growth `json:"growth,omitzero"`
	Cleanup Cleanup         `json:"cleanup,omitzero"`
	Release Release         `json:"release,omitzero"`
	// InPlace is edited by the controller.
	InPlace InPlace `json:"inPlace,omitzero"`
}

// IsEmpty reports whether the record holds nothing.
func (rec Record) IsEmpty() bool {
	return rec.LastDownscale.IsZero() && len(rec.Intents) == 0 && rec.Delayed.IsZero() && rec.Shutdown.IsZero() &&
		rec.CancellingUntil.IsZero() && rec.Growth.IsZero() && rec.Cleanup == Cleanup{} && rec.Release == Release{} &&
		len(rec.ForgottenPods) == 0 && rec.ForgetHandled.IsZero() && rec.LeftPrepared == LeftPrepared{} &&
		len(rec.RemovedVoters)+len(rec.Placement)+len(rec.CaughtUp) == 0 && rec.Wish == Wish{} &&
		rec.InPlace.Revision == ""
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
