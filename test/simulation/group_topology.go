package simulation

import (
	"time"

	"echelon.dev/echelon/internal/cluster"
	"echelon.dev/echelon/internal/workload"
)

// labelNode gives a slot's first node its topology zone, or leaves it without one.
func (w *world) labelNode(s *slot) {
	position := s.zone.index
	if !w.aligned || w.zoneCount == 1 {
		position += s.ordinal
	}
	if !w.unlabelledNodes || w.chance(70) {
		s.node.topologyZone = []string{"east", "west", "north"}[position%w.topologyZones]
	}
}

func (proc *process) listNodes() func() {
	var nodes []cluster.Node
	for _, n := range proc.w.nodes {
		labels := zoneSettings{}
		labels.set(topologyKey, n.topologyZone, n.topologyZone != "")
		labels.set(topologyKey, "east", proc.w.without == NodeZones)
		nodes = append(nodes, cluster.Node{Name: n.name, Labels: workload.LabelsOf(labels)})
	}
	return func() { proc.cache.ReplaceNodes(nodes) }
}

// schedule gives a new pod a node, and then starts it. During the faults, a pod may stay Pending for minutes.
func (w *world) schedule(p *pod) {
	s, wait := p.slot, w.moment()
	if w.faulty() && w.chance(10) {
		w.tally["stays Pending"]++
		wait = w.spread(5*time.Second, 4*time.Minute)
	}
	w.after(wait, func() {
		if !s.holds(p) || s.pod.terminating {
			return
		}
		if next := pick(w.dice, w.nodes...); w.roaming && next.died.IsZero() {
			if next.topologyZone != s.node.topologyZone {
				w.tally["comes back in another zone"]++
			}
			s.node = next
		}
		w.editPod(s, "is scheduled in zone '"+s.node.topologyZone+"'", func(p *pod) { p.node = s.node })
		w.startPod(p)
	})
}

// observePlacement records the topology zone in which a slot last had a pod.
func (w *world) observePlacement(s *slot) {
	if s.pod != nil && s.pod.node != nil {
		s.placement.record(w.now, s.pod.node.topologyZone)
	}
}
