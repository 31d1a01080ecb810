package lint

import (
	"slices"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/ledgerstore"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

// This file finds the mistakes of a group that spans clusters which one cluster's objects show.

// spanningGroups returns the groups that have a zone with a list of clusters, in the order of those zones' names.
func (n *namespace) spanningGroups() (keys []group.Key) {
	for _, set := range n.sets.sorted() {
		if key := group.KeyOf(set.object.Workload); set.object.Clusters != "" && !slices.Contains(keys, key) {
			keys = append(keys, key)
		}
	}
	return keys
}

// referenceOf returns what a zone mirrors. It has no cluster if it is known to be in this one.
func (n *namespace) referenceOf(s statefulSet) settings.Ref {
	return group.Span{Self: n.peers.Self}.Viewpoint().Reference(s.Mirror)
}

// isUnseen reports whether a group has zones in a cluster that was not read, or that cannot be relied on.
func isUnseen(snap *group.Snapshot, cluster string) bool {
	return slices.ContainsFunc(snap.Absent, func(z *group.Zone) bool {
		return z.Absence == ledger.Unseen && z.Cluster() == cluster
	})
}

func (l *Linter) checkClusters(n *namespace) {
	if keys := n.spanningGroups(); len(keys) > 0 {
		m := n.model()
		for _, key := range keys {
			l.checkList(n, m, key)
		}
	}
	for _, o := range l.deployedFor(n) {
		for _, set := range n.sets.sorted() {
			l.checkMirrorCluster(o, set)
		}
	}
	l.checkListsOfSharers(n)
}

// checkList finds zones that disagree on their group's list, and an operator that cannot take part in it.
func (l *Linter) checkList(n *namespace, m namespaceModel, key group.Key) {
	list := m.local.ClustersOf(key)
	// Under a name that is in the list, only the zones themselves can be at fault.
	snap := m.snapshotAs(list.First(), key)
	if snap.Span.Err != nil {
		odd := snap.Zones[max(0, slices.IndexFunc(snap.Zones, func(z *group.Zone) bool { return z.Clusters != list }))]
		if !odd.HasMistakeIn(settings.KeyClusters) { // The check of the settings has reported that.
			l.report(Error, CheckClusters, n.sets[odd.Name].Origin, "this cluster %s", snap.Span.Err.Cause)
		}
		return
	}
	origin := n.sets[snap.Zones[0].Name].Origin
	for _, o := range l.deployedFor(n) {
		if err := m.snapshotAs(o.flags.Cluster.Name, key).Span.Err; err != nil {
			l.report(Error, CheckClusters, origin, "for the operator, %s, %v", o.Object(), err)
		}
		if len(list.Names()) > 1 && o.flags.Cluster.Peers == "" {
			l.reportNoPeers(o, origin, settings.KeyClusters, "the other clusters count as down")
		}
	}
}

func (l *Linter) checkMirrorCluster(o operator, set located[statefulSet]) {
	switch ref, flags := set.object.Mirror, o.flags.Cluster; {
	case ref.Cluster == "" || ref.Cluster == flags.Name || flags.Peers != "":
	case flags.Name == "":
		l.report(Error, CheckClusters, set.Origin, "annotation %s: the operator, %s, has neither -cluster.name nor "+
			"-cluster.peers, so it cannot find %s; set those flags (chart values clusters.name and clusters.peersSecret)",
			settings.KeyMirrorCluster, o.Object(), ref)
	default:
		l.reportNoPeers(o, set.Origin, settings.KeyMirrorCluster, "it cannot read "+ref.String())
	}
}

func (l *Linter) reportNoPeers(o operator, origin Origin, key, consequence string) {
	l.report(Error, CheckClusters, origin, "annotation %s: the operator, %s, has no -cluster.peers, so %s; "+
		"set that flag (chart value clusters.peersSecret)", key, o.Object(), consequence)
}

// checkListsOfSharers finds groups that mirror one reference and have different lists. In another cluster, the operator
// counts only those mirrors of a reference that have the same list as its own.
func (l *Linter) checkListsOfSharers(n *namespace) {
	first := map[settings.Ref]statefulSet{}
	for _, set := range n.sets.sorted() {
		s, ref := set.object, n.referenceOf(set.object).Canonical()
		if ref.IsZero() || s.HasMistakeIn(settings.KeyClusters) {
			continue
		}
		other, taken := first[ref]
		if !taken {
			first[ref] = s
			continue
		}
		if other.Clusters == s.Clusters || group.KeyOf(other.Workload) == group.KeyOf(s.Workload) {
			continue
		}
		// Without the annotation mirror-cluster, each cluster may have a reference of its own.
		certain := s.Shares() && other.Shares() && (s.Mirror.Cluster != "" || other.Mirror.Cluster != "")
		l.report(errorIf(certain), CheckClusters, set.Origin, "annotation %s: it has %q and %s has %q, although both "+
			"mirror %s, so the clusters can disagree on the shares and on who writes its status; give them one list",
			settings.KeyClusters, s.Clusters, display.Truncate(other.Name), other.Clusters, s.Mirror)
	}
}

// checkBudgetsOverGroups finds a budget that selects a zone with a list of clusters together with another group.
func (l *Linter) checkBudgetsOverGroups(n *namespace, snap *group.Snapshot, s statefulSet) {
	if len(s.Clusters.Names()) < 2 {
		return
	}
	for _, name := range snap.Spanning() {
		l.report(Warning, CheckClusters, n.budgets[name].Origin, "it selects several groups, and %s spans clusters. Of the "+
			"other groups it counts only this cluster's zones, so two clusters can each have a zone down; "+
			"put the zones in one group, or give each group a budget of its own", describeGroup(snap.Key))
	}
}

// describeGroup names a group, or the workload that stands for one.
func describeGroup(key group.Key) string {
	if key.Ungrouped {
		return workload.Describe(display.Truncate(key.Name))
	}
	return "group " + display.Truncate(key.Name)
}

// requirementsOfClusters requires the watch on each shared ledger by name, since a role may grant only that. Any
// cluster of a list may come to hold the ledger.
func requirementsOfClusters(n *namespace) (all []requirement) {
	for _, set := range n.sets.sorted() {
		name, list := ledgerstore.OfGroup(group.KeyOf(set.object.Workload)).Name, set.object.Clusters
		all = append(all, requirement{on("list watch", "configmaps", n.name, name), errorIf(list.First() == n.peers.Self),
			"it does not answer the other clusters in time while this one holds the ledger", len(list.Names()) > 1})
	}
	return all
}
