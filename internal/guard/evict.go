package guard

import (
	"context"
	"errors"
	"time"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
)

var errDecided = errors.New("decided without a claim")

// Evict decides on the eviction of a pod of a group, and claims the pod if it
// may go. A refusal comes from the cache and costs no request.
func (g *Guard) Evict(ctx context.Context, key group.Key, pod string, dryRun bool) budget.Verdict {
	var verdict budget.Verdict
	fromCache := func() error {
		v, now := g.Peek(key), time.Now()
		z, p := v.Find(pod)
		if p == nil || v.LedgerErr != nil {
			return nil
		}
		v.Forget(now)
		// Only the ledger itself shows whether a rollout's turn has ended early.
		if verdict = v.Evict(z, p, now); verdict == budget.NotInScope || (verdict.Refusal != nil && verdict.Refusal.Code != group.GivingWay) {
			return errDecided
		}
		return nil
	}
	if fromCache() != nil {
		return verdict
	}
	_, err := g.Transact(ctx, Transaction{Key: key, DryRun: dryRun, Precheck: fromCache, Decide: func(v *budget.View, now time.Time) error {
		z, p := v.Find(pod)
		if z == nil {
			return errors.New("its StatefulSet has just changed")
		}
		if p == nil {
			verdict = budget.Absent
			return errDecided
		}
		if verdict = v.Evict(z, p, now); !verdict.Claim {
			return errDecided
		}
		v.Claim(group.Eviction, now, p)
		return nil
	}})
	if err != nil && !errors.Is(err, errDecided) {
		return budget.Unchecked(pod, err)
	}
	return verdict
}

// NoteDrain puts in the ledger that the eviction of a pod keeps being refused, unless it says so already.
func (g *Guard) NoteDrain(ctx context.Context, key group.Key, pod string, since time.Time) error {
	cached := g.Peek(key)
	noted := *cached
	if noted.NoteDrain(pod, since, time.Now()); noted.SameLedgers(cached) {
		return nil
	}
	return g.Amend(ctx, key, func(v *budget.View) { v.NoteDrain(pod, since, time.Now()) })
}
