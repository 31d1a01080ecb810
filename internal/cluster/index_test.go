package cluster_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
	ct "echelon.dev/echelon/test/clustertest"
	gt "echelon.dev/echelon/test/grouptest"
)

var (
	a, b    = gt.Zone("a", 3), gt.Zone("b", 3)
	orphans = b.Pods(gt.Orphaned)
	db      = ct.Key(gt.Group)
)

func newCluster(zones ...gt.ZoneBuilder) *ct.Cluster { return ct.New(func(group.Key) {}, zones...) }

func TestHowAListedZoneThatHasLeftAppearsInASnapshot(t *testing.T) {
	for name, tc := range map[string]struct {
		change         func(*ct.Cluster)
		absence        ledger.Absence
		replicas, pods int
	}{
		"a deleted zone has its size and no pod": {
			func(c *ct.Cluster) { c.Delete(b.Missing(0, 1, 2)) }, ledger.Deleted, 3, 0,
		},
		"a deleted zone has its orphans": {
			func(c *ct.Cluster) { c.Delete(orphans.Missing(1)) }, ledger.Deleted, 3, 2,
		},
		"a Job's pod with the zone's name is not its orphan": {
			func(c *ct.Cluster) { c.Delete(orphans.Pod(0, gt.OfAJob)) }, ledger.Deleted, 3, 2,
		},
		"a deleted zone has the size that the ledger missed": {func(c *ct.Cluster) {
			c.Apply(b.Resized(5))
			c.Delete(orphans)
		}, ledger.Deleted, 5, 3},
		"a zone whose deletion the watch missed has the ledger's size": {func(c *ct.Cluster) {
			c.Apply(b.Resized(1))
			c.ReplaceWorkloads("", []*workload.Workload{a.Build().Workload})
		}, ledger.Deleted, 3, 3},
		"a relabelled zone has its present size": {
			func(c *ct.Cluster) { c.Apply(b.InGroup("other").Resized(4)) }, ledger.Relabelled, 4, 3,
		},
		"a zone without the label is relabelled": {func(c *ct.Cluster) { c.Apply(b.Ungrouped()) }, ledger.Relabelled, 3, 3},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(a, b)
			tc.change(c)
			snap := c.Snapshot(db, a.Member(), b.Member())
			require.Equal(t, []string{"a"}, gt.Names(snap.Zones))
			require.Equal(t, []string{"b"}, gt.Names(snap.Absent))
			z := snap.Absent[0]
			require.Equal(t, tc.absence, z.Absence)
			require.Equal(t, tc.replicas, z.Replicas)
			require.Len(t, z.Pods, tc.pods)
			require.Equal(t, db, z.Key())
		})
	}
}

func TestWhereAnAbsentMemberGoesInASnapshot(t *testing.T) {
	outside := func(m *ledger.Member) { m.Outside = true }
	for name, tc := range map[string]struct {
		edit                       func(*ledger.Member)
		absent, forgotten, foreign int
	}{
		"a zone of the group is absent":          {func(*ledger.Member) {}, 1, 0, 0},
		"a forgotten zone does not count":        {func(m *ledger.Member) { m.Forgotten = true }, 0, 1, 0},
		"another group's zone stays outside":     {outside, 0, 0, 1},
		"another group's forgotten zone is gone": {func(m *ledger.Member) { m.Outside, m.Forgotten = true, true }, 0, 0, 0},
		"a zone that no budget selects is gone":  {func(m *ledger.Member) { m.Outside, m.Labels = true, nil }, 0, 0, 0},
		"a zone in another cluster is not local": {func(m *ledger.Member) { m.Cluster = "west" }, 0, 0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			c, member := newCluster(a), b.Member()
			c.AddBudget()
			tc.edit(&member)
			snap := c.Snapshot(db, member)
			require.Equal(t, []int{tc.absent, tc.forgotten, tc.foreign},
				[]int{len(snap.Absent), len(snap.ForgottenZones), len(snap.Outside)})
		})
	}
}

func TestARecreatedZoneHasItsPodsOnlyOnceItHasAdoptedThem(t *testing.T) {
	c := newCluster(a, b)
	c.Delete(orphans)
	c.Apply(orphans.Recreated())
	snap := c.Snapshot(db, a.Member(), b.Member())
	require.Empty(t, snap.Absent)
	require.Empty(t, snap.Zone("b").Pods)
	require.Len(t, snap.Zone("b").Unowned, 3)

	c.Apply(b.Recreated())
	require.True(t, c.Snapshot(db).Zone("b").AllReady())
}

func TestAZoneThatHasChangedItsGroupKnowsItsFormerGroup(t *testing.T) {
	c := newCluster(a, b)
	c.Apply(b.InGroup("other"))
	require.Equal(t, db, c.Snapshot(ct.Key("other")).Zone("b").Former)
	require.Zero(t, c.Snapshot(db).Zone("a").Former)
}

func TestADeletedZoneKeepsItsShareUntilItIsForgotten(t *testing.T) {
	sharing := func(z gt.ZoneBuilder) gt.ZoneBuilder { return z.Mirroring("fleet").Annotate(settings.KeyShare, "1") }
	present, gone := sharing(b).Build(), sharing(a).Member()
	sharers := func(snap *group.Snapshot) (names []string) {
		for _, w := range snap.Sharers[present.Mirror.Canonical()] {
			names = append(names, w.Name)
		}
		return names
	}
	c := newCluster(sharing(b))
	require.Equal(t, []string{"a", "b"}, sharers(c.Snapshot(db, gone)))
	require.Equal(t, []string{"a", "b"},
		sharers(c.Compose(db, []*workload.Workload{present.Workload}, present.Pods, gone)))
	gone.Forgotten = true
	require.Equal(t, []string{"b"}, sharers(c.Snapshot(db, gone)))
}

func TestWhichChangesWakeTheGroupThatAZoneHasLeft(t *testing.T) {
	moved := b.InGroup("other").Pod(0, gt.OnNode("n1"))
	pod := moved.Pod(0, gt.Replaced).Build().Pod(0)
	for name, tc := range map[string]struct{ leave, change func(*ct.Cluster) }{
		"an orphan is deleted": {
			func(c *ct.Cluster) { c.Delete(orphans) }, func(c *ct.Cluster) { c.RemovePod(pod) },
		},
		"a relabelled zone's pod changes": {func(c *ct.Cluster) { c.Apply(moved) }, func(c *ct.Cluster) { c.PutPod(pod) }},
		"a relabelled zone's node changes": {
			func(c *ct.Cluster) { c.Apply(moved) }, func(c *ct.Cluster) { c.WakeNodes([]string{"n1"}) },
		},
		"a relabelled zone gets a marker": {func(c *ct.Cluster) { c.Apply(moved) }, func(c *ct.Cluster) {
			require.NoError(t, c.WriteMarker(t.Context(), moved.Build().Workload, workload.Marker{Group: "other"}))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			var woken []group.Key
			c := ct.New(func(key group.Key) { woken = append(woken, key) }, a, b)
			tc.leave(c)
			woken = nil
			tc.change(c)
			require.Contains(t, woken, db)
		})
	}
}

func TestANodeWakesNoGroupThatHasNoPodOnIt(t *testing.T) {
	var woken []group.Key
	c := ct.New(func(key group.Key) { woken = append(woken, key) }, a.Pods(gt.OnNode("n1")),
		b.InGroup("other").Pods(gt.OnNode("n2")))
	woken = nil
	c.WakeNodes([]string{"n1"})
	require.Contains(t, woken, db)
	require.NotContains(t, woken, ct.Key("other"))
}
