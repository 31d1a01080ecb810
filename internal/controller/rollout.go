package controller

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/guard"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/mirror"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/rollout"
	"echelon.dev/echelon/internal/rolloutgroup"
	"echelon.dev/echelon/internal/workload"
)

// maxRestartBackoff is longer than a claim's lifetime, so that the claim of a delete that keeps being refused is
// withdrawn between two attempts.
const maxRestartBackoff = ledger.ClaimLifetime + 5*time.Second

// planRollout plans on a snapshot, which comes from the cache or from a transaction.
func (rec *reconciliation) planRollout(snap *group.Snapshot, now time.Time) rollout.Plan {
	state := &rec.mem.rollout
	reserved := rec.snap.ActiveReservation(now).For == ledger.Restart
	if state.reserved && !reserved {
		state.waitingSince = now
	}
	state.reserved = reserved
	rec.mem.mu.Lock()
	defer rec.mem.mu.Unlock()
	return rollout.Next(rollout.Input{
		Snapshot: snap, LastCalls: rec.mem.rolloutCalls, DownscaleTargets: mirror.DownscaleTargets(snap, rec.readings),
		WaitingSince: state.waitingSince, LastZone: state.lastZone, RetryAt: state.restart.retryAt, Now: now,
		Remounts: rec.remounts,
	})
}

// applyRollout carries a plan out. A plan that restarts a pod or changes a ledger only shows that there is work: it is
// made again in a transaction, on what the API server has.
func (rec *reconciliation) applyRollout(ctx context.Context, plan rollout.Plan) {
	state, expected := &rec.mem.rollout, *rec.snap
	_ = plan.Record(&expected, time.Now())
	mayStepDown := false
	hasWork := len(plan.Wave) > 0 || !expected.SameLedgers(rec.snap)
	if (rec.snap.LedgerErr == nil && hasWork) || (rec.snap.LedgerIsCutOff() && slices.ContainsFunc(plan.Wave, isDelete)) {
		replan := func(snap *group.Snapshot, now time.Time) ([]group.Disruption, error) {
			plan = rec.planRollout(snap, now)
			return plan.Wave, plan.Record(snap, now)
		}
		live, sent, err := rec.Guard.Disrupt(ctx, guard.Transaction{Key: rec.snap.Key, ExpectsWrite: true}, replan)
		if err != nil {
			rec.fail(rec.snap.Zones[0].Name, "confirming the next restart", err)
			return
		}
		if len(live.Zones) > 0 {
			rec.snap = live
		}
		for _, verdict := range plan.Verdicts {
			rec.CountVerdict(verdict)
		}
		if plan.Promoted != nil {
			rec.Reporter.Announce(cmp.Or(live.Zone(plan.Promoted.Zone), rec.snap.Zones[0]).Workload, plan.Promoted)
		}
		writes := slices.DeleteFunc(rec.recordRefusals(ctx, sent), func(d guard.Sent) bool {
			return d.Action == group.StepDown
		})
		if len(writes) > 0 {
			rec.reportWave(writes)
		}
		mayStepDown = slices.ContainsFunc(sent, func(d guard.Sent) bool { return d.Action == group.StepDown && d.Err == nil })
	}

	rec.mem.mu.Lock()
	plan.Calls.Forget(rec.mem.rolloutCalls, rec.snap)
	rec.mem.mu.Unlock()
	if !mayStepDown && len(plan.Calls.Take(string(rolloutgroup.StepDown))) > 0 {
		rec.wakeAt(time.Now().Add(time.Second)) // The leader has no fresh claim.
	}
	rec.startCalls(plan.Calls.Due, rec.mem.rolloutCalls, decidedAt(time.Now()))
	rec.explain(plan.Reasons...)
	rec.wakeAt(plan.Calls.Wake)

	if plan.Waiting || len(plan.Wave) > 0 {
		state.waitingSince = cmp.Or(state.waitingSince, time.Now())
	} else {
		state.waitingSince = time.Time{}
	}
	if !plan.Leftovers && len(rec.remounts) == 0 && !slices.ContainsFunc(rec.snap.Zones, (*group.Zone).NeedsRollout) {
		state.restart = job{}
	}
	rec.explain(state.restart.reason)
	rec.countAsFailed = state.restart.reason != nil || plan.Unrollable
	rec.completeRollouts(ctx, plan.Complete)
}

func isDelete(d group.Disruption) bool { return d.Action == group.Delete }

// reportWave records and announces the outcome of a wave's writes.
func (rec *reconciliation) reportWave(wave []guard.Sent) {
	var err error
	action := "deleting a pod"
	for _, d := range wave {
		// A pod that has changed or is gone queues the group again.
		if d.Err != nil && !errors.Is(d.Err, workload.ErrChanged) && err == nil {
			err = d.Err
			if d.Action != group.Delete {
				action = "updating a pod in place"
			}
		}
	}
	state := &rec.mem.rollout
	state.waitingSince, state.lastZone, state.reserved = time.Now(), wave[0].Zone.Name, false
	state.restart.end(err, state.lastZone, action, maxRestartBackoff)
	if err != nil {
		rec.Queue.Add(rec.snap.Key)
	}
	for _, z := range rec.snap.Zones {
		rec.announceWave(z, slices.DeleteFunc(slices.Clone(wave), func(d guard.Sent) bool {
			return d.Zone.Name != z.Name || d.Err != nil
		}))
	}
}

// announceWave makes one Event for each thing that was done to the pods of a zone.
func (rec *reconciliation) announceWave(z *group.Zone, sent []guard.Sent) {
	var removed, deleted, remounted, updated []string
	notInPlace := map[string][]string{}
	for _, d := range sent {
		switch {
		case d.Action == group.Finish:
		case d.Action != group.Delete:
			updated = append(updated, d.Pod.Name)
		case !z.Wants(d.Pod.Ordinal):
			removed = append(removed, d.Pod.Name)
		case slices.Contains(rec.remounts, d.Pod.UID) && !z.Outdated(d.Pod):
			remounted = append(remounted, d.Pod.Name)
		default:
			deleted = append(deleted, d.Pod.Name)
			if d.NotInPlace != "" {
				notInPlace[d.NotInPlace] = append(notInPlace[d.NotInPlace], d.Pod.Name)
			}
		}
	}
	announce := func(code reason.Code, pods []string, verb, rest string) {
		if len(pods) > 0 {
			rec.announce(z, reason.New(code, z.Name, "pod/"+pods[0], "%s %s %s: %s",
				verb, display.Count(len(pods), "pod"), rest, display.Truncate(strings.Join(pods, ", "))))
		}
	}
	announce(reason.PodsRemoved, removed, "deleting",
		"that a downscale left behind, because Kubernetes waits for a lower pod that is down")
	for _, cause := range slices.Sorted(maps.Keys(notInPlace)) {
		announce(reason.NotInPlace, notInPlace[cause], "replacing", "instead of an update in place, because "+cause)
	}
	announce(reason.PodsRestarted, deleted, "restarting", "for revision "+z.UpdateRevision)
	announce(reason.PodsRestarted, remounted, "restarting", "for a file system to grow")
	announce(reason.PodsUpdated, updated, "updating", "in place for revision "+z.UpdateRevision)
}

func (rec *reconciliation) completeRollouts(ctx context.Context, zones []*group.Zone) {
	for _, z := range zones {
		switch err := rec.Cluster.AdvanceRevision(ctx, z.Workload); {
		case err == nil:
			rec.announceComplete(z)
		case !errors.Is(err, workload.ErrChanged): // a change triggers another reconcile
			rec.fail(z.Name, "advancing status.currentRevision", err)
		}
	}
}

// announceComplete announces each revision only once, although the StatefulSet controller can put the old revision
// back from a stale cache.
func (rec *reconciliation) announceComplete(z *group.Zone) {
	rec.mem.mu.Lock()
	zm := rec.mem.zone(z)
	repeated := zm.completed == z.UpdateRevision
	zm.completed = z.UpdateRevision
	rec.mem.mu.Unlock()
	if !repeated {
		rec.Reporter.Announce(z.Workload, reason.New(reason.RolloutComplete, z.Name, workload.Object(z.Name),
			"every pod is Ready on revision %s", z.UpdateRevision))
	}
}
