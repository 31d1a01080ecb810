package workload

import (
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
)

// Values holds the fields of a container that can change while its pod runs. The keys are FieldImage, and those that
// ResourceField returns. Equal quantities have equal text.
type Values map[string]string

// FieldImage is the key of a container's image.
const FieldImage = "image"

// The two lists of a container's resources.
const (
	Requests = "requests"
	Limits   = "limits"
)

// Resizable lists the resources that Kubernetes can change in a running pod.
var Resizable = []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory}

// ResourceField returns the key of a request or a limit, such as limits.memory.
func ResourceField(list string, name corev1.ResourceName) string { return list + "." + string(name) }

// ValuesOf returns the values in a container's spec.
func ValuesOf(c *corev1.Container) Values {
	values := resourceValues(c.Resources)
	values[FieldImage] = c.Image
	return values
}

func resourceValues(resources corev1.ResourceRequirements) Values {
	values := Values{}
	for list, amounts := range map[string]corev1.ResourceList{Requests: resources.Requests, Limits: resources.Limits} {
		if cpu, set := amounts[corev1.ResourceCPU]; set {
			values[ResourceField(list, corev1.ResourceCPU)] = strconv.FormatInt(cpu.MilliValue(), 10) + "m"
		}
		if memory, set := amounts[corev1.ResourceMemory]; set {
			values[ResourceField(list, corev1.ResourceMemory)] = strconv.FormatInt(memory.Value(), 10)
		}
	}
	return values
}

// Has reports whether each of the other values is among these.
func (v Values) Has(other Values) bool {
	for field, value := range other {
		if v[field] != value {
			return false
		}
	}
	return true
}

// ContainerNamed returns the container or init container of that name, or nil.
func ContainerNamed(spec *corev1.PodSpec, name string) *corev1.Container {
	for _, containers := range [][]corev1.Container{spec.Containers, spec.InitContainers} {
		if i := slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name == name }); i >= 0 {
			return &containers[i]
		}
	}
	return nil
}

// StatusNamed returns the status of the container of that name. It is empty if the kubelet has reported none.
func StatusNamed(pod *corev1.Pod, name string) corev1.ContainerStatus {
	for _, status := range slices.Concat(pod.Status.ContainerStatuses, pod.Status.InitContainerStatuses) {
		if status.Name == name {
			return status
		}
	}
	return corev1.ContainerStatus{}
}

// IdentityOf returns a text that changes whenever the container is started again. The image in the status does not
// serve for that, since the runtime may know it by another name than the spec does.
func IdentityOf(status corev1.ContainerStatus) string {
	return status.ContainerID + "#" + strconv.Itoa(int(status.RestartCount))
}
