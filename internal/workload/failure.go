package workload

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// crashLoopRestarts is how often a container must have restarted for its exits to count as a crash loop.
const crashLoopRestarts = 3

// crashLoopPeriod is the longest time between two exits of a crash loop. The kubelet backs off for five minutes at
// most.
const crashLoopPeriod = 10 * time.Minute

// failingReasons are the reasons for which the kubelet leaves a container waiting until someone fixes its image, its
// configuration or its program.
var failingReasons = []string{
	"CrashLoopBackOff",
	"ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "ImageInspectError",
	"RegistryUnavailable", "SignatureValidationFailed",
	"CreateContainerConfigError", "CreateContainerError", "RunContainerError",
	"PreCreateHookError", "PreStartHookError", "PostStartHookError",
}

// containerFailure describes a container that crash-loops, or that cannot be pulled or created.
type containerFailure struct {
	// state follows "the pod is".
	state string
	// stopsMain means that the main container does not run because of it.
	stopsMain bool
}

// Failing reports whether any container of the pod crash-loops, or cannot be pulled or created.
func (pod *Pod) Failing() bool { return pod.failure != nil }

// CannotRecover reports whether the pod is down, and its main container cannot run. Such a pod serves nothing, so
// taking it down costs nothing. A failing sidecar is not enough, since the main container may still be at work.
func (pod *Pod) CannotRecover() bool {
	return !pod.Ready && pod.failure != nil && pod.failure.stopsMain
}

// mainContainer names the pod's default container, or else its first.
func mainContainer(pod *corev1.Pod) (name string) {
	for i, c := range pod.Spec.Containers {
		if i == 0 || c.Name == pod.Annotations[keyDefaultContainer] {
			name = c.Name
		}
	}
	return name
}

// failureOf prefers the failure that stops the main container. It returns nil if no container fails.
func failureOf(pod *corev1.Pod) (found *containerFailure) {
	name := mainContainer(pod)
	mainRuns := slices.ContainsFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool {
		return c.Name == name && c.State.Running != nil
	})
	consider := func(c *corev1.ContainerStatus, stopsMain bool) {
		if state := failingState(c); state != "" && (found == nil || (stopsMain && !found.stopsMain)) {
			found = &containerFailure{state, stopsMain}
		}
	}
	for i := range pod.Status.InitContainerStatuses {
		// An init container that has succeeded stays terminated, however often it failed before.
		if c := &pod.Status.InitContainerStatuses[i]; c.State.Terminated == nil || c.State.Terminated.ExitCode != 0 {
			consider(c, !mainRuns)
		}
	}
	for i := range pod.Status.ContainerStatuses {
		consider(&pod.Status.ContainerStatuses[i], pod.Status.ContainerStatuses[i].Name == name)
	}
	return found
}

// failingState describes a container that fails, and is empty for any other. Between two attempts, a container in a
// crash loop shows as terminated for a while.
func failingState(c *corev1.ContainerStatus) string {
	var state string
	switch waiting := c.State.Waiting; {
	case waiting != nil && slices.Contains(failingReasons, waiting.Reason):
		state = "in " + waiting.Reason
	case c.State.Terminated != nil && c.RestartCount >= crashLoopRestarts && exitedAgainSoon(c):
		state = "in CrashLoopBackOff"
	default:
		return ""
	}
	if c.Name == "" {
		return state
	}
	detail := "container " + c.Name
	if exit := cmp.Or(c.State.Terminated, c.LastTerminationState.Terminated); exit != nil {
		detail += ", exit code " + strconv.Itoa(int(exit.ExitCode))
		if exit.Reason == "OOMKilled" {
			detail += ", out of memory"
		}
	}
	return state + " (" + detail + ")"
}

// exitedAgainSoon reports whether a terminated container's run before this one ended recently, as far as is known.
func exitedAgainSoon(c *corev1.ContainerStatus) bool {
	before := c.LastTerminationState.Terminated
	return before == nil || c.State.Terminated.FinishedAt.Sub(before.FinishedAt.Time) < crashLoopPeriod
}
