package webhook

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/guard"
)

// scaled is what the downscale hooks read of any kind of object, or of its Scale.
type scaled struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Replicas *int `json:"replicas"`
	} `json:"spec"`
}

// decrease is an update that lowers replicas.
type decrease struct {
	*Request
	old, next scaled
	from, to  int
}

func resourceOf(r *Request) schema.GroupVersionResource {
	return schema.GroupVersionResource(r.Resource)
}

func isStatefulSet(r *Request) bool {
	return resourceOf(r).GroupResource() == appsv1.Resource("statefulsets")
}

func onScale(r *Request) bool { return r.SubResource == "scale" }

// decreaseIn returns the decrease that a request makes, or else the answer.
func (h *Hooks) decreaseIn(ctx context.Context, r *Request) (*decrease, *Response) {
	if r.Operation != "UPDATE" || (r.SubResource != "" && !onScale(r)) {
		return nil, allow()
	}
	d := &decrease{Request: r}
	if json.Unmarshal(r.OldObject.Raw, &d.old) != nil || json.Unmarshal(r.Object.Raw, &d.next) != nil {
		// A custom resource may use spec.replicas for something else.
		if json.Unmarshal(r.OldObject.Raw, &struct {
			Metadata *metav1.ObjectMeta `json:"metadata"`
		}{&d.old.ObjectMeta}) != nil || isStatefulSet(r) || onScale(r) {
			return nil, allow("Echelon cannot read the replicas of this object, and has not checked them")
		}
	}
	from, to := d.old.Spec.Replicas, d.next.Spec.Replicas
	switch {
	case onScale(r): // a Scale leaves 0 out
		from, to = new(ptr.Deref(from, 0)), new(ptr.Deref(to, 0))
	case guarded(&d.old.ObjectMeta):
		var err error
		switch from, to, err = h.Parents.Replicas(ctx, resourceOf(r), r.OldObject.Raw, r.Object.Raw); {
		case errors.Is(err, group.ErrForbidden):
			return nil, allow("Echelon has not checked the replicas of this object: " + err.Error())
		case err != nil:
			return nil, deny(0, "%s is guarded against downscales, and its replicas cannot be found: %v; try again", describe(r), err)
		}
	case from == nil && to == nil && strings.Contains(r.Resource.Group, "."):
		return nil, allow() // a custom resource may keep them elsewhere, and this one asks for no guard
	}
	if from == nil || to == nil {
		return nil, allow("the replicas are or become unset, so Echelon has not checked them")
	}
	if *to >= *from {
		return nil, allow()
	}
	d.from, d.to = *from, *to
	return d, nil
}

// guarded reports whether an object's labels ask, or seem meant to ask, for a guard on downscales.
func guarded(meta *metav1.ObjectMeta) bool {
	s := group.ParseSettings(meta.Labels, meta.Annotations)
	return s.NoDownscale || s.Prepare || s.Held(group.HoldsDownscale) != nil
}

func describe(r *Request) string {
	return group.Printable(r.Resource.Resource + " " + r.Namespace + "/" + r.Name)
}

func (d *decrease) deny(format string, args ...any) *Response {
	return deny(0, "downscale of %s from %d to %d replicas is not allowed: %s", describe(d.Request), d.from, d.to, fmt.Sprintf(format, args...))
}

// conflict refuses as the API server would, so that a client reads the object again and retries.
func (d *decrease) conflict() *Response {
	return deny(http.StatusConflict, "downscale of %s from %d to %d replicas is not allowed: %s", describe(d.Request), d.from, d.to, guard.Changed(d.Name).Advice())
}
