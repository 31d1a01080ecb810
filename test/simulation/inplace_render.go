package simulation

import (
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"echelon.dev/echelon/internal/settings"
)

const (
	imagePrefix = "store:"
	mebibyte    = 1 << 20
)

func (r resources) render() corev1.ResourceRequirements {
	memory := *resource.NewQuantity(int64(r.memory)*mebibyte, resource.BinarySI)
	return corev1.ResourceRequirements{
		Requests: corev1.ResourceList{
			corev1.ResourceCPU:    *resource.NewMilliQuantity(int64(r.cpu), resource.DecimalSI),
			corev1.ResourceMemory: *resource.NewQuantity(100*mebibyte, resource.BinarySI),
		},
		Limits: corev1.ResourceList{corev1.ResourceMemory: memory},
	}
}

// render makes the sidecar an init container that always restarts.
func (t podTemplate) render(z *zone) corev1.PodTemplateSpec {
	var containers [containerCount]corev1.Container
	for i, c := range t.containers {
		containers[i] = corev1.Container{
			Name: containerNames[i], Image: imagePrefix + c.image.String(), Resources: c.render(),
		}
	}
	containers[sidecar].RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
	if z.probed {
		containers[appContainer].ReadinessProbe = probed[0].ReadinessProbe
	}
	if z.updates.memoryRestarts {
		containers[appContainer].ResizePolicy = []corev1.ContainerResizePolicy{
			{ResourceName: corev1.ResourceMemory, RestartPolicy: corev1.RestartContainer},
		}
	}
	return corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{"checksum": strconv.Itoa(t.checksum)}},
		Spec:       corev1.PodSpec{Containers: containers[:sidecar], InitContainers: containers[sidecar:]},
	}
}

// renderContent adds the containers and their statuses to a pod.
func (pod *pod) renderContent(object *corev1.Pod, skew time.Duration) {
	z := pod.slot.zone
	spec := pod.spec.render(z).Spec
	object.Spec.Containers, object.Spec.InitContainers = spec.Containers, spec.InitContainers
	if pod.record != "" {
		metav1.SetMetaDataAnnotation(&object.ObjectMeta, settings.KeyUpdate, shiftTimes(pod.record, -skew))
	}
	if pod.phase == pending {
		return
	}
	object.Status.ContainerStatuses = []corev1.ContainerStatus{pod.renderStatus(appContainer, skew)}
	object.Status.InitContainerStatuses = []corev1.ContainerStatus{pod.renderStatus(sidecar, skew)}
	condition := corev1.PodCondition{
		Type: corev1.PodResizePending, Status: corev1.ConditionTrue, Reason: string(pod.obstacle.reason),
		LastTransitionTime: seenBy(skew, pod.obstacle.since),
	}
	if !z.updates.noGenerations {
		object.Generation, object.Status.ObservedGeneration = pod.generation, pod.observed
		condition.ObservedGeneration = pod.obstacle.generation
	}
	if pod.obstacle.reason == inProgress {
		condition.Type, condition.Reason = corev1.PodResizeInProgress, ""
	}
	if pod.obstacle.reason != "" {
		object.Status.Conditions = append(object.Status.Conditions, condition)
	}
}

func (pod *pod) renderStatus(i int, skew time.Duration) corev1.ContainerStatus {
	c := pod.statuses[i]
	status := corev1.ContainerStatus{
		Name: containerNames[i], Ready: pod.ready, RestartCount: small(c.restarts), Resources: new(c.render()),
		ContainerID: "containerd://" + containerNames[i] + strconv.Itoa(c.restarts),
		// The runtime has a name of its own for the image.
		Image: "docker.io/library/" + imagePrefix + c.image.String(),
	}
	if c.restarts > 0 {
		status.LastTerminationState.Terminated = &corev1.ContainerStateTerminated{FinishedAt: seenBy(skew, c.started)}
	}
	switch {
	case c.stopped:
		status.State.Waiting = &corev1.ContainerStateWaiting{Reason: "ContainerCreating"}
	case i == appContainer && pod.phase == crashLooping:
		status.State.Waiting = &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}
	default:
		status.State.Running = &corev1.ContainerStateRunning{StartedAt: seenBy(skew, c.started)}
	}
	return status
}

// parseRevision is the inverse of revision.String.
func parseRevision(name string) revision {
	n, err := strconv.Atoi(strings.TrimPrefix(name, "rev"))
	must(err)
	return revision(n)
}
