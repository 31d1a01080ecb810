package group

import (
	"fmt"
	"time"
)

// Code is the stable name of a change, a wait or a fault. It is the reason of an Event.
type Code string

// Changes.
const (
	ScaledUp             Code = "ScaledUp"
	ScaledDown           Code = "ScaledDown"
	PreparationCancelled Code = "PreparationCancelled"
	PodsRestarted        Code = "PodsRestarted"
	RolloutComplete      Code = "RolloutComplete"
)

// Waits.
const (
	PreparingPods        Code = "PreparingPods"
	DownscaleDelayed     Code = "DownscaleDelayed"
	LeaderNotReady       Code = "LeaderNotReady"
	PauseBetweenZones    Code = "PauseBetweenZones"
	OtherZoneScalingDown Code = "OtherZoneScalingDown"
	OtherZoneDown        Code = "OtherZoneDown"
	OtherZoneRolling     Code = "OtherZoneRolling"
	CancellationRunning  Code = "CancellationRunning"
	ZoneRecovering       Code = "ZoneRecovering"
	BudgetExhausted      Code = "BudgetExhausted"
	StatusStale          Code = "StatusStale"
	RolloutPaused        Code = "RolloutPaused"
	GivingWay            Code = "GivingWay"
)

// Faults, which a person may have to mend.
const (
	InvalidSetting      Code = "InvalidSetting"
	ReferenceUnreadable Code = "ReferenceUnreadable"
	WriteBackFailed     Code = "WriteBackFailed"
	PrepareFailed       Code = "PrepareFailed"
	CancelFailed        Code = "CancelFailed"
	DownscaleForbidden  Code = "DownscaleForbidden"
	TooManyReplicas     Code = "TooManyReplicas"
	LedgerUnusable      Code = "LedgerUnusable"
	RequestFailed       Code = "RequestFailed"
	NotOnDelete         Code = "NotOnDelete"
	PodFailing          Code = "PodFailing"
	InvalidBudget       Code = "InvalidBudget"
	BudgetZero          Code = "BudgetZero"
	BudgetsUnreadable   Code = "BudgetsUnreadable"
	ObjectChanged       Code = "ObjectChanged"
)

// Warning reports whether the code stands for a fault.
func (c Code) Warning() bool {
	switch c {
	case InvalidSetting, ReferenceUnreadable, WriteBackFailed, PrepareFailed, CancelFailed, DownscaleForbidden,
		TooManyReplicas, LedgerUnusable, RequestFailed, NotOnDelete, PodFailing, InvalidBudget, BudgetZero, BudgetsUnreadable:
		return true
	default:
		return false
	}
}

// Reason says why a zone changes or waits. As an error it is a refusal.
type Reason struct {
	Code    Code
	Zone    string    // the StatefulSet that it is about
	Object  string    // what blocks it, or what was changed
	Message string    // holds no countdown, so that it stays the same while the wait lasts
	Until   time.Time // when the wait ends, if that is known
}

// Because makes a Reason.
func Because(code Code, zone, object, format string, args ...any) *Reason {
	return &Reason{Code: code, Zone: zone, Object: object, Message: fmt.Sprintf(format, args...)}
}

// Ending sets the time at which the wait ends.
func (r *Reason) Ending(until time.Time) *Reason {
	r.Until = until
	return r
}

func (r *Reason) Error() string { return r.Message }

// PrepareFailure explains that a pod did not confirm its preparation.
func PrepareFailure(z *Zone, ordinal int, err error) *Reason {
	return Because(PrepareFailed, z.Name, "pod/"+z.PodName(ordinal), "pod %s could not be prepared: %v", z.PodName(ordinal), err)
}

// CancelFailure explains that a pod could not be put back in service.
func CancelFailure(z *Zone, ordinal int, err error) *Reason {
	return Because(CancelFailed, z.Name, "pod/"+z.PodName(ordinal),
		"pod %s may still be prepared for a downscale that is off, and will be called again: %v", z.PodName(ordinal), err)
}
