package group

import (
	"maps"
	"slices"
	"time"

	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/workload"
)

// Only a cluster's own operator can tell whether the pods that read Ready there really run. So before a pod goes down,
// the operator of each other cluster has to vouch for its pods, through a question in the ledger.

// VouchLifetime is how long after a question its answer counts. It is also how long a question may stay open before
// the cluster's pods count as down.
const VouchLifetime = 10 * time.Second

// Topic returns the topic of this cluster's questions to another.
func (snap *Snapshot) Topic(cluster, about string) ledger.Topic {
	return ledger.Topic{From: snap.Span.Self, To: cluster, About: about}
}

// NeedsVerifying reports whether a decision on this snapshot relies on the other pods being up.
func (snap *Snapshot) NeedsVerifying() bool {
	return snap.ReliesOnPods || slices.ContainsFunc(snap.TakingDown, (*workload.Pod).Up)
}

// peers names the other clusters that have pods, in the order of the list.
func (snap *Snapshot) peers() []string {
	return slices.DeleteFunc(snap.Span.Clusters.Names(), func(cluster string) bool {
		return !slices.ContainsFunc(snap.Members(), func(z *Zone) bool { return z.Cluster() == cluster && len(z.Pods) > 0 })
	})
}

// ObservePeers adds to the snapshot's Liveness what the other clusters' operators have said, or have failed to say.
func (snap *Snapshot) ObservePeers(now time.Time) {
	if !snap.Spans() || snap.LedgerErr != nil {
		return
	}
	dead := map[string]DeadNode{}
	maps.Copy(dead, snap.Liveness.Dead)
	snap.Liveness.Dead, snap.Liveness.Silent = dead, map[string]*ClusterError{}
	for _, cluster := range snap.peers() {
		q := snap.Ledger.Question(snap.Topic(cluster, ledger.AboutNodes))
		if q.AnsweredSince(now.Add(-VouchLifetime), now) {
			for node, why := range q.Dead {
				dead[workload.Viewpoint{From: cluster}.Name(node)] = DeadNode{
					Code: why.Code, Evidence: why.Evidence, Until: q.Answered.Add(VouchLifetime + time.Millisecond),
				}
			}
		} else if q.Open() && !now.Before(q.Since.Add(VouchLifetime)) {
			silent := NewClusterError(cluster, reason.ClusterSilent,
				"has no operator that answers through the ledger in cluster %s", snap.Span.Clusters.First())
			silent.Since, snap.Liveness.Silent[cluster] = q.Since.Truncate(time.Second), silent
		}
	}
	for _, z := range snap.Remote {
		if _, listed := snap.Ledger.Member(z.Name); !listed && snap.Durable {
			snap.Liveness.Silent[z.Cluster()] = NewClusterError(z.Cluster(), reason.ClusterSilent,
				"has no operator that has listed %s in the ledger in cluster %s",
				workload.WithoutCluster(z.Name), snap.Span.Clusters.First())
		}
	}
}

// Unvouched names the clusters whose operator has yet to vouch for the pods that a decision on this snapshot relies on.
func (snap *Snapshot) Unvouched(now time.Time) []string {
	if !snap.Spans() || snap.LedgerErr != nil || !snap.NeedsVerifying() {
		return nil
	}
	return slices.DeleteFunc(snap.peers(), func(cluster string) bool {
		q := snap.Ledger.Question(snap.Topic(cluster, ledger.AboutNodes))
		return snap.Liveness.Silent[cluster] != nil || q.AnsweredSince(now.Add(-VouchLifetime), now)
	})
}
