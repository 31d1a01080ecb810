package grouptest

import (
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/rolloutgroup"
)

// TopologyKey is the label of nodes that Topology uses.
const TopologyKey = "topology.kubernetes.io/zone"

// The parts of a RolloutGroup's spec that tests combine.
const (
	Quorum      = "quorum: true"
	Topology    = "topologyKey: " + TopologyKey
	SafeToStop  = "safeToStop: {http: {port: 80}}"
	SafeByPeers = "safeToStop: {http: {port: 80}, from: Peers}"
	CaughtUp    = "caughtUp: {http: {port: 80}}"
	IsLeader    = "isLeader: {http: {port: 80}}"
	StepDown    = "stepDown: {http: {port: 80}}"
)

// Checks returns the part of a spec that holds these checks.
func Checks(checks ...string) string { return "checks: {" + strings.Join(checks, ", ") + "}" }

// RolloutGroupOf parses the RolloutGroup with that name, whose spec has these lines of YAML.
func RolloutGroupOf(name string, spec ...string) *rolloutgroup.Group {
	object := rolloutgroup.Object{ObjectMeta: metav1.ObjectMeta{
		Namespace: Namespace, Name: name, UID: UID(name), Generation: 1, ResourceVersion: "1",
	}}
	if err := yaml.UnmarshalStrict([]byte(strings.Join(spec, "\n")), &object.Spec); err != nil {
		panic(err)
	}
	return rolloutgroup.Parse(&object)
}

// RolloutGroup gives the group a RolloutGroup whose spec has these lines of YAML. It comes after the zones. A node is
// in the topology zone that the part of its name before a dash names, or in none if it has no dash.
func RolloutGroup(spec ...string) Part {
	g := RolloutGroupOf(Group, spec...)
	return Edit(func(snap *group.Snapshot) {
		snap.RolloutGroup, snap.NodeZones = g, map[string]string{}
		for _, z := range snap.Zones {
			z.Workload = rolloutgroup.Groups{Group: g}.Apply(z.Workload)
			for _, pod := range z.Pods {
				if zone, _, labelled := strings.Cut(pod.Node, "-"); labelled {
					snap.NodeZones[pod.Node] = zone
				}
			}
		}
	})
}

// Spread puts each pod on a node of its own, in the topology zone that the letter at its ordinal names.
func (b ZoneBuilder) Spread(zones string) ZoneBuilder {
	for ordinal, zone := range zones {
		b = b.Pod(ordinal, OnNode(fmt.Sprintf("%c-%s%d", zone, b.set.Name, ordinal)))
	}
	return b
}

// AllCaughtUp records that every pod has passed the check caughtUp, apart from those named, which have failed it.
func AllCaughtUp(lagging ...string) Part {
	return Edit(func(snap *group.Snapshot) {
		for z, pod := range snap.EachPod {
			snap.Ledger.Edit(z.Name, func(rec *ledger.Record) {
				rec.EditCaughtUp(func(answers map[int]ledger.Checked) {
					answers[pod.Ordinal] = ledger.CheckedOf(pod, !slices.Contains(lagging, pod.Name))
				})
			})
		}
	})
}

// RemovedVoters records that these ordinals have left the quorum unprepared.
func RemovedVoters(zone string, ordinals ...int) Part {
	return Recorded(zone, func(rec *ledger.Record) { rec.RemovedVoters = ordinals })
}
