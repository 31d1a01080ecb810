package workload_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"echelon.dev/echelon/internal/workload"
	gt "echelon.dev/echelon/test/grouptest"
)

func TestWhichReadinessProbeIsRepeated(t *testing.T) {
	get := func(action corev1.HTTPGetAction) gt.PodState { return gt.Probed(corev1.ProbeHandler{HTTPGet: &action}) }
	tcp := func(port intstr.IntOrString) corev1.ProbeHandler {
		return corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Host: "elsewhere.invalid", Port: port}}
	}
	sidecar := func(pod *corev1.Pod) {
		probe := &corev1.Probe{ProbeHandler: tcp(intstr.FromInt32(15020))}
		pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Name: "proxy", ReadinessProbe: probe})
	}
	sidecarIsDefault := func(pod *corev1.Pod) {
		pod.Annotations = map[string]string{"kubectl.kubernetes.io/default-container": "proxy"}
	}
	namedPort := func(pod *corev1.Pod) {
		pod.Spec.Containers[0].Ports = []corev1.ContainerPort{{Name: "db", ContainerPort: 5432}}
	}
	longTimeout := func(pod *corev1.Pod) { pod.Spec.Containers[0].ReadinessProbe.TimeoutSeconds = 7 }
	port80, byName := intstr.FromInt32(80), gt.Probed(tcp(intstr.FromString("db")))
	on80, command := gt.Probed(tcp(port80)), gt.Probed(corev1.ProbeHandler{Exec: &corev1.ExecAction{}})
	tcpTo := func(port int) workload.Probe {
		return workload.Probe{Protocol: workload.TCP, Port: port, Timeout: time.Second}
	}
	for name, tc := range map[string]struct {
		pod  *workload.Pod
		want workload.Probe
	}{
		"HTTP, without the probe's host": {
			podThatIs(get(corev1.HTTPGetAction{Host: "elsewhere.invalid", Port: port80, Path: "/ready"})),
			workload.Probe{Protocol: workload.HTTP, Port: 80, Path: "/ready", Timeout: time.Second},
		},
		"HTTPS": {podThatIs(get(corev1.HTTPGetAction{Port: port80, Scheme: corev1.URISchemeHTTPS})),
			workload.Probe{Protocol: workload.HTTPS, Port: 80, Timeout: time.Second}},
		"gRPC with its service": {
			podThatIs(gt.Probed(corev1.ProbeHandler{GRPC: &corev1.GRPCAction{Port: 90, Service: new("db")}})),
			workload.Probe{Protocol: workload.GRPC, Port: 90, Path: "db", Timeout: time.Second},
		},
		"TCP, without the probe's host": {podThatIs(on80), tcpTo(80)},
		"a probe with its own timeout": {
			podThatIs(on80, longTimeout), workload.Probe{Protocol: workload.TCP, Port: 80, Timeout: 7 * time.Second},
		},
		"a probe of a named port":                 {podThatIs(byName, namedPort), tcpTo(5432)},
		"the first container's probe":             {podThatIs(on80, sidecar), tcpTo(80)},
		"the default container's probe":           {podThatIs(on80, sidecar, sidecarIsDefault), tcpTo(15020)},
		"a sidecar's probe in place of a command": {podThatIs(command, sidecar), tcpTo(15020)},
		"no probe for an unknown port name":       {podThatIs(byName), workload.Probe{}},
		"no probe for a command":                  {podThatIs(command), workload.Probe{}},
		"no probe for a pod that declares none":   {podThatIs(), workload.Probe{}},
		"no probe for a pod without an address":   {podThatIs(on80, gt.Pending), workload.Probe{}},
	} {
		t.Run(name, func(t *testing.T) {
			probe, found := tc.pod.Probe()
			require.Equal(t, tc.want, probe)
			require.Equal(t, tc.want != workload.Probe{}, found)
		})
	}
}

func TestOnlyFalseTurnsTheProbesOff(t *testing.T) {
	require.False(t, gt.Zone("a", 3).Build().SkipProbes)
	for value, off := range map[string]bool{"false": true, "true": false, "perhaps": false} {
		require.Equal(t, off, gt.Zone("a", 3).Annotate("echelon.dev/verify-peers", value).Build().SkipProbes, value)
	}
}

func TestWhichPodsAStatefulSetHasMade(t *testing.T) {
	ofKruise := func(pod *corev1.Pod) {
		pod.OwnerReferences[0].APIVersion = "apps.kruise.io/v1beta1"
		pod.Labels["statefulset.kubernetes.io/pod-name"] = pod.Name
	}
	for name, tc := range map[string]struct {
		pod              *workload.Pod
		orphan, numbered bool
	}{
		"a pod that a StatefulSet owns":          {podThatIs(), false, true},
		"a pod that a StatefulSet left behind":   {podThatIs(gt.Orphaned), true, true},
		"a pod of another kind of StatefulSet":   {podThatIs(ofKruise), false, true},
		"a Job's pod whose name ends in a digit": {podThatIs(gt.OfAJob), false, false},
		"a pod that a person made":               {podThatIs(gt.OfAJob, gt.Orphaned), false, false},
	} {
		t.Run(name, func(t *testing.T) {
			require.Equal(t, tc.orphan, tc.pod.Orphan)
			require.Equal(t, tc.numbered, tc.pod.Numbered)
		})
	}
}
