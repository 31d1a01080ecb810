package mirror

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

// Target is the count that a zone should have.
type Target struct {
	// Known is false while an invalid setting or an unreadable reference hides the count. The zone is not scaled then.
	Known    bool
	Replicas int
	// Source says what asks for this count. It is empty for a zone that people scale themselves.
	Source         string
	Leader         *group.Zone // set if the count is copied from a leader zone
	obeysZonePause bool        // whether the pause between zones applies
}

// Downscale describes a step towards the target.
func (t Target) Downscale(to int) budget.Downscale {
	return budget.Downscale{To: to, ObeysZonePause: t.obeysZonePause}
}

// ExplainWait returns a copy of the reason whose message starts with the current count and the target.
func (t Target) ExplainWait(z *group.Zone, why *reason.Reason) *reason.Reason {
	wait := *why
	if z.AwaitsReserving() {
		wait.Message = fmt.Sprintf("staying at %s while the annotation %s asks for %s: %s", z.DescribeOrdinals(),
			settings.KeyDesiredReserved, display.Truncate(z.DesiredReserved.String()), why.Message)
		return &wait
	}
	wait.Message = fmt.Sprintf("staying at %s while %s asks for %d: %s",
		display.Count(z.Replicas, "replica"), t.Source, t.Replicas, why.Message)
	return &wait
}

// TargetOf returns a zone's target, and the faults that it found in the zone's reference or leader zone.
func TargetOf(snap *group.Snapshot, z *group.Zone, reading group.Reading) (Target, []*reason.Reason) {
	var target Target
	var fault *reason.Reason
	switch {
	case z.Deleting || z.BlockingProblem(settings.BlocksScaling) != nil || len(z.ClaimedBy) > 0:
		return Target{}, nil
	case !z.HasCountSource():
		return targetByHand(snap, z), nil
	case len(snap.Loops[z.Name]) > 0:
		return Target{}, []*reason.Reason{reason.New(reason.InvalidSetting, z.Name, workload.Object(z.Name),
			"%s takes its count from itself, in the loop %s; remove the mirror annotations from the one that should lead",
			z.Name, display.Truncate(strings.Join(snap.Loops[z.Name], " -> ")))}
	case !z.Mirror.IsZero():
		target, fault = referenceTarget(snap, z, reading)
	case z.Leader != "":
		if cycle := leaderCycle(snap, z); cycle != nil {
			return Target{}, []*reason.Reason{cycle}
		}
		target, fault = leaderTarget(snap, z)
	}
	if target.Known {
		target = applyBounds(z, target)
	}
	if target.Replicas > max(settings.MaxReplicas, z.Replicas) {
		fault = reason.New(reason.TooManyReplicas, z.Name, target.Source,
			"%s asks for %d replicas, and the limit is %d; lower it", target.Source, target.Replicas, settings.MaxReplicas)
		target = Target{}
	}
	if z.Force != nil {
		target = Target{Known: true, Replicas: *z.Force, Source: "the annotation " + settings.KeyForce,
			obeysZonePause: z.Leader == ""}
	}
	var reasons []*reason.Reason
	if fault != nil {
		reasons = append(reasons, fault)
	}
	if reading.WriteBackErr != nil && z.WriteBack {
		failed := reason.New(reason.WriteBackFailed, z.Name, z.Mirror.String(),
			"the status of %s is not written: %v; or set the annotation %s to \"false\"",
			z.Mirror, reading.WriteBackErr, settings.KeyWriteBack)
		failed.Advisory = true
		reasons = append(reasons, failed)
	}
	return target, reasons
}

func referenceTarget(snap *group.Snapshot, z *group.Zone, reading group.Reading) (Target, *reason.Reason) {
	if reading.Err != nil {
		fault := reason.New(reason.ReferenceUnreadable, z.Name, z.Mirror.String(),
			"cannot mirror %s: %v", z.Mirror, reading.Err)
		fault.Private = errors.Is(reading.Err, reason.ErrForbidden)
		fault.Advisory = z.Force != nil
		return Target{}, fault
	}
	part, unknown := partOf(z.Workload, snap.Sharers[z.Mirror.Canonical()], reading.Replicas)
	if unknown != nil && unknown.ProblemWith(settings.KeyShare) == nil {
		return Target{}, reason.New(reason.ClusterUnreachable, z.Name, z.Mirror.String(),
			"%s cannot be shared out, because the shares in cluster %s have never been recorded", z.Mirror, unknown.Cluster())
	}
	if unknown != nil {
		return Target{}, reason.New(reason.InvalidSetting, z.Name, workload.Object(unknown.Name),
			"%s cannot be shared out, because of %s: its %s",
			z.Mirror, unknown.Name, unknown.ProblemWith(settings.KeyShare).Message)
	}
	source := z.Mirror.String()
	if z.Ratio > 0 {
		source = z.Ratio.String() + " times " + source
	}
	if z.Share > 0 {
		source = "its share of " + source
	}
	return Target{Known: reading.Known, Replicas: applyRatio(part, z.Ratio), Source: source, obeysZonePause: true}, nil
}

func applyBounds(z *group.Zone, t Target) Target {
	bound := func(key string, limit int) {
		t.Source = fmt.Sprintf("%s (%s is %d)", key, t.Source, t.Replicas)
		t.Replicas = limit
	}
	if z.Min != nil && t.Replicas < *z.Min {
		bound(settings.KeyMinReplicas, *z.Min)
	} else if z.Max != nil && t.Replicas > *z.Max {
		bound(settings.KeyMaxReplicas, *z.Max)
	}
	return t
}

func leaderTarget(snap *group.Snapshot, z *group.Zone) (Target, *reason.Reason) {
	switch leaders := snap.LeadersOf(z); {
	case len(leaders) > 1:
		return Target{}, invalidLeader(z, fmt.Sprintf("may mean %s or %s; write one of those",
			workload.Object(leaders[0].Name), workload.Object(leaders[1].Name)))
	case len(leaders) == 1 && leaders[0].CountErr != nil:
		return Target{}, invalidLeader(z, "names a zone whose replicas are unknown: "+leaders[0].CountErr.Error())
	case len(leaders) == 1:
		leader := leaders[0]
		return Target{
			Known: true, Replicas: leader.Replicas, Source: "the leader " + leader.Name, Leader: leader, obeysZonePause: true,
		}, nil
	}
	if snap.Ungrouped {
		return Target{}, invalidLeader(z, "needs a group; give both StatefulSets the same label "+settings.KeyGroup)
	}
	var others []string
	for _, other := range snap.Present() {
		if other != z {
			others = append(others, other.Name)
		}
	}
	fix := "give the leader the label " + settings.KeyGroup + "=" + snap.Name
	if len(others) > 0 {
		fix = "name one of " + display.Truncate(strings.Join(others, ", ")) + ", or " + fix
	}
	return Target{}, invalidLeader(z, "is not a StatefulSet of this group; "+fix)
}

func leaderCycle(snap *group.Snapshot, z *group.Zone) *reason.Reason {
	chain := []string{z.Name}
	for next := snap.LeaderOf(z); next != nil; next = snap.LeaderOf(next) {
		if next.Name == z.Name {
			return invalidLeader(z, "makes the cycle "+strings.Join(append(chain, z.Name), " -> ")+
				"; remove the annotation from the StatefulSet that should lead")
		}
		if slices.Contains(chain, next.Name) {
			break // The cycle is further along the chain, and its own members report it.
		}
		chain = append(chain, next.Name)
	}
	return nil
}

func invalidLeader(z *group.Zone, cause string) *reason.Reason {
	problem := settings.Problem{Key: settings.KeyLeader, Value: display.Truncate(z.Leader), Blocks: settings.BlocksScaling}
	problem.Message = fmt.Sprintf("annotation %s: %q %s", problem.Key, problem.Value, cause)
	return problem.Reason(z.Name)
}

// DownscaleTargets returns the target of each zone that has to shrink, or to retire a pod.
func DownscaleTargets(snap *group.Snapshot, readings map[string]group.Reading) map[string]int {
	targets := map[string]int{}
	for _, z := range snap.Zones {
		target, _ := TargetOf(snap, z, readings[z.Name])
		if target.Known && z.LosesPodsTo(z.Staying(target.Replicas)) {
			targets[z.Name] = target.Replicas
		}
	}
	return targets
}
