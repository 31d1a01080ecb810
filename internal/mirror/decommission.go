package mirror

import (
	"cmp"
	"errors"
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

// DecommissionChange is a change to the ledger's record of a decommission.
type DecommissionChange uint8

// These are the possible moves. Each is stored before the calls that follow from it are made.
const (
	NoChange DecommissionChange = iota
	// Begin starts a decommission, or resumes one that was being cancelled.
	Begin
	// UpdateURL records that the decommission URL was edited.
	UpdateURL
	// Cancel starts to cancel the decommission.
	Cancel
	// End removes the record.
	End
)

// advanceDecommission starts or continues the decommission of the highest pod, and reports whether that pod may be
// removed.
func (pl *planner) advanceDecommission() bool {
	z, top := pl.z, pl.z.Highest()
	if !budget.Decommissioning(pl.Snapshot, z, top) {
		if refusal := pl.denyDecommission(); refusal != nil {
			pl.explainWait(refusal)
		} else if pl.mayWrite() {
			pl.step.DecommissionChange = Begin
			pl.explainWait(podcall.Answer{}.Reason(reason.Decommissioning, z, top, "is being decommissioned"))
		}
		return false
	}
	if pl.progress.ScalingDown {
		return false
	}
	var answer podcall.Answer
	if pl.step.decommission.URL == z.DecommissionURL {
		answer = pl.askDecommissionHook(top, z.DecommissionURL, false)
	} else if pl.mayWrite() {
		pl.step.DecommissionChange = UpdateURL
	}
	if !answer.Succeeded {
		why := answer.Reason(reason.Decommissioning, z, top, "is being decommissioned")
		why.Since = pl.step.decommission.Since
		pl.explainWait(why)
	}
	return answer.Succeeded
}

// denyDecommission returns why the zone may not begin a decommission now, or nil if it may.
func (pl *planner) denyDecommission() *reason.Reason {
	refusal := budget.MayDecommission(pl.Snapshot, pl.z, pl.Now)
	if refusal == nil && pl.beginning != nil {
		return budget.ScalingDown(pl.z, pl.beginning)
	}
	return refusal
}

// askDecommissionHook calls the pod's decommission hook, or cancels it. The request includes the record's start
// time, so an answer from before the decommission was cancelled or resumed does not count.
func (pl *planner) askDecommissionHook(ordinal int, url string, cancel bool) podcall.Answer {
	request := podcall.RequestTo(pl.z, ordinal, url, cancel)
	request.Incarnation += pl.step.decommission.Since.String()
	if cancel {
		request.Former = pl.step.decommission.OtherURL(url)
	}
	hook := podcall.Hook{Key: settings.KeyDecommissionURL, Zone: pl.z.Name, Ordinal: ordinal}
	since := pl.Now.Add(-podcall.AnswerLifetime)
	if pl.Now.Before(pl.InFlightUntil) {
		pl.wakeAt(pl.InFlightUntil)
		return podcall.Answer{Err: pl.Hooks.Ask(hook, request, since).Err}
	}
	return pl.Hooks.Ask(hook, request, timing.Latest(since, pl.InFlightUntil))
}

// decommissioningOrdinal returns the ordinal of the pod that the ledger lists as being decommissioned, and whether
// that pod belongs to this zone.
func (pl *planner) decommissioningOrdinal() (ordinal int, found bool) {
	pod := pl.step.decommission.Pod
	return workload.OrdinalOf(pod), workload.NameOf(pod) == pl.z.Name
}

// cancelDecommission puts a pod back in service if its decommission is no longer wanted.
func (pl *planner) cancelDecommission(staying int) {
	z, rec := pl.z, pl.step.decommission
	ordinal, found := pl.decommissioningOrdinal()
	wanted := z.DecommissionURL != "" && ordinal == z.Highest() && staying < z.Replicas
	switch {
	case !found || !z.Wants(ordinal) || pl.Snapshot.LedgerErr != nil || (wanted && !rec.Cancelling):
		return
	case !rec.Cancelling:
		if !budget.Removing(pl.Snapshot, z, ordinal) && pl.mayWrite() {
			pl.step.DecommissionChange = Cancel
		}
	case wanted && (pl.denyDecommission() == nil || !pl.Snapshot.Ledger.Hold.Until.IsZero()):
		return // advanceDecommission resumes it, unless something else blocks the downscale.
	default:
		answer := pl.askDecommissionHook(ordinal, cmp.Or(z.DecommissionURL, rec.URL), true)
		// Removing the annotation is the way out when a pod will never agree.
		if answer.Succeeded || (z.DecommissionURL == "" && failsPermanently(answer)) {
			pl.step.DecommissionChange = End
			return
		}
		if answer.Err != nil && !errors.Is(answer.Err, podcall.ErrNotYet) {
			pl.step.Reasons = append(pl.step.Reasons, podcall.CancelFailure(z, ordinal, answer.Err))
			return
		}
	}
	pl.step.Reasons = append(pl.step.Reasons, reason.New(reason.CancellationRunning, z.Name, "pod/"+rec.Pod,
		"the decommission of pod %s is being cancelled", rec.Pod))
}

// unreachableCalls is how many failed calls in a row show that a URL will never work. They take about three
// minutes.
const unreachableCalls = 16

// failsPermanently reports whether a pod has answered with an error, or has been unreachable for a long time.
func failsPermanently(answer podcall.Answer) bool {
	failed := answer.Err != nil && !errors.Is(answer.Err, podcall.ErrNotYet)
	return failed && (errors.Is(answer.Err, podcall.ErrReplied) || answer.Failures >= unreachableCalls)
}

// Record applies the step's move to a view that the API server has confirmed, given a new reading of the reference.
// It reports false if the plan is no longer valid in that view.
func (s Step) Record(snap *group.Snapshot, reading group.Reading, now time.Time) bool {
	z, rec := snap.Zone(s.Zone.Name), snap.Ledger.Decommission
	if z == nil || !z.SameSpec(s.Zone.Workload) || !sameDecommission(rec, s.decommission) {
		return false
	}
	ordinal := workload.OrdinalOf(rec.Pod)
	switch s.DecommissionChange {
	case Begin:
		target, _ := TargetOf(snap, z, reading)
		if !target.Known || target.Replicas >= z.Replicas || budget.MayDecommission(snap, z, now) != nil {
			return false
		}
		snap.TakingDown = z.PodsRemovedBy(z.Resized(z.Replicas - 1))
		rec = ledger.Decommission{
			Pod:    z.PodName(z.Highest()),
			URL:    z.DecommissionURL,
			Former: rec.OtherURL(z.DecommissionURL),
			Since:  now.UTC(),
		}
	case UpdateURL:
		rec.URL, rec.Former = z.DecommissionURL, rec.OtherURL(z.DecommissionURL)
	case Cancel:
		if budget.Removing(snap, z, ordinal) {
			return false
		}
		rec.Cancelling, rec.Since = true, now.UTC()
	default:
		rec = ledger.Decommission{}
	}
	if snap.Ledger.Decommission.Cancelling {
		snap.Ledger.CancelledAt = now.UTC()
	}
	snap.SetDecommission(rec)
	return true
}

// Current reports whether the ledger still has the decommission that the step's calls were planned on.
func (s Step) Current(l ledger.Ledger) bool {
	zone := workload.NameOf(s.decommission.Pod)
	return sameDecommission(l.Decommission, s.decommission) && !l.HasLeft(zone)
}

func sameDecommission(a, b ledger.Decommission) bool {
	return a.Pod == b.Pod && a.Cancelling == b.Cancelling && a.Since.Equal(b.Since)
}
