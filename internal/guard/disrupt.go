package guard

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/panics"
	"echelon.dev/echelon/internal/podcall"
)

// Planner chooses the disruptions to make now, on a snapshot that the API server has confirmed. It may run several
// times, and may edit the snapshot's ledgers.
type Planner func(snap *group.Snapshot, now time.Time) ([]group.Disruption, error)

// Sent is a disruption with the outcome of its request. An Err of workload.ErrChanged means that the pod was gone.
type Sent struct {
	group.Disruption
	Err error
}

// Disrupt is the one way in which a pod is restarted or evicted. It claims the disruptions that the planner chooses,
// and then sends the deletes among them while the claims are fresh. The planner takes the place of tx.Decide.
func (g *Guard) Disrupt(ctx context.Context, tx Transaction, plan Planner) (*group.Snapshot, []Sent, error) {
	var wave []group.Disruption
	var claimedAt time.Time
	tx.Decide = func(snap *group.Snapshot, now time.Time) (err error) {
		wave, err = plan(snap, now)
		budget.Claim(snap, wave, now)
		claimedAt = now
		return err
	}
	snap, err := g.Transact(ctx, tx)
	if err != nil || tx.DryRun {
		return snap, nil, err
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

func (g *Guard) send(ctx context.Context, d group.Disruption, claimedAt time.Time) error {
	if d.Action == group.Admit {
		return nil
	}
	// The last deletes of a large wave wait for a free slot, perhaps for longer than their claim allows.
	if err := ledger.CheckAge(claimedAt); err != nil {
		return err
	}
	return g.Writer.DeletePod(ctx, d.Pod)
}
