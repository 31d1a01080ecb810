package reason

import (
	"maps"
	"slices"
)

// Code is the stable name of a change, a wait or a fault. It is the reason of an Event.
type Code string

// These codes report a change that Echelon has made.
const (
	ScaledUp             Code = "ScaledUp"
	ScaledDown           Code = "ScaledDown"
	PreparationCancelled Code = "PreparationCancelled"
	PodsRestarted        Code = "PodsRestarted"
	PodsUpdated          Code = "PodsUpdated"
	NotInPlace           Code = "NotInPlace"
	RolloutComplete      Code = "RolloutComplete"
	Promoted             Code = "Promoted"
	PodForgotten         Code = "PodForgotten"
	PodsRemoved          Code = "PodsRemoved"
)

// These codes are about the growth of volumes: two changes, three waits, and faults.
const (
	VolumeRequested         Code = "VolumeRequested"
	Recreated               Code = "Recreated"
	VolumesGrowing          Code = "VolumesGrowing"
	FileSystemResizePending Code = "FileSystemResizePending"
	TemplateOutdated        Code = "TemplateOutdated"
	VolumeRefused           Code = "VolumeRefused"
	VolumeGrowthFailed      Code = "VolumeGrowthFailed"
	VolumeCannotShrink      Code = "VolumeCannotShrink"
	RecreationFailed        Code = "RecreationFailed"
	CopyNotRestored         Code = "CopyNotRestored"
)

// These codes report a wait, which usually ends by itself.
const (
	StepDue              Code = "StepDue"
	AwaitingReplicas     Code = "AwaitingReplicas"
	PodsNotReady         Code = "PodsNotReady"
	PreparingPods        Code = "PreparingPods"
	DownscaleDelayed     Code = "DownscaleDelayed"
	LeaderNotReady       Code = "LeaderNotReady"
	StepSettling         Code = "StepSettling"
	PauseBetweenZones    Code = "PauseBetweenZones"
	OtherZoneScalingDown Code = "OtherZoneScalingDown"
	OtherZoneDown        Code = "OtherZoneDown"
	OtherZoneRolling     Code = "OtherZoneRolling"
	CancellationRunning  Code = "CancellationRunning"
	Decommissioning      Code = "Decommissioning"
	CleaningUp           Code = "CleaningUp"
	ZoneRecovering       Code = "ZoneRecovering"
	BudgetExhausted      Code = "BudgetExhausted"
	StatusStale          Code = "StatusStale"
	AwaitingOrder        Code = "AwaitingOrder"
	RolloutPaused        Code = "RolloutPaused"
	GivingWay            Code = "GivingWay"
	DrainWaiting         Code = "DrainWaiting"
	ObjectChanged        Code = "ObjectChanged"
	OutsideWindow        Code = "OutsideWindow"
	Soaking              Code = "Soaking"
	CheckingHealth       Code = "CheckingHealth"
	BeforeRestart        Code = "BeforeRestart"
	AfterRestart         Code = "AfterRestart"
	LastCopy             Code = "LastCopy"
	PodUnreachable       Code = "PodUnreachable"
	ZoneJoined           Code = "ZoneJoined"
	LedgerRebuilt        Code = "LedgerRebuilt"
	QuorumAtRisk         Code = "QuorumAtRisk"
	SteppingDown         Code = "SteppingDown"
	NoWorkloads          Code = "NoWorkloads"
	NoMajorityPossible   Code = "NoMajorityPossible"
	OtherClusterRolling  Code = "OtherClusterRolling"
	AwaitingCluster      Code = "AwaitingCluster"
	LedgerMoved          Code = "LedgerMoved"
)

// These codes report a fault, which a person may have to fix.
const (
	InvalidSetting      Code = "InvalidSetting"
	ReferenceUnreadable Code = "ReferenceUnreadable"
	WriteBackFailed     Code = "WriteBackFailed"
	ReplicasContested   Code = "ReplicasContested"
	PrepareFailed       Code = "PrepareFailed"
	CancelFailed        Code = "CancelFailed"
	StillPrepared       Code = "StillPrepared"
	HookFailed          Code = "HookFailed"
	DownscaleForbidden  Code = "DownscaleForbidden"
	TooManyReplicas     Code = "TooManyReplicas"
	LedgerUnusable      Code = "LedgerUnusable"
	RequestFailed       Code = "RequestFailed"
	NotOnDelete         Code = "NotOnDelete"
	PodFailing          Code = "PodFailing"
	Unhealthy           Code = "Unhealthy"
	InvalidBudget       Code = "InvalidBudget"
	BudgetZero          Code = "BudgetZero"
	BudgetsUnreadable   Code = "BudgetsUnreadable"
	Stalled             Code = "Stalled"
	ZoneAbsent          Code = "ZoneAbsent"
	NodeSilent          Code = "NodeSilent"
	ProbesBlocked       Code = "ProbesBlocked"
	TimestampInvalid    Code = "TimestampInvalid"
	InternalError       Code = "InternalError"
	InvalidRolloutGroup Code = "InvalidRolloutGroup"
	CheckFailed         Code = "CheckFailed"
	ZoneUnknown         Code = "ZoneUnknown"
	VoterRemoved        Code = "VoterRemoved"
	ClusterUnreachable  Code = "ClusterUnreachable"
	ClusterForbidden    Code = "ClusterForbidden"
	ClusterSilent       Code = "ClusterSilent"
	ClustersDisagree    Code = "ClustersDisagree"
	PodsUnknown         Code = "PodsUnknown"
)

type trait uint8

const (
	fault trait = 1 << iota
	private
	provisional
	gate
	stalls
	final
	growth
)

type codeInfo struct {
	traits trait
	// retry is what the sender of a refused request should do, where the message does not say.
	retry string
	// next is what the person on call should do.
	next string
}

func (info codeInfo) is(t trait) bool { return info.traits&t != 0 }

const (
	retryWhenUp = "try again when that pod no longer counts as down"
	retryLater  = "try again later"
	retryThen   = "try again then"

	justWait   = "Nothing; this ends by itself."
	fixAsTold  = "Make the change that the message names."
	inspectPod = "Nothing if the pod is starting or stopping. Otherwise run kubectl describe on it, and fix it or the " +
		"pod template; if it is missing, describe its StatefulSet, whose Events name any quota or policy in the way."
	checkOperator = "Nothing for a few seconds. If it lasts, check that the operator runs, and not with -dry-run; " +
		"kubectl echelon lint finds missing permissions."
	waitOrPromote = "Wait, or run kubectl echelon promote to pass this gate once."
)

var codeInfos = map[Code]codeInfo{
	ScaledUp: {}, ScaledDown: {}, PreparationCancelled: {}, PodsRestarted: {}, RolloutComplete: {}, Promoted: {},
	PodForgotten: {}, PodsRemoved: {}, PodsUpdated: {}, NotInPlace: {},

	VolumeRequested: {}, Recreated: {},
	VolumesGrowing: {growth | stalls, "",
		"Nothing while the driver works. If it lasts, run kubectl describe on the claim."},
	FileSystemResizePending: {growth, "", "Nothing, unless the message asks you to restart the pod."},
	TemplateOutdated:        {growth, "", "Nothing, unless the message names a permission to grant."},
	VolumeRefused: {growth | fault | private | stalls, "",
		"Change the StorageClass, quota or permission that the message names, or ask for another size."},
	VolumeGrowthFailed: {growth | fault | stalls, "",
		"Run kubectl describe on the claim. If the size is too large, ask for one between it and the claim's capacity."},
	VolumeCannotShrink: {growth | fault | stalls, "", fixAsTold},
	RecreationFailed: {growth | fault | private | stalls, "",
		"Change the policy, quota or object that the message names. Echelon keeps trying."},
	CopyNotRestored: {fault, "", fixAsTold},

	StepDue:       {provisional | stalls, "", checkOperator},
	PodsNotReady:  {stalls, "", inspectPod},
	PreparingPods: {provisional, "", justWait},
	AwaitingReplicas: {stalls, retryLater,
		"Nothing if the pods are starting. Otherwise run kubectl describe on the zone, and check its controller."},
	DownscaleDelayed: {private, "",
		"Nothing; to cancel the downscale, raise the reference or the forced count again."},
	LeaderNotReady:       {stalls, "", "Look at the pods of the leader zone."},
	StepSettling:         {stalls, "", inspectPod},
	PauseBetweenZones:    {0, retryThen, justWait},
	OtherZoneScalingDown: {0, retryLater, justWait},
	OtherZoneDown:        {stalls, retryWhenUp, inspectPod},
	OtherZoneRolling:     {0, retryThen, "Let that rollout finish, and resume it if it is paused."},
	CancellationRunning:  {0, retryLater, justWait},
	Decommissioning:      {provisional, retryLater, "Nothing; to cancel it, raise the count again."},
	CleaningUp:           {provisional, "", justWait},
	ZoneRecovering:       {stalls, retryWhenUp, inspectPod},
	BudgetExhausted:      {stalls, retryWhenUp, inspectPod},
	StatusStale:          {stalls, "", "Nothing for a few seconds. If it lasts, check kube-controller-manager."},
	AwaitingOrder:        {provisional | stalls, "", checkOperator},
	RolloutPaused:        {0, "", "Run kubectl echelon resume on the zone."},
	GivingWay:            {0, retryLater, justWait},
	DrainWaiting:         {0, "", "Nothing if the pod in its way is starting. Otherwise bring that pod back."},
	ObjectChanged:        {0, "read it and try again", justWait},
	OutsideWindow:        {gate, "", waitOrPromote},
	Soaking:              {gate, "", waitOrPromote},
	CheckingHealth:       {gate | provisional, "", justWait},
	BeforeRestart:        {gate | provisional | stalls, "", waitOrPromote},
	AfterRestart:         {gate | provisional | stalls, "", waitOrPromote},
	LastCopy: {gate | stalls, "try again when another zone has a copy that is up",
		"Bring up another copy of the partition, or run kubectl echelon promote to restart this one all the same."},
	PodUnreachable: {private | stalls, retryLater,
		"Nothing; this ends when the pod answers, turns not Ready, or its node proves to be alive."},
	ZoneJoined:    {0, retryLater, justWait},
	LedgerRebuilt: {0, retryLater, justWait},
	QuorumAtRisk:  {stalls, retryWhenUp, inspectPod},
	SteppingDown:  {gate | provisional | stalls, retryLater, waitOrPromote},
	NoWorkloads: {0, "",
		"Create the workloads, or correct spec.selector. It matches their own labels, not their pods'."},
	OtherClusterRolling: {0, "", "Nothing while that zone makes progress. Otherwise look at the status in its cluster."},
	AwaitingCluster:     {private, retryLater, justWait},
	LedgerMoved:         {0, retryLater, justWait},
	NoMajorityPossible:  {0, "", "Run three or more pods, so that a majority stays up while one of them is down."},

	InvalidSetting:      {fault | stalls | final, "", fixAsTold},
	ReferenceUnreadable: {fault, "", fixAsTold},
	WriteBackFailed:     {fault | private, "", fixAsTold},
	ReplicasContested:   {fault | private, "", fixAsTold},
	PrepareFailed: {fault | private, "check that pod and try again",
		"If the pod runs, read its log, and check the URL's port and path. Otherwise bring it back, or give it up " +
			"with kubectl echelon forget."},
	StillPrepared: {fault, "", "Undo the preparation in the application, or restart the pod. " +
		"This reason ends when the pod is replaced."},
	CancelFailed: {fault | private, "", "Read the pod's log; it may be taking no traffic. " +
		"If the pod is down, fix it or the pod template."},
	HookFailed:         {fault | private | stalls, "", "Read the pod's log, and check the URL's port and path."},
	DownscaleForbidden: {fault | final, "", fixAsTold},
	TooManyReplicas:    {fault | final, "", fixAsTold},
	LedgerUnusable:     {fault | stalls, "", fixAsTold},
	RequestFailed: {fault | private | stalls, "try again",
		"Check the API server, and any policy or permission that the message names."},
	NotOnDelete: {fault | stalls, "", fixAsTold},
	PodFailing: {fault | stalls, "fix that pod first",
		"Fix or revert the pod template; Echelon then replaces the failing pod by itself."},
	Unhealthy: {fault | private | gate | stalls, "",
		"If the query got no answer, fix the access to Prometheus. Otherwise fix or revert the release, " +
			"or run kubectl echelon promote if the query is wrong."},
	InvalidBudget:     {fault | stalls, "", fixAsTold},
	BudgetZero:        {fault, "", fixAsTold},
	BudgetsUnreadable: {fault | private | stalls, "", fixAsTold},
	Stalled:           {fault, "", "Deal with the reason that follows."},
	ZoneAbsent: {fault | stalls, "",
		"Bring the zone and its pods back. If it is gone for good, run kubectl echelon forget on it."},
	NodeSilent: {fault | private | stalls, "try again when that node is back",
		"Bring the node back. If it is gone for good, delete its Node object, so that Kubernetes replaces its pods."},
	ProbesBlocked: {fault | private, "",
		"Let Echelon reach the pods' probe port, or set the annotation echelon.dev/verify-peers to \"false\"."},
	TimestampInvalid:    {fault | private, "", "Make the pod answer with the Unix time at which it began to drain."},
	InvalidRolloutGroup: {fault | stalls | final, "", fixAsTold},
	CheckFailed: {fault | private | stalls, retryLater,
		"Run kubectl echelon check, and fix the check or the pod. kubectl echelon promote passes it once."},
	VoterRemoved: {fault | stalls, "",
		"Take the removed pods out of the application's members, and then run kubectl echelon forget on them."},
	ZoneUnknown: {fault | private, "",
		"Check the topologyKey, give the node that label, and let Echelon list and watch nodes."},
	PodsUnknown: {fault | stalls, "",
		"Give the kind's /scale a selector and let Echelon read it, or take the zone out of the budget."},
	ClusterUnreachable: {fault | stalls, "try again when that cluster is back",
		"Restore the way to that cluster's API server. Only if the cluster itself is lost, run kubectl echelon " +
			"declare-lost if it is first in the list, and kubectl echelon forget if the store can do without it."},
	ClusterForbidden: {fault | stalls, "",
		"Renew the credentials for that cluster, or grant them the permission that the message names."},
	ClusterSilent: {fault | stalls, "try again when that operator is back",
		"Check that Echelon runs in that cluster, and read its log: it has to reach the ledger in the first cluster."},
	ClustersDisagree: {fault | stalls, "", fixAsTold},
	InternalError:    {fault | private | stalls, "try again", "Report the stack trace that is in the operator's log."},
}

// Codes lists every code.
func Codes() []Code { return slices.Sorted(maps.Keys(codeInfos)) }

// Fault reports whether the code stands for something that a person may have to fix.
func (c Code) Fault() bool { return codeInfos[c].is(fault) }

// Warning reports whether an Event with this code is a warning.
func (c Code) Warning() bool { return c.Fault() }

// Provisional reports whether the code is all that a planner can say before a call or a write has been tried.
func (c Code) Provisional() bool { return codeInfos[c].is(provisional) }

// Gate reports whether the code stands for a gate, which holds a rollout until it passes or a person promotes it.
func (c Code) Gate() bool { return codeInfos[c].is(gate) }

// Stalls reports whether time spent with the code counts against the progress deadline.
func (c Code) Stalls() bool { return codeInfos[c].is(stalls) }

// Final reports whether a refusal with this code lasts until the request or the object is changed.
func (c Code) Final() bool { return codeInfos[c].is(final) }

// Growth reports whether the code stands for work on volumes that is not finished.
func (c Code) Growth() bool { return codeInfos[c].is(growth) }

// Next says what the person on call should do.
func (c Code) Next() string { return codeInfos[c].next }

// IsAboutCluster reports whether the code says why a whole cluster cannot be read or relied on.
func (c Code) IsAboutCluster() bool {
	return c == ClusterUnreachable || c == ClusterForbidden || c == ClusterSilent || c == ClustersDisagree
}
