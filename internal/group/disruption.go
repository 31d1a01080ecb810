package group

import (
	"time"

	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/workload"
)

// Disruption takes one pod down, or changes it while it runs. Planners return disruptions, and only the guard claims
// and sends them. ledger.Claim is the stored form of a disruption, and says when it is done.
type Disruption struct {
	Zone   *Zone
	Pod    *workload.Pod
	Action Action
	// Cause is what the ledger records as the cause of the claim.
	Cause ledger.Cause
	// NotInPlace is why a pod is deleted although its zone asks for updates in place, to follow "because".
	NotInPlace string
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
	// Update means that Echelon changes the running pod in a way that takes it down for a while.
	Update
	// Resize means that Echelon changes the pod's resources while it goes on serving.
	Resize
	// Finish means that a step of an update in place is over, and that Echelon records this on the pod.
	Finish
)

// NeedsClaim reports whether the pod has to count as down before the action is sent.
func (a Action) NeedsClaim() bool { return a != Resize && a != Finish }

// Rolls reports whether the action gives a pod a new revision.
func (a Action) Rolls() bool { return a == Delete || a == Update || a == Resize }

// Change edits the ledgers of a snapshot. Planners never edit their input. They return actions whose Record method is
// a Change, and the guard stores the result. Nothing is stored if it returns an error.
type Change func(snap *Snapshot, now time.Time) error
