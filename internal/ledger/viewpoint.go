package ledger

import (
	"reflect"
	"slices"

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
