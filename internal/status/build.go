package status

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/mirror"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/timing"
	"echelon.dev/echelon/internal/volume"
	"echelon.dev/echelon/internal/workload"
)

// Input is a group with its ledgers, and the readings of its references by zone.
type Input struct {
	Snapshot *group.Snapshot
	Readings map[string]group.Reading
	Volumes  volume.Observed
}

// Relevant reports whether the group concerns Echelon. A StatefulSet without a group, a budget or a setting does not.
func (in Input) Relevant() bool {
	return !in.Snapshot.Ungrouped || len(in.Snapshot.Budgets) > 0 ||
		slices.ContainsFunc(in.Snapshot.Zones, (*group.Zone).Configured)
}

func (in Input) target(z *group.Zone) mirror.Target {
	target, _ := mirror.TargetOf(in.Snapshot, z, in.Readings[z.Name])
	return target
}

// Assess reports on a group from outside the operator. It runs the planners, and adds what the
// operator noted in the ledger.
func (in Input) Assess(now time.Time) Group {
	if len(in.Snapshot.Zones) == 0 {
		return in.Build([]*reason.Reason{in.WithoutZones()}, now)
	}
	return in.Build(in.Explain(now), now)
}

// Build reports on a group whose reasons are known.
func (in Input) Build(reasons []*reason.Reason, now time.Time) Group {
	snap := in.Snapshot
	g := Group{Namespace: snap.Namespace, Name: snap.Name, Ungrouped: snap.Ungrouped, State: in.State(reasons),
		Zones: []Zone{}, Last: snap.Ledger.Last, Promotion: snap.Ledger.Promotion, RolloutGroup: rolloutGroupOf(snap, now)}
	byPriority := func(a, b *reason.Reason) int { return cmp.Compare(priority(b), priority(a)) }
	for _, r := range slices.SortedStableFunc(slices.Values(reasons), byPriority) {
		why := Reason{Code: r.Code, Fault: r.Code.Fault(), Zone: r.Zone, Object: r.Object,
			Message: r.Message, Since: r.Since, Next: r.Code.Next()}
		if _, pod := snap.Find(r.Pod()); pod != nil && pod.Failing() && r.Code == reason.PodsNotReady {
			why.Next = reason.PodFailing.Next() // The pod is neither starting nor stopping.
		}
		if !r.Advisory { // The Until of an advisory reason only says how long to show it.
			why.Until = r.Until
		}
		g.Reasons = append(g.Reasons, why)
	}
	for _, b := range snap.Budgets {
		g.Budgets = append(g.Budgets, b.Name)
		if b.GuardsDeletes {
			g.GuardsDeletes = true
		}
	}
	if _, at := in.NextStall(reasons); at.After(now) {
		g.StallsAt = at
	}
	availability := budget.AvailabilityOf(snap, ledger.Restart, now)
	for _, z := range snap.Present() {
		zone := in.zone(z, availability, now)
		zone.ShrinksAt = shrinksAt(zone, reasons, now)
		zone.Volumes = in.volumes(now).Progress(z)
		g.Zones = append(g.Zones, zone)
	}
	in.addClusters(&g)
	rank := func(z Zone) int { return slices.Index(g.Clusters, cmp.Or(z.Cluster, g.Cluster)) }
	slices.SortStableFunc(g.Zones, func(a, b Zone) int { return cmp.Or(rank(a)-rank(b), compareNames(a.Name, b.Name)) })
	g.Cause = in.cause(g)
	return g
}

func (in Input) cause(g Group) string {
	if len(g.Reasons) > 0 {
		return g.Reasons[0].Message
	}
	ready, _, _ := g.Totals()
	summary := fmt.Sprintf("%s Ready in %s", display.Count(ready, "pod"), display.Count(len(g.Zones), "zone"))
	kept := 0
	for _, z := range in.Snapshot.Present() {
		for _, pod := range z.WantedPods() {
			if z.Outdated(pod) && !z.NeedsUpdate(pod) {
				kept++
			}
		}
	}
	if kept > 0 {
		summary += fmt.Sprintf("; %s keeps %d on an old revision", settings.KeyPartition, kept)
	}
	var holders []string
	for _, z := range g.Zones {
		if z.HeldBy != "" && !slices.Contains(holders, z.HeldBy) {
			holders = append(holders, z.HeldBy)
			summary += "; " + z.HeldBy + " holds the count"
		}
	}
	return summary
}

// shrinksAt returns when the timed waits of a zone's downscale are over, or zero if none is running.
func shrinksAt(z Zone, reasons []*reason.Reason, now time.Time) time.Time {
	at := z.DelayEnds
	for _, r := range reasons {
		if r.Zone == z.Name && r.Code == reason.PauseBetweenZones {
			at = timing.Latest(at, r.Until)
		}
	}
	if z.Desired == nil || *z.Desired >= z.Replicas || !at.After(now) {
		return time.Time{}
	}
	return at
}

// heldBy returns the short name of the setting that overrides what the zone's reference or leader zone asks for.
func heldBy(target mirror.Target) string {
	switch {
	case strings.Contains(target.Source, settings.KeyForce):
		return "force-replicas"
	case strings.Contains(target.Source, settings.KeyMinReplicas):
		return "min-replicas"
	case strings.Contains(target.Source, settings.KeyMaxReplicas):
		return "max-replicas"
	}
	return ""
}

func priority(r *reason.Reason) int {
	switch {
	case r.Code == reason.Stalled:
		return 4
	case r.Code.Fault() && !r.Advisory:
		return 3
	case r.Code == reason.DrainWaiting:
		return 2
	case r.Advisory:
		return -1
	case r.Code == reason.PodsNotReady, r.Code == reason.RolloutPaused:
		return 0
	}
	return 1
}

// State returns the group's state, given its reasons.
func (in Input) State(reasons []*reason.Reason) State {
	has := func(match func(*reason.Reason) bool) bool { return slices.ContainsFunc(reasons, match) }
	anyZone := func(match func(*group.Zone) bool) bool { return slices.ContainsFunc(in.Snapshot.Present(), match) }
	switch {
	case has(func(r *reason.Reason) bool { return r.Code == reason.Stalled }):
		return Stalled
	case len(in.Snapshot.Zones) == 0, has(func(r *reason.Reason) bool { return r.Code.Fault() && !r.Advisory }):
		return Blocked
	case anyZone(func(z *group.Zone) bool { return z.Paused && z.HasAnalysis() && z.NeedsRollout() }) &&
		!has(func(r *reason.Reason) bool { return r.Code != reason.RolloutPaused && !r.Advisory }):
		return Paused // The zones that wait for the paused zone's analysis are held too.
	case in.rolling() || has(func(r *reason.Reason) bool { return r.Code.Gate() }):
		return Rolling
	case growing(reasons):
		return Growing
	case anyZone(in.scaling) && anyZone(hasFailingPod):
		return Degraded // Such a pod is not just starting, even in a zone that is new or growing.
	case anyZone(in.scaling):
		return Scaling
	case has(func(r *reason.Reason) bool { return r.Code == reason.ZoneRecovering }):
		return Rolling // An analysis is waiting for Ready pods to become available.
	case !in.Snapshot.Ungrouped && anyZone((*group.Zone).NeedsRollout):
		return Paused
	case anyZone(func(z *group.Zone) bool { return !z.AllReady() }) ||
		has(func(r *reason.Reason) bool { return r.Code == reason.PodUnreachable }) || in.Snapshot.HasUnseen():
		return Degraded
	}
	return Settled
}

// hasFailingPod also counts a pod that has been started again after a crash and is not Ready yet.
func hasFailingPod(z *group.Zone) bool {
	return slices.ContainsFunc(z.WantedPods(), func(pod *workload.Pod) bool {
		return pod.Failing() || (!pod.Ready && pod.Flapping())
	})
}

// rolling reports whether a rollout is in progress. That includes a zone whose last pod has not come back yet, and a
// zone whose new template the StatefulSet controller has not seen yet.
func (in Input) rolling() bool {
	return !in.Snapshot.Ungrouped && slices.ContainsFunc(in.Snapshot.Present(), func(z *group.Zone) bool {
		return !z.Paused && (z.NeedsRollout() ||
			(!z.AllReady() && z.CurrentRevision != z.UpdateRevision) ||
			(!z.StatusCurrent && z.AllReady() && !z.Unnumbered))
	})
}

func (in Input) scaling(z *group.Zone) bool {
	target, record := in.target(z), in.Snapshot.Ledger.Zones[z.Name]
	return (target.Known && target.Replicas != z.Replicas) || len(z.Pods) > len(z.WantedPods()) || scalingUp(z) ||
		(z.IsRemote() && !record.Delayed.IsZero()) ||
		z.AwaitsReserving() || record.Cleanup.Unfinished() || z.PodNamed(in.Snapshot.Ledger.Decommission.Pod) != nil
}

// scalingUp infers that a zone was scaled up if it lacks pods, or if the pods that are down are still starting and no
// pod with a higher ordinal is much older. Pods can be created and become Ready in any order.
func scalingUp(z *group.Zone) bool {
	const sameUpscaleWithin = time.Minute
	members := z.WantedPods()
	if !z.PodsKnown() {
		return !z.WantedReady()
	}
	if z.Unnumbered { // Its ordinals say nothing of the order in which the pods were created.
		members = slices.SortedStableFunc(slices.Values(members), func(a, b *workload.Pod) int {
			return a.Created.Compare(b.Created)
		})
	}
	first := slices.IndexFunc(members, func(pod *workload.Pod) bool { return !pod.Up() })
	return z.Missing() > 0 || (first >= 0 && !slices.ContainsFunc(members[first:], func(pod *workload.Pod) bool {
		return pod.Terminating || (!pod.Ready && pod.WasReady()) ||
			pod.Created.Before(members[first].Created.Add(-sameUpscaleWithin))
	}))
}

func (in Input) zone(z *group.Zone, availability *budget.Availability, now time.Time) Zone {
	record := in.Snapshot.Ledger.Zones[z.Name]
	zone := Zone{Name: z.Name, Replicas: z.Replicas, Leader: z.Leader, Revision: z.UpdateRevision, Paused: z.Paused,
		DelayEnds: record.DelayEnds, Rules: rules(z, in.Snapshot.Rules().TopologyKey != ""), Pods: []Pod{}}
	if target := in.target(z); target.Known {
		zone.Desired, zone.HeldBy = &target.Replicas, heldBy(target)
		zone.DesiredByAnnotation = strings.Contains(target.Source, settings.KeyDesired) && target.Replicas != z.Replicas
	}
	if reading := in.Readings[z.Name]; !z.Mirror.IsZero() {
		zone.Reference = z.Mirror.String()
		if z.Mirror.Cluster == in.Snapshot.Span.Self {
			zone.Reference = z.Mirror.In("").String()
		}
		if reading.Known {
			zone.ReferenceReplicas = &reading.Replicas
		}
	}
	zone.Cluster = z.Cluster()
	if z.Qualifier() != "" {
		zone.Kind = z.Kind().Kind
	}
	zone.Updates = in.updates(z, now)
	if !z.PodsKnown() {
		zone.Ready, zone.Updated = z.StatusReplicas, z.StatusReplicas
		return zone
	}
	for _, ordinal := range z.EveryOrdinal() {
		pod, topologyZone := z.Pod(ordinal), in.Snapshot.TopologyZone(z, ordinal)
		if pod == nil {
			zone.Pods = append(zone.Pods,
				Pod{Name: z.PodName(ordinal), State: PodMissing, Detail: "missing", TopologyZone: topologyZone})
			continue
		}
		outage, _ := availability.Inspect(z, pod)
		leaving := !z.Wants(pod.Ordinal) || record.Delayed.Lists(pod.Ordinal) || record.Shutdown.Lists(pod.Ordinal) ||
			in.Snapshot.Ledger.Decommission.Pod == pod.Name
		entry := Pod{Name: pod.Name, State: stateOf(pod), Detail: outage.State, Outdated: z.Outdated(pod),
			Since: timing.Latest(pod.Created, pod.Transition), Leaving: leaving, TopologyZone: topologyZone}
		zone.Pods = append(zone.Pods, entry)
		if z.Wants(pod.Ordinal) && pod.Up() {
			zone.Ready++
		}
		if z.Wants(pod.Ordinal) && !entry.Outdated {
			zone.Updated++
		}
	}
	return zone
}

func stateOf(pod *workload.Pod) PodState {
	switch {
	case pod.Terminating:
		return PodTerminating
	case pod.Ready:
		return PodReady
	case pod.Failing():
		return PodFailing
	}
	return PodNotReady
}
