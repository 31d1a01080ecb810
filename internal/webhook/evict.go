package webhook

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"time"

	policyv1 "k8s.io/api/policy/v1"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/workload"
	"echelon.dev/echelon/internal/zpdb"
)

func (h *Webhooks) podEviction(ctx context.Context, r *Request) *Response {
	h.Metrics.inflight.Inc()
	defer h.Metrics.inflight.Dec()
	var eviction policyv1.Eviction
	if r.Operation != "CREATE" || r.SubResource != "eviction" || r.Name == "" || r.Namespace == "" ||
		(len(r.Object.Raw) > 0 && json.Unmarshal(r.Object.Raw, &eviction) != nil) {
		h.Metrics.Count(budget.InvalidRequest)
		return deny(http.StatusBadRequest, "this webhook takes only CREATE of pods/eviction, "+
			"with a pod's name and namespace; correct its rules")
	}
	// kubectl drain --dry-run=server marks the dry run only in the Eviction's body.
	dry := dryRun(r) || (eviction.DeleteOptions != nil && len(eviction.DeleteOptions.DryRun) > 0)
	return h.answer("eviction", r.Namespace, r.Name, h.evict(ctx, r.Namespace, r.Name, dry))
}

func (h *Webhooks) answer(action, namespace, pod string, verdict budget.Verdict) *Response {
	h.Metrics.Count(verdict)
	switch {
	case verdict.Refusal != nil:
		return deny(verdict.Status(), "%s of pod %s is not allowed: %s",
			action, display.Printable(namespace+"/"+pod), verdict.Refusal.Advice())
	case verdict.Is(budget.NotRunning):
		return allow("the pod is not running, so no zone-aware budget applies")
	case verdict == budget.NotInZone:
		return allow("a " + zpdb.Kind + " selects this pod, but applies only to the pods of StatefulSets")
	case !h.serves(namespace):
		return allow("Echelon does not serve this namespace, and has checked no budget")
	}
	return allow()
}

func (h *Webhooks) evict(ctx context.Context, namespace, name string, dry bool) budget.Verdict {
	if !h.serves(namespace) {
		return budget.NotInScope
	}
	if err := h.awaitCache(ctx); err != nil {
		return budget.Unchecked(name, err)
	}
	pod := h.Cluster.Pod(namespace, name)
	var w *workload.Workload
	if pod != nil {
		w = cmp.Or(h.Cluster.Selecting(pod), h.Cluster.Owner(namespace, pod.Owner))
	}
	if w == nil {
		budgets := h.Cluster.Budgets(namespace)
		if len(budgets.Budgets) == 0 && budgets.BudgetsErr == nil && len(h.Cluster.RolloutGroupsIn(namespace)) == 0 {
			return budget.NotInScope
		}
		var err error
		if pod, err = h.Cluster.GetPod(ctx, namespace, name); pod != nil {
			w = h.Cluster.Selecting(pod)
		}
		if pod != nil && w == nil {
			w, err = h.Cluster.GetOwner(ctx, namespace, pod.OwnerZone(), pod.Owner)
		}
		switch {
		case err != nil:
			return budget.Unchecked(name, err)
		case pod == nil:
			return budget.NotFound
		case w == nil:
			return h.evictUnowned(ctx, budgets, pod, dry)
		}
	}
	verdict := h.Guard.Evict(ctx, group.KeyOf(w), name, dry)
	if verdict.Refusal != nil && !dry {
		if drain, due := h.drains.refused(group.KeyOf(w), pod, verdict.Refusal, time.Now()); due {
			if err := h.Guard.NoteDrain(ctx, group.KeyOf(w), drain); err != nil {
				h.Log.Debug("a blocked drain could not be noted in the ledger", "namespace", namespace, "pod", name, "err", err)
			}
		}
	}
	return verdict
}

// evictUnowned decides on the eviction of a pod that no StatefulSet owns. It may still be a voter of the group whose
// StatefulSet was deleted around it.
func (h *Webhooks) evictUnowned(
	ctx context.Context, budgets *group.Snapshot, pod *workload.Pod, dry bool,
) budget.Verdict {
	verdict := budget.Evict(budgets, nil, pod, time.Now())
	if verdict != budget.NotInScope || !pod.Orphan || len(h.Cluster.RolloutGroupsIn(pod.Namespace)) == 0 {
		return verdict
	}
	switch w, err := h.Cluster.GetNamesake(ctx, pod); {
	case err != nil:
		return budget.Unchecked(pod.Name, err)
	case w != nil && w.Selector.Selects(pod.Labels) && h.Guard.Peek(group.KeyOf(w)).GuardsEvictions():
		return budget.Unchecked(pod.Name, errors.New("its StatefulSet is being recreated"))
	case w != nil:
		return verdict
	}
	// A replica that has just started has read no ledger yet, and only the ledgers know of deleted zones.
	for _, key := range h.Cluster.RolloutGroupsIn(pod.Namespace) {
		if h.Guard.Peek(key).GuardsEvictions() && verdict == budget.NotInScope {
			verdict = h.Guard.EvictOrphan(ctx, key, pod.Name, dry)
		}
	}
	return verdict
}
