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

// Disrupt is the one way in which Echelon restarts a pod or updates it in place. It claims the disruptions that the
// planner chooses, and then sends their writes while the claims are fresh. The planner takes the place of tx.Decide.
func (g *Guard) Disrupt(ctx context.Context, tx Transaction, plan Planner) (*group.Snapshot, []Sent, error) {
	var claimed claim
	tx.Decide = func(snap *group.Snapshot, now time.Time) error {
		wave, err := plan(snap, now)
		claimed = g.claimWave(snap, wave, now)
		return err
	}
	snap, err := g.Transact(ctx, tx)
	if err != nil || tx.DryRun {
		return snap, nil, err
	}
	wave, claimedAt := claimed.wave, g.sendTime(ctx, tx.Key, claimed)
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

// claim is a wave that counts as down in a snapshot.
type claim struct {
	wave []group.Disruption
	dating
	// reused means that the stored ledgers had its claims already.
	reused bool
}

// claimWave counts a wave as down in the snapshot and its ledgers.
func (g *Guard) claimWave(snap *group.Snapshot, wave []group.Disruption, now time.Time) claim {
	if g.mayReuseClaims(snap, wave, now) {
		snap.TakingDown = slices.Concat(snap.TakingDown, podsOf(wave))
		return claim{wave: wave, reused: true}
	}
	dated := dating{now, g.claimDate(snap, podsOf(wave), isAdmission(wave), now)}
	budget.Claim(snap, wave, dated.date)
	return claim{wave: wave, dating: dated}
}

// sendTime returns the time from which the requests of a wave that is stored count their limits.
func (g *Guard) sendTime(ctx context.Context, key group.Key, c claim) time.Time {
	claimed := budget.NeedingClaims(c.wave)
	if len(claimed) == 0 {
		return time.Now() // No claim can expire.
	}
	return g.sendFrom(ctx, key, c.dating, func(stored *group.Snapshot) bool { return isClaimed(stored, claimed) })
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
	// The last deletes of a large wave wait for a free slot, perhaps for longer than their claim allows.
	if err := ledger.CheckAge(claimedAt); err != nil {
		return err
	}
	switch d.Action {
	case group.StepDown, group.Admit:
		return nil // Someone else makes the request.
	case group.Update, group.Resize:
		return g.Writer.UpdatePod(ctx, d.Zone.Workload, d.Pod, d.Action.NeedsClaim())
	case group.Finish:
		return g.Writer.FinishUpdate(ctx, d.Zone.Workload, d.Pod)
	default:
		return g.Writer.DeletePod(ctx, d.Pod)
	}
}
