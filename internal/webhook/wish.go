package webhook

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/guard"
	"echelon.dev/echelon/internal/mirror"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

// scaleInSteps decides on someone else's write of the replicas in a group that is its own budget. A write that asks for
// more than may happen now is stored with the old count, and the new count becomes a wish. It returns nil for any
// other request.
func (h *Webhooks) scaleInSteps(ctx context.Context, r *Request) *Response {
	if !h.isNumbered(r) {
		return nil
	}
	write := h.replicasWriteIn(ctx, r)
	// Only a write to /scale shows that someone asks for the count that the workload has.
	if write == nil || write.own || write.Moves() || (write.from == write.To && !onScale(r)) ||
		len(h.Cluster.RolloutGroupsIn(r.Namespace)) == 0 {
		return nil
	}
	d := &decrease{Request: r, from: write.from, to: write.To}
	w, err := h.workloadBeforeWrite(ctx, r, write, true)
	if cached := h.Cluster.Workload(r.Namespace, zoneOf(r)); err != nil && cached != nil && cached.OwnBudget {
		return deny(0, "the count of %d for %s cannot be checked now: %v; try again", write.To, describe(r), err)
	}
	if err != nil || w == nil || !w.OwnBudget || !w.ScaledByHand() {
		return nil // The checks that follow report a workload that cannot be read.
	}
	if write.To > max(settings.MaxReplicas, write.from) {
		return deny(0, "%s cannot have %d replicas, as the limit is %d", describe(r), write.To, settings.MaxReplicas)
	}
	// A patch without a precondition carries the old object's version. The API server repeats it if that has changed.
	stale := !slices.Contains([]string{"", write.old.ResourceVersion, w.ResourceVersion}, write.next.ResourceVersion)
	if stale || w.Replicas != write.from {
		// The API server would find this conflict only after the wish had been recorded.
		return deny(http.StatusConflict, "%s", budget.Changed(w.Name).Advice())
	}
	err = h.admitStep(ctx, r, w, write.To)
	refusal, refused := errors.AsType[*reason.Reason](err)
	switch {
	case refused && refusal.Code == reason.ObjectChanged:
		return deny(http.StatusConflict, "%s", refusal.Advice())
	case refused && refusal.Code.Final() && write.To < write.from:
		return d.deny("%s", refusal.Advice())
	}
	// A write that is admitted also replaces an earlier wish.
	annotates := err != nil || w.Desired != nil
	operations, wishErr := h.recordWish(ctx, r, w, write, annotates)
	if !annotates && (wishErr == nil || guard.IsRefusal(wishErr)) {
		return allow()
	}
	if wishErr != nil {
		return deny(0, "the count of %d for %s cannot be recorded now: %v; try again", write.To, describe(r), wishErr)
	}
	answer := allow(fmt.Sprintf("this replaces the count in the annotation %s", settings.KeyDesired))
	if err != nil {
		answer = allow(fmt.Sprintf("Echelon keeps %s at %s for now, and takes it to %d by its rules: %v; "+
			"the annotation %s holds that count until then",
			w.Name, display.Count(write.from, "replica"), write.To, err, settings.KeyDesired))
		operations = append(operations, setReplicas(write.from))
	}
	return patched(answer, operations...)
}

// admitStep returns nil if the workload may go to that count now.
func (h *Webhooks) admitStep(ctx context.Context, r *Request, w *workload.Workload, to int) error {
	switch {
	case to > w.Replicas:
		return h.Guard.AdmitUpscale(ctx, w, to, dryRun(r))
	case to == w.Replicas:
		return nil
	case !mirror.MayDecreaseDirectly(&w.Settings):
		if refusal := budget.DenyIfProtected(w.Name, &w.Settings); refusal != nil {
			return refusal
		}
		return errors.New("its pods have work to finish before they leave")
	}
	return h.admitDownscale(ctx, w, budget.Downscale{To: to}, dryRun(r))
}

// recordWish stores the count that a write asks for, if the annotation has to change or the stored ledger holds an
// earlier wish that would overrule the write. It returns the operations of a JSON patch, if that can do it.
func (h *Webhooks) recordWish(
	ctx context.Context, r *Request, w *workload.Workload, write *replicasWrite, annotates bool,
) (operations []string, err error) {
	if !dryRun(r) {
		_, err = h.Guard.Amend(ctx, group.KeyOf(w), func(snap *group.Snapshot, now time.Time) error {
			if snap.Ledger.Zones[w.Name].Wish.At.IsZero() && (!annotates || !onScale(r)) {
				return nil
			}
			return mirror.RecordWish(w, write.To)(snap, now)
		})
	}
	if onScale(r) || !annotates || (err != nil && !guard.IsRefusal(err)) {
		return nil, err
	}
	return annotate(&write.next.ObjectMeta, settings.KeyDesired, strconv.Itoa(write.To)), nil
}

// dropReserveWish makes an admitted edit of the reserved ordinals replace an earlier one that Echelon held back.
func (h *Webhooks) dropReserveWish(ctx context.Context, r *Request, answer *Response) {
	if !h.isNumbered(r) || !bytes.Contains(r.OldObject.Raw, []byte(settings.KeyDesiredReserved)) {
		return
	}
	write := h.replicasWriteIn(ctx, r)
	if write == nil || write.own || !write.Reserves {
		return
	}
	key := settings.KeyDesiredReserved
	if wish := write.next.Annotations[key]; wish != "" && wish == write.old.Annotations[key] {
		answer.Warnings = append(answer.Warnings, "this replaces the ordinals in the annotation "+key)
		patched(answer, remove(annotationPointer(key)))
	}
}
