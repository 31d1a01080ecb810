package status

import (
	"slices"
	"time"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/ledgersync"
	"echelon.dev/echelon/internal/mirror"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/rollout"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/timing"
	"echelon.dev/echelon/internal/volume"
	"echelon.dev/echelon/internal/workload"
	"echelon.dev/echelon/internal/zpdb"
)

// Problems returns what is wrong with a group's settings, budgets, ledgers, absent zones and probes.
func Problems(snap *group.Snapshot, now time.Time) (reasons []*reason.Reason) {
	for _, z := range snap.Present() {
		for _, problem := range z.Problems {
			reasons = append(reasons, problem.Reason(z.Name))
		}
	}
	advise := func(code reason.Code, object, message string) {
		why := reason.New(code, snap.Zones[0].Name, object, "%s%s", object, message)
		why.Advisory = true
		reasons = append(reasons, why)
	}
	for _, invalid := range snap.Invalid {
		advise(reason.InvalidBudget, zpdb.Kind+" "+invalid.Name, " is invalid: "+invalid.Err.Error())
	}
	for _, b := range snap.Budgets {
		if len(b.Warnings) > 0 {
			advise(reason.InvalidSetting, b.String(), ": "+b.Warnings[0])
		}
	}
	if g := snap.RolloutGroup; g != nil && len(g.Warnings) > 0 {
		advise(reason.InvalidSetting, g.String(), ": "+g.Warnings[0])
	}
	for _, pod := range snap.Ledger.StillPrepared {
		zone := workload.NameOf(pod.Pod)
		if z, _ := snap.FindRelevant(pod.Pod); z != nil {
			zone = z.Name
		}
		why := reason.New(reason.StillPrepared, zone, "pod/"+pod.Pod,
			"pod %s stays, and may still be prepared for a cancelled downscale: %s", pod.Pod, pod.Answer)
		why.Since, why.Advisory = pod.Since, true
		reasons = append(reasons, why)
	}
	if refusal := budget.DenyIfFrozen(snap, snap.Zones[0].Name); refusal != nil {
		reasons = append(reasons, refusal)
	}
	return slices.Concat(reasons, budget.Advisories(snap, now), ledgersync.Absences(snap), snap.Liveness.Blocked)
}

// Explain finds a group's reasons from outside the operator.
func (in Input) Explain(now time.Time) []*reason.Reason {
	snap := *in.Snapshot
	ledgersync.Prune(&snap, now)
	in.Snapshot = &snap
	reasons := Problems(&snap, now)
	scaling := mirror.Next(mirror.Input{Snapshot: &snap, Readings: in.Readings, Now: now})
	reasons = append(reasons, scaling.Reasons...)
	for _, step := range slices.Concat(scaling.Upscales, scaling.Downscales) {
		reasons = append(reasons, reason.New(reason.StepDue, step.Zone.Name, "spec.replicas",
			"%s is due to be scaled %s", step.Zone.Name, step.Describe()))
	}
	volumes := volume.Next(in.volumes(now))
	plan := rollout.Next(rollout.Input{Snapshot: &snap, DownscaleTargets: mirror.DownscaleTargets(&snap, in.Readings),
		Remounts: volumes.Restarts, Now: now})
	reasons = slices.Concat(reasons, plan.Reasons, volumes.Reasons)
	if len(plan.Wave) > 0 {
		z, first, change := plan.Wave[0].Zone, plan.Wave[0].Pod, "a restart"
		if action := plan.Wave[0].Action; action != group.Delete && action != group.StepDown {
			change = "an update in place"
		}
		reasons = append(reasons, reason.New(reason.StepDue, z.Name, "pod/"+first.Name,
			"%s of %s for revision %s is due, starting with %s",
			change, display.Count(len(plan.Wave), "pod"), z.UpdateRevision, first.Name))
	}
	for _, note := range snap.Ledger.Notes {
		// What the operator has found out replaces the planners' reasons for what it has yet to ask or try.
		expired := note.Advisory && !note.Until.IsZero() && now.After(note.Until)
		superseded := note.Code == reason.NodeSilent && snap.Liveness.Leased
		if note.Private && !expired && !superseded && snap.Zone(note.Zone) != nil {
			reasons = append(slices.DeleteFunc(reasons, func(r *reason.Reason) bool {
				heldUp := r.Zone == note.Zone || r.Zone == note.HeldUp
				return (r.Zone == note.Zone && r.Code == note.Code) || (heldUp && r.Code.Provisional() && !note.Advisory)
			}), new(note))
		}
	}
	reasons, _ = in.Complete(reasons, snap.Ledger.Notes, time.Time{}, now)
	return reasons
}

// Complete adds the reasons that no planner gives, and sets the start time of each reason. That time comes from the
// cluster if possible, or else from an earlier note, or else it is defaultSince. Complete also returns the notes that
// the next call needs.
func (in Input) Complete(
	planned []*reason.Reason, earlier []reason.Reason, defaultSince, now time.Time,
) (reasons []*reason.Reason, notes []reason.Reason) {
	for _, r := range slices.Concat(withoutRefusedGrowth(planned), in.podsDown(planned, now), in.drain(now)) {
		r = in.atItsCause(r)
		if i := slices.IndexFunc(reasons, r.Same); i >= 0 && (r.Advisory || !reasons[i].Advisory) {
			continue
		} else if i >= 0 {
			reasons = slices.Delete(reasons, i, i+1) // What was only advice now holds something up.
		}
		dated := *r
		if r.Since.IsZero() {
			dated.Since = defaultSince
			if i := slices.IndexFunc(earlier, func(note reason.Reason) bool { return note.Same(r) }); i >= 0 {
				dated.Since = earlier[i].Since
			}
		}
		reasons = append(reasons, &dated)
		if r.Since.IsZero() || r.Private {
			notes = append(notes, dated)
		}
	}
	for _, r := range in.notedElsewhere(now) {
		if !slices.ContainsFunc(reasons, r.Same) {
			reasons = append(reasons, r)
		}
	}
	if r, at := in.NextStall(reasons); r != nil && !now.Before(at) {
		stall := reason.New(reason.Stalled, r.Zone, r.Object, "no progress for over %s: %s",
			display.Duration(group.ZoneNamed(in.Snapshot.Present(), r.Zone).ProgressDeadline), r.Message)
		stall.Since = in.blockedSince(r)
		reasons = append(reasons, stall)
	}
	return reasons, notes
}

// atItsCause places the fault of a pod in that pod's own zone, and not in the zone that waits for it.
func (in Input) atItsCause(r *reason.Reason) *reason.Reason {
	z, _ := group.Find(in.Snapshot.Present(), r.Pod())
	if z == nil || z.Name == r.Zone || !r.Code.Fault() {
		return r
	}
	moved := *r
	moved.Zone, moved.HeldUp, moved.Message = z.Name, r.Zone, r.Zone+" is held up: "+r.Message
	return &moved
}

// NextStall returns the reason that is first to make a rollout or a scale-up pass its progress deadline, and when.
func (in Input) NextStall(reasons []*reason.Reason) (first *reason.Reason, at time.Time) {
	rolling := in.rolling()
	for _, r := range reasons {
		z, since := group.ZoneNamed(in.Snapshot.Present(), r.Zone), in.blockedSince(r)
		if z == nil || since.IsZero() || r.Advisory || !r.Code.Stalls() {
			continue
		}
		isAboutPod := func(c ledger.CatchUp) bool { return r.Pod() == c.Pod }
		inProgress := rolling || r.Code.Gate() || r.Code.Growth() || r.Code == reason.CheckFailed ||
			scalingUp(z) || in.target(z).Replicas > z.Replicas
		if r.Code == reason.InvalidSetting {
			inProgress = z.BlockingProblem(settings.BlocksVolumes) != nil ||
				(z.BlockingProblem(settings.BlocksWaves|settings.BlocksRollout) != nil &&
					slices.ContainsFunc(in.Snapshot.Zones, outdated))
		} else if r.Code == reason.HookFailed && slices.ContainsFunc(in.Snapshot.Ledger.CatchUps, isAboutPod) {
			inProgress = true // The rollout is still at the AfterRestart gate, whose hook is now failing.
		}
		deadline := timing.Latest(since, lastProgress(z)).Add(z.ProgressDeadline)
		if inProgress && (first == nil || deadline.Before(at)) {
			first, at = r, deadline
		}
	}
	return first, at
}

func outdated(z *group.Zone) bool { return slices.ContainsFunc(z.WantedPods(), z.Outdated) }

// blockedSince returns when a reason began to block progress, or zero for a wait with a known end. A new pod that keeps
// crashing has blocked the rollout since it was created, although it is Ready for a while each time.
func (in Input) blockedSince(r *reason.Reason) time.Time {
	z, pod := in.Snapshot.Find(r.Pod())
	if pod != nil && pod.Flapping() && !z.Outdated(pod) && z.CurrentRevision != z.UpdateRevision &&
		(!pod.Ready || r.Until.Equal(pod.Transition.Add(z.MinReady))) {
		return pod.Created
	}
	if !r.Until.IsZero() {
		return time.Time{}
	}
	return r.Since
}

// lastProgress returns when the zone last got a pod on its newest revision. A rollout can make progress while one pod
// stays down for a long time.
func lastProgress(z *group.Zone) (last time.Time) {
	for _, pod := range z.WantedPods() {
		if !z.Outdated(pod) {
			last = timing.Latest(last, pod.Created)
		}
	}
	return last
}

// podsDown names a pod of each zone that is not fully available, unless a planned reason already names it. A silent
// node is named in any case, since a failed call to its pod does not show what to do.
func (in Input) podsDown(planned []*reason.Reason, now time.Time) (reasons []*reason.Reason) {
	availability := budget.AvailabilityOf(in.Snapshot, ledger.Eviction, now)
	for _, z := range in.Snapshot.Members() {
		outage := availability.Zone(z)
		if outage.Cause == reason.PodsUnknown {
			// Only a budget counts such a zone as down, and says so itself. An unreadable count is an invalid setting.
			outage = budget.Shortfall(z, max(0, z.Replicas-z.StatusReplicas))
		}
		if outage.Count == 0 || z.CountErr != nil || (z.Deleting && z.Absence == "") || (z.AllReady() && outage.Cause == "") {
			continue
		}
		explains := func(r *reason.Reason) bool {
			if outage.Pod == "" {
				return r.Code == outage.Cause && r.Object == workload.Object(z.Name)
			}
			return r.Pod() == outage.Pod && (outage.Cause != reason.NodeSilent || r.Code == reason.NodeSilent)
		}
		if !slices.ContainsFunc(planned, explains) {
			code := reason.PodsNotReady
			// No planner waits for the last pods of a rollout, but if they fail, the new revision is still to blame.
			if outage.Failing && z.Absence == "" && !in.Snapshot.Ungrouped &&
				z.CurrentRevision != z.UpdateRevision && z.HasNewRevision(z.PodNamed(outage.Pod)) {
				code = reason.PodFailing
			}
			reasons = append(reasons, outage.Reason(code, z.Name, z.Name+" has "+display.Count(outage.Count, "pod")+" down"))
		}
	}
	return reasons
}

func (in Input) drain(now time.Time) []*reason.Reason {
	drain := in.Snapshot.Ledger.Drain
	z, pod := in.Snapshot.Find(drain.Pod)
	if pod == nil || !now.Before(drain.Until) {
		return nil
	}
	refusal := budget.Evict(in.Snapshot, z, pod, now).Refusal
	if refusal == nil {
		return nil
	}
	why := reason.New(reason.DrainWaiting, z.Name, refusal.Object, "the eviction of pod %s keeps being refused: %s",
		pod.Name, refusal.Message)
	why.Since, why.Until = drain.Since, refusal.Until
	if refusal.Code.Fault() {
		why.Code = refusal.Code
	}
	return []*reason.Reason{why}
}
