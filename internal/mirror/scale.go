package mirror

import (
	"cmp"
	"slices"
	"time"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/workload"
)

// Scale is a write of a zone's replicas.
type Scale struct {
	Zone   *group.Zone
	Target Target
	To     int

	// leaving lists the ordinals that the step removes and that may hold data.
	leaving []int
	// unanswered holds the error of each of them that leaves without an answer to its preparation.
	unanswered map[int]error
	// The last two fields are what the ledger held when the downscale was planned.
	listedAt     time.Time
	decommission ledger.Decommission
}

// StillValid reports whether a planned downscale is still right for the zone as it is
// now, given the ordinals that would leave now and a new reading of its reference.
func (s Scale) StillValid(
	snap *group.Snapshot, z *group.Zone, leaving []int, reading group.Reading, now time.Time,
) bool {
	if target, _ := TargetOf(snap, z, reading); !z.SameSpec(s.Zone.Workload) || !target.Known || target.Replicas > s.To {
		return false
	}
	for ordinal, err := range s.unanswered {
		if !budget.MayLeaveUnprepared(snap, z, ordinal, err) {
			return false
		}
	}
	if len(leaving) > 0 && (waitForLastStep(snap, z, s.To, now) != nil ||
		(z.DecommissionURL != "" && !s.decommissionStillValid(snap, z, leaving))) {
		return false
	}
	return z.Delay == 0 || s.delayStillValid(z, snap.Ledger.Zones[z.Name], leaving)
}

func (pl *planner) scaleUp() {
	z, to := pl.z, nextCount(pl.Snapshot, pl.z, pl.target.Replicas)
	if to == z.Replicas || pl.waitsFor(waitForLeaderZone(z, pl.target)) {
		return
	}
	if ordinal, found := pl.decommissioningOrdinal(); found && !z.Wants(ordinal) {
		pl.waitsFor(reason.New(reason.Decommissioning, z.Name, "pod/"+z.PodName(ordinal),
			"pod %s has handed its data off, and has to be gone before it is added again", z.PodName(ordinal)))
		return
	}
	if z.Quorum && len(pl.plan.Upscales) > 0 && !budget.StartsTogether(pl.Snapshot) {
		return // Another zone adds a voter. That write queues the group again.
	}
	wait := cmp.Or(waitForLastStep(pl.Snapshot, z, to, pl.Now), budget.MayGrow(pl.Snapshot, z, to, pl.Now))
	if !pl.waitsFor(wait) && pl.mayWrite() {
		pl.plan.Upscales = append(pl.plan.Upscales, Scale{Zone: z, Target: pl.target, To: to})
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

func (pl *planner) scaleDown() {
	z, target := pl.z, pl.target.Replicas
	to := nextCount(pl.Snapshot, z, target)
	leaving, refusal := budget.Leaving(pl.Snapshot, z, budget.Downscale{To: target})
	if refusal != nil {
		pl.cannotScaleDown(refusal, to)
		return
	}
	// Pods that never started or were forgotten are removed first, in a step of their own, since there is nothing to wait
	// for.
	afterFreeStep := target
	if len(leaving) > 0 {
		afterFreeStep = z.CountKeeping(slices.Max(leaving))
	}
	leaving = slices.DeleteFunc(leaving, z.Resized(to).Wants)
	pl.inTheWay = pl.belowMissing(leaving)
	pl.keepInService(target, to)
	if afterFreeStep < z.Replicas {
		if pl.mayWrite() {
			pl.addDownscale(afterFreeStep, leaving)
		}
		return
	}
	if z.Delay > 0 {
		to = pl.delay(leaving, to)
		pl.delayOver = to < z.Replicas
	}
	if to == z.Replicas || pl.waitsFor(waitForLastStep(pl.Snapshot, z, to, pl.Now)) {
		return
	}
	if z.DecommissionURL != "" {
		to = z.Replicas - 1
		if !pl.advanceDecommission() {
			return
		}
	}
	if pl.mayWrite() && !pl.waitsFor(pl.denyDownscale(to)) && (z.Delay == 0 || pl.recheck(leaving, to)) {
		pl.addDownscale(to, leaving)
	}
}

func (pl *planner) addDownscale(to int, leaving []int) {
	pl.plan.Downscales = append(pl.plan.Downscales, Scale{
		Zone: pl.z, Target: pl.target, To: to,
		leaving: leaving, unanswered: pl.unanswered, listedAt: pl.record.ListedAt, decommission: pl.plan.decommission,
	})
}

func (pl *planner) cannotScaleDown(refusal *reason.Reason, afterStep int) {
	final := pl.target.Replicas
	if pl.z.NoDownscale {
		final, afterStep = pl.z.Replicas, pl.z.Replicas
	}
	if refusal.Code != reason.InvalidSetting { // An invalid setting is already reported for the zone.
		pl.waitsFor(refusal)
	}
	pl.keepInService(final, afterStep)
}

// denyDownscale returns why the zone may not go to that count now, or nil if it may.
func (pl *planner) denyDownscale(to int) *reason.Reason {
	z, downscale := pl.z, pl.target.Downscale(to)
	if _, refusal := budget.MayScaleDown(pl.Snapshot, z, downscale, pl.Now); refusal != nil {
		return refusal
	}
	// The ledger would allow only one of these downscales. This check saves the other zones the attempt.
	for _, other := range pl.Snapshot.Zones {
		planned := slices.ContainsFunc(pl.plan.Downscales, func(s Scale) bool { return s.Zone == other })
		if (planned || pl.Attempts[other.Name].Running) && z.DecommissionURL == "" &&
			budget.WaitsForDownscaleOf(z, other, downscale.ObeysZonePause) {
			return budget.ScalingDown(z, other)
		}
	}
	return nil
}
