package group

import (
	"time"

	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/workload"
)

// Liveness is what is known about the pods' nodes, apart from the pods' own status. It is needed because the pods of a
// dead node still show as Ready for a while.
type Liveness struct {
	// Leased means that the Leases of the nodes are known.
	Leased bool
	// Dead holds the nodes whose pods count as down, by name.
	Dead map[string]DeadNode
	// Blocked holds the reason of each zone whose probes Echelon does not wait for.
	Blocked []*reason.Reason
	// Silent holds the other clusters whose operator does not vouch for its pods, by name.
	Silent map[string]*ClusterError
}

// DeadNode is why a node's pods count as down.
type DeadNode struct {
	// Code is NodeSilent or PodUnreachable.
	Code reason.Code
	// Evidence follows "which", as in "has no Lease".
	Evidence string
	Since    time.Time
	// Until is set for a node that is back.
	Until time.Time
}

// Probes reports whether Echelon repeats readiness probes in this group. One zone's annotation turns that off for all.
func (snap *Snapshot) Probes() bool {
	for _, z := range snap.Zones {
		if z.SkipProbes {
			return false
		}
	}
	return true
}

// EachPod yields every pod of this cluster that affects the group's decisions, with its zone.
func (snap *Snapshot) EachPod(yield func(*Zone, *workload.Pod) bool) {
	for _, z := range snap.Numbered().RelevantZones() {
		for _, pod := range z.Pods {
			if !z.IsRemote() && !yield(z, pod) {
				return
			}
		}
	}
}
