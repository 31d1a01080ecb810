package ledger

import (
	"time"

	"k8s.io/apimachinery/pkg/types"

	"echelon.dev/echelon/internal/reason"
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
