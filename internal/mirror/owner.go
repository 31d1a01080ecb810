package mirror

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/rolloutgroup"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

// WriteDecision says what happens when someone other than Echelon writes a zone's replicas.
type WriteDecision struct {
	// Keep leaves the count as it is, and lets the rest of the write through.
	Keep bool
	// Warning is empty if the plan allows the count.
	Warning string
	// ReserveWish is the value for the annotation desired-reserve-ordinals, if the write has to leave one.
	ReserveWish string
}

// ChecksWrites reports whether Echelon checks other clients' writes of the StatefulSet's replicas.
func ChecksWrites(s *settings.Settings) bool {
	return s.MeantToBeManaged() || skippedByDecrease(s) != ""
}

// MayDecreaseDirectly reports whether a write of fewer replicas skips no work that only Echelon's own downscale does.
func MayDecreaseDirectly(s *settings.Settings) bool { return skippedByDecrease(s) == "" }

// skippedByDecrease names the work that a direct decrease of the replicas would skip, or returns "". An invalid
// setting counts too, because the user meant to turn it on.
func skippedByDecrease(s *settings.Settings) string {
	switch {
	case s.DecommissionURL != "" || s.HasMistakeIn(settings.KeyDecommissionURL):
		return "the decommission of its pods"
	case s.Delay > 0 || s.HasMistakeIn(settings.KeyDelay, settings.KeyDelayURL):
		return "its delay"
	}
	return ""
}

// Write is someone else's write of a zone's replicas, of the other fields that choose its ordinals, or of both.
type Write struct {
	budget.Downscale
	// RemovesStartedPod means that the write removes a pod that may have run.
	RemovesStartedPod bool
}

// DecideWrite decides whether someone else's write may change the zone's replicas, and which warning it gets.
func DecideWrite(snap *group.Snapshot, z *group.Zone, target Target, write Write, now time.Time) WriteDecision {
	cause, harmful := objection(snap, z, target, write, now)
	if cause == "" {
		return WriteDecision{}
	}
	advice := "leave spec.replicas out of the manifest; to change the count, scale the zone's reference or " +
		"leader zone, or override those with the annotation " + settings.KeyForce
	change := fmt.Sprintf("going to %d", write.To)
	admitted := fmt.Sprintf("taking %s from %d to %d replicas", z.Name, z.Replicas, write.To)
	if write.Shift != 0 {
		advice = fmt.Sprintf("to move spec.ordinals.start, prepare the pods yourself "+
			"and set the annotation %s to %s first", settings.KeyOwner, settings.Warn)
		change = fmt.Sprintf("going to %d from the ordinal %d", write.To, write.Kept(z).Start)
		admitted += fmt.Sprintf(" from the ordinal %d", write.Kept(z).Start)
	}
	if z.ReplicasPolicy == settings.Enforce || (z.ReplicasPolicy == "" && harmful) {
		if decision, wished := wishFor(z, write); wished {
			return decision
		}
		return WriteDecision{Keep: true, Warning: fmt.Sprintf("Echelon keeps %s at %s: %s %s; %s",
			z.Name, display.Count(z.Replicas, "replica"), change, cause, advice)}
	}
	return WriteDecision{Warning: fmt.Sprintf("%s %s; %s", admitted, cause, advice)}
}

// objection returns why Echelon would not make the write now, or "" if it would. A write is harmful if it removes
// pods that the target may keep, or pods that have something to finish first.
func objection(
	snap *group.Snapshot, z *group.Zone, target Target, write Write, now time.Time,
) (cause string, harmful bool) {
	removes := z.LosesPodsTo(write.Kept(z))
	switch {
	case write.RemovesStartedPod && skippedByDecrease(&z.Settings) != "":
		return "would skip " + skippedByDecrease(&z.Settings), true
	case budget.DenyIfInterruptingDecommission(snap, z, write.Downscale) != nil:
		return "would interrupt the decommission of a pod", true
	case !z.ScaledByHand() && (z.Quorum || (z.OwnBudget && removes)):
		return "is left to Echelon, which keeps the budget of the group's " + rolloutgroup.Kind, true
	case !z.MeantToBeManaged() || (!target.Known && !removes && z.ReplicasPolicy != settings.Enforce):
		return "", false
	case !target.Known:
		return "cannot be checked against a target, which is unknown", removes
	case write.Reserves && write.Shift == 0 && slices.Contains([]int{z.Replicas, target.Replicas}, write.To):
		return "", false // The plan says how many pods there are, and leaves it to people which those are.
	case write.Shift != 0 && removes:
		return "would remove pods that the plan keeps", true
	case write.To == nextCount(snap, z, target.Replicas):
		if wait := reasonToWait(snap, snap.Zone(z.Name), target, write, now); wait != nil {
			return "has to wait: " + wait.Message, false
		}
		return "", false
	}
	cause = fmt.Sprintf("is not in the plan, as %s asks for %d", target.Source, target.Replicas)
	if next := nextCount(snap, z, target.Replicas); next != target.Replicas {
		cause += fmt.Sprintf(" and the next step goes to %d", next)
	}
	return cause, removes && write.To < target.Replicas
}

// reasonToWait returns what Echelon itself would wait for before it wrote that count, or nil.
func reasonToWait(snap *group.Snapshot, z *group.Zone, target Target, write Write, now time.Time) *reason.Reason {
	switch {
	case z == nil:
	case write.To > z.Replicas:
		return cmp.Or(waitForLeaderZone(z, target), waitForLastStep(snap, z, write.Kept(z), now))
	case write.RemovesStartedPod:
		_, refusal := budget.MayScaleDown(snap, z, target.Downscale(write.To), now)
		return cmp.Or(waitForLastStep(snap, z, write.Kept(z), now), refusal)
	}
	return nil
}

// Contested returns a reason if someone else has changed a zone's replicas to a count other than its target.
// Otherwise it returns nil.
func Contested(z *group.Zone, before int, target Target) *reason.Reason {
	if z.Replicas == before || z.ScaledBy == workload.FieldManager || z.ScaledBy == "" ||
		!target.Known || target.Replicas == z.Replicas {
		return nil
	}
	fix := "stop it from writing that field"
	if z.ReplicasPolicy != settings.Enforce {
		fix += ", or set the annotation " + settings.KeyOwner + " to " + string(settings.Enforce)
	}
	why := reason.New(reason.ReplicasContested, z.Name, "spec.replicas",
		"the field manager %q set spec.replicas from %d to %d, while %s asks for %d; %s",
		display.Truncate(z.ScaledBy), before, z.Replicas, target.Source, target.Replicas, fix)
	why.Advisory = true
	return why
}
