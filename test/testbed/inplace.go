package testbed

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// AnnotationInPlace keeps the simulated kubelet from applying changes to the spec of a pod that has it. It reports the
// values Deferred and Infeasible as the reason of a pending resize. With any other value it reports nothing.
const AnnotationInPlace = "testbed/in-place"

// runtimePrefix makes the runtime's name for an image differ from that in the spec, as it often does.
const runtimePrefix = "runtime/"

func containerID(pod *corev1.Pod, container string, restarts int32) string {
	return fmt.Sprintf("testbed://%s-%s-%d", pod.UID, container, restarts)
}

// afterChangesInPlace returns a running pod with the status that it has once the kubelet has acted on its spec. It
// returns nil if that changes nothing. Containers restart so quickly that the Ready condition does not show it.
func afterChangesInPlace(pod *corev1.Pod) *corev1.Pod {
	next, held := pod.DeepCopy(), pod.Annotations[AnnotationInPlace]
	pending := false
	for i := range next.Status.ContainerStatuses {
		status, c := &next.Status.ContainerStatuses[i], pod.Spec.Containers[i]
		resized := status.Resources != nil && !equality.Semantic.DeepEqual(*status.Resources, c.Resources)
		newImage := status.Image != "" && strings.TrimPrefix(status.Image, runtimePrefix) != c.Image
		if held != "" {
			pending = pending || resized
			continue
		}
		if resized {
			status.Resources = &c.Resources
		}
		restartsForResize := slices.ContainsFunc(c.ResizePolicy, func(p corev1.ContainerResizePolicy) bool {
			return p.RestartPolicy == corev1.RestartContainer
		})
		if newImage || (resized && restartsForResize) {
			restartContainer(next, status, c.Image)
		}
	}
	isPending := func(c corev1.PodCondition) bool { return c.Type == corev1.PodResizePending }
	if !pending {
		next.Status.Conditions = slices.DeleteFunc(next.Status.Conditions, isPending)
	} else if reported := held == corev1.PodReasonDeferred || held == corev1.PodReasonInfeasible; reported &&
		!slices.ContainsFunc(next.Status.Conditions, isPending) {
		next.Status.Conditions = append(next.Status.Conditions, corev1.PodCondition{
			Type: corev1.PodResizePending, Status: corev1.ConditionTrue, Reason: held,
			Message: "the node has too little memory", LastTransitionTime: metav1.Now(),
		})
	}
	if equality.Semantic.DeepEqual(pod.Status, next.Status) {
		return nil
	}
	return next
}

func restartContainer(pod *corev1.Pod, status *corev1.ContainerStatus, image string) {
	status.RestartCount++
	status.Image, status.ContainerID = runtimePrefix+image, containerID(pod, status.Name, status.RestartCount)
	status.State = corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.Now()}}
	if image == ImageCrashing {
		status.Ready = false
		status.State = corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}}
		pod.Status.Conditions = []corev1.PodCondition{
			{Type: corev1.PodReady, Status: corev1.ConditionFalse, LastTransitionTime: metav1.Now()},
		}
	}
}
