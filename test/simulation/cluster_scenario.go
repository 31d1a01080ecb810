package simulation

import (
	"slices"
	"time"

	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/timing"
)

// clusterRules spreads a scenario's zones over clusters. The zero value stands for one cluster without a name.
type clusterRules struct {
	clusterCount int
	// homes holds the index of each zone's cluster, and referenceHome that of the reference's.
	homes         [maxZones]int
	referenceHome int
}

func (r *clusterRules) spans() bool { return r.clusterCount > 1 }

func drawClusterScenario(d dice) *scenario {
	s := drawScenario(d)
	s.clusterCount = pick(d, 2, 2, 3)
	s.zoneCount = s.clusterCount + sometimes(d, 25, 1)
	doubled := d.number(0, s.clusterCount-1)
	for i := range s.zoneCount {
		s.homes[i] = i
		if i > doubled && s.zoneCount > s.clusterCount {
			s.homes[i]--
		}
	}
	s.referenceHome = d.number(0, s.clusterCount-1)
	s.layout, s.firstStart, s.tracker, s.reversed = oneGroup, true, false, false
	s.replicas, s.size = pick(d, 1, 1, 2), min(s.size, 2)
	s.minReplicas = min(s.minReplicas, s.size)
	s.skewed, s.slowestClock = d.chance(50), 0
	s.skew(d)
	s.upheaval = sometimes(d, 60, clusterIsLost, clusterIsLost, clusterIsLost, nodeDies)
	if s.upheaval == nodeDies {
		s.nodeSettings = nodeSettings{probes: d.chance(65), leases: d.chance(65), crowded: d.chance(50)}
	}
	if s.upheaval == clusterIsLost { // The checks know one order of the zones, and a new list changes it.
		s.batches, s.soak, s.health = "", 0, false
	}
	return s
}

func (w *world) clusterDisturbances() []func() {
	return []func(){
		w.partitionBothWays, w.partitionBothWays, w.partitionBothWays, w.partitionOneWay, w.partitionOneWay,
		w.partitionOneWay, w.stopOperator, w.stopOperator, w.drainEverywhere, w.release,
	}
}

// drainEverywhere evicts a pod of each zone at the same moment.
func (w *world) drainEverywhere() {
	for _, z := range w.zones {
		if p := z.slots[w.number(0, w.size-1)].pod; p != nil {
			w.drains++
			w.drain(p)
		}
	}
}

// anyPair returns two different clusters.
func (w *world) anyPair() (a, b *site) {
	a = w.anySite()
	return a, pick(w.dice, w.sitesBesides(a)...)
}

// anyOutage returns how long a cluster's trouble lasts, and keeps the history from ending meanwhile.
func (w *world) anyOutage() time.Duration {
	length := pick(w.dice, w.spread(500*time.Millisecond, 20*time.Second), w.between(0, 2*time.Minute))
	w.allowWait(length)
	return length
}

func (w *world) partitionBothWays() {
	a, b := w.anyPair()
	length := w.anyOutage()
	w.count(a.name, "is cut off from", b.name+" for "+length.Round(time.Millisecond).String())
	w.sever(a, b, length)
	w.sever(b, a, length)
}

func (w *world) partitionOneWay() {
	from, to := w.anyPair()
	length := w.anyOutage()
	w.count(from.name, "is cut off, one way, from", to.name+" for "+length.Round(time.Millisecond).String())
	w.sever(from, to, length)
}

// sever keeps the operator of one cluster from the API server of another.
func (w *world) sever(from, to *site, length time.Duration) {
	until := timing.Latest(from.cuts[to].until, w.now.Add(length))
	from.cuts[to] = cut{pick(w.dice, refusing, dropping, dropping, droppingReplies), until}
	for _, proc := range w.processesIn(from) {
		proc.after(w.spread(time.Millisecond, 45*time.Second), proc.links[to].noticeCut)
	}
}

func (w *world) stopOperator() {
	s, length := w.anySite(), w.anyOutage()
	w.count(s.name, "loses its operator", "for "+length.Round(time.Millisecond).String())
	w.stopReplicas(s, length)
}

func (w *world) stopReplicas(s *site, length time.Duration) {
	s.downUntil = timing.Latest(s.downUntil, w.now.Add(length))
	for _, proc := range w.processesIn(s) {
		w.crash(proc)
	}
}

// loseCluster cuts the first cluster off, and has a person put it last in the list of each other cluster. It gets that
// list after its return, which may come before the others have it.
func (w *world) loseCluster() {
	lost, former, length := w.firstSite(), w.order, w.anyOutage()
	others := w.sitesBesides(lost)
	w.ledgerLost = w.now
	for _, other := range others {
		w.sever(lost, other, length)
		w.sever(other, lost, length)
	}
	if lasts := "for " + length.Round(time.Millisecond).String(); w.chance(50) {
		w.count(lost.name, "is lost, and runs on", lasts)
	} else {
		w.count(lost.name, "is lost, and stops", lasts)
		w.stopReplicas(lost, length)
		for s := range w.slots {
			if s.zone.site == lost && w.chance(50) {
				w.fail(s)
			}
		}
	}
	back := w.now.Add(length)
	w.changeList(former.WithLast(lost.name), others, func() {
		w.actLater(max(0, back.Sub(w.now)), func() {
			w.changeList(w.order, []*site{lost}, func() { w.maybeMoveBack(former) })
		})
	})
}

func (w *world) maybeMoveBack(former settings.Clusters) {
	if w.chance(30) {
		w.actLater(w.spread(time.Second, 2*time.Minute), func() {
			w.count("person", "puts the lost cluster first again", "")
			w.changeList(former, w.sites, func() {})
		})
	}
}

// changeList gives the zones of some clusters a list, one cluster at a time and in any order.
func (w *world) changeList(list settings.Clusters, sites []*site, then func()) {
	w.order = list
	if len(sites) == 0 {
		then()
		return
	}
	next := pick(w.dice, sites...)
	at := w.spread(10*time.Millisecond, 30*time.Second)
	for _, z := range w.zones {
		if z.site == next {
			at += w.moment()
			w.actLater(at, func() {
				w.count("person", "changes the list of", z.name+" to "+string(list))
				w.editSetting(z, settings.KeyClusters, string(list))
			})
		}
	}
	rest := slices.DeleteFunc(slices.Clone(sites), func(s *site) bool { return s == next })
	w.actLater(at+w.instant(), func() { w.changeList(list, rest, then) })
}
