package cluster_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/mirror"
	"echelon.dev/echelon/internal/settings"
	gt "echelon.dev/echelon/test/grouptest"
)

func TestADeletedZoneOfAnotherGroupKeepsItsShare(t *testing.T) {
	sharing := func(z gt.ZoneBuilder) gt.ZoneBuilder { return z.Mirroring("fleet").Annotate(settings.KeyShare, "1") }
	foreign := sharing(b).InGroup("other")
	c, member := newCluster(sharing(a), foreign), foreign.Member()
	c.AddBudget()
	member.Outside = true
	c.Delete(foreign.Pods(gt.Orphaned))

	snap := c.Snapshot(db, sharing(a).Member(), member)
	target, _ := mirror.TargetOf(snap, snap.Zone("a"), group.Reading{Known: true, Replicas: 6})
	require.Equal(t, 3, target.Replicas)
}

func TestAGroupWithoutStatefulSetsKeepsItsBudget(t *testing.T) {
	c := newCluster(a, b)
	c.AddBudget()
	c.Delete(a.Pods(gt.Orphaned))
	c.Delete(b.Pods(gt.Orphaned))
	require.Len(t, c.Snapshot(db, a.Member(), b.Member()).Budgets, 1)
}

func TestAZoneThatWasDeletedBeforeStartupKeepsItsFormerGroup(t *testing.T) {
	c := newCluster(b)
	c.TrackAbsentZones(c.Snapshot(db, a.Member(), b.Member()).Absent)
	c.Apply(a.InGroup("other"))
	require.Equal(t, db, c.Snapshot(group.Key{Namespace: gt.Namespace, Name: "other"}).Zone("a").Former)
}
