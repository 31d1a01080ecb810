package podcall

import (
	"fmt"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/reason"
)

// Reason explains the wait for a pod's hook to succeed. The text in what follows the pod's name, and
// says what the pod has yet to do.
func (a Answer) Reason(code reason.Code, z *group.Zone, ordinal int, what string) *reason.Reason {
	pod := z.PodName(ordinal)
	why := reason.New(code, z.Name, "pod/"+pod, "pod %s %s", pod, what)
	if a.Err != nil {
		why.Message += ": " + a.Err.Error()
		why.Private = true
	}
	if a.Errored() {
		why.Code = reason.HookFailed
		if a.Check != nil {
			why.Code = reason.CheckFailed
		}
	}
	return why
}

// PrepareFailure explains that a pod did not confirm its preparation.
func PrepareFailure(z *group.Zone, ordinal int, err error) *reason.Reason {
	return WithWayOut(reason.New(reason.PrepareFailed, z.Name, "pod/"+z.PodName(ordinal),
		"pod %s could not be prepared: %v", z.PodName(ordinal), err), z, ordinal)
}

// CancelFailure explains that a pod could not be put back in service.
func CancelFailure(z *group.Zone, ordinal int, err error) *reason.Reason {
	return reason.New(reason.CancelFailed, z.Name, "pod/"+z.PodName(ordinal),
		"pod %s may still be prepared for a cancelled downscale, and will be called again: %v", z.PodName(ordinal), err)
}

// WithWayOut adds to the wait for a leaving pod that is down how a person can end that wait.
func WithWayOut(why *reason.Reason, z *group.Zone, ordinal int) *reason.Reason {
	state, pod := "missing", z.Pod(ordinal)
	if pod != nil && pod.Ready {
		return why
	}
	if pod != nil {
		state = pod.State()
	}
	why.Message += fmt.Sprintf("; it is %s, and if it is lost, kubectl echelon forget pod/%s gives its data up",
		state, z.PodName(ordinal))
	return why
}
