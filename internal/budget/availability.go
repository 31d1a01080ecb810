package budget

import (
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/timing"
	"echelon.dev/echelon/internal/workload"
)

// Availability says which pods of a snapshot count as down, for one kind of disruption.
type Availability struct {
	snap  *group.Snapshot
	now   time.Time
	cause ledger.Cause
	// awaitsResizes means that a pod counts as down during a resize through which it goes on serving.
	awaitsResizes bool

	claims map[types.UID]ledger.Claim
	// targets holds the count that each zone is going down to. Only a downscale looks at it.
	targets map[string]int
	// These two maps are keyed by pod name. The first holds the pods that are being decommissioned. The second holds, for
	// each name that has to catch up, the UID of the one pod that does not have to.
	decommissioning map[string]bool
	catchUps        map[string]types.UID
	outages         map[*group.Zone]Outage
	census          *Census
	partitions      map[partitionsKey]map[string]copies
}

// AvailabilityOf returns the availability at a moment. For restarts, it does not count the group's own restart claims:
// the caller may want to finish or withdraw them, and calls MarkDown for those that it keeps.
func AvailabilityOf(snap *group.Snapshot, cause ledger.Cause, now time.Time) *Availability {
	a := &Availability{
		snap: snap, now: now, cause: cause, awaitsResizes: cause == ledger.Restart,
		claims:          map[types.UID]ledger.Claim{},
		decommissioning: map[string]bool{},
		catchUps:        map[string]types.UID{},
		outages:         map[*group.Zone]Outage{},
		partitions:      map[partitionsKey]map[string]copies{},
	}
	if cause == ledger.Downscale {
		a.targets = map[string]int{}
	}
	for _, l := range snap.Ledgers() {
		if cause == ledger.Downscale {
			maps.Copy(a.targets, l.Targets)
		}
		for _, d := range l.Decommissions() {
			a.decommissioning[d.Pod] = true
		}
		for _, catchUp := range l.CatchUps {
			if _, listed := a.catchUps[catchUp.Pod]; !listed {
				a.catchUps[catchUp.Pod] = catchUp.Replaces
			}
		}
		for _, claim := range l.Claims {
			if !a.isOwnRestart(claim) && claim.At.After(a.claims[claim.UID].At) {
				a.claims[claim.UID] = claim
			}
		}
	}
	for _, z := range snap.Members() {
		for _, intent := range pendingIntents(snap, z) {
			for _, pod := range z.PodsRemovedBy(intent.Kept(z.Ordinals)) {
				a.claims[pod.UID] = ledger.Claim{Cause: ledger.Downscale, At: intent.At}
			}
		}
	}
	return a
}

// isOwnRestart reports whether the claim is one of the rollout that is being planned.
func (a *Availability) isOwnRestart(claim ledger.Claim) bool {
	if a.cause != ledger.Restart || claim.Cause != ledger.Restart {
		return false
	}
	z, _ := a.snap.Find(claim.Pod)
	return z != nil && !z.IsRemote()
}

// MarkDown counts a pod as down from here on.
func (a *Availability) MarkDown(z *group.Zone, pod *workload.Pod) {
	outage := a.Zone(z)
	if !a.Down(z, pod) {
		a.claims[pod.UID] = ledger.Claim{Cause: a.cause, At: a.now}
		down, _ := a.Inspect(z, pod)
		a.outages[z] = outage.plus(down)
		a.census = nil
	}
	for key := range a.partitions {
		if key.zone != z {
			delete(a.partitions, key)
		}
	}
}

// Decommissioning reports whether the pod is being decommissioned.
func (a *Availability) Decommissioning(pod *workload.Pod) bool { return a.decommissioning[pod.Name] }

// DenyIfDecommissioning refuses to interrupt a pod that is being decommissioned, unless the pod cannot run.
func (a *Availability) DenyIfDecommissioning(z *group.Zone, pod *workload.Pod) *reason.Reason {
	if !a.Decommissioning(pod) || pod.CannotRecover() || pod.Phase == corev1.PodPending {
		return nil
	}
	return reason.New(reason.Decommissioning, z.Name, "pod/"+pod.Name,
		"pod %s is being decommissioned, and is removed when it has finished", pod.Name)
}

// CatchingUp reports whether the pod replaces one that was taken down, and its after-restart hook has yet to succeed.
func (a *Availability) CatchingUp(pod *workload.Pod) bool {
	replaces, listed := a.catchUps[pod.Name]
	return listed && replaces != pod.UID
}

// KnownCatchingUp reports whether the pod is known to be catching up. A pod that is listed only as a precaution, after
// the ledger was rebuilt, may well be serving.
func (a *Availability) KnownCatchingUp(pod *workload.Pod) bool {
	return a.CatchingUp(pod) && a.catchUps[pod.Name] != ""
}

// Down reports whether a pod counts as down.
func (a *Availability) Down(z *group.Zone, pod *workload.Pod) bool {
	_, down := a.Inspect(z, pod)
	return down
}

// Inspect says why a pod counts as down, if it does.
func (a *Availability) Inspect(z *group.Zone, pod *workload.Pod) (Outage, bool) {
	leaves, leavesFrom := a.leavesAnyway(z, pod)
	// An unnumbered workload may have more pods than it asks for while it replaces them. It does not need those.
	if leaves || (z.Unnumbered && !z.Wants(pod.Ordinal)) {
		return Outage{}, false
	}
	o, down := a.inspectPod(z, pod)
	o.Until = timing.Earliest(o.Until, leavesFrom)
	if node, dead := a.snap.Liveness.Dead[pod.Node]; dead {
		state := "on node " + pod.Node + ", which " + node.Evidence
		if pod.Terminating {
			state = "terminating " + state
		} else if !pod.Ready {
			state = "not Ready " + state
		}
		return Outage{
			Zone: z.Name, Count: 1, Pod: pod.Name, State: state, Since: node.Since, Until: node.Until, Cause: node.Code,
		}, true
	}
	if silent := a.snap.Liveness.Silent[z.Cluster()]; silent != nil && pod.Up() {
		return clusterOutage(z, pod.Name, 1, silent), true
	}
	if down {
		o = o.withAbsence(z)
	}
	return o, down
}

func (a *Availability) inspectPod(z *group.Zone, pod *workload.Pod) (Outage, bool) {
	o := Outage{Zone: z.Name, Count: 1, Pod: pod.Name}
	claim, claimed := a.claims[pod.UID]
	// A relabelled zone's progress is in the ledger of its new group. This group sees it only in the zone's marker.
	relabelled := z.Absence == ledger.Relabelled
	switch available := pod.Transition.Add(z.MinReady); {
	case !pod.Up():
		o.State = pod.State()
		o.Failing = pod.Failing() && !pod.Terminating
		if !pod.Terminating {
			o.Since = timing.Latest(pod.Created, pod.Transition)
		}
	case !z.Wants(pod.Ordinal):
		o.State = "being removed"
	case (z.Deleting || z.Absence == ledger.Deleted) && !pod.Orphan:
		o.State = "about to be deleted with its StatefulSet"
	case a.Decommissioning(pod) || (relabelled && z.Marker.Decommission == pod.Name):
		o.State = "being decommissioned"
	case pod.Update.TakesDown() || a.awaitsResize(z, pod):
		o.State, o.Since = pod.Update.State(), pod.Update.Since
	case a.CatchingUp(pod) || a.snap.AwaitsCaughtUp(z, pod):
		o.State = "catching up"
	case relabelled && z.Marker.CatchingUp:
		o.State = "in a zone that is catching up"
	case claimed && claim.Cause == ledger.Restart:
		o.State = "about to restart"
	case claimed && claim.Cause == ledger.Eviction:
		o.State, o.Until = "being evicted", claim.ExpiresAt()
	case claimed && claim.Cause == ledger.HandOver:
		o.State, o.Until = "stepping down for its eviction", claim.ExpiresAt()
	case claimed:
		o.State, o.Until = "about to be removed", claim.ExpiresAt()
	case z.MinReady > 0 && a.now.Before(available):
		o.State, o.Until = "Ready for less than minReadySeconds", available
	default:
		return Outage{}, false
	}
	return o, true
}

// awaitsResize reports whether a rollout has to wait for a pod that goes on serving while it is resized. That keeps
// such a change to one zone and one batch at a time. Evictions and downscales do not wait for it.
func (a *Availability) awaitsResize(z *group.Zone, pod *workload.Pod) bool {
	return a.awaitsResizes && z.IsUpdating(pod) && pod.Update.UnderWay() && pod.Update.GivenUp(a.now) == ""
}

// Zone counts a zone's pods that are down or missing.
func (a *Availability) Zone(z *group.Zone) Outage {
	outage, counted := a.outages[z]
	if !counted {
		outage = a.count(z, nil)
		a.outages[z] = outage
	}
	return outage
}

// outageWithout counts what is down in a zone, apart from one pod.
func (a *Availability) outageWithout(z *group.Zone, pod *workload.Pod) Outage {
	if a.Down(z, pod) {
		return a.count(z, pod)
	}
	return a.Zone(z)
}

func (a *Availability) count(z *group.Zone, except *workload.Pod) (outage Outage) {
	if z.Absence == ledger.Unseen {
		return clusterOutage(z, "", z.Replicas, z.Cause)
	}
	if z.CountErr != nil || (!z.PodsKnown() && z.Absence == "" && z.Replicas > 0) {
		return unknown(z)
	}
	for _, pod := range z.Pods {
		if o, down := a.Inspect(z, pod); down && (except == nil || pod.UID != except.UID) {
			outage = outage.plus(o)
		}
	}
	for _, o := range leftBehind(z, a.Staying(z)) {
		outage = outage.plus(o)
	}
	if n := a.missingAndStaying(z); n > 0 {
		outage = outage.plus(missing(z, z.Pods.FirstMissing(z.Ordinals), n))
	}
	return outage
}

// NextChange is when time alone next changes the count: a pod has been Ready
// for long enough, or a claim expires. It is zero if that never happens.
func (a *Availability) NextChange() (next time.Time) {
	consider := func(t time.Time) { next = timing.Next(a.now, next, t) }
	for _, z := range a.snap.RelevantZones() {
		for _, pod := range z.Pods {
			o, _ := a.Inspect(z, pod)
			consider(o.Until)
			for _, b := range a.snap.Budgets {
				if b.CrossZoneDelay > 0 && pod.Up() {
					consider(readySince(pod).Add(b.CrossZoneDelay))
				}
			}
		}
	}
	return next
}
