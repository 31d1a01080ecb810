package mirror

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

// Scale is a write of a zone's replicas.
type Scale struct {
	Zone   *group.Zone
	Target Target
	To     int
	workload.Move

	// leaving lists the ordinals that the step removes and that may hold data.
	leaving []int
	// unanswered holds the error of each of them that leaves without an answer to its preparation.
	unanswered map[int]error
	// The last two fields are what the ledger held when the downscale was planned.
	listedAt     time.Time
	decommission ledger.Decommission
}

// Next is the ordinals that the zone has after the write.
func (s Scale) Next() workload.Ordinals { return s.Zone.Moved(s.To, s.Move) }

// Downscale describes the write to the guard.
func (s Scale) Downscale() budget.Downscale {
	downscale := s.Target.Downscale(s.To)
	downscale.Move, downscale.ObeysZonePause = s.Move, downscale.ObeysZonePause || s.Moves()
	return downscale
}

// Describe says what the write changes and why, to follow "scaled".
func (s Scale) Describe() string {
	if s.Moves() {
		return fmt.Sprintf("from %s to %s, as the annotation %s asks",
			s.Zone.DescribeOrdinals(), s.Next().DescribeOrdinals(), settings.KeyDesiredReserved)
	}
	return fmt.Sprintf("from %d to %d, as %s asks for %d", s.Zone.Replicas, s.To, s.Target.Source, s.Target.Replicas)
}

// StillValid reports whether a planned downscale is still right for the zone as it is
// now, given the ordinals that would leave now and a new reading of its reference.
func (s Scale) StillValid(
	snap *group.Snapshot, z *group.Zone, leaving []int, reading group.Reading, now time.Time,
) bool {
	target, _ := TargetOf(snap, z, reading)
	if !z.SameSpec(s.Zone.Workload) || !target.Known || !s.leadsTo(target.Replicas) {
		return false
	}
	for ordinal, err := range s.unanswered {
		if !budget.MayLeaveUnprepared(snap, z, ordinal, err) {
			return false
		}
	}
	if len(leaving) > 0 && (waitForLastStep(snap, z, s.Next(), now) != nil ||
		(z.DecommissionURL != "" && !s.decommissionStillValid(snap, z, leaving))) {
		return false
	}
	return z.Delay == 0 || s.delayStillValid(z, snap.Ledger.Zones[z.Name], leaving)
}

// leadsTo reports whether a planned downscale is still a step towards a target.
func (s Scale) leadsTo(target int) bool {
	if s.Moves() {
		return s.Zone.NextReserveStep(target) == s.Next()
	}
	return target <= s.To
}

// scaleUp plans a write that removes no pod.
func (pl *planner) scaleUp(next workload.Ordinals) {
	z, to := pl.z, next.Replicas
	if next == z.Ordinals || pl.waitsFor(waitForLeaderZone(z, pl.target)) {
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
	wait := cmp.Or(waitForLastStep(pl.Snapshot, z, next, pl.Now), budget.MayGrow(pl.Snapshot, z, to, pl.Now))
	if !pl.waitsFor(wait) && pl.mayWrite() {
		pl.plan.Upscales = append(pl.plan.Upscales, pl.stepTo(next))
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
		pl.cannotScaleDown(refusal, z.Resized(target), z.Resized(to))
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
	pl.keepInService(z.Resized(target), z.Resized(to))
	if afterFreeStep < z.Replicas {
		if pl.mayWrite() {
			pl.addDownscale(z.Resized(afterFreeStep), leaving)
		}
		return
	}
	if z.Delay > 0 {
		to = max(to, z.CountKeeping(pl.delay(leaving)))
		pl.delayOver = to < z.Replicas
	}
	if to < z.Replicas {
		pl.remove(z.Resized(to), leaving)
	}
}

// remove plans the write that takes the zone to the kept ordinals, once nothing holds it up. The delay of the leaving
// pods must be over.
func (pl *planner) remove(kept workload.Ordinals, leaving []int) {
	z := pl.z
	if pl.waitsFor(waitForLastStep(pl.Snapshot, z, kept, pl.Now)) {
		return
	}
	if z.DecommissionURL != "" {
		if z.CountRemovedBy(kept) > 1 {
			kept = z.WithoutNextToLeave()
		}
		if !pl.advanceDecommission() {
			return
		}
	}
	if pl.mayWrite() && !pl.waitsFor(pl.denyDownscale(kept)) && (z.Delay == 0 || pl.recheck(leaving, kept)) {
		pl.addDownscale(kept, leaving)
	}
}

func (pl *planner) stepTo(next workload.Ordinals) Scale {
	return Scale{Zone: pl.z, Target: pl.target, To: next.Replicas, Move: pl.z.MoveTo(next)}
}

func (pl *planner) addDownscale(kept workload.Ordinals, leaving []int) {
	step := pl.stepTo(kept)
	step.leaving, step.unanswered = leaving, pl.unanswered
	step.listedAt, step.decommission = pl.record.ListedAt, pl.plan.decommission
	pl.plan.Downscales = append(pl.plan.Downscales, step)
}

func (pl *planner) cannotScaleDown(refusal *reason.Reason, final, afterStep workload.Ordinals) {
	if pl.z.NoDownscale {
		final, afterStep = pl.z.Ordinals, pl.z.Ordinals
	}
	if refusal.Code != reason.InvalidSetting { // An invalid setting is already reported for the zone.
		pl.waitsFor(refusal)
	}
	pl.keepInService(final, afterStep)
}

// denyDownscale returns why the zone may not go down to those ordinals now, or nil if it may.
func (pl *planner) denyDownscale(kept workload.Ordinals) *reason.Reason {
	z, downscale := pl.z, pl.stepTo(kept).Downscale()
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
