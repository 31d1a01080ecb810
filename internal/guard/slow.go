package guard

import (
	"context"
	"slices"
	"time"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/timing"
	"echelon.dev/echelon/internal/workload"
)

// When a ledger's writes are slow, a claim would be too old to use by the time it is stored. So it is dated ahead,
// which only makes it last longer.
const (
	// slowWrite is the duration from which a write counts as slow.
	slowWrite = 2 * time.Second
	// maxLead bounds how far a claim is dated ahead for its writes.
	maxLead = 30 * time.Second
	// retryAllowance keeps a claim fresh for the retry of a request whose review ended before the claim was stored.
	retryAllowance = 15 * time.Second
)

func (g *Guard) noteDuration(key group.Key, took time.Duration, err error) {
	switch {
	case took >= slowWrite:
		g.writes.edit(key, func(h *writeHistory) { h.took = took })
	case err == nil: // A write that fails may not have reached what is slow.
		g.writes.edit(key, func(h *writeHistory) { h.took = 0 })
	}
}

// lead returns how long storing the snapshot's ledgers is expected to take, or zero if writes are not slow.
func (g *Guard) lead(snap *group.Snapshot) time.Duration {
	return min(g.writes.of(snap.Key).took*time.Duration(1+len(snap.Shared)), maxLead)
}

// claimDate returns the date for a claim on the pods. It is never before that of a claim which it may replace, since a
// request may be under way on the strength of that one.
func (g *Guard) claimDate(snap *group.Snapshot, pods []*workload.Pod, forReview bool, now time.Time) time.Time {
	lead := g.lead(snap)
	if lead > 0 && forReview {
		lead += retryAllowance
	}
	date := now.Add(lead)
	for _, l := range snap.Ledgers() {
		for _, claim := range l.Claims {
			if claim.At.After(date) && slices.ContainsFunc(pods, func(pod *workload.Pod) bool { return pod.UID == claim.UID }) {
				date = claim.At
			}
		}
	}
	return date
}

// freshlyClaimed reports whether each of the pods has a claim in the ledger that will outlast a request sent now.
func freshlyClaimed(l *ledger.Ledger, cause ledger.Cause, pods []*workload.Pod) bool {
	return !slices.ContainsFunc(pods, func(pod *workload.Pod) bool {
		return !slices.ContainsFunc(l.Claims, func(c ledger.Claim) bool {
			return c.UID == pod.UID && c.Cause == cause && ledger.CheckAge(c.At) == nil
		})
	})
}

// dating holds when a claim was decided, and the date that it was stored with.
type dating struct{ decided, date time.Time }

// sendFrom returns the time from which the requests under a stored claim count their limits. That is the decision,
// unless the write took too long for it and the claim is dated ahead. Then it is a new read that still shows the claim,
// so that the hold after a lost ledger outlasts the requests too.
func (g *Guard) sendFrom(ctx context.Context, key group.Key, d dating, shows func(*group.Snapshot) bool) time.Time {
	if ledger.CheckAge(d.decided) == nil || ledger.CheckAge(d.date) != nil {
		return d.decided
	}
	readAt := time.Now()
	if g.Reread(ctx, key) != nil {
		return d.decided
	}
	snap := g.Peek(key)
	onHold := slices.ContainsFunc(snap.Ledgers(), func(l *ledger.Ledger) bool { return readAt.Before(l.Hold.Until) })
	if snap.LedgerErr != nil || onHold || !shows(snap) {
		return d.decided
	}
	return timing.Earliest(d.date, readAt)
}
