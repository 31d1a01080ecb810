package grouptest

import (
	"fmt"
	"hash/crc32"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"echelon.dev/echelon/internal/settings"
)

// PodState is one way in which a pod differs from a healthy one.
type PodState func(*corev1.Pod)

// UID is that of the first pod with a name. Like real ones, these differ from their first digits on.
func UID(pod string) types.UID {
	return types.UID(fmt.Sprintf("%08x-%s", crc32.ChecksumIEEE([]byte(pod)), pod))
}

func healthyPod(set *appsv1.StatefulSet, name string) *corev1.Pod {
	created := metav1.NewTime(Ago(24 * time.Hour))
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: set.Namespace, Name: name, UID: UID(name), CreationTimestamp: created,
			Labels: map[string]string{"app": set.Labels["app"], appsv1.StatefulSetRevisionLabel: Old},
			OwnerReferences: []metav1.OwnerReference{
				*metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("StatefulSet")),
			}},
		Status: corev1.PodStatus{
			Phase:      corev1.PodRunning,
			StartTime:  &created,
			Conditions: readiness(corev1.ConditionTrue, created.Add(time.Minute)),
			ContainerStatuses: []corev1.ContainerStatus{
				{State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}},
			},
		},
	}
}

func readiness(status corev1.ConditionStatus, since time.Time) []corev1.PodCondition {
	return []corev1.PodCondition{{Type: corev1.PodReady, Status: status, LastTransitionTime: metav1.NewTime(since)}}
}

// NotReady is a running pod that has been failing its probe for ten minutes.
func NotReady(pod *corev1.Pod) {
	pod.Status.Conditions = readiness(corev1.ConditionFalse, Ago(10*time.Minute))
}

// Starting is a new pod that runs and has yet to pass its probe.
func Starting(pod *corev1.Pod) {
	Aged(10 * time.Second)(pod)
	pod.Status.Conditions = readiness(corev1.ConditionFalse, pod.CreationTimestamp.Time)
}

// Pending is a pod that no node has taken.
func Pending(pod *corev1.Pod) { pod.Status = corev1.PodStatus{Phase: corev1.PodPending} }

// Crashing is a pod in a crash loop.
func Crashing(pod *corev1.Pod) {
	NotReady(pod)
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{RestartCount: 5,
		State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}}}}
}

// Finished is a pod whose containers have failed for good.
func Finished(pod *corev1.Pod) {
	NotReady(pod)
	pod.Status.Phase = corev1.PodFailed
}

// Terminating is a pod that is being deleted, and keeps its Ready condition.
func Terminating(pod *corev1.Pod) { pod.DeletionTimestamp = &metav1.Time{Time: Now} }

// Orphaned is a pod whose StatefulSet was deleted with --cascade=orphan.
func Orphaned(pod *corev1.Pod) { pod.OwnerReferences = nil }

// Replaced is a later pod of the same name.
func Replaced(pod *corev1.Pod) { pod.UID = UID(string(pod.UID)) }

// Updated is a pod that was replaced by one on New.
func Updated(pod *corev1.Pod) {
	Replaced(pod)
	On(New)(pod)
}

// On puts a pod on a revision.
func On(revision string) PodState { return Labelled(appsv1.StatefulSetRevisionLabel, revision) }

// Labelled sets a label of a pod.
func Labelled(key, value string) PodState { return func(pod *corev1.Pod) { pod.Labels[key] = value } }

// Aged is a pod that was created that long ago.
func Aged(age time.Duration) PodState {
	return func(pod *corev1.Pod) {
		pod.CreationTimestamp = metav1.NewTime(Ago(age))
		pod.Status.StartTime = new(pod.CreationTimestamp)
	}
}

// ReadyFor is a pod that turned Ready that long ago.
func ReadyFor(d time.Duration) PodState {
	return func(pod *corev1.Pod) { pod.Status.Conditions = readiness(corev1.ConditionTrue, Ago(d)) }
}

// Marked sets the ready-time annotation.
func Marked(value string) PodState {
	return func(pod *corev1.Pod) { metav1.SetMetaDataAnnotation(&pod.ObjectMeta, settings.KeyReadyTime, value) }
}

// OnNode puts a pod on a node.
func OnNode(node string) PodState { return func(pod *corev1.Pod) { pod.Spec.NodeName = node } }

// Probed gives a pod a loopback address, and a container with that readiness probe.
func Probed(handler corev1.ProbeHandler) PodState {
	return func(pod *corev1.Pod) {
		pod.Status.PodIP = "127.0.0.1"
		pod.Spec.Containers = []corev1.Container{{Name: "main", ReadinessProbe: &corev1.Probe{ProbeHandler: handler}}}
	}
}

// OfAJob is a pod that a Job made.
func OfAJob(pod *corev1.Pod) {
	delete(pod.Labels, appsv1.StatefulSetRevisionLabel)
	pod.OwnerReferences = []metav1.OwnerReference{
		{APIVersion: "batch/v1", Kind: "Job", Name: "backup", Controller: new(true)},
	}
}
