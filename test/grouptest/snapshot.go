package grouptest

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
	"echelon.dev/echelon/internal/zpdb"
)

// Part is a zone, a budget or an entry in the ledger.
type Part interface{ addTo(*group.Snapshot) }

// Given lists the parts of a snapshot. The first zone names the group, and a zone
// comes before the parts that mention it.
type Given []Part

// Snapshot builds the snapshot.
func (given Given) Snapshot() *group.Snapshot {
	snap := &group.Snapshot{}
	given.addTo(snap)
	snap.Sharers = map[settings.Ref][]*workload.Workload{}
	for _, z := range group.SortZones(slices.Concat(snap.Zones, snap.Outside)) {
		if ref := z.Mirror.Canonical(); z.Shares() {
			snap.Sharers[ref] = append(snap.Sharers[ref], z.Workload)
		}
	}
	return snap
}

func (given Given) addTo(snap *group.Snapshot) {
	for _, part := range given {
		part.addTo(snap)
	}
}

func (b ZoneBuilder) addTo(snap *group.Snapshot) {
	z := b.Build()
	if len(snap.Zones) == 0 {
		snap.Key = z.Key()
	}
	if z.Key() == snap.Key {
		snap.Zones = group.SortZones(append(snap.Zones, z))
	} else {
		snap.Outside = append(snap.Outside, z)
	}
}

// Edit is a Part that changes the snapshot in any way.
type Edit func(*group.Snapshot)

func (edit Edit) addTo(snap *group.Snapshot) { edit(snap) }

// Budget adds a ZoneAwarePodDisruptionBudget. Without a selector it selects every zone and pod.
// The budgets of a snapshot are named zpdb1, zpdb2 and so on.
func Budget(spec zpdb.Spec) Part {
	if spec.Selector == nil {
		spec.Selector = &zpdb.Selector{MatchLabels: map[string]string{"app": Group}}
	}
	return Edit(func(snap *group.Snapshot) {
		b, err := zpdb.Parse(fmt.Sprintf("zpdb%d", len(snap.Budgets)+1), &spec)
		if err != nil {
			panic(err)
		}
		snap.Budgets = append(snap.Budgets, b)
	})
}

// ZoneBudget lets that many pods of one zone be down.
func ZoneBudget(pods int) Part { return Budget(zpdb.Spec{MaxUnavailable: &pods}) }

// ByOrdinal puts the pods with one ordinal in one data partition.
const ByOrdinal = `[a-z]+-(\d+)`

// PartitionBudget lets that many pods with one ordinal be down.
func PartitionBudget(pods int) Part {
	return Budget(zpdb.Spec{MaxUnavailable: &pods, PodNamePartitionRegex: ByOrdinal})
}

// Ledger changes the group's ledger.
func Ledger(edit func(*ledger.Ledger)) Part {
	return Edit(func(snap *group.Snapshot) { edit(&snap.Ledger) })
}

// Recorded changes a zone's record in the ledger.
func Recorded(zone string, edit func(*ledger.Record)) Part {
	return Ledger(func(l *ledger.Ledger) { l.Edit(zone, edit) })
}

// Claim is a claim on the first pod of that name.
func Claim(cause ledger.Cause, pod string, age time.Duration) ledger.Claim {
	return ledger.Claim{Pod: pod, UID: UID(pod), Cause: cause, At: Ago(age)}
}

// Claimed puts such a claim in the ledger.
func Claimed(cause ledger.Cause, pod string, age time.Duration) Part {
	return Ledger(func(l *ledger.Ledger) { l.Claims = append(l.Claims, Claim(cause, pod, age)) })
}

// Reserved reserves the group's next disruption for one cause.
func Reserved(cause ledger.Cause, zone string, left time.Duration) Part {
	return Ledger(func(l *ledger.Ledger) { l.Reservation = ledger.Reservation{For: cause, Zone: zone, Until: In(left)} })
}

// Intended is an allowed decrease of a zone as it was first built.
func Intended(zone string, from, to int, age time.Duration) Part {
	return Recorded(zone, func(r *ledger.Record) {
		r.Intents = append(r.Intents, ledger.Intent{
			ID: "intent", UID: Zone(zone, 0).set.UID, Generation: 1, From: from, To: to, At: Ago(age),
		})
	})
}

// Grown records that the ordinals from first up were added while the operator was watching.
func Grown(zone string, first int) Part {
	return Edit(func(snap *group.Snapshot) {
		z := snap.Zone(zone)
		snap.Ledger.Edit(zone, func(r *ledger.Record) {
			r.Growth = r.Growth.Observe(z.Workload, z.Pods, workload.Span{First: first, End: z.End()}, true)
		})
	})
}

// Decommissioning records that a pod has been decommissioned for an hour.
func Decommissioning(pod string) Part {
	return Ledger(func(l *ledger.Ledger) {
		l.Decommission = ledger.Decommission{Pod: pod, URL: HookURL, Since: Ago(time.Hour)}
	})
}

// CatchingUp records that whichever pod replaces the first of that name has to answer its after-restart hook.
func CatchingUp(pod string) Part {
	return Ledger(func(l *ledger.Ledger) { l.CatchUps = append(l.CatchUps, ledger.CatchUp{Pod: pod, Replaces: UID(pod)}) })
}

// Corrupt makes the ledger unusable.
var Corrupt Part = Edit(func(snap *group.Snapshot) { snap.LedgerErr = errors.New("the ledger is corrupt") })

// BudgetsForbidden makes budgets unreadable.
var BudgetsForbidden Part = Edit(func(snap *group.Snapshot) { snap.BudgetsErr = reason.ErrForbidden })

// Shared changes the ledger that the first budget shares with other groups.
func Shared(edit func(*ledger.Ledger)) Part {
	return Edit(func(snap *group.Snapshot) {
		l := snap.Shared["zpdb1"]
		edit(&l)
		snap.Shared = map[string]ledger.Ledger{"zpdb1": l}
	})
}

// Brief names the code and the blocking object of a reason. It is empty for nil.
func Brief(r *reason.Reason) string {
	if r == nil {
		return ""
	}
	return string(r.Code) + " " + r.Object
}

// Unlisted returns a ledger without its list of zones, which every pruned ledger has.
func Unlisted(l ledger.Ledger) ledger.Ledger {
	l.Members = nil
	return l
}
