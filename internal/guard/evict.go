package guard

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/ledgersync"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/workload"
)

var errWorkloadChanged = errors.New("its StatefulSet has just changed")

// decided ends a transaction with a verdict that needs no claim.
type decided struct{ budget.Verdict }

func (decided) Error() string { return "decided without a claim" }

// cachedLedgerMaxAge is how long a cached ledger can justify a refusal that has no time limit of its own.
const cachedLedgerMaxAge = 2 * time.Second

// Evict decides on the eviction of a pod of a group, and claims the pod if it may be evicted.
// A refusal comes from the cache where possible, and then costs no request.
func (g *Guard) Evict(ctx context.Context, key group.Key, podName string, dryRun bool) budget.Verdict {
	precheck := func() error { return g.evictFromCache(key, podName) }
	if early, found := errors.AsType[decided](precheck()); found {
		return early.Verdict
	}
	return g.admit(ctx, key, admission{podName, findOwned, budget.Evict, dryRun}, precheck)
}

// evictFromCache returns a decided error if the cache is enough to answer an eviction, and otherwise nil.
func (g *Guard) evictFromCache(key group.Key, podName string) error {
	snap, now := g.Peek(key), time.Now()
	z, pod := snap.Find(podName)
	if pod == nil || snap.LedgerErr != nil {
		return nil //nolint:nilerr // the cache cannot tell, so the transaction decides
	}
	ledgersync.DropExpiredClaims(snap, now)
	stored, _ := g.ledgersReadAt.Load(key)
	readAt, _ := stored.(time.Time)
	trusted := now.Sub(readAt) <= cachedLedgerMaxAge
	if !trusted {
		if snap.RolloutGroup != nil || snap.Spans() {
			return nil // Only the stored ledger knows which pods have caught up, which voters have left, and who vouches.
		}
		ledgersync.DropUntimedEntries(snap)
		if z.DecommissionURL != "" && pod.Ordinal == z.NextToLeave() {
			return nil
		}
	}
	verdict := budget.Evict(snap, z, pod, now)
	switch refusal := verdict.Refusal; {
	case verdict == budget.NotInScope:
	case refusal == nil, refusal.Code == reason.GivingWay:
		return nil // only the stored ledger shows whether a reservation has ended early
	case !trusted && (len(snap.RelevantAbsent()) > 0 || refusal.Code == reason.LastCopy ||
		refusal.Code == reason.InvalidBudget):
		return nil // these refusals depend on the list of zones, which may be out of date in the cached ledger
	}
	return decided{verdict}
}

// Delete decides on a direct delete of a pod of a group. It treats it as an eviction if the pod's budget asks for that.
func (g *Guard) Delete(ctx context.Context, key group.Key, podName string, uid types.UID, dryRun bool) budget.Verdict {
	snap := g.Peek(key)
	if _, pod := snap.Find(podName); pod != nil && pod.UID == uid && !budget.GuardsDelete(snap, pod, time.Now()) {
		return budget.NotInScope
	}
	// A delete is never refused from the cache, which may lack the claim that another process has made for it.
	return g.admit(ctx, key, admission{podName, findOwned, budget.Delete, dryRun}, nil)
}

// DeleteOrphan is like Delete, for a pod whose StatefulSet is gone. The pod is in scope only while the group still
// counts its zone.
func (g *Guard) DeleteOrphan(ctx context.Context, key group.Key, podName string, dryRun bool) budget.Verdict {
	return g.admit(ctx, key, admission{podName, findOrphaned, budget.Delete, dryRun}, nil)
}

// EvictOrphan is like DeleteOrphan, for an eviction.
func (g *Guard) EvictOrphan(ctx context.Context, key group.Key, podName string, dryRun bool) budget.Verdict {
	return g.admit(ctx, key, admission{podName, findOrphaned, budget.Evict, dryRun}, nil)
}

// findOwned returns the zone that owns the pod of that name, or will own it once it exists.
func findOwned(snap *group.Snapshot, podName string) (*group.Zone, error) {
	z, _ := snap.Find(podName)
	if z == nil || z.Unowned.With(workload.OrdinalOf(podName)) != nil {
		return nil, errWorkloadChanged
	}
	return z, nil
}

// findOrphaned returns the deleted zone that a pod was in.
func findOrphaned(snap *group.Snapshot, podName string) (*group.Zone, error) {
	z, _ := snap.FindRelevant(podName)
	switch {
	case z == nil:
		return nil, decided{budget.NotInScope}
	case z.Absence != ledger.Deleted:
		return nil, errWorkloadChanged
	}
	return z, nil
}

// NoteDrain records in the ledger that the eviction of a pod keeps being refused, unless that is recorded already.
func (g *Guard) NoteDrain(ctx context.Context, key group.Key, drain budget.NodeDrain) error {
	cached := g.Peek(key)
	noted := *cached
	budget.NoteDrain(&noted, drain, time.Now())
	if noted.SameLedgers(cached) {
		return nil
	}
	_, err := g.Amend(ctx, key, func(snap *group.Snapshot, now time.Time) error {
		budget.NoteDrain(snap, drain, now)
		return nil
	})
	return err
}
