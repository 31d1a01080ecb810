package simulation

import (
	"maps"
	"strconv"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"echelon.dev/echelon/internal/group"
)

// seenBy is a time of the cluster as a replica with a skew takes it, in the whole seconds that the API keeps.
func seenBy(skew time.Duration, t time.Time) metav1.Time {
	return metav1.NewTime(t.Add(-skew).Truncate(time.Second))
}

// render returns an object that callers must not change.
func (s *set) render(skew time.Duration) *appsv1.StatefulSet {
	if s.rendered != nil && s.renderedFor(skew) {
		return s.rendered
	}
	z := s.zone
	annotations := z.annotations
	if s.paused || s.force != nil || !s.lastDownscale.IsZero() || !s.promoted.IsZero() {
		annotations = maps.Clone(annotations)
	}
	if s.paused {
		annotations[group.KeyPaused] = "true"
	}
	if s.force != nil {
		annotations[group.KeyForce] = strconv.Itoa(*s.force)
	}
	if !s.lastDownscale.IsZero() {
		annotations[group.KeyLastDownscale] = group.Stamp(seenBy(skew, s.lastDownscale).Time)
	}
	if !s.promoted.IsZero() {
		annotations[group.KeyPromote] = group.Promote{By: "person", At: s.promoted.Add(-skew)}.String()
	}
	sts := &appsv1.StatefulSet{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: z.name, UID: types.UID(z.name), ResourceVersion: strconv.Itoa(s.version),
			Generation: s.generation, Labels: z.labels, Annotations: annotations},
		Spec: appsv1.StatefulSetSpec{Replicas: new(small(s.replicas)), ServiceName: "store", Selector: &metav1.LabelSelector{MatchLabels: z.selector},
			UpdateStrategy: appsv1.StatefulSetUpdateStrategy{Type: appsv1.OnDeleteStatefulSetStrategyType}, MinReadySeconds: int32(z.minReady.Seconds())},
		Status: appsv1.StatefulSetStatus{ObservedGeneration: s.status.observed, Replicas: small(s.status.replicas), ReadyReplicas: small(s.status.ready),
			CurrentRevision: s.status.current.String(), UpdateRevision: s.status.update.String()},
	}
	if s.contested {
		sts.ManagedFields = scaledByPerson
	}
	if s.renderedFor(skew) {
		s.rendered = sts
	}
	return sts
}

// renderedFor reports whether a replica sees the version as the cluster does, so that one rendering serves.
func (s *set) renderedFor(skew time.Duration) bool {
	return skew == 0 || (s.lastDownscale.IsZero() && s.promoted.IsZero())
}

var scaledByPerson = []metav1.ManagedFieldsEntry{{Manager: "kubectl", FieldsV1: metav1.NewFieldsV1(`{"f:spec":{"f:replicas":{}}}`)}}

func small(n int) int32 { return int32(n) } //nolint:gosec // a count of the model's pods

func (s *set) trim(skew time.Duration) *group.Set {
	if !s.renderedFor(skew) {
		return group.SetOf(s.render(skew))
	}
	if s.trimmed == nil {
		s.trimmed = group.SetOf(s.render(0))
	}
	return s.trimmed
}

func (p *pod) metadata() metav1.ObjectMeta {
	z := p.slot.zone
	return metav1.ObjectMeta{Namespace: namespace, Name: p.slot.name, UID: p.uid, ResourceVersion: strconv.Itoa(p.version),
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "StatefulSet", Name: z.name, UID: types.UID(z.name), Controller: new(true)}}}
}

func (p *pod) render(skew time.Duration) *corev1.Pod {
	object := &corev1.Pod{ObjectMeta: p.metadata()}
	object.CreationTimestamp = seenBy(skew, p.created)
	object.Labels = map[string]string{appsv1.StatefulSetRevisionLabel: p.revision.String()}
	if !p.slot.zone.bad {
		object.Labels["app"] = "store"
	}
	if p.slot.ordinal == 0 {
		object.Labels["role"] = "leader"
	}
	if !p.readyTime.IsZero() {
		object.Annotations = map[string]string{group.KeyReadyTime: group.Stamp(seenBy(skew, p.readyTime).Time)}
	}
	if p.terminating {
		object.DeletionTimestamp = &object.CreationTimestamp
	}
	condition := corev1.PodCondition{Type: corev1.PodReady, Status: corev1.ConditionFalse, LastTransitionTime: seenBy(skew, p.transition)}
	if p.ready {
		condition.Status = corev1.ConditionTrue
	}
	object.Status = corev1.PodStatus{Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{condition}}
	switch p.phase {
	case pending:
		object.Status.Phase = corev1.PodPending
	case crashLooping:
		object.Status.ContainerStatuses = []corev1.ContainerStatus{{RestartCount: 1,
			State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}}}}
	}
	return object
}

// trim returns a copy of its own each time, since a cache takes over what it is given.
func (p *pod) trim(skew time.Duration) *group.Pod {
	if skew != 0 {
		return group.PodOf(p.render(skew))
	}
	if p.trimmed == nil {
		p.trimmed = group.PodOf(p.render(0))
	}
	return new(*p.trimmed)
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
