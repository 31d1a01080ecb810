package cluster_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/cluster"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/mirror"
	"echelon.dev/echelon/internal/rolloutgroup"
	"echelon.dev/echelon/internal/workload"
	ct "echelon.dev/echelon/test/clustertest"
	gt "echelon.dev/echelon/test/grouptest"
)

const selectsDB = "selector: {matchLabels: {app: db}}"

func version(g *rolloutgroup.Group, generation int64) *rolloutgroup.Group {
	g.Generation, g.ResourceVersion = generation, strconv.FormatInt(generation, 10)
	return g
}

func TestARolloutGroupGivesItsWorkloadsAGroupAndDefaultsWhileItExists(t *testing.T) {
	changed := map[string]bool{}
	c := ct.New(func(key group.Key) { changed[key.Name] = true },
		gt.Zone("a", 3).Ungrouped().MaxUnavailable("3"), gt.Zone("x", 1).Ungrouped().Label("app", "cache"))
	clear(changed)
	g := gt.RolloutGroupOf("db", selectsDB, gt.Quorum,
		"defaults: {annotations: {rollout-max-unavailable: '2', echelon.dev/zone-soak: 1m}, "+
			"labels: {grafana.com/no-downscale: 'true'}}")
	c.PutRolloutGroup(g)
	c.Apply(gt.Zone("b", 3).Ungrouped())
	require.Equal(t, map[string]bool{"a": true, "db": true}, changed)

	snap := c.Snapshot(ct.Key("db"))
	require.Len(t, snap.Zones, 2)
	a, b := snap.Zones[0], snap.Zones[1]
	require.Equal(t, []int{3, 2}, []int{a.MaxUnavailable.Value, b.MaxUnavailable.Value}, "a workload's own setting wins")
	require.True(t, a.Soak == time.Minute && a.NoDownscale && a.Quorum && len(a.Problems) == 0)

	c.RemoveRolloutGroup(g)
	require.Empty(t, c.Snapshot(ct.Key("db")).Zones)
	require.Equal(t, gt.Zone("b", 3).Ungrouped().Build().Settings, c.Workload(gt.Namespace, "b").Settings)
}

func TestAWorkloadThatTwoGroupsSelectHoldsBothStill(t *testing.T) {
	for name, zone := range map[string]gt.ZoneBuilder{"by selector": gt.Zone("a", 3).Ungrouped(),
		"by label": gt.Zone("a", 3)} {
		c := ct.New(func(group.Key) {}, zone.Released().Mirroring("fleet"))
		later := gt.RolloutGroupOf("another", selectsDB)
		later.Created = gt.Now
		c.ReplaceRolloutGroups("", []*rolloutgroup.Group{later, gt.RolloutGroupOf("db", selectsDB)})

		snap := c.Snapshot(ct.Key("db"))
		target, _ := mirror.TargetOf(snap, snap.Zone("a"), group.Reading{Known: true, Replicas: 5})
		require.False(t, target.Known, name)
		for _, key := range []string{"db", "another"} {
			refusal := budget.DenyIfFrozen(c.Snapshot(ct.Key(key)), "a")
			require.Equal(t, "InvalidRolloutGroup statefulset/a", gt.Brief(refusal), name)
		}
		c.RemoveRolloutGroup(later)
		require.Nil(t, budget.DenyIfFrozen(c.Snapshot(ct.Key("db")), "a"), name)
	}
}

func TestABrokenSelectorDoesNotSetTheWorkloadsFree(t *testing.T) {
	c := ct.New(func(group.Key) {}, gt.Zone("a", 3).Ungrouped())
	c.PutRolloutGroup(gt.RolloutGroupOf("db", selectsDB))
	c.PutRolloutGroup(version(gt.RolloutGroupOf("db", "selector: {}"), 3))
	c.PutRolloutGroup(version(gt.RolloutGroupOf("db", selectsDB), 2)) // An older version changes nothing.

	snap := c.Snapshot(ct.Key("db"))
	require.Len(t, snap.Zones, 1)
	require.Error(t, snap.Rules().Err)
}

func TestAPodsZoneFollowsTheLabelOfItsNode(t *testing.T) {
	changes := 0
	c := ct.New(func(group.Key) { changes++ }, gt.Zone("a", 1).Pod(0, gt.OnNode("n1")))
	c.PutRolloutGroup(gt.RolloutGroupOf("db", gt.Topology))
	node := cluster.Node{Name: "n1", Labels: workload.LabelsOf(map[string]string{gt.TopologyKey: "x"})}
	zone := func() string {
		snap := c.Snapshot(ct.Key("db"))
		return snap.TopologyZone(snap.Zone("a"), 0)
	}
	changes = 0
	c.PutNode(node)
	c.PutNode(node)
	require.Equal(t, "x", zone())
	require.Equal(t, 1, changes, "only a change of labels queues the group")
	c.RemoveNode(node)
	require.Empty(t, zone())
}
