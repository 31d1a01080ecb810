package workload

import (
	"encoding/json"

	"k8s.io/apimachinery/pkg/types"

	"echelon.dev/echelon/internal/settings"
)

// Marker is the annotation by which a StatefulSet names the ledger that has its record. Echelon uses it to find that
// ledger after a change of group, and to notice that a ledger was lost or replaced by an older copy.
type Marker struct {
	// Group is empty for a StatefulSet without a group.
	Group string `json:"group,omitempty"`
	// UID distinguishes the StatefulSet itself from one that was created from a copy of its manifest.
	UID types.UID `json:"uid"`
	// Clusters is set for a group that spans clusters, and Cluster is then the one that the StatefulSet is in.
	Clusters settings.Clusters `json:"clusters,omitempty"`
	Cluster  string            `json:"cluster,omitempty"`
	Progress
}

// LedgerCluster names the cluster that holds the ledger, or is "" if that is the StatefulSet's own.
func (m Marker) LedgerCluster() string {
	if first := m.Clusters.First(); first != m.Cluster {
		return first
	}
	return ""
}

// Progress is the work that makes a zone's pods count as down although they are Ready. Both the
// ledger and the marker hold it.
type Progress struct {
	// Sequence starts at 1, and grows with every change of the other fields or of the zone's group.
	Sequence int64 `json:"sequence,omitempty"`
	// Decommission is the name of the pod that is being decommissioned.
	Decommission string `json:"decommission,omitempty"`
	// CatchingUp means that a pod has yet to answer its after-restart hook.
	CatchingUp bool `json:"catchingUp,omitempty"`
}

// maxSequence is the highest sequence that is accepted from an annotation, so that incrementing it cannot overflow.
const maxSequence = 1 << 53

// parseMarker returns the zero Marker for a text that is not a valid marker. Echelon then rewrites the annotation.
func parseMarker(text string) Marker {
	var m Marker
	if text == "" || json.Unmarshal([]byte(text), &m) != nil || m.Sequence < 1 || m.Sequence > maxSequence {
		return Marker{}
	}
	return m
}

// IsZero reports whether the StatefulSet has no marker.
func (m Marker) IsZero() bool { return m.Sequence == 0 }

// String is the value of the annotation.
func (m Marker) String() string {
	text, _ := json.Marshal(m) // its fields cannot fail to encode
	return string(text)
}
