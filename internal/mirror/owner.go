package mirror

import (
	"cmp"
	"fmt"
	"time"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
)

// Ruling is what becomes of someone else's write of a zone's replicas.
type Ruling struct {
	// Keep leaves the count as it is, and lets the rest of the write through.
	Keep bool
	// Warning is empty if the plan allows the count.
	Warning string
}

// Owned reports whether Echelon has a say in writes of the set's replicas.
func Owned(s *group.Settings) bool { return s.Managed() || skipped(s) != "" }

// skipped names what a plain decrease would leave out. A setting with a mistake counts, as it was meant to.
func skipped(s *group.Settings) string {
	meant := func(key string) bool {
		problem := s.Broken(key)
		return problem != nil && problem.Holds != group.HoldsNothing
	}
	switch {
	case s.DecommissionURL != "" || meant(group.KeyDecommissionURL):
		return "the decommission of its pods"
	case s.Delay > 0 || meant(group.KeyDelay) || meant(group.KeyDelayURL):
		return "its delay"
	}
	return ""
}

// Rule decides on a write that sets a zone's replicas. HoldsData says that a pod that it removes may have run.
func Rule(v *budget.View, z *group.Zone, target Target, to int, holdsData bool, now time.Time) Ruling {
	cause := ""
	switch {
	case holdsData && skipped(&z.Settings) != "":
		cause = "would skip " + skipped(&z.Settings)
	case !z.Managed() || (!target.Known && z.Owner != group.Enforce):
		return Ruling{}
	case !target.Known:
		cause = "cannot be checked against a target, which is unknown"
	case to == nextCount(z, target.Replicas):
		wait := awaited(v, v.Zone(z.Name), target, to, holdsData, now)
		if wait == nil {
			return Ruling{}
		}
		cause = "is not due yet: " + wait.Message
	default:
		cause = fmt.Sprintf("is not in the plan, as %s asks for %d", target.Source, target.Replicas)
		if next := nextCount(z, target.Replicas); next != target.Replicas {
			cause += fmt.Sprintf(" and the next step goes to %d", next)
		}
	}
	advice := "to set the count, use the annotation " + group.KeyForce + ", and leave spec.replicas out of the manifest"
	if z.Owner == group.Enforce || (z.Owner == "" && holdsData && skipped(&z.Settings) != "") {
		return Ruling{Keep: true, Warning: fmt.Sprintf("Echelon keeps %s at %s: going to %d %s; %s", z.Name, group.Count(z.Replicas, "replica"), to, cause, advice)}
	}
	return Ruling{Warning: fmt.Sprintf("taking %s from %d to %d replicas %s; %s", z.Name, z.Replicas, to, cause, advice)}
}

// awaited is what Echelon itself would wait for before it wrote that count.
func awaited(v *budget.View, z *group.Zone, target Target, to int, holdsData bool, now time.Time) *group.Reason {
	switch {
	case z == nil:
	case to > z.Replicas:
		return cmp.Or(leaderUnready(z, target), settling(z, to))
	case holdsData:
		_, refusal := v.MayShrink(z, target.Shrink(to), now)
		return cmp.Or(settling(z, to), refusal)
	}
	return nil
}

// Contested explains that someone else has changed a zone's replicas, away from its target. It is nil if not.
func Contested(z *group.Zone, before int, target Target) *group.Reason {
	if z.Replicas == before || z.ScaledBy == group.FieldManager || z.ScaledBy == "" || !target.Known || target.Replicas == z.Replicas {
		return nil
	}
	reason := group.Because(group.ReplicasContested, z.Name, "spec.replicas",
		"the field manager %q set spec.replicas from %d to %d, while %s asks for %d; stop it from writing that field, or set the annotation %s to %s",
		group.Clip(z.ScaledBy), before, z.Replicas, target.Source, target.Replicas, group.KeyOwner, group.Enforce)
	reason.Advisory = true
	return reason
}
