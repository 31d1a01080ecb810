package rollout

import (
	"cmp"
	"slices"
	"time"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/ledgersync"
	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

// Gates delay the restart of pods that are up. No gate applies to a pod that is down.

// blockAtGate records that the rollout is waiting at a gate. Evictions and downscales may use the budget meanwhile,
// unless asking is set, which means that the gate is only waiting for an answer.
func (pl *planner) blockAtGate(gate reason.Code, why *reason.Reason, asking bool) {
	if pl.gate == "" {
		pl.gate, pl.gateZone = gate, why.Zone
	}
	pl.blocked = pl.blocked || !asking
	pl.explain(why)
	pl.Calls.WakeAt(why.Until)
}

// mayStart applies the gates that do not depend on the wave.
func (pl *planner) mayStart(z *group.Zone) bool {
	blocksWaves := func(z *group.Zone) bool { return z.BlockingProblem(settings.BlocksWaves) != nil }
	if pl.analyzing || slices.ContainsFunc(pl.Snapshot.Zones, blocksWaves) {
		pl.blocked = true // The analysis or the invalid setting has already reported its reason.
		return false
	}
	if pl.awaitsAbsentZone(z) {
		return false
	}
	if !z.Windows.Contains(pl.Now) && !pl.promoted(z, reason.OutsideWindow) {
		opens := z.Windows.Opens(pl.Now)
		why := reason.New(reason.OutsideWindow, z.Name, settings.KeyWindow,
			"the next wave in %s waits for the window %s, which opens at %s", z.Name, z.Windows, display.Time(opens))
		pl.blockAtGate(reason.OutsideWindow, why.Ending(opens), false)
		return false
	}
	return true
}

// mustFinishBefore reports whether a zone has to roll before another: it is in an earlier cluster, it has a lower
// order, or it has the same order, an earlier name, and an analysis or batches.
func (pl *planner) mustFinishBefore(earlier, z *group.Zone) bool {
	return pl.compareOrder(earlier, z) < 0 &&
		(earlier.Cluster() != z.Cluster() || earlier.Order < z.Order || earlier.HasAnalysis() || len(earlier.Batches) > 0)
}

// overtakes reports whether rolling the zone would get ahead of one that precedes it.
func (pl *planner) overtakes(z *group.Zone, toRoll []*group.Zone) bool {
	return slices.ContainsFunc(toRoll, func(earlier *group.Zone) bool { return pl.mustFinishBefore(earlier, z) })
}

// deployTime is the longest expected time between the StatefulSet updates of one deploy.
const deployTime = 3 * time.Second

// awaitOrder delays a zone's first wave for a moment, in case the new template has yet to reach a zone that
// precedes it. It returns the pods that may restart now.
func (pl *planner) awaitOrder(z *group.Zone, wave []*workload.Pod) []*workload.Pod {
	i := slices.IndexFunc(pl.Snapshot.Zones, func(earlier *group.Zone) bool {
		goesLast := len(wave) > 0 && earlier != z && pl.Snapshot.GoesLast(z, wave[0])
		return (goesLast || pl.mustFinishBefore(earlier, z)) && !earlier.NeedsRollout() &&
			!slices.Contains(pl.Complete, earlier)
	})
	until := cmp.Or(pl.WaitingSince, pl.Now).Add(deployTime)
	if len(wave) == 0 || i < 0 || countUpdated(z) > 0 || !pl.Now.Before(until) {
		return wave
	}
	earlier := pl.Snapshot.Zones[i].Name
	pl.explain(reason.New(reason.AwaitingOrder, z.Name, workload.Object(earlier),
		"%s starts in a moment, unless a further change reaches %s, which rolls before it", z.Name, earlier))
	pl.Calls.WakeAt(until)
	pl.blocked = false // A later zone's gate must not keep WaitingSince from being set.
	return nil
}

// skipLastCopies leaves a data partition's last copy on its revision if a downscale is about to remove it anyway.
func (pl *planner) skipLastCopies() {
	if (len(pl.DownscaleTargets) == 0 && !pl.Snapshot.Spans()) || len(pl.Snapshot.Budgets) == 0 {
		return
	}
	availability := budget.AvailabilityOf(pl.Snapshot, ledger.Restart, pl.Now)
	zones := slices.Clone(pl.Snapshot.Zones)
	for i, z := range pl.Snapshot.Zones {
		target, shrinks := pl.DownscaleTargets[z.Name]
		if !shrinks && !z.IsRemote() {
			continue
		}
		zones[i] = new(*z)
		// The target of a zone in another cluster is unknown here. Its only copies hold up that zone alone.
		for _, pod := range z.OwnPodsOutside(z.Staying(target)) {
			if z.NeedsUpdate(pod) && availability.LastCopy(z, pod) && (shrinks || availability.OnlyCopy(z, pod)) {
				zones[i].Skipped = append(zones[i].Skipped, pod.Ordinal)
			}
		}
	}
	pl.Snapshot.Zones = zones
}

// batchSize returns how many pods may restart before the zone has to be fully available again. The number of pods
// on the new revision shows how far the batches have got, so nothing has to be stored.
func (pl *planner) batchSize(z *group.Zone) int {
	if len(z.Batches) == 0 {
		return z.Replicas
	}
	if pl.availability.Zone(z).Count > 0 {
		return 0
	}
	done, end := countUpdated(z), 0
	for i := 0; end <= done; i++ {
		end += min(z.Batches[min(i, len(z.Batches)-1)].Of(z.Replicas), pl.availability.Limit(z))
	}
	return end - done
}

// countUpdated counts the pods outside the rollout partition that have the new revision.
func countUpdated(z *group.Zone) (n int) {
	for _, pod := range z.OwnPodsOutside(z.InRolloutPartition()) {
		if !z.Outdated(pod) {
			n++
		}
	}
	return n
}

// candidates lists the pods that are up and need an update. Those that go last wait until the others are available
// again. Those that fail to catch up go first, since they hold up all the others.
func (pl *planner) candidates(z *group.Zone) []*workload.Pod {
	var lagging, first, last []*workload.Pod
	othersDone := z.Missing() == 0
	for _, pod := range z.WantedPods() {
		if z.Ordered && !pod.Ready && pl.isToLeave(z, pod.Ordinal) {
			return first // Kubernetes would not create a pod again above this one, and a missing pod cannot be prepared.
		}
		needsUpdate, down := z.NeedsUpdate(pod), pl.availability.Down(z, pod)
		switch {
		case needsUpdate && pl.isStuck(z, pod):
			lagging = append(lagging, pod)
		case down && pod.Update.UnderWay():
			othersDone = false
		case needsUpdate && pod.Up() && pl.failsToCatchUp(z, pod) && pl.serves(pod):
			lagging = append(lagging, pod)
		case down:
			othersDone = false
		case needsUpdate && pl.Snapshot.GoesLast(z, pod):
			last = append(last, pod)
		case needsUpdate:
			first = append(first, pod)
		}
	}
	if len(lagging) > 0 {
		return lagging
	}
	if len(first) == 0 && othersDone {
		return last
	}
	return first
}

// safeToStop calls the before-restart hook on each pod of a wave. Once all have answered, it returns those that say
// that they are safe to stop.
func (pl *planner) safeToStop(z *group.Zone, wave []*workload.Pod) (safe []*workload.Pod) {
	if z.BeforeRestartURL == "" || len(wave) == 0 || pl.promoted(z, reason.BeforeRestart) {
		return wave
	}
	var why *reason.Reason
	asking := false
	for _, pod := range wave[:min(len(wave), podcall.CallsAtOnce)] {
		answer := pl.Calls.AskPod(settings.KeyBeforeRestartURL, z, pod.Ordinal, z.BeforeRestartURL)
		if answer.Succeeded {
			safe = append(safe, pod)
			continue
		}
		asking = asking || answer.Err == nil
		if why == nil {
			why = answer.Reason(reason.BeforeRestart, z, pod.Ordinal, "has yet to say that it is safe to stop")
		}
	}
	if asking || len(safe) == 0 {
		pl.blockAtGate(reason.BeforeRestart, why, asking)
		return nil
	}
	return safe
}

// checkCatchUps asks the after-restart hook of each restarted pod that is Ready whether the pod has caught up.
func (pl *planner) checkCatchUps() {
	if !slices.ContainsFunc(pl.Snapshot.Ledgers(), func(l *ledger.Ledger) bool { return len(l.CatchUps) > 0 }) {
		return
	}
	availability := budget.AvailabilityOf(pl.Snapshot, ledger.Restart, pl.Now)
	for _, z := range ownZones(pl.Snapshot.Zones) {
		explained := false
		for _, pod := range z.Pods {
			if !pod.Up() || !availability.CatchingUp(pod) || z.AfterRestartURL == "" {
				continue
			}
			if answer := pl.Calls.AskPod(settings.KeyAfterRestartURL, z, pod.Ordinal, z.AfterRestartURL); answer.Succeeded {
				ledgersync.CaughtUp(pl.Snapshot, pod)
			} else if !explained {
				explained = true
				why := answer.Reason(reason.AfterRestart, z, pod.Ordinal, "has yet to say that it has caught up")
				pl.blockAtGate(reason.AfterRestart, why, true)
			}
		}
	}
}
