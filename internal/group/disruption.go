package group

import (
	"time"

	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/workload"
)

// Disruption takes one pod down. Planners return disruptions, and only the guard claims and sends them.
// ledger.Claim is the stored form of a disruption, and says when it is done.
type Disruption struct {
	Zone   *Zone
	Pod    *workload.Pod
	Action Action
	// Cause is what the ledger records as the cause of the claim.
	Cause ledger.Cause
}

// Action is how a disruption is carried out.
type Action uint8

const (
	// Delete means that Echelon deletes the pod.
	Delete Action = iota
	// Admit means that Echelon admits someone else's request to evict or delete the pod.
	Admit
	// StepDown means that the pod is claimed so that it can hand its leadership over. It is not taken down yet.
	StepDown
)

// Change edits the ledgers of a snapshot. Planners never edit their input. They return actions whose Record method is
// a Change, and the guard stores the result. Nothing is stored if it returns an error.
type Change func(snap *Snapshot, now time.Time) error
