package rollout

import (
	"slices"
	"time"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/timing"
	"echelon.dev/echelon/internal/workload"
)

// This file decides whether a pod is changed while it runs, or is replaced. Which pod goes next does not depend on it.

// RevisionsToCompare returns the revisions from which the zone's pods may be updated in place, in order.
func RevisionsToCompare(z *group.Zone) (revisions []string) {
	for _, pod := range z.WantedPods() {
		if z.InPlace != "" && z.Outdated(pod) {
			revisions = append(revisions, revisionsOf(pod)...)
		}
	}
	slices.Sort(revisions)
	return slices.Compact(revisions)
}

// revisionsOf returns the revisions that a pod has parts of.
func revisionsOf(pod *workload.Pod) []string {
	if pod.Update == nil {
		return []string{pod.Revision}
	}
	return []string{pod.Revision, pod.Update.Revision}
}

// WayOf returns how an outdated pod gets its zone's newest revision, if the zone asks for updates in place. It reports
// false if the revisions have yet to be compared.
func WayOf(snap *group.Snapshot, z *group.Zone, pod *workload.Pod, now time.Time) (way ledger.Way, known bool) {
	if cause := givenUp(snap, z, pod, now); cause != "" {
		return ledger.Way{Replace: cause}, true
	}
	ways := snap.Ledger.Zones[z.Name].InPlace.For(z.Workload).Ways
	way.Disrupts = pod.Update.Disruptive()
	for _, revision := range revisionsOf(pod) {
		part, compared := ways[revision]
		if !compared || part.Replace != "" {
			return part, compared
		}
		way.Disrupts = way.Disrupts || part.Disrupts
	}
	return way, true
}

// givenUp says why an update of the pod in place has failed, or returns "". A newer template is a new chance for a
// resize that the kubelet has not made, unless the pod's containers may still restart for that resize.
func givenUp(snap *group.Snapshot, z *group.Zone, pod *workload.Pod, now time.Time) string {
	if cause := snap.Ledger.Zones[z.Name].InPlace.For(z.Workload).Refused[pod.UID]; cause != "" {
		return cause
	}
	if z.IsUpdating(pod) || awaitsRestart(pod) {
		return pod.Update.GivenUp(now)
	}
	return ""
}

func awaitsRestart(pod *workload.Pod) bool {
	return pod.Update.UnderWay() && len(pod.Update.Restarts) > 0
}

// isUpdating reports whether the pod is on its way to the new revision in place. If it is down, it is like a new pod
// that is starting or failing on that revision, and replacing it would not help.
func (pl *planner) isUpdating(z *group.Zone, pod *workload.Pod) bool {
	return z.IsUpdating(pod) && (pod.Update.UnderWay() || pod.Ready) && givenUp(pl.Snapshot, z, pod, pl.Now) == ""
}

// isStuck reports whether a pod that is Ready counts as down for a step that is not worth waiting for.
func (pl *planner) isStuck(z *group.Zone, pod *workload.Pod) bool {
	if !pod.Up() || !pod.Update.UnderWay() {
		return false
	}
	superseded := !z.IsUpdating(pod) && !awaitsRestart(pod) && !pod.Update.InForce
	return (superseded || givenUp(pl.Snapshot, z, pod, pl.Now) != "") && pl.availability.Down(z, pod)
}

// awaitsComparison reports whether the way of any of the pods is unknown, and explains that.
func (pl *planner) awaitsComparison(z *group.Zone, pods []*workload.Pod) bool {
	for _, pod := range pods {
		if _, known := WayOf(pl.Snapshot, z, pod, pl.Now); !known && z.InPlace != "" && z.Outdated(pod) {
			pl.explain(reason.New(reason.StepDue, z.Name, workload.Object(z.Name),
				"revision %s has yet to be compared with that of pod %s, for an update in place", z.UpdateRevision, pod.Name))
			return true
		}
	}
	return false
}

// disruptionOf returns what the rollout does to a pod that is up, when its turn has come.
func (pl *planner) disruptionOf(z *group.Zone, pod *workload.Pod) group.Disruption {
	d := group.Disruption{Zone: z, Pod: pod, Action: group.Delete, Cause: ledger.Restart}
	if z.InPlace == "" || !z.Outdated(pod) {
		return d
	}
	switch way, _ := WayOf(pl.Snapshot, z, pod, pl.Now); {
	case way.Replace != "":
		d.NotInPlace = way.Replace
	case pl.mayBeDeleted(pod):
		d.NotInPlace = "an earlier delete of the pod may still take effect"
	case pl.failsToCatchUp(z, pod) && pod.Update == nil:
		d.NotInPlace = "the pod has not caught up"
	case way.Disrupts:
		d.Action = group.Update
	default:
		d.Action = group.Resize
	}
	return d
}

// keepsServing reports whether the pod gets the new revision without going down.
func (pl *planner) keepsServing(z *group.Zone, pod *workload.Pod) bool {
	return z.InPlace != "" && pl.disruptionOf(z, pod).Action == group.Resize
}

// mayBeDeleted reports whether the pod is claimed for a delete. The claim for an update would take the place of that
// claim, and might end before it.
func (pl *planner) mayBeDeleted(pod *workload.Pod) bool {
	return pl.isClaimed(pod) && slices.ContainsFunc(pl.Snapshot.Ledger.Claims, func(c ledger.Claim) bool {
		return c.UID == pod.UID && c.Cause == ledger.Restart && !c.StepDown && c.Revision == ""
	})
}

// finishUpdates ends the steps that are in force. No pause or gate holds that up, since the pod counts as down until
// then.
func (pl *planner) finishUpdates() {
	for _, z := range ownZones(pl.Snapshot.Zones) {
		for _, pod := range z.Pods {
			u := pod.Update
			if !u.UnderWay() || pod.Terminating || pl.inWave(pod) || !z.StatusCurrent {
				continue
			}
			pl.Calls.WakeAt(u.Deadline())
			if !u.InForce || !u.ContainersReady || givenUp(pl.Snapshot, z, pod, pl.Now) != "" {
				continue
			}
			// A container can restart so quickly that the pod's Ready condition never shows it.
			if due := timing.Latest(u.Started.Add(z.MinReady), pl.RetryAt); pl.Now.Before(due) {
				pl.Calls.WakeAt(due)
				continue
			}
			pl.Wave = append(pl.Wave, group.Disruption{Zone: z, Pod: pod, Action: group.Finish, Cause: ledger.Restart})
		}
	}
}

func (pl *planner) inWave(pod *workload.Pod) bool {
	return slices.ContainsFunc(pl.Wave, func(d group.Disruption) bool { return d.Pod == pod })
}
