package mirror

import (
	"errors"
	"maps"
	"slices"
	"time"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/settings"
)

// DelayRound is the calls that are due on a zone's delayed-downscale URL, with what the ledger has to record of them.
type DelayRound struct {
	Zone *group.Zone
	// NeedsLedger means that Record has to be stored before the calls are made.
	NeedsLedger bool

	// answered holds the pods whose cancellation is over, and that the ledger need not list any more.
	answered []cancelled
	url      string
	calls    []podcall.Request
	// list holds the pods that the ledger has to list before they are prepared.
	list         []int
	ends         time.Time
	firstAnswers map[int]ledger.FirstAnswer
}

// cancelled is a pod's final answer to a cancellation. The refusal is nil if the pod is back in service.
type cancelled struct {
	ordinal int
	refusal error
}

// BackInService lists the pods that have confirmed a cancellation, in ascending order.
func (round DelayRound) BackInService() (ordinals []int) {
	for _, answer := range round.answered {
		if answer.refusal == nil {
			ordinals = append(ordinals, answer.ordinal)
		}
	}
	return ordinals
}

func (pl *planner) finishDelayRound() {
	round := pl.round
	round.calls = pl.plan.Calls.Take(settings.KeyDelayURL)
	// Every cancellation needs a fresh read of the ledger: another process may be removing a pod that this process
	// believes to be staying.
	round.NeedsLedger = len(round.list)+len(round.answered)+len(round.firstAnswers) > 0 ||
		(!round.ends.IsZero() && !round.ends.Equal(pl.record.DelayEnds)) ||
		slices.ContainsFunc(round.calls, func(call podcall.Request) bool { return call.Cancel })
	if round.NeedsLedger || len(round.calls) > 0 {
		pl.plan.Delays = append(pl.plan.Delays, round)
	}
}

// ErrZoneLeft means that another group may have the zone's record by now, although the cache does not show that yet.
var ErrZoneLeft = errors.New("the zone has left the group")

// Record lists the pods that are about to be called.
func (round DelayRound) Record(snap *group.Snapshot, now time.Time) error {
	z := round.Zone
	if snap.Ledger.HasLeft(z.Name) || snap.LacksRecord(z) {
		return ErrZoneLeft
	}
	calls, over := round.Calls(snap, true), map[int]bool{}
	for _, answer := range round.answered {
		over[answer.ordinal] = true
		snap.Ledger.NoteCancellation(z.Pod(answer.ordinal), answer.refusal, now)
	}
	snap.Ledger.Edit(z.Name, func(rec *ledger.Record) {
		unlisted := func(ordinal int) bool { return !rec.Delayed.ListsOn(round.url, ordinal) }
		if slices.ContainsFunc(round.list, unlisted) {
			rec.Delayed = rec.Delayed.With(round.url, round.list)
			rec.ListedAt = now.UTC()
		}
		for _, call := range calls {
			if call.Cancel && rec.Delayed.Lists(call.Ordinal) {
				rec.Cancelling = rec.Cancelling.With("", []int{call.Ordinal})
			}
		}
		rec.DelayEnds = round.ends
		answers := map[int]ledger.FirstAnswer{}
		maps.Copy(answers, rec.FirstAnswers)
		maps.Copy(answers, round.firstAnswers)
		rec.FirstAnswers = answers
		rec.Unlist(func(ordinal int) bool {
			return over[ordinal] || !rec.Delayed.Lists(ordinal)
		})
	})
	return nil
}

// Calls returns the calls that the snapshot's ledger allows. A pod is prepared only if the ledger lists it. A delay is
// cancelled only if the ledger is known to be current, and shows that nobody is removing the pod.
func (round DelayRound) Calls(snap *group.Snapshot, current bool) []podcall.Request {
	return slices.DeleteFunc(slices.Clone(round.calls), func(call podcall.Request) bool {
		if call.Cancel {
			return !current || budget.Removing(snap, round.Zone, call.Ordinal)
		}
		return !snap.Ledger.Zones[call.Zone].Delayed.ListsOn(round.url, call.Ordinal)
	})
}
