package ledger

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/rolloutgroup"
	"echelon.dev/echelon/internal/workload"
)

// Display is the section that only reports read. The operator bases no decision on it, although the
// plugin learns of silent nodes from Notes. It is edited by budget and the
// controller.
type Display struct {
	Drain NodeDrain `json:"drain,omitzero"`
	// StillPrepared holds the pods that stay, and that would not undo their preparation.
	StillPrepared []StillPrepared `json:"stillPrepared,omitempty"`
	// Notes holds the reasons that only the operator can know, and the start times of the others.
	Notes []reason.Reason `json:"notes,omitempty"`
	Last  Operation       `json:"last,omitzero"`
	// History holds the last MaxHistory operations, the oldest first.
	History []PastOperation `json:"history,omitempty"`
}

// NodeDrain is an eviction that keeps being refused.
type NodeDrain struct {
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

// MaxHistory is how many operations a ledger keeps.
const MaxHistory = 10

// PastOperation is an operation with the revisions that it rolled out.
type PastOperation struct {
	Operation
	Revisions []rolloutgroup.RevisionChange `json:"revisions,omitempty"`
}

// AddOperation records an operation that has ended. Copies of the ledger are not affected.
func (d *Display) AddOperation(op PastOperation) {
	// The write that added it may have been stored although it seemed to fail.
	history := append(without(d.Operations(), func(past PastOperation) bool {
		return past.Summary == op.Summary && past.Began.Equal(op.Began) && slices.Equal(past.Revisions, op.Revisions)
	}), op)
	d.Last, d.History = op.Operation, history[max(0, len(history)-MaxHistory):]
}

// Operations returns the history. A ledger from a release that kept none has only its last operation.
func (d *Display) Operations() []PastOperation {
	if len(d.History) == 0 && d.Last.Summary != "" {
		return []PastOperation{{Operation: d.Last}}
	}
	return d.History
}

// StillPrepared is a pod that has refused for good to undo a preparation.
type StillPrepared struct {
	Pod string    `json:"pod"`
	UID types.UID `json:"uid"`
	// Answer is what the pod said to the call that should have undone it.
	Answer string    `json:"answer"`
	Since  time.Time `json:"since"`
}

// NoteCancellation records a pod's last answer to the calls that undo a preparation. The refusal is nil if the pod is
// back in service. Copies of the ledger are not affected.
func (d *Display) NoteCancellation(pod *workload.Pod, refusal error, now time.Time) {
	if pod == nil {
		return
	}
	d.DropStillPrepared(func(p StillPrepared) bool { return p.Pod == pod.Name })
	if refusal != nil && len(d.StillPrepared) < MaxNotes {
		d.StillPrepared = append(d.StillPrepared, StillPrepared{pod.Name, pod.UID, refusal.Error(), now.UTC()})
	}
}

// DropStillPrepared removes the pods for which drop is true. Copies of the ledger are not affected.
func (d *Display) DropStillPrepared(drop func(StillPrepared) bool) {
	d.StillPrepared = without(d.StillPrepared, drop)
}
