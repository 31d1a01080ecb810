package controller

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/guard"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/mirror"
	"echelon.dev/echelon/internal/panics"
	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/rollout"
	"echelon.dev/echelon/internal/workload"
)

// maxRestartBackoff is longer than a claim's lifetime, so that the claim of a delete that keeps being refused is
// withdrawn between two attempts.
const maxRestartBackoff = ledger.ClaimLifetime + 5*time.Second

func (rec *reconciliation) rollOut(ctx context.Context) {
	state := &rec.mem.rollout
	reserved := rec.snap.ActiveReservation(time.Now()).For == ledger.Restart
	if state.reserved && !reserved {
		state.waitingSince = time.Now()
	}
	state.reserved = reserved

	var plan rollout.Plan
	var plannedAt time.Time
	var scheduler *podcall.Scheduler
	decide := func(snap *group.Snapshot, now time.Time) error {
		rec.mem.mu.Lock()
		defer rec.mem.mu.Unlock()
		scheduler = podcall.NewScheduler(rec.mem.rolloutCalls, now)
		in := rollout.Input{Snapshot: snap, Hooks: scheduler, DownscaleTargets: mirror.DownscaleTargets(snap, rec.readings),
			WaitingSince: state.waitingSince, LastZone: state.lastZone, RetryAt: state.restart.retryAt, Now: now}
		plan, plannedAt = rollout.Next(in), now
		plan.Record(in)
		return nil
	}
	expected := *rec.snap
	_ = decide(&expected, time.Now())
	if rec.snap.LedgerErr == nil && (len(plan.Restart) > 0 || !expected.SameLedgers(rec.snap)) {
		live, err := rec.Guard.Transact(ctx, guard.Transaction{Key: rec.snap.Key, Decide: decide})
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
			rec.Reporter.Announce(live.Zone(plan.Promoted.Zone).Workload, plan.Promoted)
		}
	}
	rec.callHooks(scheduler, rec.mem.rolloutCalls, nil)

	rec.explain(plan.Reasons...)
	rec.wakeAt(plan.Wake)
	switch {
	case len(plan.Restart) > 0:
		rec.restart(ctx, plan.Restart, plannedAt)
	case !plan.Waiting:
		state.waitingSince = time.Time{}
	case state.waitingSince.IsZero():
		state.waitingSince = plannedAt
	}
	if !slices.ContainsFunc(rec.snap.Zones, (*group.Zone).Rolling) {
		state.restart = job{}
	}
	rec.explain(state.restart.reason)
	notOnDelete := func(why *reason.Reason) bool { return why.Code == reason.NotOnDelete }
	rec.countAsFailed = state.restart.reason != nil || slices.ContainsFunc(plan.Reasons, notOnDelete)
	rec.completeRollouts(ctx, plan.Complete)
}

func (rec *reconciliation) restart(ctx context.Context, wave []rollout.Restart, claimedAt time.Time) {
	if err := guard.CheckClaimAge(claimedAt); err != nil {
		rec.fail(wave[0].Zone.Name, "claiming the next restart", err)
		return
	}
	ctx, cancel := context.WithDeadline(ctx, guard.Deadline(claimedAt))
	defer cancel()
	errs := make([]error, len(wave))
	var deletes errgroup.Group
	deletes.SetLimit(podcall.CallsAtOnce)
	for i, restart := range wave {
		deletes.Go(func() error {
			// The last deletes of a large wave wait for a free slot, perhaps for longer than their claim allows.
			errs[i] = guard.CheckClaimAge(claimedAt)
			if errs[i] == nil {
				errs[i] = panics.Catch(func() error { return rec.Cluster.DeletePod(ctx, restart.Pod) })
			}
			return nil
		})
	}
	_ = deletes.Wait()
	// A pod that has changed is already gone, so that is not a failure.
	alreadyGone := func(err error) bool { return errors.Is(err, workload.ErrChanged) }
	err := cmp.Or(slices.DeleteFunc(slices.Clone(errs), alreadyGone)...)
	state := &rec.mem.rollout
	state.waitingSince = time.Now()
	state.lastZone = wave[0].Zone.Name
	state.reserved = false
	state.restart.end(err, state.lastZone, "deleting a pod", maxRestartBackoff)
	if err != nil {
		rec.Queue.Add(rec.snap.Key)
	}
	for _, z := range rec.snap.Zones {
		var names []string
		for i, restart := range wave {
			if restart.Zone.Name == z.Name && errs[i] == nil {
				names = append(names, restart.Pod.Name)
			}
		}
		if len(names) > 0 {
			rec.announce(z, reason.New(reason.PodsRestarted, z.Name, "pod/"+names[0],
				"restarting %s for revision %s: %s",
				display.Count(len(names), "pod"), z.UpdateRevision, display.Truncate(strings.Join(names, ", "))))
		}
	}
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
