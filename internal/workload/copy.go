package workload

import (
	"encoding/json"
	"errors"
	"strings"

	"k8s.io/apimachinery/pkg/types"
)

// Copy is a whole workload with larger claim templates. It is stored while the workload is deleted and created again,
// so its JSON is a stored format.
type Copy struct {
	Namespace string `json:"namespace"`
	Zone      string `json:"zone"`
	Group     string `json:"group,omitempty"`
	// UID and ResourceVersion are those of the object that was copied, and the preconditions of its deletion.
	UID             types.UID `json:"uid"`
	ResourceVersion string    `json:"resourceVersion"`
	// Pods holds the UIDs of the workload's pods, by name.
	Pods map[string]types.UID `json:"pods"`
	// Object is read only by the adapter of the workload's kind.
	Object json.RawMessage `json:"object"`

	// Revision is the resourceVersion of the ConfigMap that holds the copy.
	Revision string `json:"-"`
}

// CopyName names the ConfigMap that holds the copy of a zone's workload.
func CopyName(zone string) string { return "echelon-" + zone + ".copy" }

// ZoneOfCopy is the inverse of CopyName.
func ZoneOfCopy(name string) string {
	return strings.TrimSuffix(strings.TrimPrefix(name, "echelon-"), ".copy")
}

// CopyKey is the entry of that ConfigMap, and CopyLabel is on it for as long as it has that entry.
const (
	CopyKey   = "copy.json"
	CopyLabel = "echelon.dev/stored-copy"
)

// IsOf reports whether the workload is the very version that was copied.
func (c *Copy) IsOf(w *Workload) bool {
	return w != nil && w.UID == c.UID && w.ResourceVersion == c.ResourceVersion
}

// StandIn returns what an Event about the deleted workload needs.
func (c *Copy) StandIn() *Workload {
	w := &Workload{Namespace: c.Namespace, Name: c.Zone, UID: c.UID}
	w.Group = c.Group
	return w
}

// ErrForged means that a stored copy is not as the operator has signed it.
var ErrForged = errors.New("its signature is not the operator's")
