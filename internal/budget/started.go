package budget

import (
	"slices"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

// StartedOutside returns the zone's ordinals that are not among those kept and that may hold data, in ascending order.
// It leaves out those that a person has given up. It returns false if there are more than settings.MaxReplicas.
func StartedOutside(snap *group.Snapshot, z *group.Zone, kept workload.Ordinals) (all []int, ok bool) {
	for _, part := range z.RemovedBy(kept) {
		started, ok := started(snap, z, part)
		all = append(all, started...)
		if !ok || len(all) > settings.MaxReplicas {
			return nil, false
		}
	}
	return slices.DeleteFunc(all, func(ordinal int) bool { return snap.IsPodForgotten(z, ordinal) }), true
}

// started returns the ordinals of a span that may have run. It includes an ordinal that only a follower zone has run,
// since draining that pod may need the leader zone's pod.
func started(snap *group.Snapshot, z *group.Zone, span workload.Span) ([]int, bool) {
	started, ok := snap.Ledger.Zones[z.Name].Growth.MayHaveRun(z.Workload, z.Pods, span)
	if !ok || len(started) >= span.Len() {
		return started, ok
	}
	followed, ok := startedInFollowers(snap, z, span)
	started = append(started, followed...)
	slices.Sort(started)
	return slices.Compact(started), ok
}

// startedInFollowers returns the ordinals of a span that a follower zone may have run, in no order.
func startedInFollowers(snap *group.Snapshot, z *group.Zone, span workload.Span) (started []int, ok bool) {
	for _, follower := range snap.Followers(z) {
		if follower.Unnumbered {
			continue // None of its pods is the counterpart of one here.
		}
		same := workload.Span{First: follower.Counterpart(z.Ordinals, span.First),
			End: follower.Counterpart(z.Ordinals, span.End)}
		theirs, ok := snap.Ledger.Zones[follower.Name].Growth.MayHaveRun(follower.Workload, follower.Pods, same)
		if !ok {
			return nil, false
		}
		for _, pod := range follower.Pods.In(same) {
			if pod.Ran {
				theirs = append(theirs, pod.Ordinal)
			}
		}
		for _, ordinal := range theirs {
			started = append(started, z.Counterpart(follower.Ordinals, ordinal))
		}
	}
	return started, true
}
