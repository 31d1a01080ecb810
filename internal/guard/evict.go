package guard

import (
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/ledgersync"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/workload"
)

var (
	errDecided    = errors.New("decided without a claim")
	errSetChanged = errors.New("its StatefulSet has just changed")
)

// cachedLedgerMaxAge is how long a cached ledger can justify a refusal that has no time limit of its own.
const cachedLedgerMaxAge = 2 * time.Second

// Evict decides on the eviction of a pod of a group, and claims the pod if it may be evicted.
// A refusal comes from the cache where possible, and then costs no request.
func (g *Guard) Evict(ctx context.Context, key group.Key, podName string, dryRun bool) budget.Verdict {
	var verdict budget.Verdict
	fromCache := func() error {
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
			ledgersync.DropUntimedEntries(snap)
			if z.DecommissionURL != "" && pod.Ordinal == z.Highest() {
				return nil
			}
		}
		verdict = budget.Evict(snap, z, pod, now)
		switch refusal := verdict.Refusal; {
		case verdict == budget.NotInScope:
			return errDecided
		case refusal == nil, refusal.Code == reason.GivingWay:
			return nil // only the stored ledger shows whether a reservation has ended early
		case !trusted && (len(snap.AllAbsent()) > 0 || refusal.Code == reason.LastCopy ||
			refusal.Code == reason.InvalidBudget):
			return nil // these refusals depend on the list of zones, which may be out of date in the cached ledger
		}
		return errDecided
	}
	if fromCache() != nil {
		return verdict
	}
	tx := Transaction{Key: key, DryRun: dryRun, Precheck: fromCache}
	return g.takeDown(ctx, tx, podName, &verdict, budget.Evict)
}

// Delete decides on a direct delete of a pod of a group. It treats it as an eviction if the pod's budget asks for that.
func (g *Guard) Delete(ctx context.Context, key group.Key, podName string, uid types.UID, dryRun bool) budget.Verdict {
	snap := g.Peek(key)
	if _, pod := snap.Find(podName); pod != nil && pod.UID == uid && !budget.GuardsDelete(snap, pod, time.Now()) {
		return budget.NotInScope
	}
	// A delete is never refused from the cache, which may lack the claim that another process has made for it.
	return g.takeDown(ctx, Transaction{Key: key, DryRun: dryRun}, podName, new(budget.Verdict), deleteRule)
}

func deleteRule(snap *group.Snapshot, z *group.Zone, pod *workload.Pod, now time.Time) budget.Verdict {
	if !budget.GuardsDelete(snap, pod, now) {
		return budget.NotInScope
	}
	return budget.Evict(snap, z, pod, now)
}

// DeleteOrphan is like Delete, for a pod whose StatefulSet is gone. The pod is in scope only while the group still
// counts its zone.
func (g *Guard) DeleteOrphan(ctx context.Context, key group.Key, podName string, dryRun bool) budget.Verdict {
	verdict := budget.NotInScope
	decide := func(snap *group.Snapshot, now time.Time) error {
		z, pod := snap.FindCounted(podName)
		if z == nil {
			verdict = budget.NotInScope
			return errDecided
		}
		if z.Absence != ledger.Deleted {
			return errSetChanged
		}
		return claimIfAllowed(snap, z, pod, now, &verdict, deleteRule)
	}
	_, err := g.Transact(ctx, Transaction{Key: key, DryRun: dryRun, Decide: decide})
	return finalVerdict(podName, verdict, err)
}

// podRule decides whether a pod may be taken down.
type podRule func(*group.Snapshot, *group.Zone, *workload.Pod, time.Time) budget.Verdict

// takeDown runs a transaction that claims a pod if the rule allows it. The transaction's Precheck may also set the
// verdict.
func (g *Guard) takeDown(
	ctx context.Context, tx Transaction, podName string, verdict *budget.Verdict, rule podRule,
) budget.Verdict {
	tx.Decide = func(snap *group.Snapshot, now time.Time) error {
		z, pod := snap.Find(podName)
		if z == nil || slices.ContainsFunc(z.Unowned, func(unowned *workload.Pod) bool { return unowned.Name == podName }) {
			return errSetChanged
		}
		return claimIfAllowed(snap, z, pod, now, verdict, rule)
	}
	_, err := g.Transact(ctx, tx)
	return finalVerdict(podName, *verdict, err)
}

func claimIfAllowed(
	snap *group.Snapshot, z *group.Zone, pod *workload.Pod, now time.Time, verdict *budget.Verdict, rule podRule,
) error {
	if pod == nil {
		*verdict = budget.Absent
		return errDecided
	}
	*verdict = rule(snap, z, pod, now)
	if !verdict.Claim {
		return errDecided
	}
	budget.Claim(snap, ledger.Eviction, now, pod)
	return nil
}

func finalVerdict(podName string, verdict budget.Verdict, err error) budget.Verdict {
	if err != nil && !errors.Is(err, errDecided) {
		return budget.Unchecked(podName, err)
	}
	return verdict
}

// NoteDrain records in the ledger that the eviction of a pod keeps being refused, unless that is recorded already.
func (g *Guard) NoteDrain(ctx context.Context, key group.Key, podName string, since time.Time) error {
	cached := g.Peek(key)
	noted := *cached
	budget.NoteDrain(&noted, podName, since, time.Now())
	if noted.SameLedgers(cached) {
		return nil
	}
	return g.Amend(ctx, key, func(snap *group.Snapshot) { budget.NoteDrain(snap, podName, since, time.Now()) })
}
