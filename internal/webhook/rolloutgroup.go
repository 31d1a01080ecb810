package webhook

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	authorizationclient "k8s.io/client-go/kubernetes/typed/authorization/v1"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/rolloutgroup"
	"echelon.dev/echelon/internal/workload"
)

// Approvals records that the author of a RolloutGroup was allowed to write it. approval.Approvals implements it.
type Approvals interface {
	Record(ctx context.Context, next, stored *rolloutgroup.Group) error
}

// AccessReviews asks the API server what another user may do.
type AccessReviews = authorizationclient.SubjectAccessReviewInterface

// validateRolloutGroup refuses a spec that has a mistake, or that would let its author do more than they may.
func (h *Webhooks) validateRolloutGroup(ctx context.Context, r *Request) *Response {
	if len(r.Object.Raw) == 0 || r.SubResource != "" {
		return allow()
	}
	next := rolloutgroup.Decode(r.Object.Raw)
	var stored *rolloutgroup.Group
	if len(r.OldObject.Raw) > 0 {
		stored = rolloutgroup.Decode(r.OldObject.Raw)
	}
	refusal := h.approve(ctx, r, next, stored)
	if refusal == nil {
		return allow(slices.Concat(next.Warnings, h.overlapWarnings(next))...)
	}
	// An edit of the metadata alone approves the spec if it can, and otherwise needs no permission beyond its own.
	if stored != nil && stored.Digest == next.Digest && stored.GuardsDeletes == next.GuardsDeletes {
		if slices.ContainsFunc(next.Checks(), (*rolloutgroup.Check).NeedsApproval) {
			return allow("this write does not approve the spec: " + refusal.Result.Message)
		}
		return allow(next.Warnings...)
	}
	return refusal
}

// approve returns nil, or the denial.
func (h *Webhooks) approve(ctx context.Context, r *Request, next, stored *rolloutgroup.Group) *Response {
	name := rolloutgroup.Kind + " " + display.Printable(r.Namespace+"/"+cmp.Or(r.Name, next.Name))
	if next.Err != nil {
		return deny(http.StatusBadRequest, "%s is invalid: %v", name, next.Err)
	}
	needsApproval := slices.ContainsFunc(next.Checks(), (*rolloutgroup.Check).NeedsApproval)
	for _, need := range h.needsOf(r.Namespace, next) {
		allowed, err := h.userMay(ctx, r, need.Permission)
		switch {
		case apierrors.IsForbidden(err):
			return deny(http.StatusForbidden, "the author of %s cannot be checked; grant the operator create on "+
				"subjectaccessreviews in API group authorization.k8s.io", name)
		case err != nil:
			return deny(0, "the author of %s cannot be checked now: %v; try again", name, err)
		case !allowed:
			object := ""
			if need.Name != "" {
				object = " for " + need.Name
			}
			return deny(http.StatusForbidden, "%s is not allowed: %s needs %s%s, which user %q lacks in this namespace",
				name, need.field, need.Permission, object, display.Truncate(r.UserInfo.Username))
		}
	}
	if !needsApproval || dryRun(r) || !h.serves(r.Namespace) {
		return nil
	}
	if err := h.Approvals.Record(ctx, next, stored); err != nil {
		return deny(0, "the approval of %s cannot be recorded: %v", name, err)
	}
	return nil
}

// need is a permission that a field of a RolloutGroup lends to its author.
type need struct {
	field string
	kube.Permission
}

// proxyVerbs holds the verb that the API server asks for when it passes a request with that method on to a pod.
var proxyVerbs = map[string]string{
	http.MethodGet: "get", http.MethodHead: "get", http.MethodPost: "create", http.MethodPut: "update",
	http.MethodPatch: "patch", http.MethodDelete: "delete",
}

func (h *Webhooks) needsOf(namespace string, g *rolloutgroup.Group) (needs []need) {
	add := func(field string, permission kube.Permission) {
		permission.Namespace = namespace
		if !slices.ContainsFunc(needs, func(known need) bool { return known.Permission == permission }) {
			needs = append(needs, need{field, permission})
		}
	}
	for _, kind := range h.Cluster.WorkloadKinds() {
		add("spec", kube.Permission{Verbs: "patch", Group: kind.Group, Resource: kind.Resource})
	}
	for _, check := range g.Checks() {
		field := string(check.Purpose)
		if check.Exec != nil {
			add(field+".exec", kube.Permission{Verbs: "create", Resource: "pods/exec"})
		}
		if check.HTTP != nil {
			add(field+".http", kube.Permission{Verbs: proxyVerbs[check.HTTP.Method], Resource: "pods/proxy"})
		}
		if check.HTTP != nil && check.HTTP.SecretName != "" {
			add(field+".http.secretName", kube.Permission{Verbs: "get", Resource: "secrets", Name: check.HTTP.SecretName})
		}
	}
	return needs
}

func (h *Webhooks) userMay(ctx context.Context, r *Request, permission kube.Permission) (bool, error) {
	user, extra := r.UserInfo, map[string]authorizationv1.ExtraValue{}
	for key, value := range user.Extra {
		extra[key] = authorizationv1.ExtraValue(value)
	}
	review, err := h.AccessReviews.Create(ctx, &authorizationv1.SubjectAccessReview{
		Spec: authorizationv1.SubjectAccessReviewSpec{
			User: user.Username, UID: user.UID, Groups: user.Groups, Extra: extra,
			ResourceAttributes: permission.Attributes(permission.Verbs),
		},
	}, metav1.CreateOptions{})
	return err == nil && review.Status.Allowed, err
}

// overlapWarnings tells the author about a workload that is in another group already. That is no denial, since the
// other group may be about to change too.
func (h *Webhooks) overlapWarnings(g *rolloutgroup.Group) []string {
	for _, w := range h.Cluster.WorkloadsIn(g.Namespace) {
		if w.Group != "" && w.Group != g.Name && g.Selects(w) {
			return []string{fmt.Sprintf("%s is in group %s already, and holds still while both groups select it",
				workload.Describe(w.Name), display.Printable(w.Group))}
		}
	}
	return nil
}
