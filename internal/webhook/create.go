package webhook

import (
	"context"
	"fmt"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/mirror"
)

// create keeps a StatefulSet that is created over existing pods from removing any of them.
func (h *Webhooks) create(ctx context.Context, r *Request) *Response {
	w, podSelector, err := h.decode(r, r.Object.Raw)
	if err != nil {
		return deny(http.StatusBadRequest, "%s is not a StatefulSet: %s", describe(r), display.Printable(err.Error()))
	}
	selector, err := metav1.LabelSelectorAsSelector(podSelector)
	// The API server itself refuses a selector that is absent or invalid. A StatefulSet with a generated name has no
	// pods to adopt.
	if err != nil || podSelector == nil || w.ObjectName() == "" || w.Unnumbered || !w.ScaledOrGuarded() ||
		!h.serves(r.Namespace) {
		return allow()
	}
	ordinals, err := h.Cluster.Adoptable(ctx, r.Namespace, w.Name, selector.String())
	if err == nil {
		// A zone that adopts no pods is created whether or not the ledger can be read.
		if ledgerErr := h.Guard.Reread(ctx, group.KeyOf(w)); len(ordinals) > 0 {
			err = ledgerErr
		}
	}
	switch {
	case apierrors.IsForbidden(err):
		return allow("Echelon has not checked whether this StatefulSet keeps the pods that it adopts: " + err.Error())
	case err != nil:
		return deny(0, "creation of %s is not allowed: the pods that it would adopt cannot be checked now: %v; try again",
			describe(r), err)
	}
	replicas, refusal := mirror.Adopt(w, ordinals, h.Guard.Peek(group.KeyOf(w)))
	switch {
	case refusal != nil:
		return deny(0, "creation of %s is not allowed: %v", describe(r), refusal)
	case replicas == w.Replicas:
		return allow()
	}
	answer := allow(fmt.Sprintf("Echelon creates %s with %s in place of %d, "+
		"so that it keeps the pods that it adopts; scale it down afterwards if you want fewer",
		w.Name, display.Count(replicas, "replica"), w.Replicas))
	return patched(answer, setReplicas(replicas))
}
