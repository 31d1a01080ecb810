package ledger

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

// InPlace says how a zone's pods get its newest revision. It is stored so that the planner, the plugin and the status
// page agree, and none of them has to read ControllerRevisions.
type InPlace struct {
	// Revision and Allowed are what the rest is about.
	Revision string           `json:"revision"`
	Allowed  settings.InPlace `json:"allowed"`
	// Ways is keyed by the revision that a pod has now.
	Ways map[string]Way `json:"ways,omitempty"`
	// Refused holds why each pod on which the change was tried did not take it.
	Refused map[types.UID]string `json:"refused,omitempty"`
}

// Way is how a pod gets from one revision to another.
type Way struct {
	// Replace is why the pod has to be replaced, to follow "because". It is empty if the pod can change in place.
	Replace string `json:"replace,omitempty"`
	// Forbidden means that the cause is a missing permission, which may yet be granted.
	Forbidden bool `json:"forbidden,omitempty"`
	// Disrupts means that the change in place takes the pod down.
	Disrupts bool `json:"disrupts,omitempty"`
}

// For returns the section if it is about the workload as that is now, and otherwise an empty one that is.
func (p InPlace) For(w *workload.Workload) InPlace {
	if p.Revision == w.UpdateRevision && p.Allowed == w.InPlace {
		return p
	}
	return InPlace{Revision: w.UpdateRevision, Allowed: w.InPlace}
}

// WithWay returns a copy that has the way from one more revision.
func (p InPlace) WithWay(from string, way Way) InPlace {
	p.Ways = edited(p.Ways, func(ways map[string]Way) { ways[from] = way })
	return p
}

// WithRefusal returns a copy that has one more refusal, and none of a pod that is gone.
func (p InPlace) WithRefusal(pod *workload.Pod, cause string, existing workload.Pods) InPlace {
	p.Refused = edited(p.Refused, func(refused map[types.UID]string) {
		maps.DeleteFunc(refused, func(uid types.UID, _ string) bool {
			return !slices.ContainsFunc(existing, func(other *workload.Pod) bool { return other.UID == uid })
		})
		refused[pod.UID] = cause
	})
	return p
}
