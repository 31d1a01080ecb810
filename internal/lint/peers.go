package lint

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"echelon.dev/echelon/internal/cluster"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/ledgerstore"
	"echelon.dev/echelon/internal/peer"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/zpdb"
)

// This file checks the other clusters of a group, as far as the user can read them.

// Peers is what is known of the other clusters of one namespace's groups.
type Peers struct {
	// Self is this cluster's name, or "" if that is unknown.
	Self string
	Link func(cluster, namespace string) peer.Link
	// Group returns a group with its ledger and the zones of all of its clusters. It is nil if no cluster was read.
	Group func(group.Key) *group.Snapshot
	// Open returns another cluster if that answers, with its namespace that stands for this one. It is nil like Group.
	Open func(ctx context.Context, cluster string) (*Live, string, *group.ClusterError)
	// Timeout is how long another cluster gets to answer.
	Timeout time.Duration
}

// findPeers finds this cluster's name. In a live namespace whose zones name clusters, it also reads those.
func (l *Linter) findPeers(ctx context.Context, n *namespace) {
	n.peers = &Peers{Link: func(name, _ string) peer.Link {
		return peer.Broken{Err: peer.Failure(name, cluster.ErrNotRead, 0)}
	}}
	for _, o := range l.deployedFor(n) {
		if name := o.flags.Cluster.Name; name != "" {
			n.peers.Self = name
		}
	}
	if l.live == nil || !n.hasSet(func(s statefulSet) bool { return s.Clusters != "" || s.Mirror.Cluster != "" }) {
		return
	}
	read, err := l.live.ReadPeers(ctx, n.peers.Self, n.name, n.spanningGroups())
	if err != nil {
		l.report(Warning, CheckPeer, Origin{Namespace: n.name}, "the other clusters were not checked: %v", err)
		return
	}
	n.peers = read
}

func (l *Linter) checkPeers(ctx context.Context, n *namespace) {
	if n.peers.Group == nil {
		return
	}
	for _, key := range n.spanningGroups() {
		snap := n.peers.Group(key)
		if len(snap.Zones) == 0 {
			l.report(Warning, CheckPeer, Origin{Namespace: n.name}, "the other clusters of %s were not checked, because no "+
				"ledger here lists the kind of its zones; name that with --workloads", describeGroup(key))
			continue
		}
		origin := n.sets[snap.Zones[0].Name].Origin
		if snap.Span.Err != nil {
			// With an operator's flags at hand, or with zones that disagree, the check of the list has reported the cause.
			if !snap.Spans() && len(l.deployedFor(n)) == 0 {
				l.report(Warning, CheckPeer, origin, "the other clusters were not checked, because this one seems to be %q, "+
					"which is not in the annotation %s; name its context with --peer-contexts=CLUSTER=CONTEXT",
					n.peers.Self, settings.KeyClusters)
			}
			continue
		}
		l.checkPeersTakePart(origin, snap)
		l.checkSharedLedger(origin, snap)
		l.checkBudgetsOfPeers(ctx, n, snap)
	}
}

// checkPeersTakePart finds the clusters that cannot be read, that disagree, or that have no operator.
func (l *Linter) checkPeersTakePart(origin Origin, snap *group.Snapshot) {
	var causes []*group.ClusterError
	for _, z := range snap.Absent {
		if z.Absence == ledger.Unseen {
			causes = append(causes, z.Cause)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(snap.Liveness.Silent)) {
		causes = append(causes, snap.Liveness.Silent[name])
	}
	for _, cause := range causes {
		switch cause.Code {
		case reason.ClustersDisagree:
			l.report(Error, CheckPeer, origin, "the zones of a cluster count as down: %v", cause)
		case reason.ClusterSilent:
			l.report(Error, CheckPeer, origin, "the zones of a cluster count as down: %v; run Echelon there with "+
				"-cluster.name=%s, and check that it can reach that ledger", cause, cause.Cluster)
		default: // The operator has other credentials, and takes another route.
			l.report(Warning, CheckPeer, origin, "a cluster was not checked, because for you %v", cause)
		}
	}
}

// checkSharedLedger finds a ledger that is missing, or that cannot be read in another cluster. The check of the ledgers
// covers one that this cluster holds.
func (l *Linter) checkSharedLedger(origin Origin, snap *group.Snapshot) {
	first, name := snap.Span.Clusters.First(), ledgerstore.OfGroup(snap.Key).Name
	cutOff, isCutOff := errors.AsType[*group.ClusterError](snap.LedgerErr)
	switch {
	case snap.LedgerErr == nil && !snap.Durable:
		l.report(Warning, CheckLedger, origin, "its ledger, ConfigMap %s in cluster %s, does not exist, so no operator "+
			"has taken up the group; check that each cluster runs Echelon, and that they may create it", name, first)
	case snap.LedgerErr == nil || first == snap.Span.Self:
	case isCutOff:
		l.report(Warning, CheckLedger, origin, "its ledger, ConfigMap %s, and whether the other clusters run Echelon "+
			"were not checked, because for you %v", name, cutOff)
	default:
		l.report(Error, CheckLedger, origin, "in cluster %s, %v", first, snap.LedgerErr)
	}
}

// checkBudgetsOfPeers finds a zone that a budget here selects, and that none selects in its own cluster. Only the
// budgets of that cluster decide on the evictions of its pods.
func (l *Linter) checkBudgetsOfPeers(ctx context.Context, n *namespace, snap *group.Snapshot) {
	for _, b := range snap.Budgets {
		unguarded := map[string][]*group.Zone{}
		for _, z := range snap.Remote {
			if b.Covers(z.Workload) {
				unguarded[z.Cluster()] = append(unguarded[z.Cluster()], z)
			}
		}
		for _, name := range slices.Sorted(maps.Keys(unguarded)) {
			origin := n.budgets[b.Name].Origin
			theirs, err := n.peers.budgetsOf(ctx, name)
			if err != nil {
				l.report(Warning, CheckPeer, origin, "whether another cluster has it was not checked, because for you %v", err)
				continue
			}
			if zones := slices.DeleteFunc(unguarded[name], (&group.Snapshot{Budgets: theirs}).HasBudget); len(zones) > 0 {
				l.report(Error, CheckPeer, origin, "cluster %s has no budget that selects %s, so a drain there can take that "+
					"zone down while another is; create this budget there too", name, zones[0].Name)
			}
		}
	}
}

// budgetsOf returns the valid budgets of another cluster.
func (p *Peers) budgetsOf(ctx context.Context, name string) (budgets []*zpdb.Budget, _ *group.ClusterError) {
	live, namespace, failure := p.Open(ctx, name)
	if failure != nil {
		return nil, failure
	}
	ctx, cancel := context.WithTimeout(ctx, p.Timeout)
	defer cancel()
	list, err := live.Dynamic.Resource(zpdb.Resource).Namespace(namespace).List(ctx, metav1.ListOptions{})
	if apierrors.IsNotFound(err) { // The CRD is not installed.
		return nil, nil
	}
	if err != nil {
		return nil, peer.Failure(name, err, p.Timeout)
	}
	for i := range list.Items {
		if stored := cluster.BudgetOf(&list.Items[i]); stored.Err == nil {
			budgets = append(budgets, stored.Budget)
		}
	}
	return budgets, nil
}

// checkRemoteReference looks for a reference in the cluster that it is in. Manifests cannot show that.
func (l *Linter) checkRemoteReference(ctx context.Context, n *namespace, origin Origin, ref settings.Ref) {
	if n.peers.Open == nil {
		return
	}
	live, namespace, failure := n.peers.Open(ctx, ref.Cluster)
	if failure != nil {
		l.report(Warning, CheckReference, origin, "%s was not checked, because for you %v", ref, failure)
		return
	}
	ctx, cancel := context.WithTimeout(ctx, n.peers.Timeout)
	defer cancel()
	switch found := live.inspect(ctx, namespace, ref.In("")); {
	case found.Forbidden:
		l.report(Warning, CheckReference, origin, "%s was not checked, because you lack %s there", ref, found.Read)
	case found.Err != nil:
		l.report(errorIf(ctx.Err() == nil), CheckReference, origin, "in cluster %s, %v", ref.Cluster, found.Err)
	}
}
