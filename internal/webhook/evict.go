package webhook

import (
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"sync"
	"time"

	policyv1 "k8s.io/api/policy/v1"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/workload"
	"echelon.dev/echelon/internal/zpdb"
)

func (h *Webhooks) podEviction(ctx context.Context, r *Request) *Response {
	h.Metrics.inflight.Inc()
	defer h.Metrics.inflight.Dec()
	var eviction policyv1.Eviction
	if r.Operation != "CREATE" || r.SubResource != "eviction" || r.Name == "" || r.Namespace == "" ||
		(len(r.Object.Raw) > 0 && json.Unmarshal(r.Object.Raw, &eviction) != nil) {
		h.Metrics.Count(budget.Verdict{Label: "invalid-request", Status: http.StatusBadRequest})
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
		return deny(verdict.Status, "%s of pod %s is not allowed: %s",
			action, display.Printable(namespace+"/"+pod), verdict.Refusal.Advice())
	case verdict.Label == budget.NotRunning.Label:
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
	setName := workload.NameOf(name)
	pod, w := h.Cluster.Pod(namespace, name), h.Cluster.Workload(namespace, setName)
	if pod == nil || w == nil || w.UID != pod.Owner {
		budgets := h.Cluster.Budgets(namespace)
		if len(budgets.Budgets) == 0 && budgets.BudgetsErr == nil {
			return budget.NotInScope
		}
		var err error
		pod, err = h.Cluster.GetPod(ctx, namespace, name)
		if pod != nil && pod.Owner != "" {
			w, err = h.Cluster.GetWorkload(ctx, namespace, setName)
		}
		switch {
		case err != nil:
			return budget.Unchecked(name, err)
		case pod == nil:
			return budget.Absent
		case w == nil || w.UID != pod.Owner:
			return budget.Evict(budgets, nil, pod, time.Now())
		}
	}
	verdict := h.Guard.Evict(ctx, group.KeyOf(w), name, dry)
	if verdict.Refusal != nil && !dry {
		if since, due := h.drains.refused(group.KeyOf(w), name, time.Now()); due {
			if err := h.Guard.NoteDrain(ctx, group.KeyOf(w), name, since); err != nil {
				h.Log.Debug("a blocked drain could not be noted in the ledger", "namespace", namespace, "pod", name, "err", err)
			}
		}
	}
	return verdict
}

// drainDetector distinguishes a drain, which keeps retrying the same pod, from a single denied eviction, which must
// cost no request to the API server.
type drainDetector struct {
	mu      sync.Mutex
	waiting map[podID]drain
	noted   map[group.Key]time.Time
	swept   time.Time
}

type podID struct{ namespace, name string }

type drain struct{ since, last time.Time }

// minDrainDuration is how long a pod must have been refused to count as being drained. It is just under the 5 s after
// which kubectl drain retries.
const minDrainDuration = 4 * time.Second

// refused records a denied eviction. It returns since when the pod has been refused, and whether that is due to be
// noted in the group's ledger.
func (d *drainDetector) refused(key group.Key, pod string, now time.Time) (since time.Time, due bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	expired := func(last time.Time) bool { return now.Sub(last) > ledger.ClaimLifetime }
	if d.waiting == nil {
		d.waiting, d.noted = map[podID]drain{}, map[group.Key]time.Time{}
	}
	if expired(d.swept) {
		d.swept = now
		maps.DeleteFunc(d.waiting, func(_ podID, w drain) bool { return expired(w.last) })
		maps.DeleteFunc(d.noted, func(_ group.Key, at time.Time) bool { return expired(at) })
	}
	id := podID{key.Namespace, pod}
	since = d.waiting[id].since
	if expired(d.waiting[id].last) {
		since = now
	}
	d.waiting[id] = drain{since, now}
	due = now.Sub(since) >= minDrainDuration && now.Sub(d.noted[key]) >= time.Second
	if due {
		d.noted[key] = now
	}
	return since, due
}
