// Package peer puts the zones that a group has in other clusters into its snapshots, and reaches those clusters.
package peer

import (
	"context"
	"sync"
	"time"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/panics"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

// Local reads this cluster. cluster.Cluster implements it.
type Local interface {
	Snapshot(key group.Key, members ...ledger.Member) *group.Snapshot
	Live(ctx context.Context, key group.Key, members ...ledger.Member) (*group.Snapshot, error)
	Mirroring(scope string, ref settings.Ref) []*workload.Workload
	ClustersOf(key group.Key) settings.Clusters
}

// Link reads one namespace of another cluster, with the names that the objects have there. Its methods take the key
// that the group has in this cluster.
type Link interface {
	// Snapshot makes no request.
	Snapshot(key group.Key, members []ledger.Member) (*group.Snapshot, *group.ClusterError)
	// Live returns within Timeout.
	Live(ctx context.Context, key group.Key, members []ledger.Member) (*group.Snapshot, *group.ClusterError)
	// Mirroring returns the workloads as they were last seen, even if the cluster is out of reach now.
	Mirroring(ref settings.Ref) []*workload.Workload
}

// Timeout is how long another cluster gets to answer a read. It leaves a webhook the time to read a ledger there, list
// the zones, and still answer.
const Timeout = 2 * time.Second

// Clusters returns the snapshots of groups with the zones of all of their clusters.
type Clusters struct {
	// Self is this cluster's name, or "" if it has none.
	Self  string
	Local Local
	// Link returns the way to the namespace of another cluster that stands for one of this cluster.
	Link func(cluster, namespace string) Link
}

// First names the cluster that holds a group's ledger, or returns "" for a group without a list of clusters.
func (c *Clusters) First(key group.Key) string {
	return c.usable(c.Local.ClustersOf(key)).First()
}

// usable returns the list, unless this cluster is not in it.
func (c *Clusters) usable(list settings.Clusters) settings.Clusters {
	if !list.Has(c.Self) {
		return ""
	}
	return list
}

// Snapshot returns a group as the caches have it.
func (c *Clusters) Snapshot(key group.Key, members ...ledger.Member) *group.Snapshot {
	snap := c.Local.Snapshot(key, members...)
	read := func(cluster string, link Link) reading {
		return readingOf(link.Snapshot(key, MembersOf(cluster, members)))
	}
	c.complete(snap, members, c.readPeers(key, c.Local.ClustersOf(key), read, func(work func()) { work() }))
	return snap
}

// Live returns a group as the API servers have it now. It asks all of them at once, and fails only if this cluster's
// does.
func (c *Clusters) Live(ctx context.Context, key group.Key, members ...ledger.Member) (*group.Snapshot, error) {
	read := func(cluster string, link Link) reading {
		return readingOf(link.Live(ctx, key, MembersOf(cluster, members)))
	}
	list := c.Local.ClustersOf(key)
	var requests sync.WaitGroup
	peers := c.readPeers(key, list, read, requests.Go)
	snap, err := c.Local.Live(ctx, key, members...)
	requests.Wait()
	if err != nil {
		return nil, err
	}
	if now := c.Local.ClustersOf(key); now != list { // The live read has refreshed the cache.
		peers = c.readPeers(key, now, read, requests.Go)
		requests.Wait()
	}
	c.complete(snap, members, peers)
	return snap, nil
}

// reading is a group as another cluster has it, or why that is unknown.
type reading struct {
	snap *group.Snapshot
	err  *group.ClusterError
}

func readingOf(snap *group.Snapshot, err *group.ClusterError) reading { return reading{snap, err} }

// readings holds the reading of each other cluster of a list.
type readings struct {
	list      settings.Clusters
	byCluster map[string]*reading
}

// readPeers reads the other clusters of a list. The result is complete when the work that it has started is.
func (c *Clusters) readPeers(
	key group.Key, list settings.Clusters, read func(string, Link) reading, start func(work func()),
) readings {
	all := readings{list: list}
	if c.usable(list) == "" {
		return all
	}
	all.byCluster = map[string]*reading{}
	for _, cluster := range list.Names() {
		if cluster == c.Self {
			continue
		}
		result := &reading{}
		all.byCluster[cluster] = result
		start(func() {
			err := panics.Catch(func() error {
				*result = read(cluster, c.Link(cluster, key.Namespace))
				return nil
			})
			if err != nil {
				result.err = group.NewClusterError(cluster, reason.InternalError, "cannot be read: %v", err)
			}
		})
	}
	return all
}

// MembersOf returns the entries of a cluster's zones, as that cluster has them.
func MembersOf(cluster string, members []ledger.Member) (own []ledger.Member) {
	for _, m := range members {
		if m.Cluster == cluster && !m.Outside {
			m.Cluster = ""
			own = append(own, m)
		}
	}
	return own
}
