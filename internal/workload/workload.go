// Package workload hides what kind of object a zone is. It knows which pods a workload asks for, which of them a
// change removes, what their names and addresses are, and which are outdated. No other package does arithmetic on
// ordinals or parses the name of a pod.
//
// Values that come from a cache are shared between goroutines and never changed.
package workload

import (
	"reflect"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"echelon.dev/echelon/internal/settings"
)

// Workload is an object that runs pods, trimmed to the fields that Echelon uses.
type Workload struct {
	Namespace, Name string
	UID             types.UID
	ResourceVersion string
	Generation      int64
	Labels          Labels
	// annotations holds those that are settings, or look like one.
	annotations Labels
	Created     time.Time
	Deleting    bool
	Marker      Marker

	kind schema.GroupVersionKind
	// Unnumbered means that the pods have no stable names. The workload's own controller chooses which of them a
	// downscale removes, and replaces them after a change. PodSelector selects them, unless it is nil.
	Unnumbered  bool
	PodSelector labels.Selector
	// CountErr is why the replicas are unknown. Replicas then means nothing.
	CountErr error

	Selector Labels // the selector's matchLabels
	Service  string
	Ordinals
	// CanReserve means that the kind has spec.reserveOrdinals.
	CanReserve bool
	// numbering is the ordinals in the spec of a workload that counts as unnumbered only because it rolls by itself.
	numbering *Ordinals
	OnDelete  bool
	// rollsFrom is the lowest position that Kubernetes updates by itself under RollingUpdate.
	rollsFrom int
	// Ordered means that Kubernetes removes no pod while one with a lower ordinal is down, as under OrderedReady.
	Ordered bool
	// ClaimTemplates names the volumeClaimTemplates. OtherStorage means that the pods also mount a host's directory
	// or a claim that no template makes.
	ClaimTemplates []string
	OtherStorage   bool
	MinReady       time.Duration
	// TemplateSizes holds the size of each of the ClaimTemplates.
	TemplateSizes settings.VolumeSizes
	// ScaledBy is the field manager that set spec.replicas last.
	ScaledBy string

	StatusCurrent                   bool // the status describes this generation
	StatusReplicas                  int
	CurrentRevision, UpdateRevision string

	settings.Settings

	// ClaimedBy names the groups that the workload would be in, if there is more than one. That is a mistake.
	ClaimedBy []string
	// stored is the workload without what a RolloutGroup adds to it, or nil if nothing is added.
	stored *Workload
}

// FieldManager is the name under which Echelon writes.
const FieldManager = "echelon"

// SameSpec reports whether two versions of a StatefulSet agree in everything that a plan is made
// from, apart from their status.
func (w *Workload) SameSpec(other *Workload) bool {
	a, b := w.Settings, other.Settings
	a.LastDownscale, a.Promote, a.Forget = b.LastDownscale, b.Promote, b.Forget
	return w.UID == other.UID && w.Generation == other.Generation && w.Deleting == other.Deleting &&
		slices.Equal(w.Labels, other.Labels) && reflect.DeepEqual(a, b)
}

// Outdated reports whether the pod runs another revision than the workload's template. So does a pod in the middle of
// an update in place, whatever its label says.
func (w *Workload) Outdated(pod *Pod) bool {
	return w.UpdateRevision != "" && (pod.Revision != w.UpdateRevision || pod.Update != nil)
}

// IsUpdating reports whether the pod is in the middle of an update in place to the workload's template.
func (w *Workload) IsUpdating(pod *Pod) bool {
	return pod.Update != nil && pod.Update.Revision == w.UpdateRevision
}

// HasNewRevision reports whether the pod's spec has the newest template, or has been sent a step towards it.
func (w *Workload) HasNewRevision(pod *Pod) bool {
	return !w.Outdated(pod) || (w.IsUpdating(pod) && pod.Update.Sent)
}

// KubernetesRolls reports whether the StatefulSet controller will restart the pod by itself.
func (w *Workload) KubernetesRolls(pod *Pod) bool {
	return !w.OnDelete && w.Outdated(pod) && w.Position(pod.Ordinal) >= w.rollsFrom
}

// HasDesiredCount reports whether the workload has the annotation desired-replicas, and has reached that count.
func (w *Workload) HasDesiredCount() bool { return w.Desired != nil && *w.Desired == w.Replicas }

// Follows reports whether the workload may take its count from another, as its leader zone or its reference.
func (w *Workload) Follows(other *Workload) bool {
	return w != other && ((w.Leader != "" && other.IsNamed(w.Leader)) || w.Mirror.Canonical() == other.AsReference())
}

// Numbering returns the ordinals as the workload's spec has them. The webhooks judge a write by these.
func (w *Workload) Numbering() Ordinals { return ptr.Deref(w.numbering, w.Ordinals) }

// MayAdvanceRevision reports whether the workload still needs and allows the advance of its current revision that was
// planned on an earlier version of it.
func (w *Workload) MayAdvanceRevision(planned *Workload) bool {
	return w.SameSpec(planned.Stored()) && w.UpdateRevision == planned.UpdateRevision &&
		w.CurrentRevision != w.UpdateRevision
}
