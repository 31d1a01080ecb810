package ledger

import (
	"time"

	"echelon.dev/echelon/internal/reason"
)

// Display is the section that only reports read. No decision depends on it.
type Display struct {
	Drain Drain `json:"drain,omitzero"`
	// Notes holds the reasons that only the operator can know, and the start times of the others.
	Notes []reason.Reason `json:"notes,omitempty"`
	Last  Operation       `json:"last,omitzero"`
}

// Drain is an eviction that keeps being refused.
type Drain struct {
	Pod   string    `json:"pod"`
	Since time.Time `json:"since"`
	Until time.Time `json:"until"`
}

// MaxNotes bounds the reasons that a ledger holds.
const MaxNotes = 50

// Operation is a series of changes that ended with the group in the state Settled.
type Operation struct {
	Summary string    `json:"summary"`
	Began   time.Time `json:"began"`
	Ended   time.Time `json:"ended"`
}
