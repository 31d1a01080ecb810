package mirror

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
)

// Memory is what one plan passes on to the next. Losing it costs only repeated calls and a short wait.
type Memory struct {
	zones        []zoneMemory // A map would take four times the memory, for each of thousands of groups.
	decommission decommissionMemory
}

type zoneMemory struct {
	name string
	uid  types.UID
	// target is the last target that was known, and reserved the ordinals that were or were to be reserved then.
	// targetSince is when the two were first seen.
	target      int
	reserved    settings.OrdinalSet
	targetSince time.Time
	// recheck is when the last round of calls before a removal began, or zero. listedAt is the ListedAt of the zone's
	// record that those calls were made under.
	recheck, listedAt time.Time
	// replicas is the zone's count at the last plan, and contested describes the last time that someone else changed it.
	replicas  int
	contested *reason.Reason
}

// contestedFor is how long a competing write stays in the status. It has to be remembered, because the next plan
// undoes the write.
const contestedFor = 10 * time.Minute

// recall compares the zone with what the last plan saw of it.
func (pl *planner) recall() {
	z, target, plan := pl.z, pl.target, pl.plan
	mem := zoneMemory{name: z.Name, uid: z.UID, target: -1, replicas: z.Replicas}
	for _, last := range pl.Memory.zones {
		if last.name == z.Name && last.uid == z.UID {
			mem = last
		}
	}
	if pl.attempt.Running && (!target.Known || (target.Replicas > pl.attempt.To && !z.AwaitsReserving())) {
		plan.Abort = append(plan.Abort, z)
	}
	nothingToWrite := !target.Known ||
		(target.Replicas == z.Replicas && !z.AwaitsReserving() && plan.decommission.Pod == "")
	if nothingToWrite || target.Replicas != mem.target {
		pl.attempt = Attempt{Running: pl.attempt.Running}
		plan.ClearFailure = append(plan.ClearFailure, z)
	}
	retiring := z.AfterRetiring(0).Reserved
	if target.Known && (target.Replicas != mem.target || retiring != mem.reserved) {
		mem.target, mem.reserved, mem.targetSince = target.Replicas, retiring, pl.Now
	}
	if !pl.record.ListedAt.Equal(mem.listedAt) {
		mem.listedAt, mem.recheck = pl.record.ListedAt, time.Time{}
	}
	if why := Contested(z, mem.replicas, target); why != nil {
		mem.contested = why.Ending(pl.Now.Add(contestedFor).UTC().Truncate(time.Minute))
	}
	if mem.contested != nil && pl.Now.Before(mem.contested.Until) {
		pl.explain(mem.contested)
		plan.Calls.WakeAt(mem.contested.Until)
	}
	mem.replicas = z.Replicas
	pl.memory = mem
}

// decommissionMemory is the ledger's decommission as it was last seen.
type decommissionMemory struct {
	since time.Time
	// ownZones holds the zones that the group had when its ledger was last seen without a decommission. No earlier
	// process can have called a pod of theirs for the present one.
	ownZones []string
	// inFlightUntil is the time until which a call may still reach the pod that another process made before the
	// decommission last changed.
	inFlightUntil time.Time
}

func (last decommissionMemory) next(in Input) decommissionMemory {
	stored, d := in.Snapshot.Ledger, in.Snapshot.Ledger.Decommission
	if d.Pod != "" && !slices.Contains(last.ownZones, d.Zone()) {
		last.ownZones = nil // The decommission began in another group.
	}
	switch {
	case in.Snapshot.LedgerErr != nil:
	case d.Pod == "":
		last = decommissionMemory{}
		for _, z := range in.Snapshot.Zones {
			last.ownZones = append(last.ownZones, z.Name)
		}
	case !d.Cancelling && d.Since.Sub(stored.CancelledAt) > ledger.ClaimLifetime:
		last.inFlightUntil = time.Time{} // No call in the opposite direction can be in flight.
	case !d.Since.Equal(last.since) && (in.Replicated || last.ownZones == nil):
		last.since, last.inFlightUntil = d.Since, in.Now.Add(ledger.ClaimLifetime)
	}
	return last
}
