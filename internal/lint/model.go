package lint

import (
	"maps"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"echelon.dev/echelon/internal/cluster"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/peer"
	"echelon.dev/echelon/internal/workload"
)

// modelLabel ties the pod of an unnumbered workload to it.
const modelLabel = "lint.echelon.dev/zone"

// namespaceModel is a namespace as it would be with one Ready pod in each zone, as input for the planners.
type namespaceModel struct {
	local *cluster.Cluster
	peers *Peers
}

// snapshot returns a group with the zones of its other clusters. Those of a cluster that was not read are stand-ins.
func (m namespaceModel) snapshot(key group.Key) *group.Snapshot {
	return m.snapshotAs(m.peers.Self, key)
}

// snapshotAs is like snapshot, for an operator with this -cluster.name.
func (m namespaceModel) snapshotAs(self string, key group.Key) *group.Snapshot {
	return (&peer.Clusters{Self: self, Local: m.local, Link: m.peers.Link}).Snapshot(key)
}

func (n *namespace) model() namespaceModel {
	index := cluster.NewCache(func(group.Key) {})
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
	return namespaceModel{&cluster.Cluster{Cache: index}, n.peers}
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
