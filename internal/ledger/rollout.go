package ledger

import (
	"time"

	"k8s.io/apimachinery/pkg/types"

	"echelon.dev/echelon/internal/reason"
)

// Release is what the gates of a zone know of its revisions.
type Release struct {
	Workload types.UID `json:"set"`
	// Stable is the last revision that passed the gates, and Previous the one before.
	Stable   string `json:"stable"`
	Previous string `json:"previous,omitempty"`
	// Revision is the revision under analysis. The fields below are about it.
	Revision string `json:"revision,omitempty"`
	// UnhealthyRevision is the revision, this one or an earlier one, under which the health query last failed. It is
	// cleared when the query passes.
	UnhealthyRevision string `json:"failed,omitempty"`
	// ReplacingFailedRevision means that the health query was already failing on the pods of an earlier analysis
	// before any pod had this revision.
	ReplacingFailedRevision bool `json:"mending,omitempty"`
	// HealthySince is when the soak began.
	HealthySince time.Time `json:"healthySince,omitzero"`
	// Passed means that the analysis is over for the pods outside the rollout partition.
	Passed bool `json:"passed,omitempty"`
}

// Promotion is a person's permission to pass one gate.
type Promotion struct {
	By string    `json:"by"`
	At time.Time `json:"at"`
	// Gate is what was passed, in Zone. It is empty if the rollout was at no gate.
	Gate reason.Code `json:"gate,omitempty"`
	Zone string      `json:"zone,omitempty"`
	// Open holds the gates that stay open for the next wave of Revision.
	Open     []reason.Code `json:"open,omitempty"`
	Revision string        `json:"revision,omitempty"`
}

// Recovery is the zone whose pods were replaced last while several zones were down.
type Recovery struct {
	Zone  string    `json:"zone"`
	Until time.Time `json:"until"`
}
