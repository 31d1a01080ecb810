package mirror

import (
	"cmp"
	"slices"
	"time"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/timing"
	"echelon.dev/echelon/internal/workload"
)

// DecommissionChange is a change to the ledger's record of a decommission. It is stored before the calls that follow
// from it are made.
type DecommissionChange struct {
	Zone *group.Zone
	Kind ChangeKind
	// Before is the record that the change was planned on.
	Before ledger.Decommission
	// Refusal is set for an End if the pod did not confirm that it is back in service.
	Refusal error
	// Reading has to be set to a new reading of the zone's reference before a Begin is recorded.
	Reading group.Reading
}

// ChangeKind says what a DecommissionChange does.
type ChangeKind uint8

const (
	// Begin starts a decommission, or resumes one that was being cancelled.
	Begin ChangeKind = iota
	// UpdateURL records that the decommission URL was edited.
	UpdateURL
	// Cancel starts to cancel the decommission.
	Cancel
	// End removes the record of a decommission that has been cancelled.
	End
)

func (pl *planner) changeDecommission(kind ChangeKind) {
	change := DecommissionChange{Zone: pl.z, Kind: kind, Before: pl.plan.decommission}
	pl.plan.Decommissions = append(pl.plan.Decommissions, change)
}

// advanceDecommission starts or continues the decommission of the pod that is next to leave, and reports whether
// that pod may be removed.
func (pl *planner) advanceDecommission() bool {
	z, top, d := pl.z, pl.z.NextToLeave(), pl.plan.decommission
	var answer podcall.Answer
	var since time.Time
	switch {
	case slices.ContainsFunc(pl.plan.Decommissions, func(c DecommissionChange) bool { return c.Zone == z }):
		return false
	case !budget.Decommissioning(pl.Snapshot, z, top):
		if pl.waitsFor(pl.denyDecommission()) || !pl.mayWrite() {
			return false
		}
		pl.changeDecommission(Begin)
	case pl.attempt.Running:
		return false
	case d.URL == z.DecommissionURL:
		answer, since = pl.askDecommissionHook(podcall.RequestTo(settings.KeyDecommissionURL, z, top, d.URL)), d.Since
	default:
		since = d.Since
		if pl.mayWrite() {
			pl.changeDecommission(UpdateURL)
		}
	}
	fresh := !answer.Pending && pl.Now.Sub(answer.Asked) < podcall.AnswerLifetime
	if fresh && budget.MayLeaveUnprepared(pl.Snapshot, z, top, answer.Err) {
		pl.unanswered[top] = answer.Err
		return true
	}
	if !answer.Succeeded {
		why := answer.Reason(reason.Decommissioning, z, top, "is being decommissioned")
		why.Since = since
		if answer.Errored() {
			why = podcall.WithWayOut(why, z, top)
		}
		pl.waitsFor(why)
	}
	return answer.Succeeded
}

// denyDecommission returns why the zone may not begin a decommission now, or nil if it may.
func (pl *planner) denyDecommission() *reason.Reason {
	refusal := budget.MayDecommission(pl.Snapshot, pl.z, pl.Now)
	i := slices.IndexFunc(pl.plan.Decommissions, func(c DecommissionChange) bool { return c.Kind == Begin })
	if refusal == nil && i >= 0 {
		return budget.ScalingDown(pl.z, pl.plan.Decommissions[i].Zone)
	}
	return refusal
}

// askDecommissionHook calls the pod's decommission hook, or cancels it. The request includes the record's start
// time, so an answer from before the decommission was cancelled or resumed does not count.
func (pl *planner) askDecommissionHook(request podcall.Request) podcall.Answer {
	request.Incarnation += pl.plan.decommission.Since.String()
	since, inFlightUntil := pl.Now.Add(-podcall.AnswerLifetime), pl.plan.Memory.decommission.inFlightUntil
	if pl.Now.Before(inFlightUntil) {
		pl.plan.Calls.WakeAt(inFlightUntil)
		return podcall.Answer{Call: podcall.Call{Err: pl.plan.Calls.Ask(request, since).Err}}
	}
	return pl.plan.Calls.Ask(request, timing.Latest(since, inFlightUntil))
}

// decommissioningOrdinal returns the ordinal of the pod that the ledger lists as being decommissioned, and whether
// that pod belongs to this zone.
func (pl *planner) decommissioningOrdinal() (ordinal int, found bool) {
	d := pl.plan.decommission
	return workload.OrdinalOf(d.Pod), d.Zone() == pl.z.Name
}

// cancelDecommission puts a pod back in service if its decommission is no longer wanted.
func (pl *planner) cancelDecommission(staying workload.Ordinals) {
	z, d := pl.z, pl.plan.decommission
	ordinal, found := pl.decommissioningOrdinal()
	wanted := z.DecommissionURL != "" && ordinal == z.NextToLeave() && !staying.Wants(ordinal)
	switch {
	case !found || !z.Wants(ordinal) || pl.Snapshot.LedgerErr != nil || (wanted && !d.Cancelling):
		return
	case !d.Cancelling:
		if !budget.Removing(pl.Snapshot, z, ordinal) && pl.mayWrite() {
			pl.changeDecommission(Cancel)
		}
	case wanted && (pl.denyDecommission() == nil || !pl.Snapshot.Ledger.Hold.Until.IsZero()):
		return // advanceDecommission resumes it, unless something else blocks the downscale.
	default:
		request := podcall.RequestTo(settings.KeyDecommissionURL, z, ordinal, cmp.Or(z.DecommissionURL, d.URL))
		answer := pl.askDecommissionHook(request.Cancellation(d.OtherURL(request.URL)))
		// Removing the annotation is the way out when a pod will never agree.
		givenUp := pl.Snapshot.IsPodForgotten(z, ordinal) && answer.Errored()
		if answer.Succeeded || givenUp || (z.DecommissionURL == "" && answer.FailsPermanently()) {
			end := DecommissionChange{Zone: z, Kind: End, Before: d, Refusal: answer.Err}
			pl.plan.Decommissions = append(pl.plan.Decommissions, end)
			return
		}
		if answer.Errored() {
			pl.explain(podcall.WithWayOut(podcall.CancelFailure(z, ordinal, answer.Err), z, ordinal))
			return
		}
	}
	pl.explain(reason.New(reason.CancellationRunning, z.Name, "pod/"+d.Pod,
		"the decommission of pod %s is being cancelled", d.Pod))
}

// Record applies the change to a snapshot that the API server has confirmed. It fails if the plan is no longer valid.
func (c DecommissionChange) Record(snap *group.Snapshot, now time.Time) error {
	z, d := snap.Zone(c.Zone.Name), snap.Ledger.Decommission
	if snap.LedgerErr != nil || z == nil || !z.SameSpec(c.Zone.Workload) || !sameDecommission(d, c.Before) {
		return budget.Changed(c.Zone.Name)
	}
	switch c.Kind {
	case Begin:
		target, _ := TargetOf(snap, z, c.Reading)
		if !removesNext(z, target) || budget.MayDecommission(snap, z, now) != nil {
			return budget.Changed(z.Name)
		}
		snap.TakingDown = z.PodsRemovedBy(budget.NextRemoval(z).Kept(z))
		d = ledger.Decommission{
			Pod:       z.PodName(z.NextToLeave()),
			Qualifier: z.Qualifier(),
			URL:       z.DecommissionURL,
			Former:    d.OtherURL(z.DecommissionURL),
			Since:     now.UTC(),
		}
	case UpdateURL:
		d.URL, d.Former = z.DecommissionURL, d.OtherURL(z.DecommissionURL)
	case Cancel:
		if budget.Removing(snap, z, workload.OrdinalOf(d.Pod)) {
			return budget.Changed(z.Name)
		}
		d.Cancelling, d.Since = true, now.UTC()
	case End:
		snap.Ledger.NoteCancellation(z.PodNamed(d.Pod), c.Refusal, now)
		d = ledger.Decommission{}
	}
	if c.Before.Cancelling {
		snap.Ledger.CancelledAt = now.UTC()
	}
	snap.SetDecommission(d)
	return nil
}

// SameDecommission reports whether a ledger still has the decommission that the plan's calls were made for.
func (plan Plan) SameDecommission(l ledger.Ledger) bool {
	return sameDecommission(l.Decommission, plan.decommission) && !l.HasLeft(plan.decommission.Zone())
}

func (s Scale) decommissionStillValid(snap *group.Snapshot, z *group.Zone, leaving []int) bool {
	return sameDecommission(snap.Ledger.Decommission, s.decommission) && !snap.Ledger.HasLeft(z.Name) &&
		len(leaving) == 1 && budget.Decommissioning(snap, z, leaving[0])
}

func sameDecommission(a, b ledger.Decommission) bool {
	return a.Pod == b.Pod && a.Cancelling == b.Cancelling && a.Since.Equal(b.Since)
}
