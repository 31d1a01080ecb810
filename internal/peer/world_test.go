package peer_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/guard"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/ledgerstore"
	"echelon.dev/echelon/internal/peer"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
	ct "echelon.dev/echelon/test/clustertest"
	gt "echelon.dev/echelon/test/grouptest"
)

const all = "east,west,north"

var db = ct.Key(gt.Group)

// site is one cluster with its operator's guard.
type site struct {
	*ct.Cluster
	name  string
	world world
	guard *guard.Guard
	// cut holds the clusters that this one cannot reach.
	cut map[string]bool
	// stopped means that its operator does nothing.
	stopped bool
	// dead holds the nodes that its operator knows to be dead.
	dead []string
}

type world map[string]*site

// zone is a zone with the list of all clusters.
func zone(replicas int) gt.ZoneBuilder {
	return gt.Zone("a", replicas).Annotate(settings.KeyClusters, all)
}

// newWorld gives each cluster the zone and a budget, and lets the operators list them. It needs a synctest bubble.
func newWorld(t *testing.T, z gt.ZoneBuilder) (east, west, north *site) {
	t.Helper()
	gt.StartClock()
	w := world{}
	for _, name := range strings.Split(all, ",") {
		s := &site{Cluster: ct.New(func(group.Key) {}), name: name, world: w, cut: map[string]bool{}}
		s.apply(z)
		s.AddBudget()
		s.restart()
		w[name] = s
	}
	w.settle(t)
	return w["east"], w["west"], w["north"]
}

// apply gives the objects UIDs that no other cluster has.
func (s *site) apply(z gt.ZoneBuilder) {
	z = z.Edit(func(set *appsv1.StatefulSet) { set.UID += types.UID(s.name) })
	s.Apply(z.Pods(func(pod *corev1.Pod) { pod.UID, pod.Spec.NodeName = types.UID(s.name)+pod.UID, "node" }))
}

// restart replaces the operator by one that remembers nothing.
func (s *site) restart() {
	clusters := &peer.Clusters{Self: s.name, Local: s.Cluster, Link: func(to, _ string) peer.Link { return way{s, to} }}
	open := func(to string) (func(string) ledgerstore.ConfigMaps, ledgerstore.Permissions) {
		api, permissions := s.world[to].Ledgers()
		return func(string) ledgerstore.ConfigMaps { return ledgersOver{api, way{s, to}} }, permissions
	}
	s.guard = &guard.Guard{
		Cluster: clusters, FirstCluster: clusters.First, Pacer: s, Liveness: s, Changed: func(group.Key) {},
		Ledgers: &ledgerstore.Stores{Local: s.NewStore(), Self: s.name, Open: open},
	}
}

// settle has each operator bring the ledger and its markers up to date, as its reconciles do.
func (w world) settle(t *testing.T) {
	t.Helper()
	for _, name := range slices.Repeat(strings.Split(all, ","), 2) {
		s := w[name]
		if s.stopped {
			continue
		}
		nothing := func(*group.Snapshot, time.Time) error { return nil }
		snap, err := s.guard.Transact(t.Context(), guard.Transaction{Key: db, Decide: nothing})
		require.NoError(t, err)
		for _, z := range snap.Zones {
			if marker, due := snap.PendingMarker(z); due {
				require.NoError(t, s.WriteMarker(t.Context(), z.Workload, marker))
			}
		}
	}
}

func (s *site) look(t *testing.T) *group.Snapshot {
	t.Helper()
	require.NoError(t, s.guard.Reread(t.Context(), db))
	return s.guard.Peek(db)
}

// evict returns the code of the refusal, or "" if the eviction is admitted.
func (s *site) evict(t *testing.T, pod string) reason.Code {
	t.Helper()
	gt.Advance(3 * time.Second) // The copy of the ledger is too old for a refusal from the cache then.
	verdict := s.guard.Evict(t.Context(), db, pod, false)
	if verdict.Refusal == nil {
		require.Equal(t, budget.Allowed, verdict)
		return ""
	}
	t.Log(verdict.Refusal.Message)
	return verdict.Refusal.Code
}

func (s *site) isolate(cut bool) {
	for name, other := range s.world {
		s.cut[name], other.cut[s.name] = cut, cut
	}
}

func (*site) Acquire(context.Context, []ledgerstore.ID) (func(), error) { return func() {}, nil }

// Pause is when the other operators get to answer.
func (s *site) Pause(ctx context.Context, limit time.Duration) {
	time.Sleep(limit)
	for _, other := range s.world {
		if other != s && !other.stopped && other.guard.Reread(ctx, db) == nil {
			_ = other.guard.Answer(ctx, db, ledger.AboutNodes) // One that fails stays silent.
		}
	}
}

func (s *site) Observe(snap *group.Snapshot) {
	snap.Liveness = group.Liveness{Dead: map[string]group.DeadNode{}}
	for _, node := range s.dead {
		snap.Liveness.Dead[node] = group.DeadNode{Code: reason.NodeSilent, Evidence: "has no Lease"}
	}
}

func (*site) Verify(context.Context, *group.Snapshot) (bool, error) { return true, nil }

func (*site) Forget(group.Key) {}

// way is the peer.Link from one cluster to another.
type way struct {
	from *site
	to   string
}

func (w way) err() *group.ClusterError {
	if w.from.cut[w.to] {
		return peer.Failure(w.to, context.DeadlineExceeded, peer.Timeout)
	}
	return nil
}

func (w way) Snapshot(key group.Key, members []ledger.Member) (*group.Snapshot, *group.ClusterError) {
	return w.from.world[w.to].Snapshot(key, members...), w.err()
}

func (w way) Live(_ context.Context, key group.Key, members []ledger.Member) (*group.Snapshot, *group.ClusterError) {
	return w.Snapshot(key, members)
}

func (w way) Mirroring(ref settings.Ref) []*workload.Workload {
	return w.from.world[w.to].Mirroring(gt.Namespace, ref)
}

type ledgersOver struct {
	ledgerstore.ConfigMaps
	way way
}

func (l ledgersOver) Get(ctx context.Context, name string, options metav1.GetOptions) (*corev1.ConfigMap, error) {
	if err := l.way.err(); err != nil {
		return nil, err
	}
	return l.ConfigMaps.Get(ctx, name, options)
}
