package budget

import (
	"fmt"
	"slices"
	"time"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/rolloutgroup"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

// This file holds the rules by which a group that is its own budget grows and shrinks.

// StepTowards returns the count nearest to the target that the group's own budget lets one write go to.
func StepTowards(snap *group.Snapshot, z *group.Zone, target int) int {
	switch {
	case target < z.Replicas && z.OwnBudget:
		return z.Replicas - 1
	case target > z.Replicas && z.Quorum && !StartsTogether(snap):
		return z.Replicas + 1
	}
	return target
}

// StartsTogether reports whether a quorum has no majority up. It may then need all of its pods to find one. A pod that
// is Ready counts as up until it has failed the check caughtUp.
func StartsTogether(snap *group.Snapshot) bool {
	var voters, up int
	for _, z := range snap.Numbered().Members() {
		voters += z.Replicas + len(snap.Ledger.Zones[z.Name].RemovedVoters)
		// A StatefulSet that was created again has yet to adopt its pods, which serve all the while.
		for _, pod := range slices.Concat(z.Pods, z.Unowned) {
			if z.Wants(pod.Ordinal) && pod.Up() && !snap.Lags(z, pod) {
				up++
			}
		}
	}
	secondIsJoining := voters == 2 && up == 1
	return 2*up <= voters && !secondIsJoining && !snap.HasUnseen() // The voters that cannot be seen may be a majority.
}

// MayGrow decides whether a zone may be scaled up to that count now.
func MayGrow(snap *group.Snapshot, z *group.Zone, to int, now time.Time) *reason.Reason {
	if !z.Quorum || StartsTogether(snap) {
		return nil
	}
	if to > z.Replicas+1 {
		return oneAtATime(snap, z, "grows")
	}
	census, next := AvailabilityOf(snap, ledger.Eviction, now).Census(), z.PodName(z.End())
	// The zone's own earlier attempt may have claimed the next pod already.
	claimed := snap.Ledger.Joining.Pending(z.Workload, now)
	others := func(other downPod) bool { return !claimed || other.Pod != next }
	isNewest := func(other downPod) bool {
		theirs, _ := snap.FindRelevant(other.Pod)
		return others(other) && workload.OrdinalOf(other.Pod) >= theirs.Highest()
	}
	if newest := census.downWhere(isNewest); newest.Count > 0 {
		return newest.Reason(reason.StepSettling, z.Name,
			snap.RolloutGroup.String()+" adds the next voter when the last has caught up")
	}
	after := *census
	if !claimed && !snap.IsRemovedVoter(z, z.End()) {
		after.Voters++
	}
	down := census.downWhere(others)
	if down.Count == 0 && after.Voters > 2 && 2*after.Up >= after.Voters {
		down = census.removed // The new voter would cost the group the majority that it still has.
	}
	if down.Count > 0 && after.Up < after.Majority() {
		return down.Reason(reason.QuorumAtRisk, z.Name, fmt.Sprintf(
			"with pod %s, %s would need %d voters up, and has %d", next, snap.RolloutGroup, after.Majority(), after.Up))
	}
	return nil
}

// ClaimGrowth decides as MayGrow does, and counts the new voter as down until the write shows.
func ClaimGrowth(snap *group.Snapshot, z *group.Zone, to int, now time.Time) *reason.Reason {
	refusal := MayGrow(snap, z, to, now)
	if refusal == nil && z.Quorum {
		snap.ReliesOnPods = snap.ReliesOnPods || !StartsTogether(snap)
		snap.Ledger.Joining = ledger.Joining{
			Zone: z.Name, UID: z.UID, Generation: z.Generation, Until: now.Add(ledger.ClaimLifetime).UTC(),
		}
	}
	return refusal
}

// denyShrinking applies the group's own budget to a downscale. The ordinals are those that leave and may hold data.
func denyShrinking(
	snap *group.Snapshot, z *group.Zone, downscale Downscale, leaving []int, now time.Time,
) *reason.Reason {
	if !z.OwnBudget {
		return nil
	}
	if len(leaving) > 1 {
		return oneAtATime(snap, z, "shrinks")
	}
	if z.Quorum && downscale.Reserves && downscale.Kept(z).LosesPodsTo(z.Ordinals) {
		return reason.New(reason.StepSettling, z.Name, "spec.reserveOrdinals",
			"%s %s does not add a voter while it removes one; change spec.replicas in the same write, "+
				"or give the ordinals with the annotation %s", rolloutgroup.Kind, snap.Name, settings.KeyDesiredReserved)
	}
	pod := z.AnyPod(leaving[0]) // It serves even if its StatefulSet has yet to adopt it.
	if pod == nil || !pod.Ready {
		return nil
	}
	refusal := AvailabilityOf(snap, ledger.Downscale, now).admitToGroup(z, pod).Refusal
	if refusal != nil || Removing(snap, z, pod.Ordinal) {
		return refusal
	}
	return denyIfReserved(snap, z, now)
}

func oneAtATime(snap *group.Snapshot, z *group.Zone, verb string) *reason.Reason {
	return reason.New(reason.StepSettling, z.Name, "spec.replicas",
		"%s %s %s by one pod at a time", rolloutgroup.Kind, snap.Name, verb)
}
