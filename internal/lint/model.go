package lint

import (
	"maps"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"echelon.dev/echelon/internal/cluster"
	"echelon.dev/echelon/internal/workload"
)

// modelLabel ties the pod of an unnumbered workload to it.
const modelLabel = "lint.echelon.dev/zone"

// model returns the namespace as it would be with one Ready pod in each zone, as input for the planners.
func (n *namespace) model() *cluster.Index {
	index := cluster.NewIndex()
	for _, stored := range n.rolloutGroups {
		// No check is run here, and a mistake in the spec must not hide those elsewhere.
		g, rules := *stored.object, *stored.object.Rules
		g.Rules, rules.CaughtUp, rules.Err = &rules, nil, nil
		index.PutRolloutGroup(&g)
	}
	for name, s := range n.sets {
		w := *s.object.Stored()
		w.UID = types.UID(name)
		w.Replicas, w.StatusReplicas, w.MinReady = 1, 1, 0
		w.CurrentRevision, w.UpdateRevision = "", ""
		if w.PodSelector != nil {
			w.PodSelector = labels.SelectorFromValidatedSet(labels.Set{modelLabel: name})
		}
		index.PutWorkload(&w)
		index.PutPod(modelPod(&w, s.object.raw.Spec.Template.Labels))
	}
	return index
}

func modelPod(w *workload.Workload, template map[string]string) *workload.Pod {
	object := metav1.ObjectMeta{Namespace: w.Namespace, Name: w.PodName(w.At(0)), UID: w.UID, Labels: template}
	if w.Unnumbered {
		object.Name, object.Labels = w.Name, w.Labels.Map() // A custom resource may have no pod template.
		if template != nil {
			object.Labels = maps.Clone(template)
		}
		object.Labels[modelLabel] = w.Name
	} else {
		owner := &metav1.ObjectMeta{Name: w.ObjectName(), UID: w.UID}
		object.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(owner, w.Kind())}
	}
	pod := workload.PodOf(&corev1.Pod{ObjectMeta: object, Status: corev1.PodStatus{Phase: corev1.PodRunning}})
	pod.Ready = true
	return pod
}
