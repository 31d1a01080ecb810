// Package mirror plans the replica counts of a group's zones. It covers references, leader zones, limits, delays,
// decommissions and the pause between zones. Its functions are pure.
package mirror

import (
	"cmp"
	"slices"
	"time"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/workload"
)

// Input is what a plan is made from. The maps are keyed by zone name.
type Input struct {
	Snapshot *group.Snapshot
	Readings map[string]group.Reading
	// LastCalls holds the last calls to delayed-downscale, decommission and after-upscale URLs.
	LastCalls podcall.Calls
	// Attempts holds what became of the last write that was planned for each zone.
	Attempts map[string]Attempt
	// Memory comes from the last plan. It is empty for the first.
	Memory Memory
	// ResyncedAt is when the last resync became due. Every pod is told again after that whether it stays.
	ResyncedAt time.Time
	// Replicated means that other replicas of the operator may have called the pods.
	Replicated bool
	Now        time.Time
}

// Attempt is a write that is under way or has failed.
type Attempt struct {
	// Running means that a downscale to the count To is under way.
	Running bool
	To      int
	// Failure explains the last failure, and RetryAt is the earliest time for the next write.
	Failure *reason.Reason
	RetryAt time.Time
}

// Plan is what the scaling of a group does next. Each list has at most one action for a zone, in name order.
type Plan struct {
	Upscales, Downscales []Scale
	// Abort lists the zones whose running downscale would now remove too many pods.
	Abort []*group.Zone
	// ClearFailure lists the zones whose failed write no longer matters.
	ClearFailure  []*group.Zone
	Delays        []DelayRound
	Decommissions []DecommissionChange
	Cleanups      []CleanupChange
	Forgets       []Forget
	// Targets is nil unless the ledger has to list other targets, or has to make room for a downscale.
	Targets *TargetsChange
	// Calls holds the calls to decommission and after-upscale URLs that are due, and when to plan again.
	Calls *podcall.Scheduler
	// Pausing means that a zone waits for the pause between zones.
	Pausing bool
	Reasons []*reason.Reason
	Memory  Memory

	// decommission is the ledger's decommission when the plan was made.
	decommission ledger.Decommission
	// needsRoom means that a downscale may be waiting for an eviction that Kubernetes keeps refusing.
	needsRoom bool
}

// Next plans a group's scaling.
func Next(in Input) Plan {
	plan := &Plan{
		Calls:        podcall.NewScheduler(in.LastCalls, in.Now),
		Memory:       Memory{decommission: in.Memory.decommission.next(in)},
		decommission: in.Snapshot.Ledger.Decommission,
	}
	targets := map[string]Target{}
	for _, z := range in.Snapshot.Zones {
		pl := planner{Input: in, plan: plan, z: z, record: in.Snapshot.Ledger.Zones[z.Name], attempt: in.Attempts[z.Name]}
		pl.planZone()
		targets[z.Name] = pl.target
	}
	plan.addTargets(in, targets)
	plan.addCleanups(in.Snapshot, targets)
	return *plan
}

// planner adds one zone's actions to a plan.
type planner struct {
	Input
	plan    *Plan
	z       *group.Zone
	record  ledger.Record
	attempt Attempt
	memory  zoneMemory
	target  Target
	round   DelayRound
	// delayOver means that the delay has ended. Only a process that can call the pods is able to tell.
	delayOver bool
	// rechecking means that the pods are being called for the last time before their removal.
	rechecking bool
	// inTheWay holds the ordinals that have to be Ready before Kubernetes creates a leaving pod that is missing.
	inTheWay workload.Ordinals
	// unanswered holds the error of each leaving pod that is out of reach, and may leave all the same.
	unanswered map[int]error
}

func (pl *planner) planZone() {
	z, plan := pl.z, pl.plan
	var faults []*reason.Reason
	pl.target, faults = TargetOf(pl.Snapshot, z, pl.Readings[z.Name])
	pl.recall()
	pl.forgetPods()
	pl.unanswered = map[int]error{}
	firstReason := len(plan.Reasons)
	plan.Reasons = append(plan.Reasons, faults...)
	pl.round = DelayRound{Zone: z, url: cmp.Or(z.DelayURL, pl.record.Delayed.URL)}

	switch {
	case !pl.target.Known:
	case z.AwaitsReserving():
		pl.reserve()
	case pl.target.Replicas < z.Replicas:
		pl.scaleDown()
	default:
		pl.keepInService(z.Ordinals, z.Ordinals)
		pl.scaleUp(z.Resized(nextCount(pl.Snapshot, z, pl.target.Replicas)))
	}

	pl.finishDelayRound()
	isOtherWait := func(r *reason.Reason) bool { return r.Code != reason.CancellationRunning }
	if pl.attempt.Failure != nil && !slices.ContainsFunc(plan.Reasons[firstReason:], isOtherWait) {
		pl.explain(pl.target.ExplainWait(z, pl.attempt.Failure))
	}
	if !pl.rechecking {
		pl.memory.recheck = time.Time{}
	}
	plan.Memory.zones = append(plan.Memory.zones, pl.memory)
}

// keepInService puts the pods that stay back in service. The zone will end up with the final ordinals, and will
// have afterStep when the current step is done.
func (pl *planner) keepInService(final, afterStep workload.Ordinals) {
	pl.cancelDelays(final)
	pl.cancelDecommission(afterStep)
}

func (pl *planner) mayWrite() bool {
	pl.plan.Calls.WakeAt(pl.attempt.RetryAt)
	return !pl.Now.Before(pl.attempt.RetryAt) && !pl.attempt.Running
}

func (pl *planner) explain(why *reason.Reason) { pl.plan.Reasons = append(pl.plan.Reasons, why) }

// waitsFor reports whether there is a reason to wait, and records it as why the zone is not at its target.
func (pl *planner) waitsFor(why *reason.Reason) bool {
	if why == nil {
		return false
	}
	wait := pl.target.ExplainWait(pl.z, why)
	// The kubectl plugin cannot call the pods, so its own plan stops at PreparingPods and never finds this reason.
	wait.Private = wait.Private || pl.delayOver
	pl.explain(wait)
	pl.plan.Calls.WakeAt(why.Until)
	pl.plan.Pausing = pl.plan.Pausing || why.Code == reason.PauseBetweenZones
	pl.plan.needsRoom = pl.plan.needsRoom || budget.WaitsForFutileEviction(pl.Snapshot, why, pl.Now)
	return true
}
