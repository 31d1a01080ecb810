package webhook

import (
	"context"
	"encoding/json"
	"errors"

	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/guard"
)

func (h *Hooks) noDownscale(ctx context.Context, r *Request) *Response {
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
	if refusal := budget.Protected(r.Name, new(group.ParseSettings(meta.Labels, meta.Annotations))); refusal != nil {
		return d.deny("%v", refusal)
	}
	return allow()
}

// unreadable answers when the labels of a Scale's parent cannot be read.
func (d *decrease) unreadable(err error) *Response {
	if apierrors.IsForbidden(err) {
		return allow("Echelon has not checked this downscale; grant it get on " + group.Printable(resourceOf(d.Request).GroupResource().String()))
	}
	return d.deny("its labels cannot be read: %v; try again", err)
}

func (h *Hooks) prepareDownscale(ctx context.Context, r *Request) *Response {
	if !isStatefulSet(r) {
		return allow("Echelon prepares only the pods of apps/v1 StatefulSets, and has not checked this object")
	}
	ruling, answer := h.rule(ctx, r)
	if answer != nil {
		return answer
	}
	if answer = h.prepare(ctx, r); ruling.Warning != "" {
		answer.Warnings = append(answer.Warnings, ruling.Warning)
	}
	return answer
}

func (h *Hooks) prepare(ctx context.Context, r *Request) *Response {
	d, answer := h.decreaseIn(ctx, r)
	if d == nil {
		return answer
	}
	old, next, answer := h.setsOf(ctx, d)
	switch {
	case answer != nil:
		return answer
	case !old.Prepare && old.Broken(group.KeyPrepare) == nil:
		return allow()
	case !h.serves(r.Namespace):
		return d.deny("this operator could not undo the pods' preparation; add the namespace to its -kubernetes.namespace")
	case d.next.ResourceVersion != "" && d.next.ResourceVersion != d.old.ResourceVersion:
		return d.conflict() // which the API server would find only after the pods were prepared
	case next.Start != old.Start:
		return d.deny("spec.ordinals.start changes too, so other pods would leave than are prepared; move the start in a write of its own, which no guard sees, so prepare its pods yourself")
	}
	err := h.awaitCache(ctx)
	if err == nil {
		_, err = h.Guard.Downscale(ctx, guard.Downscale{Key: old.Key(), Zone: r.Name, UID: d.old.UID, From: d.from,
			Shrink: budget.Shrink{To: max(d.to, 0)}, DryRun: dryRun(r) || d.to < 0,
			Check: func(_ *budget.View, live *group.Zone, _ []int) *group.Reason {
				if !live.SameSpec(old) {
					return guard.Changed(r.Name)
				}
				return nil
			}})
	}
	switch refusal, refused := errors.AsType[*group.Reason](err); {
	case refused && refusal.Code == group.ObjectChanged:
		return d.conflict()
	case refused:
		return d.deny("%s", refusal.Advice())
	case err != nil:
		return d.deny("it cannot be checked now: %v; try again", err)
	}
	return allow()
}

// setsOf returns the StatefulSet before and after the update, or else the answer.
func (h *Hooks) setsOf(ctx context.Context, d *decrease) (old, next *group.Set, answer *Response) {
	if onScale(d.Request) {
		live, err := h.Cluster.GetSet(ctx, d.Namespace, d.Name)
		if err == nil && live == nil {
			err = errors.New("it does not exist")
		}
		if err != nil {
			return nil, nil, d.unreadable(err)
		}
		return live, live, nil
	}
	var before, after appsv1.StatefulSet
	if err := errors.Join(json.Unmarshal(d.OldObject.Raw, &before), json.Unmarshal(d.Object.Raw, &after)); err != nil {
		return nil, nil, d.deny("it is no StatefulSet: %s", group.Printable(err.Error()))
	}
	before.Namespace = d.Namespace
	return group.SetOf(&before), group.SetOf(&after), nil
}
