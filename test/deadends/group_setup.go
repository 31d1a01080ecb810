package deadends

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/rolloutgroup"
)

const topologyKey = "topology.kubernetes.io/zone"

func (c Case) hasRolloutGroup() bool { return c.options.on(ownBudget) }

func (c Case) hasQuorum() bool { return c.options[ownBudget]&quorum != 0 }

func (c Case) hasTopology() bool { return c.options[ownBudget]&topology != 0 }

// asksCaughtUp reports whether the group has the check caughtUp. Without it, no member could be said to lag.
func (c Case) asksCaughtUp() bool {
	return c.options.on(caughtUp) || c.options.on(laggingTemplate) || strings.ContainsAny(c.pods(), "bB")
}

// pods returns the letters of all the pods.
func (c Case) pods() string { return strings.Join(c.zones, "") }

// rolloutGroup returns the case's RolloutGroup, or nil. Its spec goes through the operator's own parser.
func (c Case) rolloutGroup() *rolloutgroup.Group {
	if !c.hasRolloutGroup() {
		return nil
	}
	check := func(wanted, fromPeers bool) *rolloutgroup.CheckSpec {
		if !wanted {
			return nil
		}
		spec := &rolloutgroup.CheckSpec{HTTP: &rolloutgroup.HTTP{Port: intstr.FromInt32(8080)}}
		if fromPeers {
			spec.From = "Peers"
		}
		return spec
	}
	o := c.options
	spec := rolloutgroup.Spec{Quorum: c.hasQuorum(), Checks: rolloutgroup.CheckSpecs{
		SafeToStop: check(o.on(safeToStop), o[safeToStop] == byPeers),
		CaughtUp:   check(c.asksCaughtUp(), o[caughtUp] == byPeers),
		IsLeader:   check(o.on(leadingPod), false),
		StepDown:   check(o.on(leadingPod) && o.on(stepDown), false),
	}}
	if c.hasTopology() {
		spec.TopologyKey = topologyKey
	}
	return rolloutgroup.Parse(&rolloutgroup.Object{
		ObjectMeta: metav1.ObjectMeta{Namespace: "prod", Name: "db", UID: "group", Generation: 1}, Spec: spec,
	})
}

// topologyZone returns the zone of the node on which an ordinal's pods run, or "" if that node has no label.
func (c Case) topologyZone(zone, ordinal int) string {
	names := []string{"east", "west", "north"}
	switch c.options[placement] {
	case twoZones:
		names = names[:2]
	case oneZone:
		names = names[:1]
	case unlabelledNode:
		names = []string{"east", "", "east", "west"}
	}
	return names[(zone+ordinal)%len(names)]
}

// setUpGroup gives the application its first leader, and the group the voters that it has lost earlier.
func (w *world) setUpGroup() {
	pods := w.podsWhere(func(*pod) bool { return true })
	if w.options[leadingPod] == lastLeads {
		slices.Reverse(pods)
	}
	w.leader = pods[0]
	w.syncLedger()
	if !w.hasQuorum() {
		return
	}
	set := w.sets[len(w.sets)-1]
	for ordinal := set.Replicas; ordinal < set.Replicas+int(w.options[removedVoters]); ordinal++ {
		set.ordinals[ordinal].staysVoter = true
		w.operator.ledger.Edit(set.Name, func(rec *ledger.Record) {
			rec.RemovedVoters = append(rec.RemovedVoters, ordinal)
		})
	}
}
