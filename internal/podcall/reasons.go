package podcall

import (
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
	if a.Failed() {
		why.Code = reason.HookFailed
	}
	return why
}

// PrepareFailure explains that a pod did not confirm its preparation.
func PrepareFailure(z *group.Zone, ordinal int, err error) *reason.Reason {
	return reason.New(reason.PrepareFailed, z.Name, "pod/"+z.PodName(ordinal),
		"pod %s could not be prepared: %v", z.PodName(ordinal), err)
}

// CancelFailure explains that a pod could not be put back in service.
func CancelFailure(z *group.Zone, ordinal int, err error) *reason.Reason {
	return reason.New(reason.CancelFailed, z.Name, "pod/"+z.PodName(ordinal),
		"pod %s may still be prepared for a cancelled downscale, and will be called again: %v", z.PodName(ordinal), err)
}
