// Package mirror plans the replica counts of a group's zones. It covers references, leader zones, limits, delays,
// decommissions and the pause between zones. Its functions are pure.
package mirror

import (
	"slices"
	"time"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/timing"
	"echelon.dev/echelon/internal/workload"
)

// Input is what a plan is made from. The maps are keyed by zone name.
type Input struct {
	Snapshot *group.Snapshot
	Readings map[string]group.Reading
	Progress map[string]Progress
	// Hooks collects the calls to decommission and after-upscale URLs. It may be nil.
	Hooks *podcall.Scheduler
	// InFlightUntil is the time after which calls that other processes made for an earlier state of the decommission can
	// no longer reach the pod.
	InFlightUntil time.Time
	Now           time.Time
}

// Progress is what this process has done about a zone. Losing it costs only repeated calls.
type Progress struct {
	// Calls holds the last call to each ordinal on the delayed-downscale URL.
	Calls map[int]podcall.Call
	// Epoch is when the target last changed or a resync became due. Calls from before then are repeated.
	Epoch time.Time
	// Recheck is when the last round of calls before a removal began, or zero.
	Recheck time.Time
	// ScalingDown means that a downscale is under way.
	ScalingDown bool
	// RetryAt is the earliest time for the next write, after one has failed.
	RetryAt time.Time
}

// Step is the plan for one zone.
type Step struct {
	Zone   *group.Zone
	Target Target
	// Replicas is the count to write now. It is the zone's own if nothing is to be written.
	Replicas int
	// leaving lists the ordinals above the target that may hold data.
	leaving []int

	// URL is the delayed-downscale URL. The ordinals in List have to be stored in the ledger before the pods in Prepare
	// are called on it.
	URL             string
	List, Unlist    []int
	Prepare, Cancel []int
	DelayEnds       time.Time
	// FirstAnswers has to be added to the zone's record.
	FirstAnswers map[int]ledger.FirstAnswer
	// Recheck means that Prepare belongs to the last round before a removal.
	Recheck bool
	// delayed and listedAt are copies of Delayed and ListedAt from the zone's record when the step was planned.
	delayed  ledger.Prepared
	listedAt time.Time

	// DecommissionChange is the change to make to the ledger's decommission. The field decommission is a copy of that
	// record from when the step was planned.
	DecommissionChange DecommissionChange
	decommission       ledger.Decommission
	// Cleanup is what the zone's record should hold.
	Cleanup ledger.Cleanup

	Reasons []*reason.Reason
	// Wake is when the plan changes even if nothing else does, or zero.
	Wake time.Time
}

// StillValid reports whether a planned downscale is still right for the zone as it is
// now, given the ordinals that would leave now and a new reading of its reference.
func (s Step) StillValid(
	snap *group.Snapshot, z *group.Zone, leaving []int, reading group.Reading, now time.Time,
) bool {
	g := snap
	if target, _ := TargetOf(g, z, reading); !z.SameSpec(s.Zone.Workload) || !target.Known ||
		target.Replicas > s.Replicas {
		return false
	}
	if len(leaving) > 0 && (waitForLastStep(snap, z, s.Replicas, now) != nil ||
		(z.DecommissionURL != "" && !s.decommissionStillValid(g.Ledger, leaving))) {
		return false
	}
	return z.Delay == 0 || s.delayStillValid(z, g.Ledger.Zones[z.Name], leaving)
}

func (s Step) decommissionStillValid(l ledger.Ledger, leaving []int) bool {
	return s.Current(l) && !l.Decommission.Cancelling &&
		len(leaving) == 1 && l.Decommission.Pod == s.Zone.PodName(leaving[0])
}

// Plan returns a step for every zone, in name order.
func Plan(in Input) []Step {
	steps := make([]Step, len(in.Snapshot.Zones))
	if in.Hooks == nil {
		in.Hooks = podcall.NewScheduler(nil, in.Now)
	}
	var shrinking []*group.Zone
	var beginning *group.Zone
	for _, z := range in.Snapshot.Zones {
		if in.Progress[z.Name].ScalingDown {
			shrinking = append(shrinking, z)
		}
	}
	for i, z := range in.Snapshot.Zones {
		pl := planner{Input: in, z: z, progress: in.Progress[z.Name], scalingDown: shrinking, beginning: beginning}
		pl.plan()
		steps[i] = pl.step
		if pl.step.Replicas < z.Replicas {
			shrinking = append(shrinking, z)
		}
		if pl.step.DecommissionChange == Begin {
			beginning = z
		}
	}
	planCleanups(in, steps)
	return steps
}

// planner makes one zone's step.
type planner struct {
	Input
	z           *group.Zone
	progress    Progress
	scalingDown []*group.Zone
	beginning   *group.Zone  // the zone whose decommission this plan begins
	pending     map[bool]int // the number of calls under way, by Request.Cancel
	// delayOver means that the delay has ended. Only a process that can call the pods is able to tell.
	delayOver bool
	step      Step
}

func (pl *planner) plan() {
	z, ledger := pl.z, &pl.Snapshot.Ledger
	target, reasons := TargetOf(pl.Snapshot, z, pl.Readings[z.Name])
	pl.step = Step{
		Zone:         z,
		Target:       target,
		Replicas:     z.Replicas,
		Reasons:      reasons,
		decommission: ledger.Decommission,
		delayed:      ledger.Zones[z.Name].Delayed,
		listedAt:     ledger.Zones[z.Name].ListedAt,
		Cleanup:      ledger.Zones[z.Name].Cleanup,
	}
	switch {
	case !target.Known:
	case target.Replicas < z.Replicas:
		pl.scaleDown()
	case target.Replicas > z.Replicas:
		pl.keepInService(z.Replicas, z.Replicas)
		pl.scaleUp()
	default:
		pl.keepInService(z.Replicas, z.Replicas)
	}
}

// keepInService puts the pods that stay back in service. The zone will end up with final replicas, and will have
// afterStep replicas when the current step is done.
func (pl *planner) keepInService(final, afterStep int) {
	pl.cancelDelays(final, afterStep)
	pl.cancelDecommission(afterStep)
}

func (pl *planner) scaleUp() {
	z, target := pl.z, pl.step.Target
	if wait := waitForLeaderZone(z, target); wait != nil {
		pl.explainWait(wait)
		return
	}
	if ordinal, found := pl.decommissioningOrdinal(); found && !z.Wants(ordinal) {
		pl.explainWait(reason.New(reason.Decommissioning, z.Name, "pod/"+z.PodName(ordinal),
			"pod %s has handed its data off, and has to be gone before it is added again", z.PodName(ordinal)))
		return
	}
	if to := nextCount(z, target.Replicas); pl.lastStepFinished(to) && pl.mayWrite() {
		pl.step.Replicas = to
	}
}

func waitForLeaderZone(z *group.Zone, target Target) *reason.Reason {
	leader := target.Leader
	if leader == nil || !z.AwaitLeader || leader.WantedReady() {
		return nil
	}
	return reason.New(reason.LeaderNotReady, z.Name, workload.Object(leader.Name),
		"not every pod of the leader %s is Ready", leader.Name)
}

func (pl *planner) lastStepFinished(to int) bool {
	reason := waitForLastStep(pl.Snapshot, pl.z, to, pl.Now)
	if reason != nil {
		pl.explainWait(reason)
	}
	return reason == nil
}

func (pl *planner) scaleDown() {
	z, target := pl.z, pl.step.Target.Replicas
	to := nextCount(z, target)
	leaving, refusal := budget.Leaving(pl.Snapshot, z, budget.Downscale{To: target})
	if refusal != nil {
		pl.cannotScaleDown(refusal, to)
		return
	}
	// Pods that never started are removed first, in a step of their own, since there is nothing to wait for.
	started := target
	if len(leaving) > 0 {
		started = z.CountKeeping(slices.Max(leaving))
	}
	leaving = slices.DeleteFunc(leaving, z.Resized(to).Wants)
	pl.step.leaving = leaving
	pl.keepInService(target, to)
	if started < z.Replicas {
		if pl.mayWrite() {
			pl.step.Replicas = started
		}
		return
	}
	if z.Delay > 0 {
		to = pl.delay(leaving, to)
		if to == z.Replicas {
			return
		}
		pl.delayOver = true
	}
	if !pl.lastStepFinished(to) {
		return
	}
	if z.DecommissionURL != "" {
		to = z.Replicas - 1
		if pl.step.DecommissionChange != NoChange || !pl.advanceDecommission() {
			return
		}
	}
	if pl.mayWrite() && pl.mayScaleDown(to) && (z.Delay == 0 || pl.recheck(leaving, to)) {
		pl.step.Replicas = to
	}
}

func (pl *planner) cannotScaleDown(refusal *reason.Reason, afterStep int) {
	final := pl.step.Target.Replicas
	if refusal.Code == reason.DownscaleForbidden {
		final, afterStep = pl.z.Replicas, pl.z.Replicas
	}
	if refusal.Code != reason.InvalidSetting { // An invalid setting is already reported for the zone.
		pl.explainWait(refusal)
	}
	pl.keepInService(final, afterStep)
}

func (pl *planner) mayWrite() bool {
	if pl.Now.Before(pl.progress.RetryAt) {
		pl.wakeAt(pl.progress.RetryAt)
		return false
	}
	return !pl.progress.ScalingDown
}

func (pl *planner) mayScaleDown(to int) bool {
	z, downscale := pl.z, pl.step.Target.Downscale(to)
	if _, refusal := budget.MayScaleDown(pl.Snapshot, z, downscale, pl.Now); refusal != nil {
		pl.explainWait(refusal)
		return false
	}
	// The ledger would allow only one of these downscales. This check saves the other zones the attempt.
	for _, other := range pl.scalingDown {
		if z.DecommissionURL == "" && budget.WaitsForDownscaleOf(z, other, downscale.Paced) {
			pl.explainWait(budget.ScalingDown(z, other))
			return false
		}
	}
	return true
}

// explainWait records why the zone is not at its target.
func (pl *planner) explainWait(why *reason.Reason) {
	wait := pl.step.Target.ExplainWait(pl.z, why)
	// The kubectl plugin cannot call the pods, so its own plan stops at PreparingPods and never finds this reason.
	wait.Private = wait.Private || pl.delayOver
	pl.step.Reasons = append(pl.step.Reasons, wait)
	pl.wakeAt(why.Until)
}

func (pl *planner) wakeAt(t time.Time) {
	if t.After(pl.Now) {
		pl.step.Wake = timing.Earliest(pl.step.Wake, t)
	}
}
