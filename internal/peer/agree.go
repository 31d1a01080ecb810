package peer

import (
	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/rolloutgroup"
	"echelon.dev/echelon/internal/settings"
)

// Two clusters can share a budget only if they use the same ledger and count in the same way. This file checks that.

func disagrees(cluster, format string, args ...any) *group.ClusterError {
	return group.NewClusterError(cluster, reason.ClustersDisagree, format, args...)
}

// checkOwnZones returns why this cluster cannot tell which ledger the group has, or nil.
func (c *Clusters) checkOwnZones(snap *group.Snapshot, list settings.Clusters) *group.ClusterError {
	for _, z := range snap.Zones {
		switch problem := z.ProblemWith(settings.KeyClusters); {
		case problem != nil && problem.Blocks != settings.BlocksNothing:
			return disagrees(c.Self, "cannot tell the group's clusters, because of %s: its %s", z.Name, problem.Message)
		case z.Clusters != list:
			return disagrees(c.Self, "has %q in the annotation %s of %s, and %q on another zone; make them equal",
				z.Clusters, settings.KeyClusters, z.Name, list)
		}
	}
	switch {
	case list == "" || list.Has(c.Self):
		return nil
	case c.Self == "":
		return disagrees("", "names are in the annotation %s, and this cluster has none; "+
			"give the operator -cluster.name (chart value clusters.name)", settings.KeyClusters)
	}
	return disagrees(c.Self, "is not among %q in the annotation %s; add it, or correct -cluster.name",
		list, settings.KeyClusters)
}

// checkPeer returns why the zones that another cluster shows cannot be relied on, or nil. The reading is nil if the
// cluster was not read.
func checkPeer(own *group.Snapshot, cluster string, read *reading) *group.ClusterError {
	switch {
	case read == nil && own.Span.Err != nil:
		return disagrees(cluster, "is not read, as %v", own.Span.Err)
	case read == nil:
		return disagrees(cluster, "has left the annotation %s; put it back, or run kubectl echelon forget cluster/%s",
			settings.KeyClusters, cluster)
	case read.err != nil:
		return read.err
	}
	theirs := read.snap
	if own.RolloutGroup != nil && theirs.RolloutGroupsErr != nil {
		return group.NewClusterError(cluster, reason.ClusterForbidden,
			"does not show its %s: %v", rolloutgroup.Kind, theirs.RolloutGroupsErr)
	}
	if len(theirs.Zones) == 0 {
		return disagrees(cluster, "has no zone of the group in namespace %s; create it, or run "+
			"kubectl echelon forget cluster/%s", theirs.Namespace, cluster)
	}
	for _, z := range theirs.Zones {
		if z.Clusters != own.Span.Clusters {
			return disagrees(cluster, "has %q in the annotation %s of %s, while this cluster has %q; make them equal",
				z.Clusters, settings.KeyClusters, z.Name, own.Span.Clusters)
		}
		if m := z.Marker; m.UID == z.UID && m.Cluster != "" && m.Cluster != cluster {
			return disagrees(cluster, "calls itself %q; correct its -cluster.name, or its context in this cluster",
				display.Truncate(m.Cluster))
		}
	}
	if field := differingRule(own.Rules(), theirs.Rules()); field != "" {
		return disagrees(cluster, "differs from this cluster in %s of its %s; make them equal", field, rolloutgroup.Kind)
	}
	return nil
}

// differingRule names a field in which two RolloutGroups count pods differently, or returns "".
func differingRule(a, b *rolloutgroup.Rules) string {
	switch {
	case a.Quorum != b.Quorum:
		return "spec.quorum"
	case (a.TopologyKey == "") != (b.TopologyKey == ""):
		return "spec.topologyKey"
	case (a.CaughtUp == nil) != (b.CaughtUp == nil):
		return string(rolloutgroup.CaughtUp)
	case (a.IsLeader == nil) != (b.IsLeader == nil):
		return string(rolloutgroup.IsLeader)
	}
	return ""
}
