package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/utils/ptr"

	"echelon.dev/echelon/internal/cluster"
	"echelon.dev/echelon/internal/discovery"
	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/ledgerstore"
	"echelon.dev/echelon/internal/peer"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/rollout"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

// This file reads the other clusters of a group, with the user's own credentials for them.

// peerTimeout is how long another cluster gets for each step of a command. It is longer than the operator's, since a
// user may be far from it.
const peerTimeout = 5 * time.Second

// peerOpener returns a function that connects to each other cluster once.
func (a *app) peerOpener() func(cluster, namespace string) (*session, *group.ClusterError) {
	var mu sync.Mutex
	sessions := map[peerID]*session{}
	return func(cluster, namespace string) (*session, *group.ClusterError) {
		mu.Lock()
		defer mu.Unlock()
		id := peerID{cluster, namespace}
		if sessions[id] == nil {
			s, err := a.connectTo(cluster, namespace)
			if err != nil {
				return nil, group.NewClusterError(cluster, reason.ClusterUnreachable, "%v", err)
			}
			sessions[id] = s
		}
		return sessions[id], nil
	}
}

type peerID struct{ cluster, namespace string }

// connectTo returns a session in the namespace of another cluster that stands for one of this cluster. Its error
// follows the cluster's name.
func (a *app) connectTo(cluster, namespace string) (*session, error) {
	file, err := a.kubeconfig.ToRawKubeConfigLoader().RawConfig()
	if a.peerFile != "" {
		var loaded *clientcmdapi.Config
		loaded, err = (&clientcmd.ClientConfigLoadingRules{ExplicitPath: a.peerFile}).Load()
		file = ptr.Deref(loaded, file)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot be looked up in the kubeconfig: %w", err)
	}
	name := cmp.Or(a.peerContexts[cluster], cluster)
	found := file.Contexts[name]
	if found == nil {
		return nil, fmt.Errorf("has no context %q in your kubeconfig; name its context with --peer-contexts=%s=CONTEXT",
			display.Truncate(name), cluster)
	}
	config, err := clientcmd.NewNonInteractiveClientConfig(file, name, &clientcmd.ConfigOverrides{}, nil).ClientConfig()
	if err != nil {
		return nil, fmt.Errorf("has a context that cannot be used: %w", err)
	}
	// In a user's own kubeconfig, a context's namespace is only a default, which -n and -A override everywhere.
	if a.peerFile != "" || (*a.kubeconfig.Namespace == "" && !a.allNamespaces) {
		namespace = cmp.Or(found.Namespace, namespace)
	}
	return a.newSession(config, namespace)
}

// peerState is one read of a namespace in another cluster. It implements peer.Link.
type peerState struct {
	name string
	// state is nil unless the cluster has been read.
	state *clusterState
	err   *group.ClusterError
}

// peerOf returns what has been read of another cluster so far.
func (state *clusterState) peerOf(cluster, namespace string) *peerState {
	state.mu.Lock()
	defer state.mu.Unlock()
	id := peerID{cluster, namespace}
	if state.peers[id] == nil {
		state.peers[id] = &peerState{name: cluster}
	}
	return state.peers[id]
}

// ownName returns the name that this cluster's operator has put in its markers, or else that of the context.
func (state *clusterState) ownName(workloads []*workload.Workload) string {
	for _, w := range workloads {
		if w.Marker.Cluster != "" && w.Marker.UID == w.UID {
			return w.Marker.Cluster
		}
	}
	for cluster, name := range state.peerContexts {
		if name == state.context {
			return cluster
		}
	}
	return state.context
}

// readPeers reads the groups in their other clusters, all at once. The ledgers that have been read so far say which
// further kinds and pods that takes. A cluster that fails is out of reach for the rest of the command.
func (state *clusterState) readPeers(ctx context.Context, keys []group.Key) {
	groups := map[peerID][]group.Key{}
	for _, key := range keys {
		if state.clusters.First(key) == "" {
			continue
		}
		for _, cluster := range state.cluster.ClustersOf(key).Names() {
			if id := (peerID{cluster, key.Namespace}); cluster != state.clusters.Self {
				groups[id] = append(groups[id], key)
			}
		}
	}
	var requests sync.WaitGroup
	for id, keys := range groups {
		p := state.peerOf(id.cluster, id.namespace)
		if p.err != nil {
			continue
		}
		requests.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, peerTimeout)
			defer cancel()
			if err := state.readPeer(ctx, p, keys); err != nil {
				p.err = peer.Failure(id.cluster, err, peerTimeout)
			}
		})
	}
	requests.Wait()
}

func (state *clusterState) readPeer(ctx context.Context, p *peerState, keys []group.Key) (err error) {
	if p.state == nil {
		s, unusable := state.openPeer(p.name, keys[0].Namespace)
		if unusable != nil {
			state.peerUnknown.Store(true)
			return unusable
		}
		if p.state, err = s.readWorkloads(ctx); err != nil {
			return err
		}
	}
	members := func(key group.Key) []ledger.Member {
		stored, _ := state.guard.Ledgers.Peek(state.guard.LedgerOf(key))
		return peer.MembersOf(p.name, stored.Members)
	}
	for _, key := range keys {
		for _, kind := range (ledger.Membership{Members: members(key)}).OtherKinds() {
			if err := p.state.readKind(ctx, kind); err != nil && !errors.Is(err, discovery.ErrNotServed) {
				return err
			} else if !p.state.kindsRead[kind] {
				return group.NewClusterError(p.name, reason.ClusterForbidden, "does not let you list %s", kind)
			}
		}
	}
	zones := func(key group.Key) []*group.Zone {
		return p.state.cluster.Snapshot(p.keyThere(key), members(key)...).Members()
	}
	queries := slices.DeleteFunc(p.state.podQueries(keys, zones), func(q podQuery) bool { return p.state.podsRead[q] })
	for _, query := range queries {
		p.state.podsRead[query] = true
	}
	return inParallel(ctx, queries, p.state.readPods)
}

func (p *peerState) keyThere(key group.Key) group.Key {
	key.Namespace = p.state.namespace
	return key
}

func (p *peerState) failure() *group.ClusterError {
	if p.err == nil && p.state == nil {
		return peer.Failure(p.name, cluster.ErrNotRead, peerTimeout)
	}
	return p.err
}

func (p *peerState) Snapshot(key group.Key, members []ledger.Member) (*group.Snapshot, *group.ClusterError) {
	if err := p.failure(); err != nil {
		return nil, err
	}
	return p.state.cluster.Snapshot(p.keyThere(key), members...), nil
}

func (p *peerState) Live(
	ctx context.Context, key group.Key, members []ledger.Member,
) (*group.Snapshot, *group.ClusterError) {
	if err := p.failure(); err != nil {
		return nil, err
	}
	// A claim has to be used soon after the ledger was read, so this gets no more time than in the operator.
	ctx, cancel := context.WithTimeout(ctx, peer.Timeout)
	defer cancel()
	snap, err := p.state.cluster.Live(ctx, p.keyThere(key), members...)
	if err != nil {
		return nil, peer.Failure(p.name, err, peer.Timeout)
	}
	return snap, nil
}

func (p *peerState) Mirroring(ref settings.Ref) []*workload.Workload {
	if p.state == nil {
		return nil
	}
	return p.state.cluster.Mirroring(p.state.namespace, ref)
}

// peerLedgers reaches the ledgers of one namespace in another cluster.
type peerLedgers struct {
	ledgerstore.ConfigMaps // nil if the cluster is out of reach
	cluster                string
	err                    *group.ClusterError
}

// openLedgers implements ledgerstore.Stores.Open. A request that is forbidden is reported as the cluster's failure, so
// no permission has to be tracked.
func (state *clusterState) openLedgers(cluster string) (func(string) ledgerstore.ConfigMaps, ledgerstore.Permissions) {
	return func(namespace string) ledgerstore.ConfigMaps {
		p := state.peerOf(cluster, namespace)
		if err := p.failure(); err != nil {
			return peerLedgers{err: err}
		}
		return peerLedgers{ConfigMaps: p.state.core.ConfigMaps(p.state.namespace), cluster: cluster}
	}, untracked{}
}

func (l peerLedgers) Get(ctx context.Context, name string, options metav1.GetOptions) (*corev1.ConfigMap, error) {
	if l.err != nil {
		return nil, l.err
	}
	ctx, cancel := context.WithTimeout(ctx, peerTimeout)
	defer cancel()
	object, err := l.ConfigMaps.Get(ctx, name, options)
	if err != nil && !apierrors.IsNotFound(err) {
		return nil, peer.Failure(l.cluster, err, peerTimeout)
	}
	return object, err
}

// untracked takes every permission to be granted.
type untracked struct{}

func (untracked) RecordDenied(kube.Permission, string) {}

func (untracked) Missing(context.Context, kube.Permission) bool { return false }

func (untracked) Review(context.Context, kube.Permission) (bool, error) { return true, nil }

// withRemoteZones adds the zones of the other clusters to the targets that are groups. It returns an error that names
// the clusters which cannot be read, for the command to report when it has changed the others.
func (state *clusterState) withRemoteZones(ctx context.Context, targets []target) (whole []target, unseen error) {
	state.readPeers(ctx, keysOf(targets))
	whole = slices.Clone(targets)
	for i, t := range whole {
		if t.kind != kindGroup {
			continue
		}
		snap := state.clusters.Snapshot(t.key)
		whole[i].zones = snap.Present()
		for _, z := range snap.Absent {
			if z.Absence == ledger.Unseen {
				unseen = errors.Join(unseen,
					fmt.Errorf("the zones of %s in cluster %s are not changed: %w", t.name, z.Cluster(), z.Cause))
			}
		}
	}
	return whole, unseen
}

// homeOf returns the cluster that a zone is in, and the zone under the name that it has there.
func (state *clusterState) homeOf(z *group.Zone) (*clusterState, *group.Zone) {
	if !z.IsRemote() {
		return state, z
	}
	home := state.peerOf(z.Cluster(), z.Namespace).state
	return home, z.Seen(workload.Viewpoint{From: state.clusters.Self, To: z.Cluster()}, home.namespace)
}

// inOrder returns zones in the order in which they roll.
func (state *clusterState) inOrder(zones []*group.Zone) []*group.Zone {
	rank := func(z *group.Zone) int {
		return group.Span{Self: state.clusters.Self, Clusters: z.Clusters}.Rank(z)
	}
	return slices.SortedStableFunc(slices.Values(rollout.InOrder(zones)), func(a, b *group.Zone) int {
		return rank(a) - rank(b)
	})
}
