package webhook

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/guard"
	"echelon.dev/echelon/internal/mirror"
	"echelon.dev/echelon/internal/workload"
)

// ownerTimeout limits the reads for a replicas-owner decision, so that an upscale never waits long for one.
const ownerTimeout = 3 * time.Second

// replicasWrite is an update of a workload or of its Scale, which may leave the count as it is.
type replicasWrite struct {
	budget.Downscale
	from         int
	next         scalable
	fieldManager string
	// own means that Echelon seems to be the writer.
	own bool
}

// replicasWriteIn returns nil for a request that is no such write, or is one that the API server will refuse.
func (h *Webhooks) replicasWriteIn(r *Request) *replicasWrite {
	var old, next scalable
	if r.Operation != "UPDATE" || (r.SubResource != "" && !onScale(r)) || !h.serves(r.Namespace) ||
		json.Unmarshal(r.OldObject.Raw, &old) != nil || json.Unmarshal(r.Object.Raw, &next) != nil {
		return nil
	}
	write := budget.Downscale{To: ptr.Deref(next.Spec.Replicas, 0), Shift: shift(&old, &next)}
	if unset := !onScale(r) && (old.Spec.Replicas == nil || next.Spec.Replicas == nil); unset || write.To < 0 {
		return nil
	}
	var options metav1.UpdateOptions
	_ = json.Unmarshal(r.Options.Raw, &options) // Without the options, the writer is unknown.
	return &replicasWrite{
		Downscale: write, from: ptr.Deref(old.Spec.Replicas, 0), next: next, fieldManager: options.FieldManager,
		// Echelon never moves the first ordinal, so a write that does is someone else's, whatever its field manager.
		own: options.FieldManager == workload.FieldManager && write.Shift == 0,
	}
}

// checkReplicasOwner applies the replicas-owner setting to a write of a StatefulSet's replicas or first ordinal. It
// returns a response if that decides the request, and nil if the other checks should go on.
func (h *Webhooks) checkReplicasOwner(ctx context.Context, r *Request) (mirror.WriteDecision, *Response) {
	request := h.replicasWriteIn(r)
	if request == nil {
		return mirror.WriteDecision{}, nil
	}
	write, from, to, own := request.Downscale, request.from, request.To, request.own
	if (from == to && write.Shift == 0) || (own && (to > from || dryRun(r))) {
		return mirror.WriteDecision{}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, ownerTimeout)
	defer cancel()
	w, err := h.workloadBeforeWrite(ctx, r, to < from)
	if err != nil {
		return mirror.WriteDecision{}, (&decrease{Request: r, from: from, to: to}).unreadable(err)
	}
	if w == nil || (!mirror.ChecksWrites(&w.Settings) && w.Marker.Decommission == "") {
		return mirror.WriteDecision{}, nil
	}
	w = new(*w)
	w.Replicas = from
	decision, err := h.decideWrite(ctx, w, write, own)
	if err != nil {
		return decision, (&decrease{Request: r, from: from, to: to}).deny("it cannot be checked now: %v; try again", err)
	}
	if decision.Warning != "" {
		h.Log.Warn("a write competes for replicas",
			"namespace", w.Namespace, "statefulset", w.Name, "field_manager", display.Truncate(request.fieldManager),
			"user", display.Truncate(r.UserInfo.Username), "from", from, "to", to, "kept", decision.Keep, "dry_run", dryRun(r))
	}
	if !decision.Keep {
		return decision, nil
	}
	answer := allow(decision.Warning)
	operations := setReplicas(from)
	if write.Shift != 0 {
		operations += fmt.Sprintf(`,{"op":"add","path":"/spec/ordinals","value":{"start":%d}}`, w.Start)
	}
	answer.Patch, answer.PatchType = fmt.Appendf(nil, "[%s]", operations), new(admissionv1.PatchTypeJSONPatch)
	return decision, answer
}

// workloadBeforeWrite returns the StatefulSet as it is before the write. For a write to /scale, it comes from the cache
// unless live is set.
func (h *Webhooks) workloadBeforeWrite(ctx context.Context, r *Request, live bool) (*workload.Workload, error) {
	switch {
	case onScale(r) && live:
		return h.Cluster.GetWorkload(ctx, r.Namespace, r.Name)
	case onScale(r):
		return h.Cluster.Workload(r.Namespace, r.Name), nil
	}
	old, _, err := h.decode(r.Namespace, r.OldObject.Raw)
	if err != nil {
		return nil, nil //nolint:nilnil,nilerr // prepare, which runs next, reports what is wrong with the object
	}
	// The write that hands the replicas to Echelon is often the one that takes them out of the manifest.
	next, _, err := h.decode(r.Namespace, r.Object.Raw)
	if err == nil && !mirror.ChecksWrites(&old.Settings) && next.MeantToBeManaged() {
		next.Group = old.Group
		old.Settings = next.Settings
	}
	return old, nil
}

// decideWrite decides whether a write may change the replicas. It fails only for a decrease under Echelon's own field
// manager, because the ledger has to confirm such a write.
func (h *Webhooks) decideWrite(
	ctx context.Context, w *workload.Workload, write budget.Downscale, own bool,
) (mirror.WriteDecision, error) {
	z := &group.Zone{Workload: w}
	snap := h.Guard.Peek(group.KeyOf(w))
	to := write.To
	removesStartedPod := z.LosesPodsTo(write.Kept(z))
	if own && budget.HasIntent(snap, z, to) {
		return mirror.WriteDecision{}, nil
	}
	if removesStartedPod {
		live, err := h.Guard.Transact(ctx, guard.Transaction{
			Key:    group.KeyOf(w),
			DryRun: true,
			Decide: func(*group.Snapshot, time.Time) error { return nil },
		})
		if own && (err != nil || budget.HasIntent(live, z, to)) {
			return mirror.WriteDecision{}, err
		}
		if err == nil && live.Zone(w.Name) != nil {
			snap, z.Pods = live, live.Zone(w.Name).Pods
			started, withinLimit := budget.StartedOutside(snap, z, write.Kept(z))
			removesStartedPod = len(started) > 0 || !withinLimit
		}
	}
	var reading group.Reading
	if !w.Mirror.IsZero() {
		reading = h.References.Confirm(ctx, w.Namespace, w.Mirror)
	}
	target, _ := mirror.TargetOf(snap, z, reading)
	return mirror.DecideWrite(snap, z, target, mirror.Write{Downscale: write, RemovesStartedPod: removesStartedPod},
		time.Now()), nil
}
