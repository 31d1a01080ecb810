package workload

import (
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"echelon.dev/echelon/internal/settings"
)

var (
	// ErrChanged means that an object is no longer the one that a write was planned on.
	ErrChanged = errors.New("it was changed in the meantime")
	// ErrLate is an ErrChanged for a downscale that conflicted only with a change of the status, but that cannot be
	// retried because too much time has passed since its claim.
	ErrLate = fmt.Errorf("%w, and the write was slow", ErrChanged)
	// ErrMutated means that a write was accepted but did not take effect. As an error, it keeps the write from being
	// repeated at once.
	ErrMutated = errors.New("a mutating webhook or policy changed")
)

// Patch is a JSON merge patch of a workload, or of a pod's metadata.
type Patch struct {
	Metadata PatchMetadata `json:"metadata"`
	Spec     PatchSpec     `json:"spec,omitzero"`
}

// PatchMetadata is part of a Patch. A UID or a resourceVersion is a precondition, and a nil value removes
// its annotation.
type PatchMetadata struct {
	UID             types.UID          `json:"uid,omitempty"`
	ResourceVersion string             `json:"resourceVersion,omitempty"`
	Annotations     map[string]*string `json:"annotations,omitempty"`
	Labels          map[string]string  `json:"labels,omitempty"`
}

// PatchSpec is part of a Patch.
type PatchSpec struct {
	Replicas *int `json:"replicas,omitempty"`
	// Reserved is for the adapter of a kind that can reserve ordinals, which knows how that kind writes them.
	Reserved *settings.OrdinalSet `json:"-"`
	Template struct {
		Metadata PatchMetadata `json:"metadata"`
	} `json:"template,omitzero"`
}

// CheckStored returns ErrMutated unless the stored object has the replicas and the annotations of the patch.
func (p Patch) CheckStored(replicas int, annotations map[string]string) error {
	for key, value := range p.Metadata.Annotations {
		if annotations[key] != ptr.Deref(value, "") {
			return fmt.Errorf("%w the annotation %s", ErrMutated, key)
		}
	}
	if sent := ptr.Deref(p.Spec.Replicas, replicas); sent != replicas {
		return fmt.Errorf("%w spec.replicas from %d to %d", ErrMutated, sent, replicas)
	}
	return nil
}
