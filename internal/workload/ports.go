package workload

import (
	"slices"
	"strconv"
	"strings"
	"unique"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// namedPorts shares its result between pods with the same ports.
func namedPorts(pod *corev1.Pod) unique.Handle[string] {
	var text strings.Builder
	for _, c := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
		for _, port := range c.Ports {
			if port.Name != "" {
				text.WriteString("," + port.Name + "=" + strconv.Itoa(int(port.ContainerPort)))
			}
		}
	}
	return unique.Make(text.String())
}

// Port returns the number of a port. It returns 0 for a name that none of the pod's containers declares.
func (pod *Pod) Port(port intstr.IntOrString) int {
	if port.Type == intstr.Int || pod.ports == (unique.Handle[string]{}) {
		return port.IntValue()
	}
	_, rest, _ := strings.Cut(pod.ports.Value(), ","+port.StrVal+"=")
	digits, _, _ := strings.Cut(rest, ",")
	number, _ := strconv.Atoi(digits)
	return number
}
