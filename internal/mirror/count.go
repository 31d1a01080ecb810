package mirror

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

// This file converts a reference's count to a zone's replicas, and back.

// Divide splits a total by weight, using the Sainte-Laguë method: each further replica goes to the part with the
// largest weight/(2*held+1), and to the first such part in a tie. So no part shrinks when the total grows.
func Divide(total int, weights []settings.Decimal) []int {
	var sum settings.Decimal
	for _, w := range weights {
		sum += w
	}
	// As a shortcut, start from the rounded exact parts of a slightly smaller total. The method passes through that
	// state.
	parts, left := make([]int, len(weights)), total
	for i, w := range weights {
		parts[i] = int((2*w*settings.Decimal(max(0, total-len(weights))) + sum) / (2 * sum))
		left -= parts[i]
	}
	for ; left > 0; left-- {
		best := 0
		for i, w := range weights {
			if w*settings.Decimal(2*parts[best]+1) > weights[best]*settings.Decimal(2*parts[i]+1) {
				best = i
			}
		}
		parts[best]++
	}
	return parts
}

// partOf returns a StatefulSet's part of a count. If the weight of one of the sharers is unknown, it returns that
// sharer instead.
func partOf(w *workload.Workload, sharers []*workload.Workload, count int) (int, *workload.Workload) {
	own := slices.IndexFunc(sharers, func(sharer *workload.Workload) bool { return sharer.Name == w.Name })
	if own < 0 {
		return count, nil
	}
	weights := make([]settings.Decimal, len(sharers))
	for i, sharer := range sharers {
		weights[i] = sharer.Share
		if sharer.Share == 0 {
			return 0, sharer
		}
	}
	return Divide(count, weights)[own], nil
}

// applyRatio multiplies a count by a ratio and rounds up. A ratio of zero means that none is set.
func applyRatio(count int, ratio settings.Decimal) int {
	return int((settings.Decimal(count)*cmp.Or(ratio, settings.One) + settings.One - 1) / settings.One)
}

// undoRatio converts replicas back to the reference's count. Several counts can give the same replicas, so it takes
// the one nearest to the count asked for. A zone that is at its target therefore reports exactly that count.
func undoRatio(replicas int, ratio settings.Decimal, asked int) int {
	if ratio == 0 || replicas == 0 {
		return replicas
	}
	most := int(settings.Decimal(replicas) * settings.One / ratio)
	least := int(settings.Decimal(replicas-1)*settings.One/ratio) + 1
	return max(least, min(asked, most))
}

// Status returns the count to write back to a reference. That is the largest among the StatefulSets that write
// back, where the sharers in one namespace count as one. It reports false if none writes back, or if the
// reference's count is unknown, since undoing a ratio rounds towards that count.
func Status(mirroring []*workload.Workload, reading group.Reading) (replicas int, wanted bool) {
	if !reading.Known || slices.ContainsFunc(mirroring, func(w *workload.Workload) bool { return w.CountErr != nil }) {
		return 0, false
	}
	asked, sharing := reading.Replicas, map[string][]*workload.Workload{}
	for _, w := range mirroring {
		if w.Shares() {
			sharing[w.Namespace] = append(sharing[w.Namespace], w)
		} else if w.WriteBack {
			replicas, wanted = max(replicas, undoRatio(w.Replicas, w.Ratio, asked)), true
		}
	}
	for _, sharers := range sharing {
		if !slices.ContainsFunc(sharers, func(w *workload.Workload) bool { return w.WriteBack }) {
			continue
		}
		slices.SortFunc(sharers, func(a, b *workload.Workload) int { return cmp.Compare(a.Name, b.Name) })
		sum := 0
		for _, w := range sharers {
			part, _ := partOf(w, sharers, asked)
			sum += undoRatio(w.Replicas, w.Ratio, part)
		}
		replicas, wanted = max(replicas, sum), true
	}
	return replicas, wanted
}

// StatusAcross is like Status for the reference of a zone, with the workloads that mirror it from other clusters. Only
// the first of the clusters that have such a workload writes the status.
func StatusAcross(
	snap *group.Snapshot, z *group.Zone, mirroring []*workload.Workload, reading group.Reading,
) (replicas int, wanted bool) {
	others := snap.Mirrors[z.Mirror.Canonical()]
	if len(others) == 0 {
		return Status(mirroring, reading)
	}
	rank := func(w *workload.Workload) int { return snap.Span.Rank(&group.Zone{Workload: w}) }
	if slices.ContainsFunc(others, func(w *workload.Workload) bool { return rank(w) >= 0 && rank(w) < rank(z.Workload) }) {
		return 0, false
	}
	// With its cluster in every name, the sharers have the same order as where their shares are worked out.
	var all []*workload.Workload
	for _, w := range slices.Concat(mirroring, others) {
		all = append(all, workload.Viewpoint{From: snap.Span.Self}.Workload(w, w.Namespace))
	}
	return Status(all, reading)
}

// nextCount returns the replica count that is as close to the target as one step may go.
func nextCount(snap *group.Snapshot, z *group.Zone, target int) int {
	target = budget.StepTowards(snap, z, target)
	switch {
	case target > z.Replicas && z.UpStep.Value > 0:
		return min(target, z.Replicas+z.UpStep.Of(z.Replicas))
	case target < z.Replicas && z.DownStep.Value > 0:
		return max(target, z.Replicas-z.DownStep.Of(z.Replicas))
	}
	return target
}

// waitForLastStep returns why a step of limited size has to wait, or nil. The last step is finished when no pod is
// still leaving and the pods that stay are available. For an upscale, which takes nothing down, it is enough that
// they are Ready.
func waitForLastStep(snap *group.Snapshot, z *group.Zone, next workload.Ordinals, now time.Time) *reason.Reason {
	key, limit := settings.KeyUpStep, z.UpStep
	if z.LosesPodsTo(next) {
		key, limit = settings.KeyDownStep, z.DownStep
	}
	if limit.Value == 0 {
		return nil
	}
	wait := func(podName, state string) *reason.Reason {
		return reason.New(reason.StepSettling, z.Name, "pod/"+podName,
			"%s=%s allows the next step once the last step has finished, and pod %s is %s", key, limit, podName, state)
	}
	availability := budget.AvailabilityOf(snap, ledger.Downscale, now)
	staying := availability.Staying(z)
	staying.Replicas -= staying.CountRemovedBy(next)
	for _, pod := range z.Pods {
		outage, down := availability.Inspect(z, pod)
		if !down || !holdsUpStep(z, pod, next, staying) {
			continue
		}
		if !z.Wants(pod.Ordinal) && outage.Cause == "" {
			outage.State = "being removed"
		}
		why := wait(pod.Name, outage.State).Ending(outage.Until)
		if outage.Cause == reason.NodeSilent {
			why.Code, why.Private = outage.Cause, true
		}
		return why
	}
	if z.Unnumbered && len(z.Pods) > z.Replicas {
		return wait(z.Pods[z.Replicas].Name, "one more than "+z.Name+" asks for")
	}
	for _, pod := range z.Unowned {
		if pod.Terminating {
			return wait(pod.Name, "being removed") // An earlier StatefulSet is removing it.
		}
	}
	if first := z.Pods.FirstMissing(staying); staying.Wants(first) {
		if z.Unnumbered {
			return budget.Shortfall(z, z.MissingOf(staying)).Reason(reason.StepSettling, z.Name,
				fmt.Sprintf("%s=%s allows the next step once the last step has finished", key, limit))
		}
		return wait(z.PodName(first), "missing")
	}
	return nil
}

// holdsUpStep reports whether a step to the next ordinals has to wait for a pod that counts as down.
func holdsUpStep(z *group.Zone, pod *workload.Pod, next, staying workload.Ordinals) bool {
	if z.Wants(pod.Ordinal) {
		return next.Wants(pod.Ordinal) && (z.LosesPodsTo(next) || !pod.Up())
	}
	// Under OrderedReady, Kubernetes removes no pod while a lower one is down. If that one is to leave too, only a
	// further step ends the wait.
	leaving := z.OwnPodsOutside(staying)
	blocked := len(leaving) < z.Replicas-staying.Replicas ||
		slices.ContainsFunc(leaving, func(lower *workload.Pod) bool { return !lower.Ready })
	return !z.Ordered || !blocked || pod.Terminating || next.Replicas > z.Replicas
}
