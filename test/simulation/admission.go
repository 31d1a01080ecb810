package simulation

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"echelon.dev/echelon/internal/webhook"
)

const (
	webhookTimeout = 10 * time.Second
	// reviewTimeout is when the operator gives a review up, so that its answer still arrives.
	reviewTimeout = webhookTimeout * 9 / 10
)

var errWebhook = apierrors.NewInternalError(errors.New("failed calling webhook"))

// review is one call of a webhook, whose failurePolicy is Fail.
type review struct {
	hook     string
	request  *webhook.Request
	answered time.Time
	// patch sets the replicas of the write, if the answer has one.
	patch []byte
}

func evictionReview(s *slot) *review {
	name := s.name
	if s.pod != nil {
		name = s.pod.name()
	}
	return &review{hook: "pod-eviction", request: &webhook.Request{
		Operation: admissionv1.Create, Namespace: namespace, Name: name,
		Resource: metav1.GroupVersionResource{Version: "v1", Resource: "pods"}, SubResource: "eviction",
	}}
}

func deletionReview(hook, resource string, object metav1.ObjectMeta) *review {
	raw, err := json.Marshal(metav1.PartialObjectMetadata{ObjectMeta: object})
	if err != nil {
		panic(err)
	}
	return &review{hook: hook, request: &webhook.Request{
		Operation: admissionv1.Delete, Namespace: namespace, Name: object.Name,
		Resource: metav1.GroupVersionResource{Resource: resource}, OldObject: runtime.RawExtension{Raw: raw},
	}}
}

func podDeletionReview(p *pod) *review {
	object := p.metadata()
	object.Labels = p.labels()
	return deletionReview("guard-deletes", "pods", object)
}

func creationReview(manifest *set) *review {
	return &review{hook: "prepare-downscale", request: &webhook.Request{
		Operation: admissionv1.Create, Namespace: namespace, Name: manifest.zone.name,
		Resource: metav1.GroupVersionResource(manifest.zone.kind.resource()),
		Object:   runtime.RawExtension{Raw: manifest.encode(0)},
	}}
}

// templateReview describes a write that raises the size in the claim template.
func templateReview(old *set, size gibibytes) *review {
	next := *old
	next.templateSize, next.rendered = size, nil
	return &review{hook: "prepare-downscale", request: &webhook.Request{
		Operation: admissionv1.Update, Namespace: namespace, Name: old.zone.name,
		Resource:  metav1.GroupVersionResource(old.zone.kind.resource()),
		OldObject: runtime.RawExtension{Raw: old.encode(0)}, Object: runtime.RawExtension{Raw: next.encode(0)},
	}}
}

// scaleReview describes a write on /scale, which is the smallest to encode, unless it is meant for the object.
func scaleReview(r *scaleRequest, old *set, next ordinals) *review {
	options := runtime.RawExtension{Raw: fmt.Appendf(nil, `{"fieldManager":%q}`, r.manager)}
	subresource := "scale"
	scale := func(o ordinals, version string) runtime.RawExtension {
		const format = `{"metadata":{"uid":%q,"resourceVersion":%q},"spec":{"replicas":%d}}`
		return runtime.RawExtension{Raw: fmt.Appendf(nil, format, old.uid, version, o.replicas)}
	}
	if r.onObject {
		subresource, scale = "", old.encodeWith
	}
	version := strconv.Itoa(old.version)
	return &review{hook: "prepare-downscale", request: &webhook.Request{
		Operation: admissionv1.Update, Namespace: namespace, Name: r.zone.name, SubResource: subresource,
		Resource:  metav1.GroupVersionResource(r.zone.kind.resource()),
		OldObject: scale(old.ordinals, version), Object: scale(next, cmp.Or(r.version, version)),
		Options: options, DryRun: new(r.dryRun),
	}}
}

func (s *set) encodeWith(o ordinals, version string) runtime.RawExtension {
	written := *s
	written.ordinals, written.rendered = o, nil
	written.render(0).ResourceVersion = version
	return runtime.RawExtension{Raw: written.encode(0)}
}

// parents embeds a nil interface, since only requests on other kinds need it.
type parents struct{ webhook.Parents }

// review sends an admission request to a random replica in the object's cluster.
// It calls next with nil at the moment when the write is to be stored.
func (w *world) review(r *review, sent time.Time, next func(error)) {
	replicas := w.processesIn(w.siteOf(r.request.Name))
	if len(replicas) == 0 {
		next(errWebhook)
		return
	}
	proc := pick(w.dice, replicas...)
	ctx, hangUp := context.WithCancel(proc.lifetime)
	var over bool
	end := func(err error) {
		if over {
			return
		}
		over, r.answered = true, w.now
		hangUp()
		if err != nil {
			w.tally["refuses "+r.hook]++
			w.noteDetail(proc.name, "refuses", r.request.Name+":", err.Error())
			next(err)
		} else {
			w.note(proc.name, "admits "+r.hook, r.request.Name)
			w.afterAdmission(r, sent, next)
		}
	}
	w.after(webhookTimeout, func() { end(errWebhook) })
	proc.after(w.moment(), func() {
		if over {
			return
		}
		go func() {
			ctx, cancel := context.WithTimeout(ctx, reviewTimeout)
			defer cancel()
			response := proc.routes[r.hook](ctx, r.request)
			w.post(message{proc, r.hook, r.request.Name, func() {
				r.patch = response.Patch
				proc.whenRunning(func() { end(refusal(response)) })
			}})
		}()
	})
}

func refusal(response *webhook.Response) error {
	if response.Allowed {
		return nil
	}
	status := *response.Result
	status.Code = cmp.Or(status.Code, http.StatusBadRequest)
	return &apierrors.StatusError{ErrStatus: status}
}

// afterAdmission models what happens to a write once it is admitted: other webhooks, and storage.
func (w *world) afterAdmission(r *review, sent time.Time, next func(error)) {
	way, lost := w.moment(), false
	if w.faulty() && w.chance(10+2*w.faultRate) {
		lost = w.chance(40)
		if !lost {
			way = w.stall()
		}
	}
	w.after(way, func() {
		if lost || w.expired(sent) {
			w.count("apiserver", "does not store an admitted write to", r.request.Name)
			next(pick(w.dice, errPolicy, errTimeout))
		} else {
			next(nil)
		}
	})
}

// applyPatch changes a write as the webhook's JSON patch says.
func (r *scaleRequest) applyPatch(patch []byte) {
	var operations []struct {
		Path  string
		Value json.RawMessage
	}
	must(json.Unmarshal(patch, &operations))
	for _, op := range operations {
		switch {
		case op.Path == "/spec/replicas":
			must(json.Unmarshal(op.Value, &r.to))
		case op.Path == "/metadata/annotations/echelon.dev~1desired-replicas" && r.onObject:
			must(json.Unmarshal(op.Value, &r.desired))
		case op.Path == "/spec/reserveOrdinals" && r.onObject:
			r.reserved = new(parseOrdinals(string(op.Value)))
		case op.Path == "/metadata/annotations/echelon.dev~1desired-reserve-ordinals" && r.onObject:
			r.desiredReserved = new(strings.Trim(string(op.Value), `"`))
		case op.Path != "/metadata/annotations" || !r.onObject:
			panic("the model cannot patch " + op.Path)
		}
	}
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}
