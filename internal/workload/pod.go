package workload

import (
	"cmp"
	"slices"
	"strings"
	"time"
	"unique"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/timing"
)

// Pod holds the fields of a pod that Echelon uses.
type Pod struct {
	Namespace, Name string
	UID             types.UID
	ResourceVersion string
	Labels          Labels
	Created         time.Time
	Terminating     bool
	// GraceEnds is when a terminating pod should be gone.
	GraceEnds time.Time

	Owner types.UID // of its StatefulSet; empty if it has none
	// otherOwner is the zone of its StatefulSet, if that is of another API group than apps.
	otherOwner unique.Handle[string]
	Ordinal    int
	Revision   string
	// Update is nil unless the pod is between two revisions, in an update in place.
	Update *Update
	// Orphan marks a pod that a StatefulSet made and that nothing controls now.
	Orphan bool
	// Numbered marks a pod that any kind of StatefulSet made. Only such a pod can hold a copy of
	// the data that a budget protects.
	Numbered bool

	Node, IP string
	// Container names the main container: the default one, or else the first.
	Container string
	probe     unique.Handle[Probe]
	// ports holds the containers' named ports, as in ",client=2379,peer=2380".
	ports unique.Handle[string]

	Phase      corev1.PodPhase
	Ready      bool      // the Ready condition, which a terminating pod can keep
	Transition time.Time // when that condition last changed
	Ran        bool      // a container of the application has started
	AcceptedAt time.Time // when the kubelet accepted the pod
	Crashed    time.Time // the last exit of a container that has restarted three times or more
	Restarts   int       // how often its main container has restarted
	Waiting    string    // why a container does not run, such as CrashLoopBackOff
	// ContainersReady is the kubelet's own verdict. It outlasts Ready on a node that is lost.
	ContainersReady bool
	Unschedulable   bool
	failure         *containerFailure

	HasReadyTime bool      // it carries the ready-time annotation
	ReadyTime    time.Time // the annotation's value; zero if that is not a timestamp
}

// PodOf trims a pod to the fields that Echelon uses.
func PodOf(pod *corev1.Pod) *Pod {
	trimmed := &Pod{
		Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, ResourceVersion: pod.ResourceVersion,
		Labels: LabelsOf(pod.Labels), Created: pod.CreationTimestamp.Time, Terminating: pod.DeletionTimestamp != nil,
		Owner:    OwnerOf(pod),
		Ordinal:  OrdinalOf(pod.Name),
		Orphan:   IsOrphan(pod),
		Numbered: CanBeInZone(pod) || pod.Labels[appsv1.StatefulSetPodNameLabel] != "",
		Node:     unique.Make(pod.Spec.NodeName).Value(), IP: pod.Status.PodIP, probe: probeOf(pod),
		ports: namedPorts(pod), Container: unique.Make(mainContainer(pod)).Value(),
		Revision: unique.Make(pod.Labels[appsv1.StatefulSetRevisionLabel]).Value(),
		Phase:    pod.Status.Phase, failure: failureOf(pod), Update: UpdateOf(pod),
		Ran: pod.Status.Phase != corev1.PodPending,
	}
	if zone := OwnerZoneOf(pod); zone != "" && zone != NameOf(pod.Name) {
		trimmed.otherOwner = unique.Make(zone)
	}
	if trimmed.Terminating {
		trimmed.GraceEnds = pod.DeletionTimestamp.Time
	}
	if pod.Status.StartTime != nil {
		trimmed.AcceptedAt = pod.Status.StartTime.Time
	}
	for _, c := range pod.Status.Conditions {
		switch c.Type {
		case corev1.PodScheduled:
			trimmed.Unschedulable = c.Reason == corev1.PodReasonUnschedulable
		case corev1.ContainersReady:
			trimmed.ContainersReady = c.Status == corev1.ConditionTrue
		case corev1.PodReady:
			trimmed.Ready = c.Status == corev1.ConditionTrue
			trimmed.Transition = c.LastTransitionTime.Time
		}
	}
	for _, c := range pod.Status.ContainerStatuses {
		if c.Name == trimmed.Container {
			trimmed.Restarts = int(c.RestartCount)
		}
		trimmed.Ran = trimmed.Ran || c.State.Running != nil || c.State.Terminated != nil ||
			c.LastTerminationState.Terminated != nil || c.RestartCount > 0
		if last := cmp.Or(c.State.Terminated, c.LastTerminationState.Terminated); last != nil &&
			c.RestartCount >= crashLoopRestarts {
			trimmed.Crashed = timing.Latest(trimmed.Crashed, last.FinishedAt.Time)
		}
	}
	for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if c.State.Waiting != nil && trimmed.Waiting == "" {
			trimmed.Waiting = c.State.Waiting.Reason
		}
	}
	if mark, ok := pod.Annotations[settings.KeyReadyTime]; ok {
		trimmed.HasReadyTime = true
		trimmed.ReadyTime, _ = time.Parse(time.RFC3339, strings.TrimSpace(mark))
	}
	return trimmed
}

// OwnerZone names the zone of the pod's StatefulSet. It is "" if the pod has none.
func (pod *Pod) OwnerZone() string {
	switch {
	case pod.Owner == "":
		return ""
	case pod.otherOwner != unique.Handle[string]{}:
		return pod.otherOwner.Value()
	}
	return NameOf(pod.Name)
}

// Like reports whether two pods that are named after one object have the same owner, and the same labels apart from the
// values of those that name one pod.
func (pod *Pod) Like(other *Pod) bool {
	return pod.Owner == other.Owner && pod.otherOwner == other.otherOwner &&
		slices.EqualFunc(pod.Labels, other.Labels, func(a, b Label) bool {
			return a == b || (NamesOnePod(a) && NamesOnePod(b))
		})
}

// NamesOnePod reports whether Kubernetes gives the label another value on each pod of a StatefulSet.
func NamesOnePod(label Label) bool {
	key := label.Value().Key
	return key == PodLabel || key == appsv1.PodIndexLabel
}

// Up reports whether the pod is Ready and not terminating.
func (pod *Pod) Up() bool { return pod.Ready && !pod.Terminating }

// WasReady reports whether a pod that is not Ready has been Ready before. The kubelet sets the condition when it starts
// the pod, so only a later transition is a failure.
func (pod *Pod) WasReady() bool {
	return pod.Transition.After(pod.AcceptedAt.Add(time.Second)) && !pod.AcceptedAt.IsZero()
}

// NeverReady reports whether the pod's status shows that it has not been Ready since it was created.
func (pod *Pod) NeverReady() bool {
	return !pod.Ran || (!pod.Ready && !pod.AcceptedAt.IsZero() && !pod.WasReady())
}

// ReadyAfter reports whether the pod is known to have been Ready at some moment after that time.
func (pod *Pod) ReadyAfter(t time.Time) bool {
	return pod.Ready || (pod.WasReady() && pod.Transition.After(t))
}

// Finished reports whether the pod's containers have ended for good.
func (pod *Pod) Finished() bool {
	return pod.Phase == corev1.PodSucceeded || pod.Phase == corev1.PodFailed
}

// Flapping reports whether the pod keeps crashing: it has crashed since, or shortly before, its readiness last changed.
func (pod *Pod) Flapping() bool {
	return !pod.Terminating && pod.Crashed.After(pod.Transition.Add(-crashLoopPeriod))
}

// State describes the pod in a few words, to follow "is".
func (pod *Pod) State() string {
	switch {
	case pod.Terminating:
		return "terminating"
	case pod.Ready:
		return "Ready"
	case pod.failure != nil:
		return pod.failure.state
	case pod.Waiting != "":
		return "in " + pod.Waiting
	case pod.Unschedulable:
		return "Pending, as the scheduler finds no node for it"
	case pod.Phase != corev1.PodRunning:
		return string(pod.Phase)
	case pod.ContainersReady && pod.Node != "":
		return "not Ready, because of node " + pod.Node + " or a readiness gate"
	}
	return "not Ready"
}
