package workload

import (
	"cmp"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"echelon.dev/echelon/internal/settings"
)

// Defaults is what a RolloutGroup adds to each of its workloads.
type Defaults struct {
	// Labels includes rollout-group.
	Labels, Annotations map[string]string
	settings.GroupBudget
}

// FromMetadata returns a workload of which only the name, the labels and the settings are known.
func FromMetadata(namespace string, meta *metav1.ObjectMeta) *Workload {
	w := fromMetadata(meta)
	w.Namespace, w.Settings = namespace, settings.Parse(meta.Labels, meta.Annotations)
	return w
}

// Stored returns the workload as the API server has it, without any Defaults.
func (w *Workload) Stored() *Workload { return cmp.Or(w.stored, w) }

// With returns the workload as if it carried the defaults. Its own labels and annotations win, unless they are empty.
func (w *Workload) With(defaults Defaults) *Workload {
	stored := w.Stored()
	next := *stored
	next.stored = stored
	labels := overlay(defaults.Labels, stored.Labels)
	next.Labels = LabelsOf(labels)
	next.parseSettings(defaults.GroupBudget, labels, overlay(defaults.Annotations, stored.annotations))
	return &next
}

func overlay(defaults map[string]string, own Labels) map[string]string {
	merged := own.Map()
	for key, value := range defaults {
		if strings.TrimSpace(merged[key]) == "" {
			merged[key] = value
		}
	}
	return merged
}

func (w *Workload) parseSettings(budget settings.GroupBudget, labels, annotations map[string]string) {
	if w.Unnumbered {
		w.Settings = settings.ParseUnnumbered(settings.Unnumbered{
			Kind: w.kind.Kind, PodsKnown: w.PodsKnown() || w.CountErr != nil, LacksOnDelete: w.numbering != nil,
		}, labels, annotations)
	} else {
		w.Settings = settings.ParseUnder(budget, labels, annotations)
	}
	if !w.CanReserve {
		w.RejectDesiredReserved()
	}
	w.CheckVolumeSizes(w.TemplateSizes)
	if w.Resource() != StatefulSets {
		w.RejectGrowVolumes(w.kind.GroupKind().String())
	}
	if w.Service == "" {
		w.RequireService()
	}
	// An object that asks nothing of Echelon has no problem to report.
	if w.CountErr != nil && (w.Group != "" || w.Configured()) {
		w.Problems = append(w.Problems, settings.Problem{
			Key: "replicas", Blocks: settings.BlocksScaling | settings.BlocksDownscale,
			Message: "the replicas of " + w.Name + " are unknown: " + w.CountErr.Error(),
		})
	}
}
