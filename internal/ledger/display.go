package ledger

import (
	"time"
)

// Drain is an eviction that keeps being refused. It is kept for display.
type Drain struct {
	Pod   string    `json:"pod"`
	Since time.Time `json:"since"`
	Until time.Time `json:"until"`
}

// This file holds the parts of the ledger that track long operations.

// MaxNotes bounds the reasons that a ledger holds.
const MaxNotes = 50

// Operation is a series of changes that ended with the group in the state Settled.
type Operation struct {
	Summary string    `json:"summary"`
	Began   time.Time `json:"began"`
	Ended   time.Time `json:"ended"`
}
