package group

import (
	"maps"
	"slices"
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
	ObjectChanged        Code = "ObjectChanged"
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
)

// meaning is what a code stands for.
type meaning struct {
	fault bool
	// retry is what the sender of a refused request should do, where the message does not say.
	retry string
	// next is what the person on call should do.
	next string
}

const (
	nothing      = "Nothing; this ends by itself."
	whenWhole    = "try again when that pod is Ready"
	later        = "try again later"
	followAdvice = "Make the change that the message names."
	inspectPod   = "Nothing if the pod is starting or stopping. Otherwise run kubectl describe on it, or on its StatefulSet if it is missing."
)

var meanings = map[Code]meaning{
	ScaledUp: {}, ScaledDown: {}, PreparationCancelled: {}, PodsRestarted: {}, RolloutComplete: {},

	PreparingPods:        {next: nothing},
	DownscaleDelayed:     {next: "Nothing; to call the downscale off, raise the reference again."},
	LeaderNotReady:       {next: inspectPod},
	PauseBetweenZones:    {retry: "try again then", next: nothing},
	OtherZoneScalingDown: {retry: later, next: nothing},
	OtherZoneDown:        {retry: whenWhole, next: inspectPod},
	OtherZoneRolling:     {retry: "try again then", next: "Let that rollout finish, and resume it if it is paused."},
	CancellationRunning:  {retry: later, next: nothing},
	ZoneRecovering:       {retry: whenWhole, next: inspectPod},
	BudgetExhausted:      {retry: whenWhole, next: inspectPod},
	StatusStale:          {next: "Nothing for a few seconds. If it lasts, check kube-controller-manager."},
	RolloutPaused:        {next: "Run kubectl echelon resume on the zone."},
	GivingWay:            {retry: later, next: nothing},
	ObjectChanged:        {retry: "read it and try again", next: nothing},

	InvalidSetting:      {fault: true, next: followAdvice},
	ReferenceUnreadable: {fault: true, next: followAdvice},
	WriteBackFailed:     {fault: true, next: followAdvice},
	PrepareFailed:       {fault: true, retry: "check that pod and try again", next: "Read the pod's log, and check the URL's port and path."},
	CancelFailed:        {fault: true, next: "Read the pod's log; it may be taking no traffic."},
	DownscaleForbidden:  {fault: true, next: followAdvice},
	TooManyReplicas:     {fault: true, next: followAdvice},
	LedgerUnusable:      {fault: true, next: followAdvice},
	RequestFailed:       {fault: true, retry: "try again", next: "Check the API server, and any policy or right that the message names."},
	NotOnDelete:         {fault: true, next: followAdvice},
	PodFailing:          {fault: true, retry: "mend that pod first", next: "Fix or revert the pod template; Echelon then replaces the failing pod by itself."},
	InvalidBudget:       {fault: true, next: followAdvice},
	BudgetZero:          {fault: true, next: followAdvice},
	BudgetsUnreadable:   {fault: true, next: followAdvice},
}

// Codes lists every code.
func Codes() []Code { return slices.Sorted(maps.Keys(meanings)) }

// Warning reports whether the code stands for a fault.
func (c Code) Warning() bool { return meanings[c].fault }

// Next says what the person on call should do.
func (c Code) Next() string { return meanings[c].next }
