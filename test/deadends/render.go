package deadends

import (
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/workload"
)

// snapshot returns the group as a live list shows it, with the stored ledger.
func (w *world) snapshot() *group.Snapshot {
	snap := &group.Snapshot{
		Key: group.KeyOf(&w.sets[0].Workload), Zones: make([]*group.Zone, len(w.sets)), Budgets: w.budgets,
		Ledger: w.operator.ledger, Durable: true, Arrived: w.now, Liveness: group.Liveness{Leased: true, Dead: w.deadNodes},
	}
	for i, set := range w.sets {
		snap.Zones[i] = set.render()
	}
	snap.RolloutGroup = w.group
	if w.hasTopology() {
		snap.NodeZones = map[string]string{}
		for _, p := range w.podsWhere(func(p *pod) bool { return p.state != neverStarted }) {
			snap.NodeZones[p.node()] = w.topologyZone(p.set.index, p.ordinal)
		}
	}
	return snap
}

func (set *statefulSet) render() *group.Zone {
	if set.view == nil {
		pods := make([]*workload.Pod, 0, maxPods)
		for ordinal := range maxPods {
			if p := set.pod(ordinal); p != nil {
				pods = append(pods, p.render())
			}
		}
		set.StatusReplicas = len(pods)
		set.view = group.NewZone(new(set.Workload), pods)
	}
	return set.view
}

// render passes the pod through the operator's own reading of a pod's status.
func (p *pod) render() *workload.Pod {
	if p.view != nil {
		return p.view
	}
	object := corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: p.set.Namespace, Name: p.name(), UID: p.uid, CreationTimestamp: metav1.NewTime(p.created),
			Labels: map[string]string{"app": "db", appsv1.StatefulSetRevisionLabel: p.revision},
			OwnerReferences: []metav1.OwnerReference{
				{APIVersion: "apps/v1", Kind: "StatefulSet", Name: p.set.Name, UID: p.set.UID, Controller: new(true)},
			},
		},
		Spec:   corev1.PodSpec{Containers: containers},
		Status: corev1.PodStatus{Phase: corev1.PodPending},
	}
	if p.terminating() {
		object.DeletionTimestamp = new(metav1.NewTime(p.deleted.Add(30 * time.Second)))
	}
	if p.state != neverStarted {
		object.Spec.NodeName, object.Status = p.node(), p.status()
	}
	p.view = workload.PodOf(&object)
	return p.view
}

var (
	containers = []corev1.Container{{Name: "main"}}
	running    = []corev1.ContainerStatus{
		{Name: "main", State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}},
	}
	crashLooping = []corev1.ContainerStatus{{Name: "main", RestartCount: 5,
		State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}}}}
)

func (p *pod) status() corev1.PodStatus {
	is := func(holds bool) corev1.ConditionStatus {
		if holds {
			return corev1.ConditionTrue
		}
		return corev1.ConditionFalse
	}
	status := corev1.PodStatus{
		Phase: corev1.PodRunning, StartTime: new(metav1.NewTime(p.created)), ContainerStatuses: running,
		Conditions: []corev1.PodCondition{
			{Type: corev1.PodReady, Status: is(p.ready()), LastTransitionTime: metav1.NewTime(p.transition)},
			{Type: corev1.ContainersReady, Status: is(p.ready() || p.state == lost)},
		},
	}
	if p.state == crashing {
		status.ContainerStatuses = crashLooping
	}
	return status
}
