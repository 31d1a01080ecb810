package webhook

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/discovery"
	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

// scalable is what the downscale webhooks read from an object of any kind, or from its Scale.
type scalable struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Replicas *int `json:"replicas"`
	} `json:"spec"`
}

// numberings returns the ordinals of a workload before and after an update, apart from their counts. Both are zero
// where the request can change only a count. An update that makes the ordinals unknown may remove any pod.
func (h *Webhooks) numberings(r *Request) (old, next workload.Ordinals, becomeUnknown bool) {
	kind := h.numbered(r)
	if kind == nil || onScale(r) {
		return old, next, false
	}
	before, _, beforeErr := kind.Decode(r.Namespace, r.OldObject.Raw)
	after, _, afterErr := kind.Decode(r.Namespace, r.Object.Raw)
	// An object that cannot be decoded is reported where it is guarded. A write that makes unknown ordinals known has
	// nothing to be compared with.
	if beforeErr != nil || afterErr != nil || before.CountErr != nil {
		return old, next, false
	}
	return before.Numbering(), after.Numbering(), after.CountErr != nil
}

// decrease is an update that removes pods, by lowering the replicas or by choosing other ordinals.
type decrease struct {
	*Request
	old, next scalable
	from, to  int
	// before and after are the ordinals, apart from their counts.
	before, after workload.Ordinals
}

func resourceOf(r *Request) schema.GroupVersionResource {
	return schema.GroupVersionResource(r.Resource)
}

// numbered returns the adapter of the request's kind if that is a workload whose pods have stable names, or else nil.
func (h *Webhooks) numbered(r *Request) discovery.NumberedAdapter {
	return h.Cluster.Numbered(resourceOf(r).GroupResource())
}

func (h *Webhooks) isNumbered(r *Request) bool { return h.numbered(r) != nil }

func (h *Webhooks) isWorkload(r *Request) bool {
	return slices.Contains(h.Cluster.WorkloadKinds(), resourceOf(r).GroupResource())
}

// zoneOf names the zone that a request on a workload is about.
func zoneOf(r *Request) string { return workload.ZoneName(resourceOf(r).GroupResource(), r.Name) }

func onScale(r *Request) bool { return r.SubResource == "scale" }

// decreaseIn returns the decrease that a request makes. If there is none to check, it returns the response instead.
func (h *Webhooks) decreaseIn(ctx context.Context, r *Request) (*decrease, *Response) {
	if r.Operation != "UPDATE" || (r.SubResource != "" && !onScale(r)) {
		return nil, allow()
	}
	d := &decrease{Request: r}
	if json.Unmarshal(r.OldObject.Raw, &d.old) != nil || json.Unmarshal(r.Object.Raw, &d.next) != nil {
		// A custom resource may use spec.replicas for something else.
		if json.Unmarshal(r.OldObject.Raw, &struct {
			Metadata *metav1.ObjectMeta `json:"metadata"`
		}{&d.old.ObjectMeta}) != nil || h.isNumbered(r) || onScale(r) {
			return nil, allow("Echelon cannot read the replicas of this object, and has not checked them")
		}
	}
	from, to := d.old.Spec.Replicas, d.next.Spec.Replicas
	switch {
	case onScale(r): // A Scale omits a count of 0.
		from, to = new(ptr.Deref(from, 0)), new(ptr.Deref(to, 0))
	case h.isNumbered(r):
	case guarded(&d.old.ObjectMeta) || h.isWorkload(r):
		var err error
		from, to, err = h.Parents.Replicas(ctx, resourceOf(r), r.OldObject.Raw, r.Object.Raw)
		switch {
		case errors.Is(err, reason.ErrForbidden):
			return nil, allow("Echelon has not checked the replicas of this object: " + err.Error())
		case err != nil:
			return nil, deny(0, "%s is guarded against downscales, and its replicas cannot be found: %v; try again",
				describe(r), err)
		}
	case from == nil && to == nil && strings.Contains(r.Resource.Group, "."):
		return nil, allow() // A custom resource may keep its replicas elsewhere, and this one asks for no guard.
	}
	if from == nil || to == nil {
		return nil, allow("the replicas are or become unset, so Echelon has not checked them")
	}
	d.from, d.to = *from, *to
	var unknown bool
	d.before, d.after, unknown = h.numberings(r)
	if !unknown && !d.before.Resized(d.from).LosesPodsTo(d.after.Resized(d.to)) && d.to >= d.from {
		return nil, allow()
	}
	return d, nil
}

// guarded reports whether an object's labels ask, or seem meant to ask, for a guard on downscales.
func guarded(meta *metav1.ObjectMeta) bool {
	s := settings.Parse(meta.Labels, meta.Annotations)
	return s.NoDownscale || s.Prepare || s.BlockingProblem(settings.BlocksDownscale) != nil
}

func describe(r *Request) string {
	return display.Printable(r.Resource.Resource + " " + r.Namespace + "/" + r.Name)
}

func (d *decrease) String() string {
	text := fmt.Sprintf("downscale of %s from %d to %d replicas", describe(d.Request), d.from, d.to)
	if move := d.before.MoveTo(d.after); move.Shift != 0 {
		text += fmt.Sprintf(", with spec.ordinals.start moved from %d to %d,", d.before.Start, d.after.Start)
	} else if move.Reserves {
		text += fmt.Sprintf(", with spec.reserveOrdinals changed from %s to %s,",
			display.Truncate(d.before.Reserved.String()), display.Truncate(d.after.Reserved.String()))
	}
	return text
}

func (d *decrease) deny(format string, args ...any) *Response {
	return deny(0, "%s is not allowed: %s", d, fmt.Sprintf(format, args...))
}

// conflict denies the request with a 409, as the API server would, so that the client reads the object again and
// retries.
func (d *decrease) conflict() *Response {
	return deny(http.StatusConflict, "%s is not allowed: %s", d, budget.Changed(d.Name).Advice())
}
