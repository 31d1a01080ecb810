// Package rollout plans which pods of a group restart next. Its functions are pure.
package rollout

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

// Input is what a plan is made from.
type Input struct {
	Snapshot *group.Snapshot
	// WaitingSince is when the rollout last made progress, or when its reservation last expired. It is zero if the
	// rollout is not waiting.
	WaitingSince time.Time
	// LastZone is the zone of the last wave.
	LastZone string
	// RetryAt is the earliest time for the next restart, after the API server has refused one.
	RetryAt time.Time
	// DownscaleTargets holds the target of each zone that has to shrink or to retire a pod, by the zone's name.
	DownscaleTargets map[string]int
	// Remounts holds the pods that have to restart for a file system to grow.
	Remounts []types.UID
	// LastCalls holds the last calls to restart hooks and health queries.
	LastCalls podcall.Calls
	Now       time.Time
}

// Plan is what a group's rollout does next.
type Plan struct {
	// Wave holds the pods to restart or update now, or else a leader to claim before it is told to step down.
	Wave []group.Disruption
	// Complete lists the zones whose currentRevision can be advanced.
	Complete []*group.Zone
	// Waiting means that pods need a restart, and that something temporary is delaying it.
	Waiting bool
	// Reserve reserves the next disruption for the rollout, because evictions or downscales keep overtaking it.
	Reserve ledger.Reservation
	// Verdicts are the answers that the budget gave during planning. They feed the eviction metric.
	Verdicts []budget.Verdict
	// Promoted describes the effect of a person's request to promote, if this plan handles one.
	Promoted *reason.Reason
	// progress is a copy of the snapshot whose ledgers hold the gates' new state.
	progress *group.Snapshot

	Reasons []*reason.Reason
	// Calls holds the calls that are due, and when to plan again.
	Calls *podcall.Scheduler
	// Leftovers means that a downscale has left pods behind that Echelon has to delete.
	Leftovers bool
	// needsRoom means that evictions that Kubernetes keeps refusing have to wait for the rollout.
	needsRoom bool
	// Unrollable means that a zone has an update strategy under which Echelon does not roll the group.
	Unrollable bool
}

// Next plans a group's rollout.
func Next(in Input) Plan {
	pl := run(in)
	if request, found := newestPromoteRequest(pl.Snapshot, in.Now); found {
		promoted := pl.promote(request)
		pl = run(pl.Input)
		pl.Promoted = promoted
	}
	return pl.Plan
}

func run(in Input) *planner {
	in.Snapshot = wholeGroup(in.Snapshot)
	pl := &planner{Input: in, Plan: Plan{progress: in.Snapshot, Calls: podcall.NewScheduler(in.LastCalls, in.Now)}}
	pl.markRemounts()
	pl.skipLastCopies()
	pl.checkCatchUps()
	pl.askCaughtUp()
	pl.dropLeaders()
	pl.skipLastPods()
	if !in.Snapshot.Ungrouped && pl.rollable() {
		pl.plan()
	}
	pl.askForRoom()
	pl.removeLeftovers()
	pl.finishUpdates()
	pl.Complete = ownZones(pl.Complete)
	return pl
}

type planner struct {
	Input
	Plan
	availability *budget.Availability
	// claimed holds the pods that an earlier plan chose and that may not have been deleted.
	claimed map[types.UID]bool
	// admitted holds the budget's verdict on each pod of the wave.
	admitted map[*workload.Pod]budget.Verdict

	// gate is the first gate at which the plan waits, and gateZone is its zone.
	gate     reason.Code
	gateZone string
	// blocked means that a gate will stay closed for a while.
	blocked bool
	// analyzing means that a zone's new revision has yet to pass its analysis.
	analyzing bool
	// absentAnalysis is the absent zone whose analysis is the gate, if there is one.
	absentAnalysis *group.Zone
}

func (pl *planner) rollable() bool {
	waiting := slices.ContainsFunc(pl.Snapshot.Zones, func(z *group.Zone) bool { return z.OnDelete && z.NeedsRollout() })
	for _, z := range pl.Snapshot.Zones {
		if !z.OnDelete {
			why := reason.New(reason.NotOnDelete, z.Name, "spec.updateStrategy",
				"no zone of group %s is rolled, because Kubernetes restarts the pods of %s itself; "+
					"set its spec.updateStrategy.type to OnDelete, and its rollingUpdate to null",
				pl.Snapshot.Name, z.Name)
			// A group without a RolloutGroup may exist only for scaling.
			why.Advisory = !waiting && pl.Snapshot.RolloutGroup == nil
			pl.explain(why)
			pl.Unrollable = true
		}
	}
	return !pl.Unrollable
}

func (pl *planner) plan() {
	toRoll := pl.classifyZones()
	pl.Complete = slices.DeleteFunc(pl.Complete, func(z *group.Zone) bool {
		outage := budget.AvailabilityOf(pl.Snapshot, ledger.Restart, pl.Now).Zone(z)
		pl.Calls.WakeAt(outage.Until)
		if outage.Count > 0 && len(toRoll) == 0 {
			pl.explain(outage.Reason(reason.ZoneRecovering, z.Name, "the rollout ends when "+z.Name+" is available"))
		}
		return outage.Count > 0
	})
	if len(toRoll) == 0 {
		return
	}
	refusal := cmp.Or(
		budget.DenyIfFrozen(pl.Snapshot, toRoll[0].Name),
		budget.DenyIfBudgetsUnreadable(pl.Snapshot, toRoll[0].Name),
		pl.denyIfStatusStale(toRoll[0]),
	)
	if refusal != nil {
		pl.explain(refusal)
		if pl.Snapshot.LedgerIsCutOff() {
			pl.replaceWithoutLedger(toRoll)
		}
		return
	}
	if pl.Now.Before(pl.RetryAt) {
		pl.Calls.WakeAt(pl.RetryAt)
		return
	}
	pl.loadAvailability()
	down := slices.DeleteFunc(pl.Snapshot.Members(), func(z *group.Zone) bool {
		return pl.availability.Zone(z).Count == 0 && !slices.ContainsFunc(z.Pods, pl.isClaimed)
	})
	switch {
	case len(down) == 0:
		pl.roll(toRoll[0], true)
	case len(down) == 1 && slices.Contains(toRoll, down[0]):
		pl.roll(down[0], !pl.overtakes(down[0], toRoll))
	default:
		pl.replaceWhileZonesAreDown(toRoll, down)
	}
	pl.replaceFailedRelease(toRoll, down)
	pl.Calls.WakeAt(pl.availability.NextChange())
	pl.Waiting = len(pl.Wave) == 0 && !pl.blocked && !toRoll[0].IsRemote()
	if pl.Waiting {
		pl.reserve(toRoll, down)
	}
}

// InOrder returns the zones of one cluster in the order in which they roll.
func InOrder(zones []*group.Zone) []*group.Zone {
	return slices.SortedFunc(slices.Values(zones), compareInCluster)
}

// compareInCluster sorts zones by rollout-order, and then by the name that they have in their own cluster.
func compareInCluster(a, b *group.Zone) int {
	return cmp.Or(cmp.Compare(a.Order, b.Order),
		cmp.Compare(workload.WithoutCluster(a.Name), workload.WithoutCluster(b.Name)))
}

// compareOrder sorts zones by the order of their clusters first.
func (pl *planner) compareOrder(a, b *group.Zone) int {
	return cmp.Or(cmp.Compare(pl.Snapshot.Span.Rank(a), pl.Snapshot.Span.Rank(b)), compareInCluster(a, b))
}

// classifyZones records the zones that are complete, and returns those that need to roll, in order.
func (pl *planner) classifyZones() (toRoll []*group.Zone) {
	for _, z := range slices.SortedFunc(slices.Values(pl.Snapshot.Zones), pl.compareOrder) {
		analyzing := pl.analyze(z)
		if pausedOrInvalid(z) && z.HasAnalysis() && z.NeedsRollout() && !reverting(pl.release(z)) && len(toRoll) == 0 {
			pl.analyzing = true // Pausing a zone's rollout does not skip any of its gates.
		}
		switch {
		case z.Deleting:
		case analyzing:
			// A later zone's analysis does not block an earlier zone, which in that case has a newer revision to roll.
			pl.analyzing = pl.analyzing || len(toRoll) == 0
		case !z.NeedsRollout():
			allUpdated := z.AllReady() && !slices.ContainsFunc(z.Pods, z.Outdated)
			if allUpdated && z.StatusCurrent && !pausedOrInvalid(z) && z.CurrentRevision != z.UpdateRevision {
				pl.Complete = append(pl.Complete, z)
			}
		case z.Paused:
			pl.explain(reason.New(reason.RolloutPaused, z.Name, settings.KeyPaused,
				"the pods of %s stay on their old revision until the annotation %s is removed", z.Name, settings.KeyPaused))
		case !pausedOrInvalid(z):
			toRoll = append(toRoll, z)
		}
	}
	return toRoll
}

func pausedOrInvalid(z *group.Zone) bool {
	return z.Paused || z.BlockingProblem(settings.BlocksRollout) != nil
}

func (pl *planner) denyIfStatusStale(next *group.Zone) *reason.Reason {
	for _, z := range pl.Snapshot.Zones {
		if (!z.StatusCurrent || z.UpdateRevision == "") && !z.Deleting {
			return reason.New(reason.StatusStale, next.Name, workload.Object(z.Name),
				"the StatefulSet controller has yet to see the last change to %s", z.Name)
		}
	}
	return nil
}

func (pl *planner) loadAvailability() {
	pl.availability = budget.AvailabilityOf(pl.Snapshot, ledger.Restart, pl.Now)
	pl.claimed = map[types.UID]bool{}
	for _, l := range pl.Snapshot.Ledgers() {
		for _, claim := range l.Claims {
			if claim.Cause == ledger.Restart {
				pl.claimed[claim.UID] = true
			}
		}
	}
}

func (pl *planner) isClaimed(pod *workload.Pod) bool { return pl.claimed[pod.UID] }

// explain adds a reason to the plan. It leaves out an ordinary wait for a pod that a gate has already named.
func (pl *planner) explain(why *reason.Reason) {
	samePod := func(r *reason.Reason) bool { return r.Pod() != "" && r.Pod() == why.Pod() }
	if why.Code.Fault() || !slices.ContainsFunc(pl.Reasons, samePod) {
		pl.Reasons = append(pl.Reasons, why)
	}
}
