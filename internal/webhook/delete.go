package webhook

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

// deletedObject returns the object that a request deletes. If there is none to check, it returns the response
// instead. The request's own name cannot be used, because it is empty when a whole collection is deleted.
func deletedObject(r *Request) (*metav1.PartialObjectMetadata, *Response) {
	object := &metav1.PartialObjectMetadata{}
	switch {
	case r.Operation != "DELETE":
		return nil, allow("this webhook of Echelon takes only DELETE, and has checked nothing; correct its rules")
	case json.Unmarshal(r.OldObject.Raw, object) != nil:
		return nil, deny(http.StatusBadRequest, "the review of a DELETE has no oldObject with metadata")
	case object.DeletionTimestamp != nil:
		return nil, allow() // The object is already terminating, and this request only completes its deletion.
	}
	return object, nil
}

func noDelete(_ context.Context, r *Request) *Response {
	object, answer := deletedObject(r)
	if object == nil {
		return answer
	}
	if value := object.Labels[settings.KeyNoDelete]; settings.Guards(value) {
		name := display.Printable(r.Resource.Resource + " " + strings.TrimPrefix(object.Namespace+"/"+object.Name, "/"))
		return deny(http.StatusForbidden, "deletion of %s is not allowed: the label %s=%s forbids it; "+
			"remove the label to delete it or its namespace",
			name, settings.KeyNoDelete, display.Printable(value))
	}
	return allow()
}

func (h *Webhooks) guardDeletes(ctx context.Context, r *Request) *Response {
	pod, answer := deletedObject(r)
	if pod == nil {
		return answer
	}
	inZone := workload.CanBeInZone(pod) || h.selecting(r, pod) != nil
	if r.Resource.Resource != "pods" || !inZone || isSystem(r.UserInfo) || !h.serves(r.Namespace) {
		return allow()
	}
	verdict := h.guardDelete(ctx, r, pod)
	if verdict != budget.NotInScope {
		return h.answer("deletion", r.Namespace, pod.Name, verdict)
	}
	if err := h.Cluster.Budgets(r.Namespace).BudgetsErr; err != nil {
		return allow("Echelon cannot read the budgets, and has not checked this delete: " + err.Error())
	}
	return allow()
}

func (h *Webhooks) guardDelete(ctx context.Context, r *Request, pod *metav1.PartialObjectMetadata) budget.Verdict {
	if err := h.awaitCache(ctx); err != nil {
		return budget.Unchecked(pod.Name, err)
	}
	if w := h.selecting(r, pod); w != nil {
		return h.Guard.Delete(ctx, group.KeyOf(w), pod.Name, pod.UID, dryRun(r))
	}
	if workload.IsOrphan(pod) {
		return h.guardOrphan(ctx, r, pod)
	}
	switch w, err := h.Cluster.GetOwner(ctx, r.Namespace, workload.OwnerZoneOf(pod), workload.OwnerOf(pod)); {
	case err != nil:
		return budget.Unchecked(pod.Name, err)
	case w == nil || w.Deleting:
		return budget.NotInScope // The pod is being deleted along with its StatefulSet.
	default:
		return h.Guard.Delete(ctx, group.KeyOf(w), pod.Name, pod.UID, dryRun(r))
	}
}

// selecting returns the unnumbered workload that a pod counts in, or nil.
func (h *Webhooks) selecting(r *Request, pod *metav1.PartialObjectMetadata) *workload.Workload {
	return h.Cluster.Selecting(&workload.Pod{
		Namespace: r.Namespace, Owner: workload.OwnerOf(pod), Labels: workload.LabelsOf(pod.Labels),
	})
}

// guardOrphan decides on the deletion of a pod without an owner, in a group that still counts the pod's zone.
func (h *Webhooks) guardOrphan(ctx context.Context, r *Request, pod *metav1.PartialObjectMetadata) budget.Verdict {
	labelled := &workload.Pod{Namespace: r.Namespace, Name: pod.Name, Labels: workload.LabelsOf(pod.Labels)}
	// A replica that has just started has read no ledger yet, and only the ledgers know of deleted zones.
	keys := slices.Concat(h.Cluster.Selected(labelled), h.Cluster.RolloutGroupsIn(r.Namespace))
	switch w, err := h.Cluster.GetNamesake(ctx, labelled); {
	case err != nil:
		return budget.Unchecked(pod.Name, err)
	case !budget.GuardsDelete(h.Cluster.Budgets(r.Namespace), labelled, time.Now()) &&
		!slices.ContainsFunc(keys, func(key group.Key) bool {
			return budget.GuardsDelete(h.Guard.Peek(key), labelled, time.Now())
		}):
		return budget.NotInScope
	case w != nil && w.Selector.Selects(labelled.Labels):
		return budget.Unchecked(pod.Name, errors.New("its StatefulSet is being recreated"))
	case w != nil:
		return budget.NotInScope // Someone has taken the pod out of its zone.
	}
	for _, key := range keys {
		verdict := h.Guard.DeleteOrphan(ctx, key, pod.Name, dryRun(r))
		if verdict != budget.NotInScope {
			return verdict
		}
	}
	return budget.NotInScope
}

// isSystem reports whether a request comes from the control plane or a kubelet. Denying those would block a downscale
// or a namespace's deletion.
func isSystem(user authenticationv1.UserInfo) bool {
	controlPlane := []string{"system:kube-controller-manager", "system:kube-scheduler", "system:apiserver"}
	return slices.Contains(controlPlane, user.Username) ||
		strings.HasPrefix(user.Username, "system:serviceaccount:kube-system:") || slices.Contains(user.Groups, "system:nodes")
}
