package peer_test

import (
	"cmp"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/mirror"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/rollout"
	"echelon.dev/echelon/internal/settings"
	gt "echelon.dev/echelon/test/grouptest"
)

func (s *site) planRollout(t *testing.T) (wave []string, codes []reason.Code) {
	t.Helper()
	plan := rollout.Next(rollout.Input{Snapshot: s.look(t), Now: time.Now(), WaitingSince: time.Now().Add(-time.Minute)})
	for _, d := range plan.Wave {
		wave = append(wave, d.Pod.Name)
	}
	for _, why := range plan.Reasons {
		codes = append(codes, why.Code)
	}
	return wave, codes
}

func TestEachClusterRollsOnlyItsOwnZonesInItsTurn(t *testing.T) {
	released, done := zone(2).Released(), zone(2).Revisions(gt.New, gt.New).Pods(gt.Updated)
	soaking := released.Annotate(settings.KeySoak, "1h").Pods(gt.Updated)
	for name, tt := range map[string]struct {
		east, west gt.ZoneBuilder
		cut        string
		wave       []string
		code       reason.Code
	}{
		"the first cluster has yet to roll": {east: released, west: released, code: reason.OtherClusterRolling},
		"the order of the list comes first": {
			east: released, west: released.Annotate(settings.KeyOrder, "-1"), code: reason.OtherClusterRolling,
		},
		"it is done": {east: done, west: released, wave: []string{"a-0"}},
		"it is paused": {
			east: released.Paused(), west: released, wave: []string{"a-0"}, code: reason.RolloutPaused,
		},
		"it soaks":                   {east: soaking, west: released, code: reason.Soaking},
		"its pod is down":            {east: done.Pod(0, gt.NotReady), west: released, code: reason.OtherZoneDown},
		"its pod cannot run":         {east: released.Pod(0, gt.Crashing), west: released, code: reason.OtherClusterRolling},
		"a peer is out of reach":     {east: done, west: released, cut: "north", code: reason.ClusterUnreachable},
		"a pod here cannot run then": {east: done, west: released.Pod(1, gt.Crashing), cut: "north", wave: []string{"a-1"}},
		"and the ledger is out of reach": {
			east: done, west: released.Pod(1, gt.Crashing), cut: "east", wave: []string{"a-1"},
			code: reason.ClusterUnreachable,
		},
		"and its replacement would have to catch up": {
			east: done, west: released.Pod(1, gt.Crashing).Annotate(settings.KeyAfterRestartURL, gt.HookURL), cut: "east",
			code: reason.ClusterUnreachable,
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				east, west, _ := newWorld(t, zone(2))
				east.apply(tt.east)
				west.apply(tt.west)
				west.cut[tt.cut] = true
				wave, codes := west.planRollout(t)
				require.Equal(t, tt.wave, wave)
				require.Equal(t, tt.code, cmp.Or(codes...))
			})
		})
	}
}

func (s *site) target(t *testing.T, count int) (replicas int, known bool) {
	t.Helper()
	snap := s.look(t)
	target, _ := mirror.TargetOf(snap, snap.Zones[0], group.Reading{Known: true, Replicas: count})
	return target.Replicas, target.Known
}

func (s *site) status(t *testing.T, count int) (replicas int, writes bool) {
	t.Helper()
	snap := s.look(t)
	z := snap.Zones[0]
	return mirror.StatusAcross(snap, z, s.Mirroring(gt.Namespace, z.Mirror), group.Reading{Known: true, Replicas: count})
}

func TestSharesAddUpHoweverTheReferenceIsNamed(t *testing.T) {
	for r := range gt.Seeds(t, 20) {
		synctest.Test(t, func(t *testing.T) {
			east, west, north := newWorld(t, zone(2))
			sites, home := []*site{east, west, north}, gt.Pick(r, east, west, north)
			for _, s := range sites {
				z := zone(2).Mirroring("db").Annotate(settings.KeyShare, gt.Pick(r, "1", "1", "2.5"))
				if s != home || r.IntN(2) == 0 {
					z = z.Annotate(settings.KeyMirrorCluster, home.name)
				}
				s.apply(z)
			}
			east.world.settle(t)
			for _, s := range sites {
				replicas, writes := s.status(t, 6)
				require.Equal(t, s == east, writes)
				require.Equal(t, map[bool]int{true: 6}[writes], replicas)
			}

			gt.Pick(r, sites...).isolate(r.IntN(2) == 0)
			for count := range 12 {
				sum := 0
				for _, s := range sites {
					part, known := s.target(t, count)
					require.True(t, known)
					sum += part
				}
				require.Equal(t, count, sum)
			}
		})
	}
}

func TestSharesThatWereNeverRecordedChangeNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		east, west, _ := newWorld(t, zone(2).Mirroring("db").Annotate(settings.KeyShare, "1").
			Annotate(settings.KeyMirrorCluster, "west"))
		west.cut["east"] = true
		west.restart()
		_, known := west.target(t, 9)
		require.False(t, known)

		east.cut["north"] = true
		_, writes := east.status(t, 9)
		require.False(t, writes, "the replicas of a cluster that is out of reach are unknown")
	})
}

func TestReferencesOfOneNameInEachClusterAreNotShared(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, west, _ := newWorld(t, zone(2).Mirroring("db").Annotate(settings.KeyShare, "1"))
		replicas, _ := west.target(t, 9)
		require.Equal(t, 9, replicas)
		replicas, writes := west.status(t, 9)
		require.True(t, writes)
		require.Equal(t, 2, replicas)
	})
}

func TestALeaderZoneMayBeInAnotherCluster(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		east, west, _ := newWorld(t, zone(2))
		east.apply(zone(5))
		west.apply(zone(2).Following("east:a"))
		replicas, _ := west.target(t, 0)
		require.Equal(t, 5, replicas)
		west.cut["east"] = true
		_, known := west.target(t, 0)
		require.False(t, known)
	})
}

func TestAQuorumDoesNotStartTogetherWhileItsMajorityIsOutOfSight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		east, _, _ := newWorld(t, zone(1))
		east.isolate(true)
		require.False(t, budget.StartsTogether(east.look(t)))
	})
}

func TestAPartitionBudgetCountsTheCopiesInOtherClusters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		east, west, north := newWorld(t, zone(2))
		north.apply(zone(2).Pod(0, gt.NotReady))
		evict := func(allowance, ordinal int) bool {
			snap := west.look(t)
			snap.Budgets = gt.Given{gt.PartitionBudget(allowance)}.Snapshot().Budgets
			return budget.Evict(snap, snap.Zones[0], snap.Zones[0].Pod(ordinal), time.Now()).Refusal == nil
		}
		require.Equal(t, []bool{false, true, true}, []bool{evict(1, 0), evict(1, 1), evict(2, 0)})

		t.Log("a zone that is out of sight may have a copy of any partition")
		west.apply(zone(3))
		east.apply(zone(3))
		west.cut["north"] = true
		require.Equal(t, []bool{false, true}, []bool{evict(1, 2), evict(2, 2)})
	})
}
