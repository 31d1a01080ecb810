package workload_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"echelon.dev/echelon/internal/workload"
	gt "echelon.dev/echelon/test/grouptest"
)

func podThatIs(states ...gt.PodState) *workload.Pod {
	return plain.Pod(0, states...).Build().Pod(0)
}

func TestWhatAPodsStatusMeans(t *testing.T) {
	waiting := func(reason string) []corev1.ContainerStatus {
		return []corev1.ContainerStatus{
			{State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason}}},
		}
	}
	pendingWith := func(init, containers []corev1.ContainerStatus) *workload.Pod {
		return podThatIs(gt.Pending, func(pod *corev1.Pod) {
			pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses = init, containers
		})
	}
	running := plain.PodObject(0).Status.ContainerStatuses
	type summary struct {
		state            string
		up, ran, failing bool
	}
	for name, tc := range map[string]struct {
		pod  *workload.Pod
		want summary
	}{
		"healthy":                      {podThatIs(), summary{state: "Ready", up: true, ran: true}},
		"terminating, and still Ready": {podThatIs(gt.Terminating), summary{state: "terminating", ran: true}},
		"running, with Ready false":    {podThatIs(gt.NotReady), summary{state: "not Ready", ran: true}},
		"on a node that is lost": {
			podThatIs(func(pod *corev1.Pod) { pod.Status.Conditions[0].Status = corev1.ConditionUnknown }),
			summary{state: "not Ready", ran: true},
		},
		"crash-looping": {podThatIs(gt.Crashing), summary{state: "in CrashLoopBackOff", ran: true, failing: true}},
		"failed":        {podThatIs(gt.Finished), summary{state: "Failed", ran: true}},
		"unscheduled":   {podThatIs(gt.Pending), summary{state: "Pending"}},
		"failing to pull": {
			pendingWith(nil, waiting("ImagePullBackOff")), summary{state: "in ImagePullBackOff", failing: true},
		},
		"crashing in an init container": {
			pendingWith(waiting("CrashLoopBackOff"), waiting("PodInitializing")),
			summary{state: "in CrashLoopBackOff", failing: true},
		},
		"Pending, with one container running": {pendingWith(nil, append(waiting("ContainerCreating"), running...)),
			summary{state: "in ContainerCreating", ran: true}},
		"Pending again after a reboot": {
			pendingWith(nil, []corev1.ContainerStatus{{RestartCount: 1}}), summary{state: "Pending", ran: true},
		},
	} {
		require.Equal(t, tc.want, summary{tc.pod.State(), tc.pod.Up(), tc.pod.Ran, tc.pod.Failing()}, name)
	}
}

func TestAPodThatIsStartingHasNotBeenReady(t *testing.T) {
	require.True(t, podThatIs(gt.NotReady).WasReady())
	require.False(t, podThatIs(gt.Starting).WasReady())
	require.False(t, podThatIs(gt.Pending).WasReady())
}

func TestOnlyAStatefulSetThatControlsAPodOwnsIt(t *testing.T) {
	require.Equal(t, plain.Build().UID, podThatIs().Owner)
	for name, state := range map[string]gt.PodState{
		"an orphan":                  func(pod *corev1.Pod) { pod.OwnerReferences = nil },
		"an owner without control":   func(pod *corev1.Pod) { pod.OwnerReferences[0].Controller = nil },
		"a ReplicaSet":               func(pod *corev1.Pod) { pod.OwnerReferences[0].Kind = "ReplicaSet" },
		"a name without its ordinal": func(pod *corev1.Pod) { pod.Name = "a-debug" },
	} {
		require.Empty(t, workload.PodOf(plain.Pod(0, state).PodObject(0)).Owner, name)
	}
}

func TestThePodOfAStatefulSetOfAnotherAPIGroupIsInThatKindsZone(t *testing.T) {
	require.Equal(t, "a", podThatIs().OwnerZone())
	variant := plain.Reserving("").Build()
	require.Equal(t, variant.UID, variant.Pod(0).Owner)
	require.Equal(t, gt.VariantZone("a"), variant.Pod(0).OwnerZone())
}

func TestTheReadyTimeAnnotationIsParsed(t *testing.T) {
	require.False(t, podThatIs().HasReadyTime)
	require.Equal(t, gt.Now, podThatIs(gt.Marked("2026-03-04T12:00:00Z")).ReadyTime)
	bad := podThatIs(gt.Marked("noon"))
	require.True(t, bad.HasReadyTime)
	require.Zero(t, bad.ReadyTime)
}

func TestTheStateOfAPodNamesWhatKeepsItDown(t *testing.T) {
	for want, status := range map[string]corev1.PodStatus{
		"Pending, as the scheduler finds no node for it": {Phase: corev1.PodPending, Conditions: []corev1.PodCondition{
			{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable},
		}},
		"not Ready, because of node n1 or a readiness gate": {Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{
			{Type: corev1.ContainersReady, Status: corev1.ConditionTrue},
			{Type: corev1.PodReady, Status: corev1.ConditionFalse},
		}},
		"not Ready": {Phase: corev1.PodRunning},
	} {
		require.Equal(t, want, workload.PodOf(&corev1.Pod{Spec: corev1.PodSpec{NodeName: "n1"}, Status: status}).State())
	}
}
