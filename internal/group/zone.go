package group

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/timing"
	"echelon.dev/echelon/internal/workload"
)

// Zone is a workload with the pods that it owns.
type Zone struct {
	*workload.Workload
	Pods workload.Pods // including those that spec.replicas does not ask for
	// Unowned holds the pods that are named after the StatefulSet but have another owner or none, as happens
	// while the StatefulSet is recreated.
	Unowned workload.Pods

	// Absence is set for an absent zone. The Workload of such a zone is made from the ledger's entry.
	Absence ledger.Absence
	// Cause is why the zone is Unseen.
	Cause *ClusterError
	// Former is the group in which this process last saw the StatefulSet, if that was a different group.
	Former Key
	// Skipped holds the ordinals that a rollout leaves on their revision for now: last copies that a downscale will
	// remove, and pods that go last while another zone has yet to roll.
	Skipped []int
	// Remounts holds pods of the group that have to restart for a file system to grow. Only the rollout planner sets it.
	Remounts []types.UID
}

// NewZone returns the zone of a StatefulSet. It sorts the slice of pods in place and keeps it.
func NewZone(w *workload.Workload, pods []*workload.Pod) *Zone {
	slices.SortFunc(pods, workload.ByOrdinal)
	return &Zone{Workload: w, Pods: pods}
}

// SortZones puts zones in name order.
func SortZones(zones []*Zone) []*Zone {
	slices.SortFunc(zones, func(a, b *Zone) int { return cmp.Compare(a.Name, b.Name) })
	return zones
}

// Key names the zone's group.
func (z *Zone) Key() Key { return KeyOf(z.Workload) }

// Pod returns the pod with that ordinal, or nil.
func (z *Zone) Pod(ordinal int) *workload.Pod { return z.Pods.With(ordinal) }

// AnyPod returns the pod with that ordinal whoever owns it, or nil.
func (z *Zone) AnyPod(ordinal int) *workload.Pod {
	return cmp.Or(z.Unowned.With(ordinal), z.Pod(ordinal))
}

// PodsRemovedBy returns the wanted pods that a write of next removes, whoever owns them. A pod serves even if its
// StatefulSet has yet to adopt it.
func (z *Zone) PodsRemovedBy(next workload.Ordinals) []*workload.Pod {
	return slices.Concat(z.OwnPodsOutside(next), z.wantedOutside(z.Unowned, next))
}

// OwnPodsOutside returns the wanted pods that the workload owns, and that are not among those ordinals.
func (z *Zone) OwnPodsOutside(ordinals workload.Ordinals) []*workload.Pod {
	return z.wantedOutside(z.Pods, ordinals)
}

func (z *Zone) wantedOutside(pods workload.Pods, ordinals workload.Ordinals) (outside []*workload.Pod) {
	for _, part := range z.RemovedBy(ordinals) {
		outside = append(outside, pods.In(part)...)
	}
	return outside
}

// EveryOrdinal returns the ordinals that spec.replicas asks for and those of any other pods, in ascending order.
func (z *Zone) EveryOrdinal() []int {
	ordinals := slices.Collect(z.All)
	for _, pod := range z.Pods {
		ordinals = append(ordinals, pod.Ordinal)
	}
	slices.Sort(ordinals)
	return slices.Compact(ordinals)
}

// PodNamed returns the pod of that name, or nil.
func (z *Zone) PodNamed(name string) *workload.Pod {
	if z.Unnumbered {
		if i := slices.IndexFunc(z.Pods, func(pod *workload.Pod) bool { return pod.Name == name }); i >= 0 {
			return z.Pods[i]
		}
	}
	if z.Names(name) {
		return z.Pod(workload.OrdinalOf(name))
	}
	return nil
}

// FirstExisted is when the StatefulSet or the oldest of its pods was created.
func (z *Zone) FirstExisted() time.Time {
	first := z.Created
	for _, pod := range slices.Concat(z.Pods, z.Unowned) {
		first = timing.Earliest(first, pod.Created)
	}
	return first.UTC()
}

// WantedPods returns the pods that spec.replicas asks for.
func (z *Zone) WantedPods() []*workload.Pod { return z.Pods.Of(z.Ordinals) }

// Missing counts the pods that spec.replicas asks for and that do not exist.
func (z *Zone) Missing() int { return z.MissingOf(z.Ordinals) }

// MissingOf counts the ordinals that have no pod.
func (z *Zone) MissingOf(ordinals workload.Ordinals) int {
	return ordinals.Replicas - len(z.Pods.Of(ordinals))
}

// WantedReady reports whether every pod that spec.replicas asks for exists, is Ready and is not terminating. For a
// workload whose pods are unknown, it goes by the count in the status.
func (z *Zone) WantedReady() bool {
	if !z.PodsKnown() {
		return z.StatusReplicas >= z.Replicas
	}
	return z.Missing() == 0 && !slices.ContainsFunc(z.WantedPods(), func(pod *workload.Pod) bool { return !pod.Up() })
}

// AllReady is like WantedReady, and also requires that no other pod is left.
func (z *Zone) AllReady() bool { return len(z.Pods) <= z.Replicas && z.WantedReady() }

// InRolloutPartition returns the lowest ordinals, which a rollout leaves on their revision. A percentage is rounded up.
func (z *Zone) InRolloutPartition() workload.Ordinals {
	if z.RolloutPartition.Percent {
		return z.Resized((z.RolloutPartition.Value*z.Replicas + 99) / 100)
	}
	return z.Resized(min(z.RolloutPartition.Value, z.Replicas))
}

// NeedsUpdate reports whether a rollout has to restart the pod. Inside the rollout partition, it restarts only a pod
// that cannot start, or one that is not Ready and is on an unfinished revision.
func (z *Zone) NeedsUpdate(pod *workload.Pod) bool {
	if !z.Wants(pod.Ordinal) || slices.Contains(z.Skipped, pod.Ordinal) {
		return false
	}
	if !z.Outdated(pod) {
		return slices.Contains(z.Remounts, pod.UID)
	}
	return !z.InRolloutPartition().Wants(pod.Ordinal) ||
		(!pod.Ready && (z.OnUnfinishedRevision(pod) || pod.CannotRecover()))
}

// NeedsRollout reports whether any pod of the zone needs an update.
func (z *Zone) NeedsRollout() bool { return slices.ContainsFunc(z.Pods, z.NeedsUpdate) }

// DescribeAbsence says what has happened to an absent zone, and how a person makes the group stop counting it.
func (z *Zone) DescribeAbsence() string {
	if z.Absence == ledger.Unseen {
		return fmt.Sprintf("%s is unknown, as %v", z.Name, z.Cause)
	}
	what := "is deleted"
	if z.Absence == ledger.Relabelled {
		what = "has other labels now"
	}
	return fmt.Sprintf("%s %s (kubectl echelon forget zone/%s stops counting it)", workload.Describe(z.Name), what, z.Name)
}

// OnUnfinishedRevision reports whether the pod runs a revision whose rollout has not completed in the zone.
func (z *Zone) OnUnfinishedRevision(pod *workload.Pod) bool {
	return pod.Revision != z.CurrentRevision || pod.Update != nil
}

// FollowsDownTo returns the count at which a follower zone stops when its leader zone goes down to the given one.
func (z *Zone) FollowsDownTo(leader int) int {
	if z.NoDownscale || z.BlockingProblem(settings.BlocksScaling|settings.BlocksDownscale) != nil {
		return z.Replicas
	}
	return min(z.Replicas, max(leader, ptr.Deref(z.Min, 0)))
}
