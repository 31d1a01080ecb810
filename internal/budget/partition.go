package budget

import (
	"fmt"
	"slices"
	"time"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/timing"
	"echelon.dev/echelon/internal/workload"
	"echelon.dev/echelon/internal/zpdb"
)

// copies is a data partition's pods in the zones other than one.
type copies struct {
	available int
	down      []Outage
}

func (a *Availability) admitToPartition(
	b *zpdb.Budget, allowance int, zones []*group.Zone, z *group.Zone, pod *workload.Pod,
) Verdict {
	partition := b.PartitionOf(pod.Name)
	down := slices.Clip(a.byPartition(b, zones, z)[partition].down)
	for _, other := range zones {
		// Such a zone may have a copy of any partition by now, and a placeholder may stand for any number of zones.
		if other.Absence == ledger.Unseen && ledger.ZoneIDOf(other.Name).IsPlaceholder() {
			return RetryLater(a.DenyIfOtherZoneDown(z, []*group.Zone{other}, b.String()+" needs to know every copy"))
		} else if other.Absence == ledger.Unseen {
			down = append(down, a.Zone(other))
		}
	}
	if len(down) >= allowance {
		return RetryLater(down[0].Reason(reason.BudgetExhausted, z.Name,
			fmt.Sprintf("%s allows %s down in a partition, and partition %s has %d down",
				b, display.Count(allowance, "pod"), partition, len(down))))
	}
	// A downscale may remove a last copy, since that is how a data partition is meant to end.
	if a.cause != ledger.Downscale && a.LastCopy(z, pod) {
		return RetryLater(reason.New(reason.LastCopy, z.Name, "pod/"+pod.Name,
			"pod %s is the last copy of partition %s under %s: no other zone has one that is up", pod.Name, partition, b))
	}
	return Allowed
}

// LastCopy reports whether a pod serves a data partition of which no other zone has a copy that is up.
func (a *Availability) LastCopy(z *group.Zone, pod *workload.Pod) bool {
	b, _ := budgetFor(a.snap, z.Name, pod)
	if b == nil || !b.ByPartition() || !pod.Up() || !z.Wants(pod.Ordinal) {
		return false
	}
	return a.byPartition(b, a.snap.CoveredBy(b), z)[b.PartitionOf(pod.Name)].available == 0
}

// OnlyCopy is like LastCopy, for a data partition of which no other zone asks for a copy at all.
func (a *Availability) OnlyCopy(z *group.Zone, pod *workload.Pod) bool {
	b, _ := budgetFor(a.snap, z.Name, pod)
	return a.LastCopy(z, pod) && len(a.byPartition(b, a.snap.CoveredBy(b), z)[b.PartitionOf(pod.Name)].down) == 0
}

// rollsOnlyLastCopies reports whether the zone's rollout has only pods left that it may not restart. They may be
// waiting for a downscale of their own, so no downscale waits for them.
func (a *Availability) rollsOnlyLastCopies(z *group.Zone) bool {
	return !slices.ContainsFunc(z.Pods, func(pod *workload.Pod) bool { return z.NeedsUpdate(pod) && !a.LastCopy(z, pod) })
}

type partitionsKey struct {
	budget *zpdb.Budget
	zone   *group.Zone
}

// byPartition finds the copies of each data partition in the zones other than z.
func (a *Availability) byPartition(b *zpdb.Budget, zones []*group.Zone, z *group.Zone) map[string]copies {
	if all, counted := a.partitions[partitionsKey{b, z}]; counted {
		return all
	}
	all := map[string]copies{}
	add := func(name string, o Outage, down bool) {
		partition := b.PartitionOf(name)
		known := all[partition]
		if down {
			known.down = append(known.down, o)
		} else {
			known.available++
		}
		all[partition] = known
	}
	for _, other := range zones {
		if other == z || other.Absence == ledger.Unseen {
			continue
		}
		for _, pod := range other.Pods {
			o, down := a.Inspect(other, pod)
			if delayEnd := readySince(pod).Add(b.CrossZoneDelay); !down && b.CrossZoneDelay > 0 && a.now.Before(delayEnd) {
				o = Outage{
					Zone: other.Name, Count: 1, Pod: pod.Name,
					State: "Ready for less than crossZoneEvictionDelay", Until: delayEnd,
				}
				down = true
			}
			add(pod.Name, o, down)
		}
		for _, o := range leftBehind(other, a.Staying(other)) {
			add(o.Pod, o, true)
		}
		for ordinal := range a.Staying(other).All {
			if other.Pod(ordinal) == nil {
				add(other.PodName(ordinal), missing(other, ordinal, 1), true)
			}
		}
	}
	a.partitions[partitionsKey{b, z}] = all
	return all
}

// readySince prefers the later of the ready-time annotation and the pod's own
// record, since the pod may have failed and recovered while nobody watched.
func readySince(pod *workload.Pod) time.Time { return timing.Latest(pod.ReadyTime, pod.Transition) }
