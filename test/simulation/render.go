package simulation

import (
	"maps"
	"strconv"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

// seenBy is a time of the cluster as a replica with that skew reads it, in the whole seconds that the API keeps.
func seenBy(skew time.Duration, t time.Time) metav1.Time {
	return metav1.NewTime(t.Add(-skew).Truncate(time.Second))
}

// render returns an object that callers must not change.
func (s *set) render(skew time.Duration) *appsv1.StatefulSet {
	if s.rendered != nil && skew == 0 {
		return s.rendered
	}
	z := s.zone
	annotations := s.annotations
	if s.marker != "" || s.paused || s.force != nil || !s.lastDownscale.IsZero() || !s.promoted.IsZero() ||
		s.desired != "" || s.desiredReserved != "" || s.templateSize > 0 || len(s.forget.Pods) > 0 {
		annotations = maps.Clone(annotations)
	}
	annotations.set(settings.KeyDesired, s.desired, s.desired != "")
	annotations.set(settings.KeyDesiredReserved, s.desiredReserved, s.desiredReserved != "")
	if s.volumeSize > 0 {
		annotations[settings.KeyVolumeSize] = claimTemplate + "=" + s.volumeSize.String()
	}
	annotations.set(settings.KeyGrowVolumes, "true", z.growsTemplate)
	if forget := s.forget; len(forget.Pods) > 0 {
		forget.At = forget.At.Add(-skew)
		annotations[settings.KeyForget] = forget.String()
	}
	if s.marker != "" {
		annotations[settings.KeyMarker] = s.marker
	}
	if s.paused {
		annotations[settings.KeyPaused] = "true"
	}
	if s.force != nil {
		annotations[settings.KeyForce] = strconv.Itoa(*s.force)
	}
	if !s.lastDownscale.IsZero() {
		annotations[settings.KeyLastDownscale] = display.Time(seenBy(skew, s.lastDownscale).Time)
	}
	if !s.promoted.IsZero() {
		annotations[settings.KeyPromote] = settings.Promote{By: "person", At: s.promoted.Add(-skew)}.String()
	}
	sts := &appsv1.StatefulSet{
		TypeMeta: z.kind.typeMeta(),
		ObjectMeta: metav1.ObjectMeta{
			Namespace: namespace, Name: z.name, UID: s.uid, ResourceVersion: strconv.Itoa(s.version),
			Generation: s.generation, Labels: s.labels, Annotations: annotations, CreationTimestamp: seenBy(skew, s.created),
		},
		Spec: appsv1.StatefulSetSpec{
			Replicas:        new(small(s.replicas)),
			ServiceName:     "store",
			Selector:        &metav1.LabelSelector{MatchLabels: z.selector},
			UpdateStrategy:  appsv1.StatefulSetUpdateStrategy{Type: appsv1.OnDeleteStatefulSetStrategyType},
			MinReadySeconds: int32(z.minReady.Seconds()),
		},
		Status: appsv1.StatefulSetStatus{
			ObservedGeneration: s.status.observed,
			Replicas:           small(s.status.replicas),
			ReadyReplicas:      small(s.status.ready),
			CurrentRevision:    s.status.current.String(),
			UpdateRevision:     s.status.update.String(),
		},
	}
	if s.templateSize > 0 {
		sts.Spec.VolumeClaimTemplates = []corev1.PersistentVolumeClaim{claimOf(claimTemplate, s.templateSize)}
	}
	if z.ordered {
		sts.Spec.PodManagementPolicy = appsv1.OrderedReadyPodManagement
	}
	if s.deleting {
		sts.DeletionTimestamp = &sts.CreationTimestamp
	}
	if s.contested {
		sts.ManagedFields = scaledByPerson
	}
	if skew == 0 {
		s.rendered = sts
	}
	return sts
}

var scaledByPerson = []metav1.ManagedFieldsEntry{
	{Manager: "kubectl", FieldsV1: metav1.NewFieldsV1(`{"f:spec":{"f:replicas":{}}}`)},
}

func small(n int) int32 { return int32(n) } //nolint:gosec // a count of the model's pods

func (s *set) trim(skew time.Duration) *workload.Workload {
	if skew != 0 {
		return s.convert(skew)
	}
	if s.trimmed == nil {
		s.trimmed = s.convert(0)
	}
	return s.trimmed
}

// metadata has labels only for an orphan, since a list of metadata needs no others.
func (pod *pod) metadata() metav1.ObjectMeta {
	meta := metav1.ObjectMeta{
		Namespace: namespace, Name: pod.name(), UID: pod.uid, ResourceVersion: strconv.Itoa(pod.version),
	}
	if pod.owner == "" {
		meta.Labels = pod.labels()
	} else {
		meta.OwnerReferences = []metav1.OwnerReference{pod.controller()}
	}
	if pod.terminating {
		meta.DeletionTimestamp = new(metav1.NewTime(pod.deleted.Add(30 * time.Second)))
	}
	return meta
}

func (pod *pod) controller() metav1.OwnerReference {
	z := pod.slot.zone
	ref := metav1.OwnerReference{
		APIVersion: z.kind.typeMeta().APIVersion, Kind: "StatefulSet", Name: z.name, UID: pod.owner, Controller: new(true),
	}
	if !z.numbered() {
		ref.Kind, ref.Name, ref.UID = "ReplicaSet", z.name+"-"+pod.revision.String(), pod.owner+"-replicaset"
	}
	return ref
}

func (pod *pod) labels() map[string]string {
	labels := map[string]string{"name": pod.slot.zone.name}
	if pod.slot.zone.numbered() {
		labels[appsv1.StatefulSetRevisionLabel] = pod.revision.String()
	}
	if pod.slot.zone.inBudget {
		labels["app"] = "store"
	}
	if pod.slot.ordinal == 0 {
		labels["role"] = "leader"
	}
	return labels
}

var probed = []corev1.Container{
	{ReadinessProbe: &corev1.Probe{
		ProbeHandler: corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt32(80)}},
	}},
}

func (pod *pod) render(skew time.Duration) *corev1.Pod {
	object := &corev1.Pod{ObjectMeta: pod.metadata()}
	object.CreationTimestamp, object.Labels = seenBy(skew, pod.created), pod.labels()
	if pod.node != nil {
		object.Spec.NodeName = pod.node.name
	}
	if pod.slot.zone.probed {
		object.Spec.Containers = probed
	}
	if !pod.readyTime.IsZero() {
		object.Annotations = map[string]string{settings.KeyReadyTime: display.Time(seenBy(skew, pod.readyTime).Time)}
	}
	condition := corev1.PodCondition{
		Type: corev1.PodReady, Status: corev1.ConditionFalse, LastTransitionTime: seenBy(skew, pod.transition),
	}
	if pod.ready {
		condition.Status = corev1.ConditionTrue
	}
	object.Status = corev1.PodStatus{
		Phase: corev1.PodRunning, PodIP: pod.address(), Conditions: []corev1.PodCondition{condition},
	}
	if pod.phase != pending {
		object.Status.StartTime = new(seenBy(skew, pod.created))
	}
	switch pod.phase {
	case pending:
		object.Status.Phase = corev1.PodPending
	case crashLooping:
		object.Status.ContainerStatuses = []corev1.ContainerStatus{{RestartCount: 1,
			State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}}}}
	}
	if pod.generation > 0 {
		pod.renderContent(object, skew)
	}
	return object
}

// trim returns a copy of its own each time, since a cache takes over what it is given.
func (pod *pod) trim(skew time.Duration) *workload.Pod {
	if skew != 0 {
		return workload.PodOf(pod.render(skew))
	}
	if pod.trimmed == nil {
		pod.trimmed = workload.PodOf(pod.render(0))
	}
	return new(*pod.trimmed)
}

// shiftTimes moves every timestamp in a JSON text.
func shiftTimes(text string, by time.Duration) string {
	if by == 0 {
		return text
	}
	parts := strings.Split(text, `"`)
	for i, part := range parts {
		if len(part) >= len("2000-01-01T00:00:00Z") && part[10] == 'T' {
			if t, err := time.Parse(time.RFC3339Nano, part); err == nil {
				parts[i] = t.Add(by).Format(time.RFC3339Nano)
			}
		}
	}
	return strings.Join(parts, `"`)
}
