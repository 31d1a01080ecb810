package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/pager"

	"echelon.dev/echelon/internal/cluster"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/guard"
	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/ledgerstore"
	"echelon.dev/echelon/internal/liveness"
	"echelon.dev/echelon/internal/peer"
	"echelon.dev/echelon/internal/workload"
	"echelon.dev/echelon/internal/zpdb"
)

const parallelRequests = 16

// clusterState is the result of one read of the cluster. It is held in the same kind of cache as the operator uses.
type clusterState struct {
	*session
	cluster  *cluster.Cluster
	clusters *peer.Clusters
	guard    *guard.Guard
	events   map[eventQuery]func() ([]*corev1.Event, error)

	// kindsRead holds the kinds besides StatefulSet whose workloads are all in the cache.
	kindsRead map[string]bool

	// These mean that the user may not list the kind.
	rolloutGroupsHidden, nodesHidden bool
	// ledgerHidden means that the user may not read or write a ledger.
	ledgerHidden atomic.Bool
	// peerUnknown means that the user has no context for one of a group's clusters.
	peerUnknown atomic.Bool
	// podsRead holds the queries that have been made in another cluster.
	podsRead map[podQuery]bool

	mu    sync.Mutex
	peers map[peerID]*peerState
	// A warning keeps a command from deciding anything. A note does not.
	warnings, notes map[string]bool
}

// readWorkloads reads the RolloutGroups and the workloads.
func (s *session) readWorkloads(ctx context.Context) (*clusterState, error) {
	ignoreChange := func(group.Key) {}
	configMaps := func(namespace string) ledgerstore.ConfigMaps { return s.core.ConfigMaps(namespace) }
	state := &clusterState{session: s, warnings: map[string]bool{}, notes: map[string]bool{},
		kindsRead: map[string]bool{}, podsRead: map[podQuery]bool{}, peers: map[peerID]*peerState{},
		events: map[eventQuery]func() ([]*corev1.Event, error){},
		cluster: &cluster.Cluster{Cache: cluster.NewCache(ignoreChange), Workloads: s.workloads, Core: s.core,
			Dynamic: s.dynamic, Metadata: s.metadata, Permissions: s.permissions}}

	workloads, err := list(ctx, s.workloads.Source(s.namespace).List, metav1.ListOptions{}, s.workloads.Trim)
	if err != nil {
		return nil, fmt.Errorf("listing StatefulSets: %w", err)
	}
	if err := state.readRolloutGroups(ctx); err != nil {
		return nil, err
	}
	state.cluster.ReplaceWorkloads(s.namespace, workloads)
	self := state.ownName(workloads)
	state.clusters = &peer.Clusters{Self: self, Local: state.cluster,
		Link: func(cluster, namespace string) peer.Link { return state.peerOf(cluster, namespace) }}
	ledgers := ledgerstore.NewStore(configMaps, ledgerPermissions{s.permissions, state}, true)
	state.guard = &guard.Guard{
		Cluster:      state.clusters,
		FirstCluster: state.clusters.First,
		Writer:       state.cluster,
		Ledgers:      &ledgerstore.Stores{Local: ledgers, Self: self, Open: state.openLedgers},
		Tracker:      ledgerstore.NewTracker(configMaps, s.permissions, s.tracker),
		Liveness:     liveness.LedgerNotes{Leases: s.nodes},
		Changed:      ignoreChange,
	}
	return state, state.readOtherKinds(ctx)
}

// readState reads the RolloutGroups, the workloads and the budgets. The rest is read on demand, by readGroups.
func (s *session) readState(ctx context.Context) (*clusterState, error) {
	state, err := s.readWorkloads(ctx)
	if err != nil {
		return nil, err
	}
	budgets, err := list[*unstructured.Unstructured](ctx, s.dynamic.Resource(zpdb.Resource).Namespace(s.namespace).List,
		metav1.ListOptions{}, cluster.BudgetOf)
	if apierrors.IsForbidden(err) && !s.serves(ctx, zpdb.Resource.GroupVersion().String(), zpdb.Resource.Resource) {
		err = nil
	}
	switch {
	case apierrors.IsForbidden(err):
		state.warnForbidden(kube.Permission{Verbs: "list", Group: zpdb.Resource.Group, Resource: zpdb.Resource.Resource},
			"budgets are left out")
	case err != nil && !apierrors.IsNotFound(err):
		return nil, fmt.Errorf("listing %ss: %w", zpdb.Kind, err)
	}
	state.cluster.ReplaceBudgets(s.namespace, budgets)
	return state, nil
}

// serves reports whether the API server serves a resource. It is true unless discovery shows otherwise.
func (s *session) serves(ctx context.Context, groupVersion, resource string) bool {
	served, err := s.kinds.ServerResourcesForGroupVersionWithContext(ctx, groupVersion)
	if err != nil {
		return !apierrors.IsNotFound(err)
	}
	return slices.ContainsFunc(served.APIResources, func(r metav1.APIResource) bool { return r.Name == resource })
}

// list reads objects in pages, and keeps only what trim returns for each.
func list[Object, List runtime.Object, T any](
	ctx context.Context, read func(context.Context, metav1.ListOptions) (List, error),
	options metav1.ListOptions, trim func(Object) T,
) (all []T, err error) {
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return read(ctx, options)
	})
	err = pages.EachListItemWithAlloc(ctx, options, func(item runtime.Object) error {
		all = append(all, trim(item.(Object))) //nolint:forcetypeassert // the list's own type
		return nil
	})
	return all, err
}

// readGroups reads the pods of the groups first, since the pods show which budgets apply, and then the ledgers.
// The ledgers may list absent zones, whose pods are read last.
func (state *clusterState) readGroups(ctx context.Context, keys ...group.Key) error {
	present := func(key group.Key) []*group.Zone { return state.cluster.Snapshot(key).Listed() }
	if err := inParallel(ctx, state.podQueries(keys, present), state.readPods); err != nil {
		return err
	}
	state.readPeers(ctx, keys)
	if err := inParallel(ctx, keys, state.guard.Reread); err != nil {
		return err
	}
	state.readPeers(ctx, keys)
	state.warnOfUnreadKinds(keys)
	absent := func(key group.Key) []*group.Zone {
		return slices.DeleteFunc(state.guard.Peek(key).RelevantAbsent(), (*group.Zone).IsRemote)
	}
	if err := inParallel(ctx, state.podQueries(keys, absent), state.readPods); err != nil {
		return err
	}
	if err := state.readRules(ctx, keys); err != nil {
		return err
	}
	return state.readLeases(ctx)
}

// readLeases finds the silent nodes. Few users may list the nodes' Leases. The others learn of silent nodes from the
// notes that the operator leaves in the ledger.
func (state *clusterState) readLeases(ctx context.Context) error {
	leases, err := list(ctx, state.coordination.Leases(liveness.LeasePermission.Namespace).List,
		metav1.ListOptions{}, liveness.LeaseOf)
	if err != nil && !apierrors.IsForbidden(err) {
		return fmt.Errorf("listing the Leases of nodes: %w", err)
	}
	state.nodes.Replace(leases)
	return nil
}

func inParallel[T any](ctx context.Context, items []T, do func(context.Context, T) error) error {
	requests, ctx := errgroup.WithContext(ctx)
	requests.SetLimit(parallelRequests)
	for _, item := range items {
		requests.Go(func() error { return do(ctx, item) })
	}
	return requests.Wait()
}

type podQuery struct{ namespace, selector string }

// podQueries returns one query for each zone. If there are many zones, it returns a single query for all their pods.
func (state *clusterState) podQueries(keys []group.Key, zonesOf func(group.Key) []*group.Zone) []podQuery {
	queries, allPods := map[podQuery]bool{}, workload.PodLabel
	for _, key := range keys {
		for _, z := range zonesOf(key) {
			if !z.Unnumbered {
				queries[podQuery{z.Namespace, labels.Set(z.Selector.Map()).String()}] = true
			} else if z.PodSelector != nil {
				queries[podQuery{z.Namespace, z.PodSelector.String()}], allPods = true, ""
			}
		}
	}
	if len(queries) > parallelRequests {
		return []podQuery{{state.namespace, allPods}}
	}
	return slices.Collect(maps.Keys(queries))
}

func (state *clusterState) readPods(ctx context.Context, query podQuery) error {
	pods, err := list[*corev1.Pod](ctx, state.core.Pods(query.namespace).List,
		metav1.ListOptions{LabelSelector: query.selector}, workload.PodOf)
	if err != nil {
		return fmt.Errorf("listing pods: %w", err)
	}
	for _, pod := range pods {
		state.cluster.PutPod(pod)
	}
	return nil
}

// warnForbidden records that the user lacks a permission, and what is left out as a result.
func (state *clusterState) warnForbidden(permission kube.Permission, consequence string) {
	state.warn(youLack(permission, consequence))
}

// noteForbidden is like warnForbidden, for something that a command can do without.
func (state *clusterState) noteForbidden(permission kube.Permission, consequence string) {
	state.mu.Lock()
	defer state.mu.Unlock()
	state.notes[youLack(permission, consequence)] = true
}

func youLack(permission kube.Permission, consequence string) string {
	return fmt.Sprintf("You lack %s, so %s.", permission, consequence)
}

func (state *clusterState) sortedNotes() []string {
	state.mu.Lock()
	defer state.mu.Unlock()
	return slices.Sorted(maps.Keys(state.notes))
}

func (state *clusterState) warn(warning string) {
	state.mu.Lock()
	defer state.mu.Unlock()
	state.warnings[warning] = true
}

func (state *clusterState) sortedWarnings() []string {
	state.mu.Lock()
	defer state.mu.Unlock()
	return slices.Sorted(maps.Keys(state.warnings))
}

// ledgerPermissions turns a forbidden request for a ledger into a warning. The store then uses an empty ledger.
type ledgerPermissions struct {
	*kube.Permissions
	state *clusterState
}

func (lp ledgerPermissions) RecordDenied(permission kube.Permission, _ string) {
	permission.Verbs = "get or update"
	lp.state.ledgerHidden.Store(true)
	lp.state.warnForbidden(permission, "the ledger is left out: claims, delays and the answers of pods")
}
