package workload_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	gt "echelon.dev/echelon/test/grouptest"
)

type containers = []corev1.ContainerStatus

func running(name string) corev1.ContainerStatus {
	return corev1.ContainerStatus{Name: name, State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}}
}

func waitingIn(name, why string) corev1.ContainerStatus {
	state := corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: why}}
	return corev1.ContainerStatus{Name: name, State: state}
}

func exited(name string, code, restarts int32, why string) corev1.ContainerStatus {
	state := corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: code, Reason: why}}
	return corev1.ContainerStatus{Name: name, State: state, RestartCount: restarts}
}

// withContainers is a pod that is not Ready, and whose spec lists the containers db and proxy.
func withContainers(inits, statuses containers, defaultContainer string) gt.PodState {
	return func(pod *corev1.Pod) {
		gt.NotReady(pod)
		pod.Annotations = map[string]string{"kubectl.kubernetes.io/default-container": defaultContainer}
		pod.Spec.Containers = []corev1.Container{{Name: "db"}, {Name: "proxy"}}
		pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses = inits, statuses
	}
}

func TestWhichErrorsOfTheMainContainerMeanThatAPodCannotRecover(t *testing.T) {
	for why, want := range map[string]bool{
		"CrashLoopBackOff": true, "ErrImagePull": true, "ImagePullBackOff": true, "InvalidImageName": true,
		"ErrImageNeverPull": true, "ImageInspectError": true, "RegistryUnavailable": true,
		"SignatureValidationFailed": true, "CreateContainerConfigError": true, "CreateContainerError": true,
		"RunContainerError": true, "PreCreateHookError": true, "PreStartHookError": true, "PostStartHookError": true,
		"ContainerCreating": false, "PodInitializing": false, "": false,
	} {
		pod := gt.Zone("a", 1).Pod(0, withContainers(nil, containers{waitingIn("db", why)}, "")).Build().Pod(0)
		require.Equal(t, want, pod.CannotRecover(), why)
		require.Equal(t, want, pod.Failing(), why)
	}
}

func TestWhichContainerDecidesWhetherAPodCanRecover(t *testing.T) {
	const loop = "CrashLoopBackOff"
	db, proxy, blocked := running("db"), running("proxy"), containers{waitingIn("db", "PodInitializing")}
	for name, tc := range map[string]struct {
		inits, statuses  containers
		defaultContainer string
		cannotRecover    bool
		state            string
	}{
		"the first container fails": {
			nil, containers{proxy, waitingIn("db", loop)}, "", true, "in CrashLoopBackOff (container db)"},
		"a sidecar fails": {
			nil, containers{db, waitingIn("proxy", loop)}, "", false, "in CrashLoopBackOff (container proxy)"},
		"both fail": {
			nil, containers{waitingIn("proxy", loop), waitingIn("db", "ErrImagePull")}, "", true,
			"in ErrImagePull (container db)"},
		"the default container fails": {
			nil, containers{db, waitingIn("proxy", loop)}, "proxy", true, "in CrashLoopBackOff (container proxy)"},
		"the first container fails, and another is the default": {
			nil, containers{waitingIn("db", loop), proxy}, "proxy", false, "in CrashLoopBackOff (container db)"},
		"the default container does not exist": {
			nil, containers{waitingIn("db", loop), proxy}, "typo", true, "in CrashLoopBackOff (container db)"},
		"an init container keeps the main one from starting": {
			containers{waitingIn("setup", loop)}, blocked, "", true, "in CrashLoopBackOff (container setup)"},
		"a native sidecar fails while the main container runs": {
			containers{waitingIn("mesh", loop)}, containers{db}, "", false, "in CrashLoopBackOff (container mesh)"},
		"an init container has succeeded after many failures": {
			containers{exited("setup", 0, 9, "Completed")}, blocked, "", false, "in PodInitializing"},
		"the main container is between two attempts": {
			nil, containers{exited("db", 137, 3, "OOMKilled")}, "", true,
			"in CrashLoopBackOff (container db, exit code 137, out of memory)"},
		"the main container has exited only a few times": {
			nil, containers{exited("db", 1, 2, "Error")}, "", false, "not Ready"},
	} {
		t.Run(name, func(t *testing.T) {
			pod := gt.Zone("a", 1).Pod(0, withContainers(tc.inits, tc.statuses, tc.defaultContainer)).Build().Pod(0)
			require.Equal(t, tc.cannotRecover, pod.CannotRecover())
			require.Equal(t, tc.state, pod.State())
		})
	}
	require.False(t, gt.Zone("a", 1).Pod(0, gt.Crashing, gt.ReadyFor(0)).Build().Pod(0).CannotRecover(),
		"a pod that is Ready serves, whatever its containers report")
}
