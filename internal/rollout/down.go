package rollout

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/timing"
	"echelon.dev/echelon/internal/workload"
)

// This file holds the rules for pods that are already down. Deleting one costs no availability, so it needs no free
// slot and passes no gate.

const (
	// quorumWait is how long a replacement that is not Ready keeps other pods that are down from being replaced. The wait
	// is limited because the replacement may need those pods to become Ready itself.
	quorumWait = 2 * time.Minute
	// longDown is how long a pod gets to recover by itself while several zones are down.
	longDown = time.Minute
)

// unlikelyToRecover reports whether a pod that is not Ready is unlikely to recover on its revision.
func unlikelyToRecover(z *group.Zone, pod *workload.Pod) bool {
	return pod.Phase == corev1.PodPending || pod.CannotRecover() || z.OnUnfinishedRevision(pod)
}

// leftAlone reports whether a pod that is down must not be replaced: it is on its way out already, it may be down
// only because it is draining, or it is getting the new revision in place.
func (pl *planner) leftAlone(z *group.Zone, pod *workload.Pod) bool {
	target, scalesDown := pl.DownscaleTargets[z.Name]
	prepared := scalesDown && !z.Staying(target).Wants(pod.Ordinal) && pl.mayBePrepared(z, pod)
	// Unlike a call to the pod, this errs towards a pod that may be running.
	runs := pod.Phase != corev1.PodPending && !pod.CannotRecover()
	return pod.Terminating || pl.inWave(pod) || (prepared && runs) || pl.isUpdating(z, pod) ||
		pl.availability.DenyIfDecommissioning(z, pod) != nil
}

// mayBePrepared reports whether a pod may have taken a call that prepares it. The ledger lists a pod before it is
// called, so it also lists one that hangs. That one was down before the call, and its downscale gets nowhere.
func (pl *planner) mayBePrepared(z *group.Zone, pod *workload.Pod) bool {
	record := pl.Snapshot.Ledger.Zones[z.Name]
	delayFails := record.DelayEnds.IsZero() && !pod.Transition.After(record.ListedAt) &&
		pl.Now.Sub(record.ListedAt) >= longDown
	if record.Delayed.Lists(pod.Ordinal) && (pod.Ready || !delayFails) {
		return true
	}
	shutdownFails := !budget.Removing(pl.Snapshot, z, pod.Ordinal) && pl.Now.Sub(pod.Transition) >= longDown
	return record.Shutdown.Lists(pod.Ordinal) && (pod.Ready || !shutdownFails)
}

// serves reports whether the restart of a pod needs room in the budget. A pod that has yet to answer its after-restart
// hook does not, unless it may be a voter.
func (pl *planner) serves(pod *workload.Pod) bool {
	return pod.Ready && (pl.Snapshot.Rules().OwnBudget() || !pl.availability.KnownCatchingUp(pod))
}

// needEachOther reports whether the pods that are down in a zone may come up only together, on a revision that is not
// known to be bad. That is so if no pod is up that could help a replacement, and if a quorum has lost its majority.
func (pl *planner) needEachOther(z *group.Zone, candidates []*workload.Pod) bool {
	if len(pl.Snapshot.Members()) == 1 && len(candidates) == 0 {
		return true
	}
	failsOnRevision := func(pod *workload.Pod) bool { return z.HasNewRevision(pod) && pod.Failing() }
	return z.Quorum && budget.StartsTogether(pl.Snapshot) && !slices.ContainsFunc(z.Pods, failsOnRevision)
}

// replaceDown restarts the chosen pods that are not Ready or have not caught up. Those that cannot recover go at once.
// Of the others, at most max-unavailable are being replaced at any time.
func (pl *planner) replaceDown(z *group.Zone, chosen func(*workload.Pod) bool) {
	var replacing, starting, overdue int
	for _, pod := range z.WantedPods() {
		switch waitEnd := pod.Created.Add(quorumWait); {
		case pod.Terminating:
			replacing++
		case pl.isUpdating(z, pod) && !pl.serves(pod):
			overdue++
		case chosen(pod) && pod.CannotRecover():
			pl.restart(z, pod)
			replacing++
		case z.Outdated(pod) || pl.serves(pod) || chosen(pod):
		case pl.Now.Before(waitEnd):
			starting++
			pl.Calls.WakeAt(waitEnd)
		case !pl.isToLeave(z, pod.Ordinal):
			overdue++
		}
	}
	for i, pod := range z.WantedPods() {
		if pl.serves(pod) || !chosen(pod) || pl.leftAlone(z, pod) {
			continue
		}
		// Missing pods above this one do not count: with OrderedReady they wait for it.
		busy := replacing + starting + (z.Position(pod.Ordinal) - i)
		if !unlikelyToRecover(z, pod) {
			busy += overdue
		}
		if busy < z.MaxUnavailable.Of(z.Replicas) {
			pl.restart(z, pod)
			replacing++
		}
	}
}

// isToLeave reports whether a downscale will remove the ordinal. It knows only of downscales that remove a pod that is
// not Ready.
func (pl *planner) isToLeave(z *group.Zone, ordinal int) bool {
	target, listed := pl.Snapshot.Ledger.Targets[z.Name]
	return (z.Retires(ordinal) && !z.NoDownscale) || (listed && !z.Staying(target).Wants(ordinal))
}

// replaceWhileZonesAreDown handles a group in which no zone may roll. Pods that are up stay up, but pods that do not
// come up on their revision are replaced.
func (pl *planner) replaceWhileZonesAreDown(toRoll, down []*group.Zone) {
	for _, z := range down {
		pl.markClaimedDown(z, func(*workload.Pod) bool { return true })
	}
	for _, z := range ownZones(toRoll) {
		pl.replaceDown(z, func(pod *workload.Pod) bool { return z.NeedsUpdate(pod) && unlikelyToRecover(z, pod) })
	}
	pl.replaceLongDown(ownZones(toRoll))
	refusal := pl.availability.DenyIfOtherZoneDown(toRoll[0], down, "the rollout waits, as "+budget.OneZoneAtATime)
	if refusal == nil || len(pl.Wave) > 0 {
		return
	}
	z, pod := pl.Snapshot.Find(refusal.Pod())
	if pod != nil && slices.Contains(toRoll, z) && pl.awaitsReplacement(z, pod) {
		refusal.Message += "; it is outdated, so Echelon replaces it in its zone's turn, once it has been down for a minute"
	}
	pl.explain(refusal)
}

// awaitsReplacement reports whether a pod is down and outdated, and nothing but time keeps it from being replaced.
func (pl *planner) awaitsReplacement(z *group.Zone, pod *workload.Pod) bool {
	return !pod.Ready && z.Wants(pod.Ordinal) && z.NeedsUpdate(pod) && !pl.leftAlone(z, pod)
}

// replaceLongDown replaces the outdated pods that have not been Ready for a while, zone by zone. The next zone goes
// when the replacements in the last one are Ready, or after quorumWait.
func (pl *planner) replaceLongDown(toRoll []*group.Zone) {
	recovery := pl.Snapshot.Ledger.Recovery
	last := pl.Snapshot.Zone(recovery.Zone)
	waits := last != nil && pl.Now.Before(recovery.Until) && isBeingReplaced(last)
	for _, z := range toRoll {
		if waits && z != last {
			pl.Calls.WakeAt(recovery.Until)
			continue
		}
		pods := pl.longDownPods(z)
		for _, pod := range pods {
			pl.restart(z, pod)
		}
		if len(pods) > 0 {
			pl.Snapshot.Ledger.Recovery = ledger.Recovery{Zone: z.Name, Until: pl.Now.Add(quorumWait).UTC()}
			return
		}
	}
}

// isBeingReplaced reports whether a zone has a pod that is being deleted, or a replacement that is not Ready yet.
func isBeingReplaced(z *group.Zone) bool {
	return z.Missing() > 0 || slices.ContainsFunc(z.WantedPods(), func(pod *workload.Pod) bool {
		return pod.Terminating || (!pod.Ready && !z.Outdated(pod))
	})
}

// isLongDown reports whether a pod that is not Ready has had its time to recover. If not, it asks for a plan then.
func (pl *planner) isLongDown(pod *workload.Pod) bool {
	due := timing.Latest(pod.Created, pod.Transition).Add(longDown)
	pl.Calls.WakeAt(due)
	return !pl.Now.Before(due)
}

func (pl *planner) longDownPods(z *group.Zone) (pods []*workload.Pod) {
	for _, pod := range z.WantedPods() {
		if !pl.awaitsReplacement(z, pod) {
			continue
		}
		if pl.isLongDown(pod) {
			pods = append(pods, pod)
		}
	}
	return pods
}

// replaceFailedRelease ends the deadlock of several pods that are Ready, and never catch up on a revision that has
// since been replaced. Each counts as down and so keeps the budget from the others. One goes at a time, and only while
// nothing is down but pods that have failed to catch up for quorumWait.
func (pl *planner) replaceFailedRelease(toRoll, down []*group.Zone) {
	snap := pl.Snapshot
	if check := snap.Rules().CaughtUp; check == nil || check.FromPeers {
		return // A peer's "no" may be about another pod, and this one may well serve.
	}
	availability, lagging := budget.AvailabilityOf(snap, ledger.Eviction, pl.Now), 0
	for _, z := range down {
		before := lagging
		for _, pod := range z.WantedPods() {
			if !pod.Up() || !snap.Lags(z, pod) {
				continue
			}
			due := pod.Transition.Add(quorumWait)
			pl.Calls.WakeAt(due)
			claimed := slices.ContainsFunc(snap.Ledger.Claims, func(c ledger.Claim) bool { return c.UID == pod.UID })
			if !claimed && !pl.Now.Before(due) && pl.stillLags(z, pod) {
				lagging++
			}
		}
		if availability.Zone(z).Count > lagging-before {
			return
		}
	}
	// A single such pod is replaced within the budget, unless its zone has to wait for a zone that waits for it.
	if len(pl.Wave) > 0 || lagging == 0 || (lagging == 1 && !pl.overtakes(down[0], toRoll)) {
		return
	}
	for _, z := range toRoll {
		for _, pod := range z.WantedPods() {
			if snap.Lags(z, pod) && z.NeedsUpdate(pod) && z.OnUnfinishedRevision(pod) && !pl.leftAlone(z, pod) {
				if !z.IsRemote() {
					pl.restart(z, pod)
				}
				return
			}
		}
	}
}

// stillLags reports whether this process has seen the pod fail the check caughtUp. The failure in the ledger may be of
// any age.
func (pl *planner) stillLags(z *group.Zone, pod *workload.Pod) bool {
	wait := pl.questions().CaughtUp(z, pod)
	return wait != nil && !wait.Asking
}

// removeLeftovers deletes the pods that a downscale has removed from spec.replicas, that are not Ready, and that
// Kubernetes will not delete: under OrderedReady it waits for every lower pod to be available first.
func (pl *planner) removeLeftovers() {
	for _, z := range ownZones(pl.Snapshot.Zones) {
		if !z.Ordered || !z.StatusCurrent || z.Deleting || len(z.Pods) == len(z.WantedPods()) ||
			(pl.Snapshot.Ungrouped && !z.ScaledOrGuarded()) {
			continue
		}
		leftovers := pl.leftoversOf(z)
		pl.Leftovers = pl.Leftovers || len(leftovers) > 0
		if len(leftovers) == 0 || budget.DenyIfFrozen(pl.Snapshot, z.Name) != nil {
			continue
		}
		if pl.Now.Before(pl.RetryAt) {
			pl.Calls.WakeAt(pl.RetryAt)
			continue
		}
		for _, pod := range leftovers {
			pl.restart(z, pod)
		}
	}
}

func (pl *planner) leftoversOf(z *group.Zone) (pods []*workload.Pod) {
	blocked := !z.WantedReady()
	for _, pod := range z.Pods {
		if z.Wants(pod.Ordinal) || (pod.Ready && !pl.holdsUpDecommission(z, pod)) {
			continue
		}
		if blocked && !pod.Terminating {
			pods = append(pods, pod)
		}
		blocked = true
	}
	return pods
}

// holdsUpDecommission reports whether a pod that has handed its data off and a lower pod wait for each other.
// Kubernetes keeps the first while the lower one is down, and that one is to leave and is decommissioned next.
func (pl *planner) holdsUpDecommission(z *group.Zone, pod *workload.Pod) bool {
	if !budget.Decommissioning(pl.Snapshot, z, pod.Ordinal) {
		return false
	}
	return slices.ContainsFunc(z.WantedPods(), func(lower *workload.Pod) bool {
		return !lower.Ready && pl.isToLeave(z, lower.Ordinal) && pl.isLongDown(lower)
	})
}
