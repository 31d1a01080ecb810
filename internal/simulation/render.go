package simulation

import (
	"maps"
	"strconv"
	"strings"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/cluster"
	"echelon.dev/echelon/internal/group"
)

// describe turns the scenario into a zone's labels and annotations.
func (w *world) describe(z *zone) {
	z.selector = map[string]string{"name": z.name}
	z.labels = map[string]string{group.KeyGroup: z.group}
	if !z.bad {
		z.labels["app"] = "store"
	}
	z.annotations = map[string]string{group.KeyMaxUnavailable: strconv.Itoa(w.maxUnavailable)}
	labels, annotations := z.labels, z.annotations
	if z.mirrors {
		annotations[group.KeyMirrorKind], annotations[group.KeyMirrorName] = "ReplicaTemplate", "fleet"
	}
	if z.leader != nil {
		annotations[group.KeyLeader] = z.leader.name
	}
	if w.delayOf(z) > 0 {
		annotations[group.KeyDelay], annotations[group.KeyDelayURL] = w.delay.String(), "http://pod"+delayPath
	}
	if w.prepare || z.bad {
		labels[group.KeyPrepare], annotations[group.KeyPreparePath], annotations[group.KeyPreparePort] = "true", preparePath, "80"
	}
	if w.zonePause > 0 {
		labels[group.KeyZonePause] = w.zonePause.String()
	}
	if z.bad {
		annotations[group.KeyMaxUnavailable] = "many"
	}
	z.minReady = w.minReady
}

func (w *world) delayOf(z *zone) time.Duration {
	if z.mirrors {
		return w.delay
	}
	return 0
}

// seenBy is a time of the cluster as a replica with a skew takes it, in the whole seconds that the API keeps.
func seenBy(skew time.Duration, t time.Time) metav1.Time {
	return metav1.NewTime(t.Add(-skew).Truncate(time.Second))
}

// render returns an object that callers must not change.
func (s *set) render(skew time.Duration) *appsv1.StatefulSet {
	if s.rendered != nil && skew == 0 {
		return s.rendered
	}
	z := s.zone
	annotations := z.annotations
	if s.paused || s.force != nil || !s.lastDownscale.IsZero() {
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
	sts := &appsv1.StatefulSet{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: z.name, UID: types.UID(z.name), ResourceVersion: strconv.Itoa(s.version),
			Generation: s.generation, Labels: z.labels, Annotations: annotations},
		Spec: appsv1.StatefulSetSpec{Replicas: new(small(s.replicas)), ServiceName: "store", Selector: &metav1.LabelSelector{MatchLabels: z.selector},
			UpdateStrategy: appsv1.StatefulSetUpdateStrategy{Type: appsv1.OnDeleteStatefulSetStrategyType}, MinReadySeconds: int32(z.minReady.Seconds())},
		Status: appsv1.StatefulSetStatus{ObservedGeneration: s.status.observed, Replicas: small(s.status.replicas), ReadyReplicas: small(s.status.ready),
			CurrentRevision: s.status.current.String(), UpdateRevision: s.status.update.String()},
	}
	if skew == 0 {
		s.rendered = sts
	}
	return sts
}

func small(n int) int32 { return int32(n) } //nolint:gosec // a count of the model's pods

func (s *set) trim(skew time.Duration) *group.Set {
	if skew != 0 {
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

type budgetID struct {
	mode      budgetMode
	allowance int
}

// budgets are parsed once for all histories.
var budgets = sync.OnceValue(func() map[budgetID]*cluster.StoredBudget {
	all := map[budgetID]*cluster.StoredBudget{}
	for mode, pattern := range map[budgetMode]string{byZone: "", byPartition: `zone-[a-z]-(\d+)`} {
		for _, allowance := range []int{1, 2} {
			b, err := budget.Parse("store", &budget.Spec{Selector: &budget.Selector{MatchLabels: map[string]string{"app": "store"}},
				MaxUnavailable: &allowance, PodNamePartitionRegex: pattern})
			if err != nil {
				panic(err)
			}
			all[budgetID{mode, allowance}] = &cluster.StoredBudget{Namespace: namespace, Name: b.Name, UID: "budget", Generation: 1, Selector: b.Selector, Budget: b}
		}
	}
	return all
})

// storedBudget is nil if the scenario has none.
func (w *world) storedBudget() *cluster.StoredBudget {
	return budgets()[budgetID{w.budget, w.allowance}]
}
