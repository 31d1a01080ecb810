package workload

import (
	"slices"
	"strings"
	"time"
	"unique"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// Protocol is the protocol of a readiness probe.
type Protocol string

// The protocols that Echelon can repeat. It cannot repeat a probe that runs a command.
const (
	HTTP  Protocol = "http"
	HTTPS Protocol = "https"
	TCP   Protocol = "tcp"
	GRPC  Protocol = "grpc"
)

// Probe is a pod's readiness probe. It has no host, since it always goes to the pod's IP.
type Probe struct {
	Protocol Protocol
	Port     int
	// Path is the path and the query for HTTP, and the name of the service for gRPC.
	Path string
	// Headers has a line "Name:value" for each HTTP header.
	Headers string
	Timeout time.Duration
}

// Probe returns the readiness probe that Echelon can repeat on the pod, if there is one.
func (pod *Pod) Probe() (Probe, bool) {
	if pod.probe == (unique.Handle[Probe]{}) || pod.IP == "" {
		return Probe{}, false
	}
	return pod.probe.Value(), true
}

const keyDefaultContainer = "kubectl.kubernetes.io/default-container"

// probeOf prefers the default container's probe. Equal probes, such as those of a zone's pods, share their memory.
func probeOf(pod *corev1.Pod) (found unique.Handle[Probe]) {
	for i := range pod.Spec.Containers {
		c := &pod.Spec.Containers[i]
		probe := readinessProbeOf(c)
		if probe.Port > 0 && (found == unique.Handle[Probe]{} || c.Name == pod.Annotations[keyDefaultContainer]) {
			found = unique.Make(probe)
		}
	}
	return found
}

// readinessProbeOf returns a Probe without a port if the container has none that can be repeated.
func readinessProbeOf(c *corev1.Container) Probe {
	spec := c.ReadinessProbe
	if spec == nil {
		return Probe{}
	}
	probe := Probe{Timeout: time.Duration(max(spec.TimeoutSeconds, 1)) * time.Second}
	switch {
	case spec.HTTPGet != nil:
		probe.Protocol, probe.Port, probe.Path = HTTP, portOf(c, spec.HTTPGet.Port), spec.HTTPGet.Path
		if spec.HTTPGet.Scheme == corev1.URISchemeHTTPS {
			probe.Protocol = HTTPS
		}
		for _, header := range spec.HTTPGet.HTTPHeaders {
			probe.Headers += header.Name + ":" + strings.ReplaceAll(header.Value, "\n", " ") + "\n"
		}
	case spec.TCPSocket != nil:
		probe.Protocol, probe.Port = TCP, portOf(c, spec.TCPSocket.Port)
	case spec.GRPC != nil:
		probe.Protocol, probe.Port = GRPC, int(spec.GRPC.Port)
		if spec.GRPC.Service != nil {
			probe.Path = *spec.GRPC.Service
		}
	}
	return probe
}

func portOf(c *corev1.Container, port intstr.IntOrString) int {
	named := func(declared corev1.ContainerPort) bool {
		return port.Type == intstr.String && declared.Name == port.StrVal
	}
	if i := slices.IndexFunc(c.Ports, named); i >= 0 {
		return int(c.Ports[i].ContainerPort)
	}
	return port.IntValue()
}
