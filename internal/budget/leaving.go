package budget

import (
	"errors"
	"slices"
	"time"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/workload"
)

// This file holds the rules for pods that are to leave and are already down. They serve nothing, so no downscale waits
// for them to come back. Restarts and evictions still do, until such a pod is gone.

// terminationPatience is how long after its grace period a pod that is still terminating holds up other downscales.
const terminationPatience = 5 * time.Minute

// Staying returns the zone's ordinals that are not known to be leaving.
func (a *Availability) Staying(z *group.Zone) workload.Ordinals {
	if a.cause != ledger.Downscale {
		return z.Ordinals
	}
	if target, known := a.targets[z.Name]; known {
		return z.Staying(target)
	}
	if z.NoDownscale {
		return z.Ordinals
	}
	return z.Staying(z.Replicas)
}

// expectFollowers takes the follower zones of a zone that people scale to be following it down to that count. For a
// zone that Echelon scales, the ledger has their targets.
func (a *Availability) expectFollowers(leader *group.Zone, to int) {
	for _, z := range a.snap.Present() {
		if a.snap.LeaderOf(z) == leader && z.Force == nil && to < z.Replicas {
			follows := z.FollowsDownTo(to)
			a.targets[z.Name] = follows
			a.expectFollowers(z, follows)
		}
	}
}

// missingAndStaying counts the zone's missing pods, apart from those that a downscale may disregard.
func (a *Availability) missingAndStaying(z *group.Zone) int {
	staying := a.Staying(z)
	missing := z.MissingOf(staying)
	for ordinal := range a.snap.Ledger.Zones[z.Name].ForgottenPods {
		if a.cause == ledger.Downscale && staying.Wants(ordinal) && z.AnyPod(ordinal) == nil {
			missing--
		}
	}
	return missing
}

// leavesAnyway reports whether a downscale may disregard a pod, because it is not Ready, and is to leave or
// was given up. It returns
// when that will be so, if only time is missing. A pod that is terminating may be flushing its data, so it counts until
// it is overdue or its node is lost.
func (a *Availability) leavesAnyway(z *group.Zone, pod *workload.Pod) (leaves bool, from time.Time) {
	if a.cause != ledger.Downscale || pod.Ready {
		return false, time.Time{}
	}
	if a.snap.IsPodForgotten(z, pod.Ordinal) {
		return true, time.Time{}
	}
	if a.Staying(z).Wants(pod.Ordinal) {
		return false, time.Time{}
	}
	if !pod.Terminating || a.snap.Liveness.Dead[pod.Node].Code == reason.NodeSilent {
		return true, time.Time{}
	}
	from = pod.GraceEnds.Add(terminationPatience)
	return !a.now.Before(from), from
}

// holdsUpRestarts reports whether the zone has a pod that holds up restarts, and no downscale.
func (a *Availability) holdsUpRestarts(z *group.Zone) bool {
	return a.missingAndStaying(z) < z.Missing() || slices.ContainsFunc(z.Pods, func(pod *workload.Pod) bool {
		leaves, _ := a.leavesAnyway(z, pod)
		return leaves
	})
}

// removesServingPod reports whether a write of the kept ordinals removes a pod that is Ready.
func removesServingPod(z *group.Zone, kept workload.Ordinals) bool {
	return slices.ContainsFunc(z.PodsRemovedBy(kept), func(pod *workload.Pod) bool { return pod.Ready })
}

// pvcToPod is the longest time from the creation of a PVC to that of its first pod for the PVC to count as new.
const pvcToPod = 10 * time.Second

// MayLeaveUnprepared reports whether a pod may leave although the call that should prepare it ended in that error. The
// pod has to be out of reach, and certain to hold nothing that needs a preparation. Without a record, it holds data.
func MayLeaveUnprepared(snap *group.Snapshot, z *group.Zone, ordinal int, err error) bool {
	unreachable, is := errors.AsType[*podcall.Unreachable](err)
	record := snap.Ledger.Zones[z.Name]
	firstCreated, neverReady := record.Growth.NeverReady(z.Workload, z.Pods, ordinal)
	if !is || !neverReady {
		return false
	}
	newVolumes := unreachable.OldestVolume.IsZero() || !unreachable.OldestVolume.Before(firstCreated.Add(-pvcToPod))
	leftPrepared := record.LeftPrepared.Workload == z.UID && record.LeftPrepared.Ordinals.Has(ordinal)
	followed, withinLimit := startedInFollowers(snap, z, workload.SpanOf(ordinal))
	return (newVolumes || leftPrepared) && withinLimit && len(followed) == 0
}
