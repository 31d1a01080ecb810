package peer

import (
	"slices"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/workload"
)

// complete adds the zones of the other clusters to this cluster's snapshot of a group. Those of a cluster that cannot
// be read, that disagrees or that has left the list are made from the ledger's entries, and count as down.
func (c *Clusters) complete(snap *group.Snapshot, members []ledger.Member, peers readings) {
	snap.Span = group.Span{Self: c.Self, Clusters: c.usable(peers.list), Err: c.checkOwnZones(snap, peers.list)}
	others := slices.DeleteFunc(peers.list.Names(), func(cluster string) bool { return cluster == c.Self })
	for _, m := range members {
		if m.Cluster != "" && m.Namespace == "" && !slices.Contains(others, m.Cluster) {
			others = append(others, m.Cluster)
		}
	}
	for _, cluster := range others {
		if cause := checkPeer(snap, cluster, peers.byCluster[cluster]); cause != nil {
			addUnseen(snap, members, cause)
			continue
		}
		theirs, v := peers.byCluster[cluster].snap, workload.Viewpoint{From: cluster, To: c.Self}
		add := func(to *[]*group.Zone, zones []*group.Zone) {
			for _, z := range zones {
				*to = append(*to, z.Seen(v, snap.Namespace))
			}
		}
		add(&snap.Remote, theirs.Zones)
		add(&snap.Absent, theirs.Absent)
		add(&snap.ForgottenZones, theirs.ForgottenZones)
	}
	if c.Self != "" || len(others) > 0 {
		c.addMirrors(snap)
	}
}

// addUnseen adds the zones of a cluster as the ledger last recorded them, or else a placeholder for them.
func addUnseen(snap *group.Snapshot, members []ledger.Member, cause *group.ClusterError) {
	recorded := MembersOf(cause.Cluster, members)
	if zones := slices.DeleteFunc(slices.Clone(recorded), ledger.Member.IsPlaceholder); len(zones) > 0 {
		recorded = zones
	} else if len(recorded) == 0 {
		recorded = []ledger.Member{{ZoneID: ledger.AllZonesOf("")}}
	}
	for _, m := range recorded {
		if own := slices.Concat(snap.Zones, snap.Absent); m.IsPlaceholder() && len(own) > 0 {
			m.Labels, m.Replicas = own[0].Labels, own[0].Replicas // The budgets here have to select it.
		}
		z := &group.Zone{Workload: m.StandIn(snap.Namespace), Absence: ledger.Unseen}
		z = z.Seen(workload.Viewpoint{From: cause.Cluster, To: snap.Span.Self}, snap.Namespace)
		z.Replicas, z.Cause = max(1, z.Replicas), cause // It may have grown since.
		if m.Forgotten {
			snap.ForgottenZones = append(snap.ForgottenZones, z)
		} else {
			snap.Absent = append(snap.Absent, z)
		}
	}
}
