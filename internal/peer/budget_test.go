package peer_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/guard"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/ledgersync"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	gt "echelon.dev/echelon/test/grouptest"
)

func TestAClaimInOneClusterHoldsTheOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		east, west, north := newWorld(t, zone(2))
		require.Empty(t, west.evict(t, "a-0"))
		require.Equal(t, "west:a-0", east.Ledger(t, db).Claims[0].Pod, "it is stored as the first cluster sees it")
		require.Equal(t, "a-0", west.look(t).Ledger.Claims[0].Pod)
		require.Equal(t, reason.OtherZoneDown, east.evict(t, "a-0"))
		require.Equal(t, reason.OtherZoneDown, north.evict(t, "a-0"))

		t.Log("a cluster that cannot see the pod does not take it for gone")
		east.cut["west"] = true
		east.world.settle(t)
		require.Equal(t, reason.OtherZoneDown, north.evict(t, "a-0"))

		west.apply(zone(2).Pod(0, gt.Replaced))
		require.Empty(t, north.evict(t, "a-0"))
	})
}

func TestAClusterThatCannotBeReliedOnCountsAsDown(t *testing.T) {
	for name, tt := range map[string]struct {
		change func(east, west, north *site)
		want   reason.Code
	}{
		"all is well":                    {func(_, _, _ *site) {}, ""},
		"a peer is out of reach":         {func(_, west, _ *site) { west.cut["north"] = true }, reason.ClusterUnreachable},
		"so is the ledger":               {func(_, west, _ *site) { west.cut["east"] = true }, reason.ClusterUnreachable},
		"a peer cannot reach the ledger": {func(_, _, north *site) { north.cut["east"] = true }, reason.ClusterSilent},
		"a peer has no operator":         {func(_, _, north *site) { north.stopped = true }, reason.ClusterSilent},
		"a peer's node is dead":          {func(east, _, _ *site) { east.dead = []string{"node"} }, reason.NodeSilent},
		"a peer's pod is down": {
			func(east, _, _ *site) { east.apply(zone(2).Pod(1, gt.NotReady)) }, reason.OtherZoneDown,
		},
		"a peer has another list": {
			func(_, _, north *site) { north.apply(zone(2).Annotate(settings.KeyClusters, "east,north,west")) },
			reason.ClustersDisagree,
		},
		"a peer has no list":            {func(_, _, north *site) { north.apply(gt.Zone("a", 2)) }, reason.ClustersDisagree},
		"a peer's only zone is deleted": {func(_, _, north *site) { north.Delete(zone(2)) }, reason.ClustersDisagree},
		"a zone here has no list":       {func(_, west, _ *site) { west.apply(gt.Zone("b", 2)) }, reason.ClustersDisagree},
		"the list has a mistake": {
			func(_, west, _ *site) { west.apply(zone(2).Annotate(settings.KeyClusters, "east,West")) },
			reason.ClustersDisagree,
		},
		"the list lacks this cluster": {
			func(_, west, _ *site) { west.apply(zone(2).Annotate(settings.KeyClusters, "east,north")) },
			reason.ClustersDisagree,
		},
		"the list is removed here": {
			func(_, west, _ *site) {
				west.apply(gt.Zone("a", 2))
				west.restart()
			}, reason.ClustersDisagree,
		},
		"a peer has left the list": {
			func(east, west, _ *site) {
				east.apply(zone(2).Annotate(settings.KeyClusters, "east,west"))
				west.apply(zone(2).Annotate(settings.KeyClusters, "east,west"))
			}, reason.ClustersDisagree,
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				east, west, north := newWorld(t, zone(2))
				tt.change(east, west, north)
				west.world.settle(t)
				got := west.evict(t, "a-0")
				if got != "" { // It lasts, whatever the first refusal was.
					gt.Advance(2 * ledger.ClaimLifetime)
					got = west.evict(t, "a-0")
				}
				require.Equal(t, tt.want, got)
			})
		})
	}
}

func TestAnOldAnswerDoesNotCount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		east, west, _ := newWorld(t, zone(2))
		require.Empty(t, west.evict(t, "a-0"))
		west.apply(zone(2).Pod(0, gt.Replaced))
		east.stopped = true
		gt.Advance(group.VouchLifetime)
		require.Equal(t, reason.AwaitingCluster, west.evict(t, "a-1"))
		writes := east.Writes()
		gt.Advance(group.VouchLifetime)
		require.Equal(t, reason.ClusterSilent, west.evict(t, "a-1"))
		require.Equal(t, writes, east.Writes(), "a question that is open is not repeated")

		east.stopped = false
		west.Pause(t.Context(), 0)
		east.dead = []string{"node"}
		require.Equal(t, reason.NodeSilent, west.evict(t, "a-1"), "the late answer is as old as its question")
	})
}

func TestTheLedgerOfALostClusterMoves(t *testing.T) {
	for name, remembers := range map[string]bool{"by operators that knew it": true, "by new operators": false} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				paced := zone(2).Paced("1h")
				moved := paced.Annotate(settings.KeyClusters, "west,north,east")
				east, west, north := newWorld(t, paced)
				east.isolate(true)
				for _, s := range []*site{west, north} {
					s.apply(moved)
					if !remembers {
						s.restart()
					}
				}
				began := time.Now()
				west.world.settle(t)
				require.Equal(t, map[bool][]string{true: {"east:a"}, false: {"east:*"}}[remembers],
					gt.Names(north.look(t).Absent))
				require.Equal(t, reason.ClusterUnreachable, north.evict(t, "a-0"))

				_, err := north.guard.Transact(t.Context(), guard.Transaction{Key: db,
					Decide: func(snap *group.Snapshot, _ time.Time) error {
						require.True(t, ledgersync.ForgetCluster(snap, "east"))
						return nil
					}})
				require.NoError(t, err)
				for north.evict(t, "a-0") != "" {
					require.Less(t, time.Since(began), time.Minute)
				}
				require.GreaterOrEqual(t, time.Since(began), ledger.ClaimLifetime)
				require.Equal(t, reason.ClusterUnreachable, east.evict(t, "a-0"), "the former ledger admits nothing")
				snap := west.look(t)
				_, refusal := budget.MayScaleDown(snap, snap.Zones[0], budget.NextRemoval(snap.Zones[0]), time.Now())
				require.Equal(t, reason.PauseBetweenZones, refusal.Code, "the pause starts anew")

				t.Log("once the cluster writes to the new ledger it counts again, even where it is out of reach")
				north.apply(moved.Pod(0, gt.Replaced))
				east.isolate(false)
				require.Equal(t, reason.ClustersDisagree, east.evict(t, "a-0"))
				east.apply(moved)
				north.cut["east"] = true
				west.world.settle(t)
				require.Equal(t, reason.LedgerMoved, east.evict(t, "a-0"))
				gt.Advance(time.Minute)
				require.Equal(t, reason.ClusterUnreachable, north.evict(t, "a-1"))
				require.Empty(t, east.evict(t, "a-0"))
			})
		})
	}
}

func TestALedgerThatIsTakenUpAgainIsPutOnHold(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		east, west, north := newWorld(t, zone(2))
		for _, list := range []string{"west,north,east", all, "west,north,east"} {
			for _, s := range east.world {
				s.apply(zone(2).Annotate(settings.KeyClusters, list))
			}
			require.NotEmpty(t, north.evict(t, "a-0"))
			east.world.settle(t)
			gt.Advance(ledger.ClaimLifetime - 10*time.Second)
			require.Equal(t, reason.LedgerMoved, west.evict(t, "a-0"))
			gt.Advance(15 * time.Second)
			require.Empty(t, west.evict(t, "a-0"))
		}
	})
}

// No order of partitions, edits of the list, restarts and evictions lets two clusters have a pod down or claimed.
func TestTwoClustersAreNeverAdmittedAtOnce(t *testing.T) {
	admissions := 0
	for r := range gt.Seeds(t, 60) {
		synctest.Test(t, func(t *testing.T) {
			east, west, north := newWorld(t, zone(1))
			lists := []string{all, "west,north,east", "north,east,west"}
			var lastBy *site
			var lastAt time.Time
			for range 60 {
				s, other := gt.Pick(r, east, west, north), gt.Pick(r, east, west, north)
				switch r.IntN(12) {
				case 0:
					s.cut[other.name] = true
				case 1, 2:
					for _, s := range east.world {
						clear(s.cut)
					}
				case 3:
					list := gt.Pick(r, lists...)
					for _, s := range gt.Pick(r, []*site{east, west, north}, []*site{east, west, north}, []*site{s, other}) {
						s.apply(zone(1).Annotate(settings.KeyClusters, list))
					}
				case 4:
					s.restart()
				case 5, 6:
					east.world.settle(t)
					gt.Advance(time.Duration(r.IntN(60)) * time.Second)
				default:
					// The eviction itself may take effect at any time within the API server's limit on a write.
					if s.evict(t, "a-0") == "" {
						require.True(t, lastBy == s || time.Since(lastAt) > 40*time.Second, "%s is admitted too soon", s.name)
						lastBy, lastAt = s, time.Now()
						admissions++
					}
				}
			}
		})
	}
	require.Greater(t, admissions, 100)
}

func TestThePauseHoldsBeforeAnotherClusterHasRecordedItsDownscale(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		paced := func(replicas int) gt.ZoneBuilder { return zone(replicas).Label(settings.KeyZonePause, "10m") }
		east, west, _ := newWorld(t, paced(2))
		downscale := budget.Downscale{To: 1, ObeysZonePause: true}
		refusal := func() *reason.Reason {
			snap := west.look(t)
			_, why := budget.MayScaleDown(snap, snap.Zones[0], downscale, time.Now())
			return why
		}
		require.Nil(t, refusal())
		_, err := east.guard.Amend(t.Context(), db, func(snap *group.Snapshot, now time.Time) error {
			budget.RecordIntent(snap, "id", snap.Zones[0], downscale, []int{1}, now)
			return nil
		})
		require.NoError(t, err)
		east.apply(paced(1).Edit(func(set *appsv1.StatefulSet) { set.Generation++ }))
		require.NotNil(t, refusal(), "the write is stored, and the operator there has yet to see that")

		gt.Advance(10 * time.Minute)
		require.NotNil(t, refusal(), "the write may have been stored as late as its claim allowed")
		gt.Advance(ledger.ClaimLifetime)
		require.Nil(t, refusal())
	})
}

func TestPodsHaveToCatchUpAfterAMoveThoughTheMarkerDoesNotSaySo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hooked := zone(2).Annotate(settings.KeyAfterRestartURL, gt.HookURL)
		east, west, north := newWorld(t, hooked)
		require.Empty(t, west.evict(t, "a-0"))

		t.Log("the list changes, and the operator restarts, before it has written the marker")
		moved := hooked.Annotate(settings.KeyClusters, "west,north,east")
		east.apply(moved)
		north.apply(moved)
		west.apply(moved.Pod(0, gt.Replaced))
		west.restart()
		west.world.settle(t)
		gt.Advance(time.Minute)
		require.Equal(t, reason.OtherZoneDown, north.evict(t, "a-0"))
		require.Contains(t, north.look(t).Ledger.CatchUps, ledger.CatchUp{Pod: "west:a-0"})
	})
}

func TestADecommissionOutlastsAMoveThoughTheMarkerDoesNotSaySo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shrinking := zone(2).Annotate(settings.KeyDecommissionURL, gt.HookURL)
		east, west, north := newWorld(t, shrinking)
		_, err := west.guard.Amend(t.Context(), db, func(snap *group.Snapshot, now time.Time) error {
			snap.Ledger.AddDecommission(ledger.Decommission{Pod: "a-1", URL: gt.HookURL, Since: now})
			return nil
		})
		require.NoError(t, err)

		for _, s := range []*site{east, west, north} {
			s.apply(shrinking.Annotate(settings.KeyClusters, "west,north,east"))
		}
		west.world.settle(t)
		gt.Advance(time.Minute)
		require.Equal(t, reason.OtherZoneDown, north.evict(t, "a-0"))
		require.Equal(t, "west:a-1", north.look(t).Ledger.Decommission.Pod)
	})
}

func TestABudgetStillGuardsTheLastZoneAfterTheOtherClustersAreForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		east, _, _ := newWorld(t, zone(2))
		east.isolate(true)
		require.Equal(t, reason.ClusterUnreachable, east.evict(t, "a-0"))

		_, err := east.guard.Transact(t.Context(), guard.Transaction{Key: db,
			Decide: func(snap *group.Snapshot, _ time.Time) error {
				require.True(t, ledgersync.ForgetCluster(snap, "west") && ledgersync.ForgetCluster(snap, "north"))
				return nil
			}})
		require.NoError(t, err)
		require.Empty(t, east.evict(t, "a-0"))
		require.Equal(t, reason.BudgetExhausted, east.evict(t, "a-1"))
	})
}
