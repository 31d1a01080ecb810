package simulation

import (
	"time"
)

// groupRules is what a scenario's RolloutGroup asks for, and how its application and its nodes behave.
// The zero value stands for a scenario without a RolloutGroup.
type groupRules struct {
	rolloutGroup     bool
	quorum, topology bool

	safeToStop, caughtUp askedOf
	isLeader, stepDown   bool
	// slowChecks makes most answers take longer than a review waits for them.
	slowChecks bool
	// needsMajority means that a member catches up only while most voters are Ready.
	needsMajority bool

	// topologyZones is how many zones the nodes are in.
	topologyZones int
	// aligned puts all the nodes of a StatefulSet in one topology zone. Otherwise its pods are spread over the zones.
	aligned bool
	// unlabelledNodes leaves some nodes without a zone. roaming lets a pod come back on any node.
	unlabelledNodes, roaming bool
}

// askedOf says which pods answer a check. It is empty if the group does not have the check.
type askedOf string

const (
	itself askedOf = "Pod"
	peers  askedOf = "Peers"
)

func (r *groupRules) ownBudget() bool { return r.quorum || r.topology }

func drawGroupScenario(d dice) *scenario {
	s := drawOperator(d)
	s.webhooks, s.tracker = true, false
	s.groupRules = drawGroupRules(d)
	s.layout, s.budget, s.allowance = oneGroup, noBudget, 1
	s.zoneCount, s.size = 1, pick(d, 1, 2, 3, 3, 3, 3, 4, 5, 5)
	if d.chance(35) || !s.ownBudget() {
		s.zoneCount, s.size = pick(d, 2, 3, 3), pick(d, 1, 1, 2)
	}
	s.scaling = pick(d, byHand, byHand, byHand, mirroring)
	s.maxUnavailable = pick(d, 1, 2, 50)
	if s.ownBudget() && d.chance(70) {
		s.maxUnavailable = 0
	}
	s.minReady, s.ordered = sometimes(d, 15, 10*time.Second), d.chance(20)
	s.prepare, s.guardDeletes = d.chance(30), s.ownBudget() && d.chance(25)
	s.leaderPodLast, s.soak = d.chance(10), sometimes(d, 10, 90*time.Second)
	s.upheaval = sometimes(d, 25, nodeDies, ledgerIsLost, zonesVanish)
	if s.upheaval == nodeDies {
		s.nodeSettings = nodeSettings{probes: d.chance(65), leases: d.chance(65)}
	}
	s.skew(d)
	return s
}

func drawGroupRules(d dice) groupRules {
	r := groupRules{
		rolloutGroup: true,
		safeToStop:   sometimes(d, 50, itself, itself, peers), caughtUp: sometimes(d, 60, itself, itself, itself, peers),
		isLeader: d.chance(50), slowChecks: d.chance(15),
		topologyZones: pick(d, 2, 3, 3), aligned: d.chance(30), unlabelledNodes: d.chance(20), roaming: d.chance(30),
	}
	budget := pick(d, "none", "quorum", "quorum", "quorum", "quorum", "topology", "topology", "both", "both", "both")
	r.quorum, r.topology = budget == "quorum" || budget == "both", budget == "topology" || budget == "both"
	r.stepDown = r.isLeader && d.chance(60)
	r.needsMajority = r.quorum && r.caughtUp != "" && d.chance(50)
	return r
}
