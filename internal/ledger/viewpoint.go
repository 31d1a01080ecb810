package ledger

import (
	"maps"
	"reflect"
	"slices"
	"time"

	"echelon.dev/echelon/internal/rolloutgroup"
	"echelon.dev/echelon/internal/timing"
	"echelon.dev/echelon/internal/workload"
)

// Seen returns the ledger of a group that spans clusters as another of its clusters sees it. The stored form is that of
// the cluster that holds it. A member's description stays as its own cluster wrote it.
func (l Ledger) Seen(v workload.Viewpoint) Ledger {
	if v.From == v.To {
		return l
	}
	l.Members = converted(l.Members, func(m *Member) { m.Cluster = v.Cluster(m.Cluster) })
	slices.SortStableFunc(l.Members, byZone)
	l.Zones, l.Targets = rekeyed(l.Zones, v), rekeyed(l.Targets, v)

	convert := func(names ...*string) {
		for _, name := range names {
			*name = v.Name(*name)
		}
	}
	l.Claims = converted(l.Claims, func(c *Claim) { convert(&c.Pod) })
	l.CatchUps = converted(l.CatchUps, func(c *CatchUp) { convert(&c.Pod, &c.Qualifier) })
	l.Futile = converted(l.Futile, func(f *FutileEviction) { convert(&f.Pod) })
	l.Queued = converted(l.Queued, func(d *Decommission) { convert(&d.Pod, &d.Qualifier) })
	convert(&l.Decommission.Pod, &l.Decommission.Qualifier, &l.Reservation.Zone, &l.Reservation.Pod,
		&l.Joining.Zone, &l.Promotion.Zone, &l.Recovery.Zone)

	own := l.Display
	l.Display = l.DisplayOf[v.To]
	l.DisplayOf = edited(l.DisplayOf, func(displays map[string]Display) {
		delete(displays, v.To)
		if !reflect.ValueOf(own).IsZero() {
			displays[v.From] = own
		}
	})
	return l
}

func converted[T any](list []T, convert func(*T)) []T {
	list = slices.Clone(list)
	for i := range list {
		convert(&list[i])
	}
	return list
}

func rekeyed[T any](byZone map[string]T, v workload.Viewpoint) map[string]T {
	return edited(nil, func(seen map[string]T) {
		for zone, value := range byZone {
			seen[v.Name(zone)] = value
		}
	})
}

// settleTogether is how far apart the operators of a group's clusters may notice that it has settled.
const settleTogether = 30 * time.Second

// OperationsEverywhere returns the history of every cluster as this one sees it, the oldest first. Each operator
// records its own part of an operation when the whole group has settled, so the parts that end together are joined.
func (l *Ledger) OperationsEverywhere(self string) (all []PastOperation) {
	type part struct {
		PastOperation
		cluster string
	}
	var parts []part
	for _, op := range l.Operations() {
		parts = append(parts, part{op, self})
	}
	for _, cluster := range slices.Sorted(maps.Keys(l.DisplayOf)) {
		v := workload.Viewpoint{From: cluster, To: self}
		for _, op := range new(l.DisplayOf[cluster]).Operations() {
			op.Summary = "in cluster " + cluster + ", " + op.Summary
			op.Revisions = converted(op.Revisions, func(c *rolloutgroup.RevisionChange) { c.Zone = v.Name(c.Zone) })
			parts = append(parts, part{op, cluster})
		}
	}
	if len(l.DisplayOf) > 0 {
		slices.SortStableFunc(parts, func(a, b part) int { return a.Ended.Compare(b.Ended) })
	}
	var joined []string
	for _, p := range parts {
		n := len(all) - 1
		if n < 0 || slices.Contains(joined, p.cluster) || p.Ended.Sub(all[n].Ended) > settleTogether {
			all, joined = append(all, p.PastOperation), []string{p.cluster}
			continue
		}
		// This cluster's part comes first, since it does not say where it was.
		if p.cluster == self {
			all[n].Summary = p.Summary + "; " + all[n].Summary
		} else {
			all[n].Summary += "; " + p.Summary
		}
		all[n].Began, all[n].Ended = timing.Earliest(all[n].Began, p.Began), p.Ended
		all[n].Revisions, joined = slices.Concat(all[n].Revisions, p.Revisions), append(joined, p.cluster)
	}
	return all
}
