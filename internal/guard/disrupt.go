package guard

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/panics"
	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/workload"
)

// Planner chooses the disruptions to make now, on a snapshot that the API server has confirmed. It may run several
// times, and may edit the snapshot's ledgers.
type Planner func(snap *group.Snapshot, now time.Time) ([]group.Disruption, error)

// Sent is a disruption with the outcome of its request. An Err of workload.ErrChanged means that the pod was gone.
type Sent struct {
	group.Disruption
	Err error
}

// Disrupt is the one way in which a pod is restarted, evicted or updated in place. It claims the disruptions that the
// planner chooses, and then sends their writes while the claims are fresh. The planner takes the place of tx.Decide.
func (g *Guard) Disrupt(ctx context.Context, tx Transaction, plan Planner) (*group.Snapshot, []Sent, error) {
	var wave []group.Disruption
	var dated dating
	var reused bool
	tx.alreadyStored = &reused
	tx.Decide = func(snap *group.Snapshot, now time.Time) (err error) {
		wave, err = plan(snap, now)
		reused = g.mayReuseClaims(snap, wave, now)
		if reused {
			snap.TakingDown = slices.Concat(snap.TakingDown, podsOf(wave))
			return err
		}
		dated = dating{now, g.claimDate(snap, podsOf(wave), isAdmission(wave), now)}
		budget.Claim(snap, wave, dated.date)
		return err
	}
	snap, err := g.Transact(ctx, tx)
	if err != nil || tx.DryRun {
		return snap, nil, err
	}
	claimedAt := dated.decided
	if claimed := budget.NeedingClaims(wave); len(claimed) > 0 && !isAdmission(wave) {
		claimedAt = g.sendFrom(ctx, tx.Key, dated, func(stored *group.Snapshot) bool { return isClaimed(stored, claimed) })
	} else if len(claimed) == 0 {
		claimedAt = time.Now() // No claim can expire.
	}
	ctx, cancel := ledger.WithDeadline(ctx, claimedAt)
	defer cancel()
	var requests errgroup.Group
	requests.SetLimit(podcall.CallsAtOnce)
	sent := make([]Sent, len(wave))
	for i, d := range wave {
		requests.Go(func() error {
			sent[i] = Sent{d, panics.Catch(func() error { return g.send(ctx, d, claimedAt) })}
			return nil
		})
	}
	return snap, sent, requests.Wait()
}

// mayReuseClaims reports whether a review can be admitted on the claims that an earlier attempt has stored. That is
// done only where a write is known to be slow, to this process or to the one that dated the claims ahead.
func (g *Guard) mayReuseClaims(snap *group.Snapshot, wave []group.Disruption, now time.Time) bool {
	return isAdmission(wave) && isClaimed(snap, wave) && g.claimDate(snap, podsOf(wave), false, now).After(now)
}

func isAdmission(wave []group.Disruption) bool { return len(wave) > 0 && wave[0].Action == group.Admit }

// isClaimed reports whether every ledger has a fresh claim for each disruption of a wave that is not empty.
func isClaimed(snap *group.Snapshot, wave []group.Disruption) bool {
	return !slices.ContainsFunc(snap.Ledgers(), func(l *ledger.Ledger) bool {
		return !freshlyClaimed(l, wave[0].Cause, podsOf(wave))
	})
}

func podsOf(wave []group.Disruption) []*workload.Pod {
	pods := make([]*workload.Pod, len(wave))
	for i, d := range wave {
		pods[i] = d.Pod
	}
	return pods
}

func (g *Guard) send(ctx context.Context, d group.Disruption, claimedAt time.Time) error {
	if d.Action == group.Admit {
		return nil
	}
	// The last deletes of a large wave wait for a free slot, perhaps for longer than their claim allows.
	if err := ledger.CheckAge(claimedAt); err != nil {
		return err
	}
	switch d.Action {
	case group.StepDown:
		return nil // The caller makes the call.
	case group.Update, group.Resize:
		return g.Writer.UpdatePod(ctx, d.Zone.Workload, d.Pod, d.Action.NeedsClaim())
	case group.Finish:
		return g.Writer.FinishUpdate(ctx, d.Zone.Workload, d.Pod)
	default:
		return g.Writer.DeletePod(ctx, d.Pod)
	}
}
