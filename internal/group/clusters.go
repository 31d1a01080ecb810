package group

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

// Span says over which clusters a group runs. Its zero value is for a group within one cluster.
type Span struct {
	// Self is this cluster's name. It is also set for a group within one cluster, if the operator has a name.
	Self     string
	Clusters settings.Clusters
	// Err is why this cluster cannot take part. No ledger is used then.
	Err *ClusterError
}

// LedgerCluster names the cluster that holds the ledger, or is "" if that is this one.
func (s Span) LedgerCluster() string { return s.Viewpoint().Cluster(s.Clusters.First()) }

// Viewpoint removes this cluster's name where a user has written it.
func (s Span) Viewpoint() workload.Viewpoint { return workload.Viewpoint{From: s.Self, To: s.Self} }

// Rank returns the place of a zone's cluster in the order of the rollout.
func (s Span) Rank(z *Zone) int {
	return slices.Index(s.Clusters.Names(), cmp.Or(z.Cluster(), s.Self))
}

// ClusterError says why a cluster cannot be read or relied on.
type ClusterError struct {
	Cluster string
	// Code is ClusterUnreachable, ClusterForbidden, ClusterSilent or ClustersDisagree.
	Code reason.Code
	// Cause follows the cluster's name, as in "does not answer within 2s".
	Cause string
	Since time.Time
}

// NewClusterError formats a ClusterError.
func NewClusterError(cluster string, code reason.Code, format string, args ...any) *ClusterError {
	return &ClusterError{Cluster: cluster, Code: code, Cause: fmt.Sprintf(format, args...)}
}

func (e *ClusterError) Error() string {
	return strings.Join(strings.Fields("cluster "+e.Cluster+" "+e.Cause), " ")
}

// Spans reports whether the group has a list of clusters.
func (snap *Snapshot) Spans() bool { return snap.Span.Clusters != "" }

// Present returns the zones that exist, in every cluster that can be read. Those of this cluster come first.
func (snap *Snapshot) Present() []*Zone {
	if len(snap.Remote) == 0 {
		return snap.Zones
	}
	return slices.Concat(snap.Zones, snap.Remote)
}

// HasUnseen reports whether a zone counts that is in a cluster which cannot be read or relied on.
func (snap *Snapshot) HasUnseen() bool {
	return slices.ContainsFunc(snap.Absent, func(z *Zone) bool { return z.Absence == ledger.Unseen })
}

// LedgerIsCutOff reports whether this cluster cannot use the ledger, while other clusters may be using it.
func (snap *Snapshot) LedgerIsCutOff() bool {
	_, cutOff := errors.AsType[*ClusterError](snap.LedgerErr)
	return cutOff
}

// HasMoved reports whether a zone of this cluster has a marker that names another cluster's ledger than the group has.
func (snap *Snapshot) HasMoved(z *Zone) bool {
	return !z.Marker.IsZero() && z.Marker.LedgerCluster() != snap.Span.LedgerCluster() && !z.IsRemote() && !z.Deleting
}

// Moved returns a zone that HasMoved, or nil.
func (snap *Snapshot) Moved() *Zone {
	for _, z := range snap.Zones {
		if snap.HasMoved(z) {
			return z
		}
	}
	return nil
}

// Seen returns the zone as another cluster sees it.
func (z *Zone) Seen(v workload.Viewpoint, namespace string) *Zone {
	return &Zone{
		Workload: v.Workload(z.Workload, namespace), Pods: v.Pods(z.Pods), Unowned: v.Pods(z.Unowned), Absence: z.Absence,
	}
}
