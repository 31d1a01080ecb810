package controller

import (
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/status"
	"echelon.dev/echelon/internal/workload"
)

// noteAfter is how long a reason has to last before its start time is worth a ledger write, if the CLI can work that
// reason out by itself.
const noteAfter = time.Minute

// announce reports a change, and counts it towards the group's operation.
func (rec *reconciliation) announce(z *group.Zone, why *reason.Reason) {
	rec.Reporter.Announce(z.Workload, why)
	rec.mem.operation.add(why.Code, z)
}

// report publishes why the group waits.
func (rec *reconciliation) report(ctx context.Context) {
	mem, now := rec.mem, time.Now()
	input := status.Input{Snapshot: rec.snap, Readings: rec.readings, Volumes: rec.volumes}
	reasons := rec.reasons
	var notes []reason.Reason
	if input.Relevant() {
		earlier := slices.Concat(mem.notes, rec.snap.Ledger.Notes)
		reasons, notes = input.Complete(rec.reasons, earlier, now.UTC().Truncate(time.Second), now)
	}
	mem.notes = notes
	if _, at := input.NextStall(reasons); at.After(now) {
		rec.wakeAt(at)
	}
	state := input.State(reasons)
	mem.operation.observe(state, reasons, now)
	stalled := slices.ContainsFunc(reasons, func(r *reason.Reason) bool { return r.Code == reason.Stalled })
	rec.storeNotes(ctx, state == status.Settled, stalled)
	rec.publishStatus(input, reasons)
	rec.writeObjectStatus(ctx, input, reasons)
}

// reportEmptyGroup says why a RolloutGroup has no workload, if the group has one.
func (rec *reconciliation) reportEmptyGroup(ctx context.Context) {
	input := status.Input{Snapshot: rec.snap}
	if rec.snap.RolloutGroup != nil {
		rec.board.Post(input, []*reason.Reason{input.WithoutZones()})
	}
	if !rec.Shadow {
		rec.writeObjectStatus(ctx, input, nil)
	}
}

// writeObjectStatus brings the status of the group's RolloutGroup up to date, if it has one.
func (rec *reconciliation) writeObjectStatus(ctx context.Context, input status.Input, reasons []*reason.Reason) {
	object, j := input.Snapshot.RolloutGroup, &rec.mem.statusWrite
	if object == nil {
		*j = job{}
		return
	}
	next := input.ObjectStatus(reasons, time.Now())
	if equality.Semantic.DeepEqual(next, object.Status) {
		*j = job{}
	} else if j.due(time.Now()) {
		err := rec.Cluster.WriteStatus(ctx, object, next)
		if errors.Is(err, workload.ErrChanged) {
			err = nil // The change triggers another reconcile.
		} else if err != nil && !errors.Is(err, reason.ErrForbidden) {
			rec.Log.Warn("the status of a RolloutGroup could not be written",
				"namespace", object.Namespace, "group", object.Name, "err", err)
		}
		j.end(err, "", "", maxBackoff)
	}
	rec.wakeAt(j.retryAt)
}

func (rec *reconciliation) publishStatus(input status.Input, reasons []*reason.Reason) {
	rec.wakeAt(rec.Reporter.Report(rec.snap, reasons, time.Now()))
	if input.Relevant() {
		rec.board.Post(input, reasons)
	} else {
		rec.board.Remove(rec.snap.Key)
	}
}

// storeNotes stores in the ledger what the CLI cannot find out by itself.
func (rec *reconciliation) storeNotes(ctx context.Context, settled, stalled bool) {
	mem, now, stored := rec.mem, time.Now(), rec.snap.Ledger.Notes
	var notes []reason.Reason
	for _, note := range mem.notes[:min(len(mem.notes), ledger.MaxNotes)] {
		i := slices.IndexFunc(stored, func(old reason.Reason) bool { return old.Same(&note) })
		switch due := note.Since.Add(noteAfter); {
		case i >= 0 && stored[i].Until.Equal(note.Until) && (!note.Private || now.Sub(mem.notesWrittenAt) < noteAfter):
			notes = append(notes, stored[i]) // an error's wording may change with every attempt
		case i >= 0 || note.Private || stalled || !now.Before(due):
			notes = append(notes, note)
		default:
			rec.wakeAt(due)
		}
	}
	var finished ledger.PastOperation
	if summary := mem.operation.summary(now); settled && summary.Summary != "" {
		finished = summary
	}
	same := slices.EqualFunc(notes, stored, func(a, b reason.Reason) bool {
		return a.Same(&b) && a.Message == b.Message
	})
	if (same && finished.Summary == "") || rec.snap.LedgerErr != nil {
		return
	}
	if mem.notesWrite.due(now) {
		_, err := rec.Guard.Amend(ctx, rec.snap.Key, func(snap *group.Snapshot, _ time.Time) error {
			snap.Ledger.Notes = notes
			if finished.Summary != "" {
				snap.Ledger.AddOperation(finished)
			}
			return nil
		})
		mem.notesWrite.end(err, "", "", resyncInterval)
		mem.notesWrittenAt = now
		if mem.notesWrite.failures == 0 && settled {
			mem.operation.reset()
		}
	}
	rec.wakeAt(mem.notesWrite.retryAt)
}

// reconcileInShadowMode decides and reports, and changes nothing.
func (rec *reconciliation) reconcileInShadowMode(ctx context.Context) {
	rec.loadLedgers(ctx)
	rec.readReferences()
	rec.observeVolumes(ctx)
	input := status.Input{Snapshot: rec.snap, Readings: rec.readings, Volumes: rec.volumes}
	reasons := input.Explain(time.Now())
	for _, reason := range reasons {
		if reason.Until.After(time.Now()) {
			rec.wakeAt(reason.Until)
		}
	}
	rec.wakeAt(time.Now().Add(noteAfter))
	rec.publishStatus(input, reasons)
}

// Report returns the status of every group. A replica that is not the elected one can only use its cache.
func (c *Controller) Report() status.Report {
	c.mu.Lock()
	elected, now := c.term.elected, time.Now()
	c.mu.Unlock()
	if elected {
		return c.board.Report(now)
	}
	var groups []status.Group
	for _, key := range c.Cluster.Keys() {
		input := status.Input{Snapshot: c.Guard.Peek(key)}
		if len(input.Snapshot.Zones) > 0 && input.Relevant() {
			groups = append(groups, input.Assess(now))
		}
	}
	report := status.NewReport(groups, now)
	report.Warnings = []string{"This replica is not the elected one, so it knows neither references nor delays. " +
		"Open the page of the pod that holds the Lease echelon, or run kubectl echelon status."}
	return report
}

// Board returns the collector of the groups' metrics.
func (c *Controller) Board() *status.Board { return &c.board }
