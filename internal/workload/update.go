package workload

import (
	"cmp"
	"encoding/json"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/timing"
)

// A resize that takes longer than these limits is given up, and its pod is replaced.
const (
	deferredLimit = 5 * time.Minute
	updateLimit   = time.Hour
)

// UpdateRecord is the annotation that a pod carries while it is updated in place. An update has up to two steps: the
// resources first, and then the images. The record is on the pod, so that every group and every process which counts
// the pod sees it.
type UpdateRecord struct {
	// Pod tells the record from one that was copied from another pod.
	Pod types.UID `json:"pod"`
	// Revision is the one that the update leads to, and Since is when its present step began.
	Revision string    `json:"revision"`
	Since    time.Time `json:"since"`
	// Values holds, by container, everything that Echelon has set or is setting since the pod got its revision label.
	Values map[string]Values `json:"values,omitempty"`
	// Restarts holds the identity that each container which the step restarts had before it.
	Restarts map[string]string `json:"restarts,omitempty"`
	// Disrupts means that the pod counts as down during the step.
	Disrupts bool `json:"disrupts,omitempty"`
	// Last means that the pod matches the revision after the step.
	Last bool `json:"last,omitempty"`
	// Finished means that the step is over, and that the pod waits for another.
	Finished bool `json:"finished,omitempty"`
}

// Update is the progress of an update in place, as the pod shows it. Its methods can be called on nil.
type Update struct {
	UpdateRecord
	// Sent means that the pod's spec has the values. A resize is a write of its own, after that of the record.
	Sent bool
	// InForce means that the kubelet has applied them, and that a new container runs for each one in Restarts.
	InForce bool
	// ContainersReady means that those containers are Ready, and Started is when the last of them started.
	ContainersReady bool
	Started         time.Time

	// Infeasible means that the kubelet will never make the resize.
	Infeasible bool
	// DeferredSince is set while the resize does not fit the node.
	DeferredSince time.Time
	// Obstacle is what the kubelet says of a resize that it has not made.
	Obstacle string
}

// UpdateOf returns nil for a pod that is not being updated in place.
func UpdateOf(pod *corev1.Pod) *Update {
	text, found := pod.Annotations[settings.KeyUpdate]
	if !found {
		return nil
	}
	u := &Update{Sent: true, ContainersReady: true}
	if json.Unmarshal([]byte(text), &u.UpdateRecord) != nil || u.Pod != pod.UID {
		return nil
	}
	isCurrent := func(observed int64) bool { return observed == 0 || observed >= pod.Generation } // 0 before 1.34
	u.InForce = isCurrent(pod.Status.ObservedGeneration)
	for name, values := range u.Values {
		c := ContainerNamed(&pod.Spec, name)
		u.Sent = u.Sent && c != nil && ValuesOf(c).Has(values)
		running := resourceValues(ptr.Deref(StatusNamed(pod, name).Resources, corev1.ResourceRequirements{}))
		running[FieldImage] = values[FieldImage]
		u.InForce = u.InForce && u.Sent && running.Has(values)
	}
	for name, before := range u.Restarts {
		status := StatusNamed(pod, name)
		u.InForce = u.InForce && status.State.Running != nil && IdentityOf(status) != before
		u.ContainersReady = u.ContainersReady && status.Ready
		if status.State.Running != nil {
			u.Started = timing.Latest(u.Started, status.State.Running.StartedAt.Time)
		}
	}
	for _, c := range pod.Status.Conditions {
		resizing := c.Type == corev1.PodResizePending || c.Type == corev1.PodResizeInProgress
		if !resizing || c.Status == corev1.ConditionFalse || !u.resizes() {
			continue
		}
		u.InForce = false
		if isCurrent(c.ObservedGeneration) {
			u.noteObstacle(c)
		}
	}
	return u
}

// resizes reports whether the update has changed any resources.
func (r UpdateRecord) resizes() bool {
	for _, values := range r.Values {
		for field := range values {
			if field != FieldImage {
				return true
			}
		}
	}
	return false
}

func (u *Update) noteObstacle(c corev1.PodCondition) {
	u.Obstacle = cmp.Or(u.Obstacle, display.Truncate(display.Printable(c.Message)))
	switch c.Reason {
	case corev1.PodReasonInfeasible:
		u.Infeasible = true
	case corev1.PodReasonDeferred:
		u.DeferredSince = cmp.Or(c.LastTransitionTime.Time, u.Since)
	}
}

// UnderWay reports whether a step has been sent and has not been finished.
func (u *Update) UnderWay() bool { return u != nil && u.Sent && !u.Finished }

// TakesDown reports whether the pod counts as down because of the update, whatever its Ready condition says.
func (u *Update) TakesDown() bool { return u.UnderWay() && u.Disruptive() }

// Disruptive reports whether the step takes the pod down, or will do so once it has been sent.
func (u *Update) Disruptive() bool { return u != nil && u.Disrupts && !u.Finished && !u.Infeasible }

// Deadline is when Echelon gives up a step that the kubelet has not applied. It is zero if no step is in that state.
func (u *Update) Deadline() time.Time {
	switch {
	case !u.UnderWay() || u.InForce:
		return time.Time{}
	case !u.DeferredSince.IsZero():
		return timing.Earliest(u.DeferredSince.Add(deferredLimit), u.Since.Add(updateLimit))
	}
	return u.Since.Add(updateLimit)
}

// GivenUp says why the pod has to be replaced after all, or returns "".
func (u *Update) GivenUp(now time.Time) string {
	switch deadline := u.Deadline(); {
	case deadline.IsZero():
		return ""
	case u.Infeasible:
		return u.withObstacle("the kubelet finds the resize infeasible")
	case now.Before(deadline):
		return ""
	case !u.DeferredSince.IsZero():
		return u.withObstacle("the kubelet has deferred the resize for " + display.Duration(deferredLimit))
	}
	return u.withObstacle("the kubelet has not finished the change within " + display.Duration(updateLimit))
}

// State describes a step that is under way, to follow "the pod is".
func (u *Update) State() string {
	switch {
	case !u.DeferredSince.IsZero():
		return u.withObstacle("waiting for room on its node for a resize")
	case len(u.Restarts) > 0:
		return u.withObstacle("restarting in place")
	}
	return u.withObstacle("being resized")
}

func (u *Update) withObstacle(text string) string {
	if u.Obstacle == "" {
		return text
	}
	return text + " (" + u.Obstacle + ")"
}

// NotInPlaceError is why a change cannot be made to a running pod. Its text follows "because".
type NotInPlaceError string

func (e NotInPlaceError) Error() string { return string(e) }

// NotInPlace formats a NotInPlaceError.
func NotInPlace(format string, args ...any) error {
	return NotInPlaceError(fmt.Sprintf(format, args...))
}
