package rollout

import (
	"slices"
	"time"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/timing"
	"echelon.dev/echelon/internal/workload"
)

// Rollouts and evictions use the same budget, and either could starve the other. So each reserves the next
// disruption once the other has overtaken it.

// reservationLifetime is the longest time for which evictions wait for a rollout that still cannot proceed, for
// example because a pod elsewhere never comes back.
const reservationLifetime = 5 * time.Minute

// yield makes the rollout wait for a node drain that has a reservation. If the drain's next attempt will be admitted,
// the rollout waits for that attempt. Otherwise it waits only while pods keep becoming available.
func (pl *planner) yield(z *group.Zone) *reason.Reason {
	reservation := pl.Snapshot.ActiveReservation(pl.Now)
	if reservation.For != ledger.Eviction {
		return nil
	}
	var lastAvailable time.Time
	for _, zone := range pl.Snapshot.Zones {
		for _, pod := range zone.Pods {
			if pod.Up() {
				lastAvailable = timing.Latest(lastAvailable, pod.Transition.Add(zone.MinReady))
			}
		}
	}
	until := timing.Earliest(reservation.Until, lastAvailable.Add(budget.DrainReservation))
	if drained, pod := pl.Snapshot.FindRelevant(reservation.Pod); pod != nil && !pod.Terminating &&
		budget.Evict(pl.Snapshot, drained, pod, pl.Now).Refusal == nil {
		until = reservation.Until
	}
	if !pl.Now.Before(until) {
		return nil
	}
	pl.Calls.WakeAt(until)
	return reason.New(reason.GivingWay, z.Name, workload.Object(reservation.Zone),
		"the rollout leaves room for an eviction in %s that has been waiting", reservation.Zone).Ending(until)
}

// reserve reserves the next disruption if evictions or downscales took pods down while the rollout waited.
func (pl *planner) reserve(toRoll, down []*group.Zone) {
	since := pl.WaitingSince
	if since.IsZero() || pl.needsAPerson() || pl.Snapshot.ActiveReservation(pl.Now).For != "" {
		return
	}
	for _, z := range down {
		// Delaying evictions cannot help while something else keeps a zone down.
		if slices.ContainsFunc(z.Pods, func(pod *workload.Pod) bool {
			outage, _ := pl.availability.Inspect(z, pod)
			return outage.Failing || (!outage.Since.IsZero() && pl.Now.Sub(outage.Since) > reservationLifetime)
		}) {
			return
		}
	}
	overtaken := false
	for _, l := range pl.Snapshot.Ledgers() {
		for _, claim := range l.Claims {
			overtaken = overtaken || (claim.Cause != ledger.Restart && claim.At.After(since))
		}
		for _, record := range l.Zones {
			overtaken = overtaken || slices.ContainsFunc(record.Intents, func(i ledger.Intent) bool {
				return !i.Harmless && i.At.After(since)
			})
		}
	}
	// A disruption that another operator replica admitted first shows as a new pod in a zone that the rollout did not
	// touch.
	for _, z := range down {
		overtaken = overtaken || (z.Name != pl.LastZone &&
			slices.ContainsFunc(z.Pods, func(pod *workload.Pod) bool { return !pod.Up() && pod.Created.After(since) }))
	}
	if overtaken {
		pl.Reserve = ledger.Reservation{For: ledger.Restart, Zone: toRoll[0].Name, Until: pl.Now.Add(reservationLifetime)}
	}
}

func (pl *planner) needsAPerson() bool {
	return slices.ContainsFunc(pl.Reasons, func(r *reason.Reason) bool { return r.Code.Fault() })
}

// askForRoom keeps evictions that Kubernetes refuses from taking the budget while the rollout goes on by itself.
func (pl *planner) askForRoom() {
	underWay := pl.Waiting || len(pl.Wave) > 0 || (pl.analyzing && pl.gate == reason.Soaking)
	pl.needsRoom = underWay && !pl.needsAPerson() && budget.HasFutileEviction(pl.Snapshot)
	if pl.needsRoom {
		pl.Calls.WakeAt(pl.Now.Add(budget.AskAgainWithin / 2))
	}
}
