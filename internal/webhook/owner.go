package webhook

import (
	"context"
	"encoding/json"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/guard"
	"echelon.dev/echelon/internal/mirror"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

// ownerTimeout limits the reads for a replicas-owner decision, so that an upscale never waits long for one.
const ownerTimeout = 3 * time.Second

// replicasWrite is an update of a workload or of its Scale, which may leave the count as it is.
type replicasWrite struct {
	budget.Downscale
	from         int
	old, next    scalable
	fieldManager string
	// removes means that the write takes an ordinal away.
	removes bool
	// own means that Echelon seems to be the writer.
	own bool
}

// replicasWriteIn returns nil for a request that is no such write, or is one that the API server will refuse.
func (h *Webhooks) replicasWriteIn(ctx context.Context, r *Request) *replicasWrite {
	var old, next scalable
	switch {
	case r.Operation != "UPDATE" || (r.SubResource != "" && !onScale(r)) || !h.serves(r.Namespace):
		return nil
	case !onScale(r) && !h.isNumbered(r):
		// The object may keep its replicas anywhere, and use spec.replicas for something else.
		var object metav1.PartialObjectMetadata
		from, to, err := h.Parents.Replicas(ctx, resourceOf(r), r.OldObject.Raw, r.Object.Raw)
		if err != nil || json.Unmarshal(r.Object.Raw, &object) != nil {
			return nil // prepare, which runs next, reports that.
		}
		old.Spec.Replicas, next.Spec.Replicas, next.ObjectMeta = from, to, object.ObjectMeta
	case json.Unmarshal(r.OldObject.Raw, &old) != nil || json.Unmarshal(r.Object.Raw, &next) != nil:
		return nil
	}
	before, after, unknown := h.numberings(r)
	if unknown {
		return nil // prepare, which runs next, refuses that.
	}
	write := budget.Downscale{To: ptr.Deref(next.Spec.Replicas, 0), Move: before.MoveTo(after)}
	if unset := !onScale(r) && (old.Spec.Replicas == nil || next.Spec.Replicas == nil); unset || write.To < 0 {
		return nil
	}
	var options metav1.UpdateOptions
	_ = json.Unmarshal(r.Options.Raw, &options) // Without the options, the writer is unknown.
	from := ptr.Deref(old.Spec.Replicas, 0)
	return &replicasWrite{
		removes:   before.Resized(from).LosesPodsTo(after.Resized(write.To)),
		Downscale: write, from: from, old: old, next: next, fieldManager: options.FieldManager,
		// Echelon never moves the first ordinal, so a write that does is someone else's, whatever its field manager.
		own: options.FieldManager == workload.FieldManager && write.Shift == 0,
	}
}

// checkReplicasOwner applies the replicas-owner setting to a write of a StatefulSet's replicas or ordinals. It
// returns a response if that decides the request, and nil if the other checks should go on.
func (h *Webhooks) checkReplicasOwner(ctx context.Context, r *Request) (mirror.WriteDecision, *Response) {
	request := h.replicasWriteIn(ctx, r)
	if request == nil {
		return mirror.WriteDecision{}, nil
	}
	write, from, to, own := request.Downscale, request.from, request.To, request.own
	if (from == to && !write.Moves()) || (own && (!request.removes || dryRun(r))) {
		return mirror.WriteDecision{}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, ownerTimeout)
	defer cancel()
	w, err := h.workloadBeforeWrite(ctx, r, request, to < from)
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
	if decision.Warning != "" && decision.ReserveWish == "" {
		h.Log.Warn("a write competes for replicas",
			"namespace", w.Namespace, "statefulset", w.Name, "field_manager", display.Truncate(request.fieldManager),
			"user", display.Truncate(r.UserInfo.Username), "from", from, "to", to, "kept", decision.Keep, "dry_run", dryRun(r))
	}
	if !decision.Keep {
		return decision, nil
	}
	answer := allow(decision.Warning)
	operations := []string{setReplicas(from)}
	if !onScale(r) && !h.isNumbered(r) {
		pointer, err := h.Parents.ReplicasPointer(ctx, resourceOf(r))
		if err != nil {
			return decision, (&decrease{Request: r, from: from, to: to}).deny("it cannot be checked now: %v; try again", err)
		}
		operations = []string{setCount(pointer, from)}
	}
	if write.Moves() {
		operations = append(operations, h.keepOrdinals(r)...)
	}
	if decision.ReserveWish != "" {
		wish := annotate(&request.next.ObjectMeta, settings.KeyDesiredReserved, decision.ReserveWish)
		operations = append(operations, wish...)
	}
	return decision, patched(answer, operations...)
}

// workloadBeforeWrite returns the workload as it is before the write. Where the request does not hold all of that, it
// comes from the cache unless live is set.
func (h *Webhooks) workloadBeforeWrite(
	ctx context.Context, r *Request, write *replicasWrite, live bool,
) (old *workload.Workload, err error) {
	switch {
	case !onScale(r) && h.isNumbered(r):
		old, _, _ = h.decode(r, r.OldObject.Raw) // prepare, which runs next, reports what is wrong with it.
	case live:
		old, err = h.Cluster.GetWorkload(ctx, r.Namespace, zoneOf(r))
	default:
		old = h.Cluster.Workload(r.Namespace, zoneOf(r))
	}
	if old == nil || onScale(r) {
		return old, err
	}
	// The write that hands the replicas to Echelon is often the one that takes them out of the manifest.
	next := h.Cluster.WithDefaults(old.WithMetadata(&write.next.ObjectMeta))
	if !mirror.ChecksWrites(&old.Settings) && next.MeantToBeManaged() {
		old = new(*old)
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
	removesStartedPod := z.LosesPodsTo(write.Kept(z))
	if own && budget.HasIntent(snap, z, write) {
		return mirror.WriteDecision{}, nil
	}
	if removesStartedPod {
		live, err := h.Guard.Transact(ctx, guard.Transaction{
			Key:    group.KeyOf(w),
			DryRun: true,
			Decide: func(*group.Snapshot, time.Time) error { return nil },
		})
		if own && (err != nil || budget.HasIntent(live, z, write)) {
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
