package webhook

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/guard"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

func (h *Webhooks) noDownscale(ctx context.Context, r *Request) *Response {
	d, answer := h.decreaseIn(ctx, r)
	if d == nil {
		return answer
	}
	meta := &d.old.ObjectMeta
	if onScale(r) {
		parent, err := h.Parents.Parent(ctx, resourceOf(r), r.Namespace, r.Name)
		if err != nil {
			return d.unreadable(err)
		}
		meta = &parent.ObjectMeta
	}
	s := settings.Parse(meta.Labels, meta.Annotations)
	if h.isWorkload(r) {
		s = h.Cluster.WithDefaults(workload.FromMetadata(r.Namespace, meta)).Settings
	}
	if refusal := budget.DenyIfProtected(r.Name, &s); refusal != nil {
		return d.deny("%v", refusal)
	}
	return allow()
}

// unreadable returns the response for a Scale whose parent's labels cannot be read.
func (d *decrease) unreadable(err error) *Response {
	if apierrors.IsForbidden(err) {
		return allow("Echelon has not checked this downscale; grant it get on " +
			display.Printable(resourceOf(d.Request).GroupResource().String()))
	}
	return d.deny("its labels cannot be read: %v; try again", err)
}

func (h *Webhooks) prepareDownscale(ctx context.Context, r *Request) *Response {
	if !h.isWorkload(r) {
		return allow("Echelon prepares only the pods of apps/v1 StatefulSets, and has not checked this object")
	}
	if r.Operation == "CREATE" && r.SubResource == "" && h.isNumbered(r) {
		return h.create(ctx, r)
	}
	if answer := h.scaleInSteps(ctx, r); answer != nil {
		return answer
	}
	decision, answer := h.checkReplicasOwner(ctx, r)
	if answer != nil {
		return answer
	}
	answer = h.prepare(ctx, r)
	if answer.Allowed {
		h.dropReserveWish(ctx, r, answer)
	}
	if decision.Warning != "" {
		answer.Warnings = append(answer.Warnings, decision.Warning)
	}
	return answer
}

func (h *Webhooks) prepare(ctx context.Context, r *Request) *Response {
	d, answer := h.decreaseIn(ctx, r)
	if d == nil {
		return answer
	}
	old, answer := h.workloadBeforeUpdate(ctx, d)
	switch {
	case answer != nil:
		return answer
	case !old.Prepare && !old.OwnBudget && old.ProblemWith(settings.KeyPrepare) == nil:
		return allow()
	case !h.serves(r.Namespace):
		return d.deny("this operator could not undo the pods' preparation; add the namespace to its -kubernetes.namespace")
	case old.UID != d.old.UID || old.Replicas != d.from,
		d.next.ResourceVersion != "" && d.next.ResourceVersion != d.old.ResourceVersion:
		return d.conflict() // The API server would find this conflict only after the pods had been prepared.
	}
	err := h.admitDownscale(ctx, old, budget.Downscale{To: max(d.to, 0), Move: d.before.MoveTo(d.after)},
		dryRun(r) || d.to < 0 || d.after.Start < 0)
	switch refusal, refused := errors.AsType[*reason.Reason](err); {
	case refused && refusal.Code == reason.ObjectChanged:
		return d.conflict()
	case err != nil && dryRun(r) && !h.Shadow && (!refused || !refusal.Code.Final()):
		// GitOps tools try all of an application's objects as a dry run, and apply none if one of them is refused.
		return allow(fmt.Sprintf("the %s would have to wait: %v", d, err))
	case refused:
		return d.deny("%s", refusal.Advice())
	case err != nil:
		return d.deny("it cannot be checked now: %v; try again", err)
	}
	return allow()
}

// admitDownscale has the guard check, record and prepare a downscale of the workload as it is.
func (h *Webhooks) admitDownscale(
	ctx context.Context, w *workload.Workload, downscale budget.Downscale, dryRun bool,
) error {
	if err := h.awaitCache(ctx); err != nil {
		return err
	}
	return h.Guard.AdmitDownscale(ctx, guard.DownscaleRequest{
		Key: group.KeyOf(w), Zone: w.Name, UID: w.UID, From: w.Replicas, Downscale: downscale, DryRun: dryRun,
		StillValid: func(_ *group.Snapshot, live *group.Zone, _ []int, _ time.Time) bool { return live.SameSpec(w) },
	})
}

// workloadBeforeUpdate returns the StatefulSet as it is before the update. If that fails, it returns the response
// instead.
func (h *Webhooks) workloadBeforeUpdate(ctx context.Context, d *decrease) (*workload.Workload, *Response) {
	if onScale(d.Request) || !h.isNumbered(d.Request) {
		live, err := h.Cluster.GetWorkload(ctx, d.Namespace, zoneOf(d.Request))
		if err == nil && live == nil {
			err = errors.New("it does not exist")
		}
		if err != nil {
			return nil, d.unreadable(err)
		}
		return live, nil
	}
	old, _, oldErr := h.decode(d.Request, d.OldObject.Raw)
	next, _, nextErr := h.decode(d.Request, d.Object.Raw)
	if err := errors.Join(oldErr, nextErr); err != nil {
		return nil, d.deny("it is not a StatefulSet: %s", display.Printable(err.Error()))
	}
	if next.CountErr != nil && old.ScaledOrGuarded() {
		return nil, d.deny("%v", next.CountErr)
	}
	return old, nil
}
