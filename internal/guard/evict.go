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
		if verdict = v.Evict(z, p, now); verdict.Refusal != nil || verdict == budget.NotInScope {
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
		return budget.Undecided(group.Because(group.RequestFailed, "", "pod/"+pod, "the budget of pod %s cannot be checked now: %v", pod, err))
	}
	return verdict
}

// ReserveForDrain asks the group's rollout, if there is one, to leave room for an eviction in a zone.
func (g *Guard) ReserveForDrain(ctx context.Context, key group.Key, zone string) error {
	if !g.Peek(key).ReserveForDrain(zone, time.Now()) {
		return nil
	}
	return g.Amend(ctx, key, func(v *budget.View) { v.ReserveForDrain(zone, time.Now()) })
}
