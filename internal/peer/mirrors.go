package peer

import (
	"cmp"
	"maps"
	"slices"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

// addMirrors finds the workloads in every cluster that mirror the references of the group's zones, and brings the
// snapshot's Sharers and Mirrors up to date with them.
func (c *Clusters) addMirrors(snap *group.Snapshot) {
	own := snap.Sharers
	for _, z := range snap.Present() {
		key := z.Mirror.Canonical()
		if z.Mirror.IsZero() || snap.Mirrors[key] != nil {
			continue
		}
		ref := snap.Span.Viewpoint().Reference(key)
		others := slices.Concat(c.underOtherName(snap, key), c.inOtherClusters(snap, ref))
		if len(others) == 0 {
			continue
		}
		if snap.Mirrors == nil {
			snap.Mirrors, snap.Sharers = map[settings.Ref][]*workload.Workload{}, map[settings.Ref][]*workload.Workload{}
			maps.Copy(snap.Sharers, own)
		}
		sharers, known := own[key]
		if !known { // The zone has no share, or is in another cluster.
			sharers = slices.DeleteFunc(c.Local.Mirroring(snap.Namespace, key), func(w *workload.Workload) bool {
				return !w.Shares()
			})
		}
		sharers = slices.Clone(sharers)
		for _, other := range others {
			if other.shares {
				sharers = append(sharers, other.Workload)
			}
			if !other.deleted {
				snap.Mirrors[key] = append(snap.Mirrors[key], other.Workload)
			}
		}
		// Every cluster has to break a tie between two shares in the same way.
		everywhere := workload.Viewpoint{From: c.Self}
		slices.SortFunc(sharers, func(a, b *workload.Workload) int {
			return cmp.Compare(everywhere.Name(a.Name), everywhere.Name(b.Name))
		})
		snap.Sharers[key] = sharers
	}
}

// mirror is a workload that mirrors a reference. One that is deleted keeps its share, and has no count to report.
type mirror struct {
	*workload.Workload
	shares, deleted bool
}

// underOtherName returns the workloads of this cluster that name the cluster of a reference in the other way.
func (c *Clusters) underOtherName(snap *group.Snapshot, ref settings.Ref) (mirrors []mirror) {
	if c.Self == "" || (ref.Cluster != "" && ref.Cluster != c.Self) {
		return nil
	}
	other := ref.In("")
	if ref.Cluster == "" {
		other = ref.In(c.Self)
	}
	for _, w := range c.Local.Mirroring(snap.Namespace, other) {
		mirrors = append(mirrors, mirror{Workload: w, shares: w.Shares()})
	}
	return mirrors
}

// inOtherClusters returns the zones of the group that mirror a reference from another cluster, and the zones of other
// groups there that do so and have the same list of clusters.
func (c *Clusters) inOtherClusters(snap *group.Snapshot, ref settings.Ref) (mirrors []mirror) {
	var clusters []string
	for _, z := range slices.DeleteFunc(snap.Members(), func(z *group.Zone) bool { return !z.IsRemote() }) {
		if snap.Span.Clusters.Has(z.Cluster()) && !slices.Contains(clusters, z.Cluster()) {
			clusters = append(clusters, z.Cluster())
		}
		placeholder := ledger.ZoneIDOf(z.Name).IsPlaceholder()
		switch {
		case (z.Mirror.Canonical() != ref && !placeholder) || z.Absence == ledger.Relabelled:
		case z.Absence == ledger.Unseen:
			unknown := *z.Workload
			unknown.CountErr = z.Cause
			mirrors = append(mirrors, mirror{Workload: &unknown, shares: z.Shares() || placeholder})
		default:
			mirrors = append(mirrors, mirror{z.Workload, z.Shares(), z.Absence == ledger.Deleted})
		}
	}
	for _, cluster := range clusters {
		link, named := c.Link(cluster, snap.Namespace), ref.In(cmp.Or(ref.Cluster, c.Self))
		found := link.Mirroring(named)
		if named.Cluster == cluster {
			found = append(found, link.Mirroring(ref.In(""))...)
		}
		for _, w := range found {
			key := group.KeyOf(w)
			key.Namespace = snap.Namespace
			if key != snap.Key && w.Clusters == snap.Span.Clusters {
				seen := workload.Viewpoint{From: cluster, To: c.Self}.Workload(w, snap.Namespace)
				mirrors = append(mirrors, mirror{Workload: seen, shares: w.Shares()})
			}
		}
	}
	return mirrors
}
