package ledgerstore

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/workload"
)

// Stores reaches the ledgers of every cluster. A ledger that clusters share has a Store of its own even in this
// cluster, because other processes always write it, and so it is never kept in memory only.
type Stores struct {
	// Local holds the ledgers of the groups within this cluster. The other Stores take its options.
	Local *Store
	// Self is this cluster's name.
	Self string
	// Open returns the way to the ConfigMaps of another cluster. Their errors are a *group.ClusterError where that
	// cluster is out of reach.
	Open func(cluster string) (func(namespace string) ConfigMaps, Permissions)

	mu     sync.Mutex
	shared map[string]*Store
}

func (s *Stores) of(id ID) *Store {
	if id.Cluster == "" {
		return s.Local
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if store := s.shared[id.Cluster]; store != nil {
		return store
	}
	api, permissions := s.Local.api, s.Local.permissions
	if id.Cluster != s.Self {
		api, permissions = s.Open(id.Cluster)
	}
	store := NewStore(api, permissions, false)
	store.Restores, store.Labels = s.Local.Restores, s.Local.Labels
	store.stored = workload.Viewpoint{From: s.Self, To: id.Cluster}
	store.seen = workload.Viewpoint{From: id.Cluster, To: s.Self}
	if s.shared == nil {
		s.shared = map[string]*Store{}
	}
	s.shared[id.Cluster] = store
	return store
}

// Peek is Store.Peek in the ledger's cluster.
func (s *Stores) Peek(id ID) (Copy, bool) { return s.of(id).Peek(id) }

// Read is Store.Read in the ledger's cluster.
func (s *Stores) Read(ctx context.Context, id ID) (Copy, error) { return s.of(id).Read(ctx, id) }

// Swap is Store.Swap in the ledger's cluster.
func (s *Stores) Swap(ctx context.Context, old Copy, next ledger.Ledger) error {
	return s.of(old.ID).Swap(ctx, old, next)
}

// Forget drops the copies of a ledger, in whichever clusters its group has had it.
func (s *Stores) Forget(id ID) {
	s.Local.Forget(id.In(""))
	s.mu.Lock()
	defer s.mu.Unlock()
	for cluster, store := range s.shared {
		store.Forget(id.In(cluster))
	}
}

func isClusterError(err error) bool {
	_, is := errors.AsType[*group.ClusterError](err)
	return is
}

func cutOff(id ID, err error) error {
	return fmt.Errorf("the ledger, ConfigMap %s, is out of reach: %w", id.Name, err)
}
