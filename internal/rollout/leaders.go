package rollout

import (
	"slices"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/workload"
)

// Leaders restart after all the other pods of the group, and so do the pods that rollout-last selects. A pod is asked
// whether it leads when it is about to restart, since leadership can move at any time.

// findLeaders asks the pods of a wave whether they lead, and records the answers. Once the leaders' turn has come, it
// asks all of them again. It reports whether the list of leaders has changed.
func (pl *planner) findLeaders(
	questions *budget.Questions, rolling *group.Zone, wave []*workload.Pod,
) (changed bool, first *budget.Wait) {
	snap := pl.Snapshot
	leadersTurn := slices.ContainsFunc(wave, snap.Leads)
	for _, z := range ownZones(snap.Zones) {
		for _, pod := range z.Pods {
			listed := snap.Leads(pod)
			if !slices.Contains(wave, pod) && (!leadersTurn || !listed || !pod.Up()) {
				continue
			}
			leads, wait := questions.IsLeader(z, pod)
			if wait == nil && leads != listed {
				snap.Ledger.SetLeader(pod.UID, leads)
				changed = true
			}
			first = budget.FirstWait(first, pl.unlessPromoted(rolling, wait))
		}
	}
	return changed, first
}

// dropLeaders forgets the leaders that no longer have to restart.
func (pl *planner) dropLeaders() {
	snap := pl.Snapshot
	for _, uid := range snap.Ledger.Leaders {
		awaitsRestart := func(z *group.Zone) bool {
			return slices.ContainsFunc(z.Pods, func(pod *workload.Pod) bool { return pod.UID == uid && z.NeedsUpdate(pod) })
		}
		if snap.Rules().IsLeader == nil || (!slices.ContainsFunc(snap.Zones, awaitsRestart) && !snap.HasUnseen()) {
			snap.Ledger.SetLeader(uid, false)
		}
	}
}

// skipLastPods leaves the pods that go last on their revision while another zone has yet to finish. Their own zone
// then runs its analysis without them, and once more when they have followed.
func (pl *planner) skipLastPods() {
	snap := pl.Snapshot
	hasLastPods := func(z *group.Zone) bool { return z.Last != nil }
	if len(snap.Ledger.Leaders) == 0 && !slices.ContainsFunc(snap.Zones, hasLastPods) {
		return
	}
	unfinished := slices.DeleteFunc(slices.Clone(snap.Zones), func(z *group.Zone) bool {
		return !pl.goesBeforeLastPods(z)
	})
	zones := slices.Clone(snap.Zones)
	for i, z := range snap.Zones {
		if !slices.ContainsFunc(unfinished, func(other *group.Zone) bool { return other != z }) {
			continue
		}
		zones[i] = new(*z)
		for _, pod := range z.Pods {
			if pod.Up() && z.NeedsUpdate(pod) && snap.GoesLast(z, pod) && !pl.failsToCatchUp(z, pod) {
				zones[i].Skipped = append(slices.Clip(zones[i].Skipped), pod.Ordinal)
			}
		}
	}
	snap.Zones = zones
}

// goesBeforeLastPods reports whether the zone has other pods to restart, or is running its final analysis.
func (pl *planner) goesBeforeLastPods(z *group.Zone) bool {
	if pausedOrInvalid(z) || z.Deleting {
		return false
	}
	if z.NeedsRollout() {
		return slices.ContainsFunc(z.Pods, func(pod *workload.Pod) bool {
			return z.NeedsUpdate(pod) && !pl.Snapshot.GoesLast(z, pod)
		})
	}
	rel := pl.release(z)
	return z.HasAnalysis() && rel.Stable != z.UpdateRevision && !rel.Passed && countUpdated(z) > 0
}

// failsToCatchUp reports whether a pod that is Ready has been asked whether it has caught up, and has yet to say yes.
func (pl *planner) failsToCatchUp(z *group.Zone, pod *workload.Pod) bool {
	return pl.Snapshot.Lags(z, pod) || slices.ContainsFunc(pl.Snapshot.Ledger.CatchUps, func(c ledger.CatchUp) bool {
		return c.Pod == pod.Name && c.Replaces != "" && c.Replaces != pod.UID
	})
}
