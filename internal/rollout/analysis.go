package rollout

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/timing"
	"echelon.dev/echelon/internal/workload"
)

// A zone with a soak or a health query runs an analysis of each new revision. The ledger holds the progress of the
// analysis, so that a change of the elected replica neither skips nor repeats it.

// analyze brings the zone's analysis up to date. It reports whether the zone's pods have all restarted and the
// revision has yet to pass.
func (pl *planner) analyze(z *group.Zone) (running bool) {
	rel := pl.release(z)
	switch {
	case z.IsRemote():
		return pl.analyzesElsewhere(z)
	case z.BlockingProblem(settings.BlocksWaves) != nil || !z.StatusCurrent || z.Deleting || pl.Snapshot.LedgerErr != nil:
		return z.HasAnalysis() && rel.Stable != z.UpdateRevision && !z.NeedsRollout()
	case !z.HasAnalysis() || z.UpdateRevision == "":
		rel = ledger.Release{}
	case rel.Stable == z.UpdateRevision:
		rel = ledger.Release{Workload: z.UID, Stable: rel.Stable, Previous: rel.Previous}
	case z.NeedsRollout():
		rel.HealthySince, rel.Passed = time.Time{}, false
	case countUpdated(z) == 0 && z.Missing() == 0:
		rel.HealthySince = time.Time{} // With no pod to analyze, the revision neither waits nor passes.
	default:
		rel.Passed = rel.Passed || pl.soak(z, &rel)
		running = !rel.Passed
		rel = markStableIfDone(z, rel)
	}
	pl.setRelease(z, rel)
	return running
}

// release returns the zone's release record, adjusted to describe the zone's update revision.
func (pl *planner) release(z *group.Zone) ledger.Release {
	rel := pl.Snapshot.Ledger.Zones[z.Name].Release
	if rel.Workload == "" {
		rel.Stable = pl.firstStable(z)
	}
	// The record outlives the StatefulSet, since a recreated StatefulSet starts with its newest revision as the current
	// one.
	rel.Workload = z.UID
	if rel.Revision != z.UpdateRevision {
		if rel.Passed {
			rel = markStable(rel) // A rollout partition kept it from becoming stable earlier.
		}
		rel = ledger.Release{
			Workload: z.UID, Stable: rel.Stable, Previous: rel.Previous, Revision: z.UpdateRevision,
			UnhealthyRevision: rel.UnhealthyRevision,
		}
	}
	return rel
}

// firstStable returns the revision that counts as having passed in a zone without a record.
func (pl *planner) firstStable(z *group.Zone) string {
	if z.CurrentRevision != z.UpdateRevision {
		return z.CurrentRevision
	}
	for _, pod := range z.WantedPods() {
		if adopted := pod.Created.Before(z.Created); adopted && z.Outdated(pod) {
			return pod.Revision
		}
	}
	member, listed := pl.Snapshot.Ledger.Member(z.Name)
	recreated := listed && member.Created.Before(z.Created)
	if recreated && slices.ContainsFunc(pl.Snapshot.Zones, (*group.Zone).NeedsRollout) {
		return "" // The zone may have come back on the revision that is being rolled out.
	}
	return z.CurrentRevision
}

func (pl *planner) setRelease(z *group.Zone, rel ledger.Release) {
	if rel != pl.Snapshot.Ledger.Zones[z.Name].Release {
		pl.Snapshot.Ledger.Edit(z.Name, func(rec *ledger.Record) { rec.Release = rel })
	}
}

// markStableIfDone makes a revision that has passed the stable one, unless the pods of a rollout partition still
// have to follow.
func markStableIfDone(z *group.Zone, rel ledger.Release) ledger.Release {
	if !rel.Passed || slices.ContainsFunc(z.WantedPods(), z.Outdated) {
		return rel
	}
	return markStable(rel)
}

func markStable(rel ledger.Release) ledger.Release {
	if rel.Revision == rel.Previous {
		rel.Stable = "" // The stable revision was reverted, so it must not count as a safe one to return to.
	}
	return ledger.Release{Workload: rel.Workload, Stable: rel.Revision, Previous: rel.Stable}
}

// reverting reports whether the zone is going back to a revision that has passed. A failing health query must not
// prevent that.
func reverting(rel ledger.Release) bool { return hasPassed(rel, rel.Revision) }

func hasPassed(rel ledger.Release, revision string) bool {
	return revision == rel.Stable || revision == rel.Previous
}

// soak reports whether the zone has been available and healthy for long enough.
func (pl *planner) soak(z *group.Zone, rel *ledger.Release) bool {
	if outage := budget.AvailabilityOf(pl.Snapshot, ledger.Restart, pl.Now).Zone(z); outage.Count > 0 {
		rel.HealthySince = time.Time{}
		pl.explain(outage.Reason(reason.ZoneRecovering, z.Name,
			fmt.Sprintf("revision %s has to prove itself on all of %s", z.UpdateRevision, z.Name)))
		pl.Calls.WakeAt(outage.Until)
		return false
	}
	for _, pod := range z.Pods {
		if pod.Transition.After(rel.HealthySince) && pl.Now.After(pod.Transition) {
			rel.HealthySince = time.Time{} // The pod failed and recovered between two plans.
		}
	}
	end, health := rel.HealthySince.Add(z.Soak), podcall.Answer{Succeeded: true}
	if z.HealthQuery != "" && !reverting(*rel) {
		every := min(max(z.Soak/10, time.Second), 15*time.Second)
		since := pl.Now.Add(-every)
		if !pl.Now.Before(end) {
			since = timing.Latest(pl.Now.Add(-podcall.AnswerLifetime), end)
		}
		health = pl.askHealth(z, since)
		*rel = withHealthAnswer(*rel, health)
		pl.Calls.WakeAt(health.Asked.Add(every + time.Millisecond))
	}
	switch {
	case health.Err != nil || (rel.HealthySince.IsZero() && !health.Succeeded):
		rel.HealthySince = time.Time{}
		pl.blockAtGate(reason.Unhealthy, healthReason(z, health), false)
		return false
	case rel.HealthySince.IsZero():
		rel.HealthySince = pl.Now.UTC()
		end = rel.HealthySince.Add(z.Soak)
	}
	if health.Succeeded && !pl.Now.Before(end) {
		return true
	}
	why := reason.New(reason.Soaking, z.Name, settings.KeySoak, "%s soaks on revision %s for %s, until %s",
		z.Name, z.UpdateRevision, display.Duration(z.Soak), display.Time(end))
	why.Since = rel.HealthySince
	pl.blockAtGate(reason.Soaking, why.Ending(end), false)
	return false
}

// askHealth asks the health query, and accepts no answer from before the zone's last pod became available. The
// count of available pods alone would miss a pod that went down and came back between two plans, while the query
// was running.
func (pl *planner) askHealth(z *group.Zone, since time.Time) podcall.Answer {
	availability, available := budget.AvailabilityOf(pl.Snapshot, ledger.Restart, pl.Now), 0
	var lastReady time.Time
	for _, pod := range z.WantedPods() {
		if !z.Outdated(pod) && !availability.Down(z, pod) {
			available++
			lastReady = timing.Latest(lastReady, pod.Transition)
		}
	}
	incarnation := fmt.Sprint(z.UpdateRevision, " ", available, " ", lastReady.Unix())
	return pl.Calls.Ask(podcall.Request{Hook: podcall.Hook{Key: settings.KeyHealthQuery, Zone: z.Name},
		URL: z.HealthQuery, Incarnation: incarnation}, since)
}

func withHealthAnswer(rel ledger.Release, health podcall.Answer) ledger.Release {
	if health.Succeeded {
		rel.UnhealthyRevision = ""
	} else if errors.Is(health.Err, podcall.ErrNotYet) {
		rel.UnhealthyRevision = rel.Revision
	}
	return rel
}

func healthReason(z *group.Zone, health podcall.Answer) *reason.Reason {
	if health.Err == nil {
		return reason.New(reason.CheckingHealth, z.Name, settings.KeyHealthQuery,
			"the rollout waits for the health query of %s", z.Name)
	}
	return reason.New(reason.Unhealthy, z.Name, settings.KeyHealthQuery,
		"the health query of %s holds the rollout of revision %s: %v", z.Name, z.UpdateRevision, health.Err)
}

// allowedByHealth returns the pods of a wave that the health query allows to restart.
func (pl *planner) allowedByHealth(z *group.Zone, wave []*workload.Pod) []*workload.Pod {
	rel := pl.release(z)
	unproven := slices.DeleteFunc(slices.Clone(wave), func(pod *workload.Pod) bool { return hasPassed(rel, pod.Revision) })
	switch {
	case z.HealthQuery == "" || len(wave) == 0 || reverting(rel) || pl.promoted(z, reason.Unhealthy):
		return wave
	case rel.ReplacingFailedRevision && len(unproven) > 0:
		return unproven
	}
	health := pl.askHealth(z, pl.Now.Add(-podcall.AnswerLifetime))
	inherited := countUpdated(z) == 0 || (rel.UnhealthyRevision != "" && rel.UnhealthyRevision != rel.Revision)
	if errors.Is(health.Err, podcall.ErrNotYet) && len(unproven) > 0 && inherited {
		// The query fails because of pods that an earlier analysis left behind, and can pass only once they are replaced.
		rel.ReplacingFailedRevision = true
		pl.setRelease(z, rel)
		return unproven
	}
	pl.setRelease(z, withHealthAnswer(rel, health))
	if health.Succeeded {
		return wave
	}
	pl.blockAtGate(reason.Unhealthy, healthReason(z, health), health.Err == nil)
	return nil
}

// awaitsAbsentZone makes a zone wait for the analysis of an absent zone that precedes it, and reports whether it
// waits. A soak that has begun always runs to its end. The rest of an analysis cannot continue without the
// StatefulSet, so it lasts for as long as the group counts the deleted zone.
func (pl *planner) awaitsAbsentZone(z *group.Zone) bool {
	for _, earlier := range slices.Concat(pl.Snapshot.Absent, pl.Snapshot.ForgottenZones) {
		rel := pl.Snapshot.Ledger.Zones[earlier.Name].Release
		rollsLater := pl.compareOrder(earlier, z) > 0
		if rel.Revision == "" || rel.Passed || rollsLater {
			continue
		}
		member, _ := pl.Snapshot.Ledger.Member(earlier.Name)
		end := pl.Snapshot.SoakEnd(earlier)
		why := reason.New(reason.Soaking, z.Name, workload.Object(earlier.Name),
			"revision %s has yet to prove itself in %s, and %s",
			rel.Revision, earlier.Name, earlier.DescribeAbsence())
		switch {
		case pl.Now.Before(end):
			why.Message = fmt.Sprintf("%s has left the group, and its soak on revision %s lasts until %s",
				earlier.Name, rel.Revision, display.Time(end))
			why.Since, why.Until = rel.HealthySince, end
		case member.Forgotten || earlier.Absence != ledger.Deleted || (!end.IsZero() && !member.HealthQuery):
			continue
		}
		if pl.gate == "" {
			pl.absentAnalysis = earlier
		}
		pl.blockAtGate(reason.Soaking, why, false)
		return true
	}
	return false
}
