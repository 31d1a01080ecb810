package budget_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/ledgersync"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/rollout"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
	gt "echelon.dev/echelon/test/grouptest"
)

func TestRestartsEvictionsAndDownscalesAgreeOnWhoIsDown(t *testing.T) {
	onNode := b.Pod(1, gt.OnNode("n1"))
	for name, tc := range map[string]struct {
		other gt.Part
		want  string
	}{
		"a pod within minReadySeconds is down": {b.MinReady(60).Pod(1, gt.ReadyFor(59*time.Second)), "OtherZoneDown pod/b-1"},
		"a pod past minReadySeconds is up":     {b.MinReady(60).Pod(1, gt.ReadyFor(time.Minute)), ""},
		"a pod that is catching up is down": {
			gt.Given{b.Pod(1, gt.Replaced), gt.CatchingUp("b-1")}, "OtherZoneDown pod/b-1",
		},
		"a pod on a silent node is down": {gt.Given{onNode, gt.DeadNode("n1", reason.NodeSilent)}, "NodeSilent pod/b-1"},
		"a pod that is out of reach is down": {
			gt.Given{onNode, gt.DeadNode("n1", reason.PodUnreachable)}, "PodUnreachable pod/b-1",
		},
		"a pod on another node than the dead one is up": {gt.Given{onNode, gt.DeadNode("n2", reason.NodeSilent)}, ""},
		"a deleted zone is down":                        {b.Vanished(0), "ZoneAbsent pod/b-0"},
		"orphans that are Ready are up":                 {b.Pods(gt.Orphaned).Deleted(0), ""},
		"a relabelled zone's missing pod is down":       {b.Missing(2).Relabelled(0), "ZoneAbsent pod/b-2"},
	} {
		t.Run(name, func(t *testing.T) {
			snap := gt.Given{a.Preparing(), tc.other, gt.ZoneBudget(1)}.Snapshot()
			z := snap.Zone("a")
			_, downscale := budget.MayScaleDown(snap, z, budget.Downscale{To: 2}, gt.Now)
			_, restart := rollout.Request(new(*snap), z.Pods[:1], gt.Now)
			require.Equal(t, tc.want, gt.Brief(evict(snap, "a-0").Refusal), "eviction")
			require.Equal(t, tc.want, gt.Brief(restart), "restart")
			require.Equal(t, tc.want, gt.Brief(downscale), "downscale")
			require.Equal(t, tc.want, gt.Brief(budget.MayDecommission(snap, z, gt.Now)), "decommission")
		})
	}
}

func TestEvictionsOnADeadNode(t *testing.T) {
	one, silent, onN1 := gt.ZoneBudget(1), gt.DeadNode("n1", reason.NodeSilent), gt.OnNode("n1")
	const refused = "429 denied: NodeSilent pod/"
	evictions{
		"the dead node's only pod may go":      {gt.Given{a.Pod(0, onN1), b, one, silent}, allowed},
		"a dead node spends its zone's budget": {gt.Given{a.Pod(1, onN1), b, one, silent}, refused + "a-1"},
		"a pod that is also not Ready counts once": {
			gt.Given{a.Pod(1, onN1, gt.NotReady), b, gt.ZoneBudget(2), silent}, allowed,
		},
		"the node is named ahead of a crash": {
			gt.Given{a, b.Pod(0, gt.Crashing).Pod(2, onN1, gt.NotReady), one, silent}, refused + "b-2",
		},
		"a dead node in another group counts": {gt.Given{a, foreign.Pod(1, onN1), one, silent}, refused + "x-1"},
		"a copy on a dead node is down": {
			gt.Given{a, b.Pod(0, onN1), c, gt.PartitionBudget(1), silent}, refused + "b-0",
		},
	}.run(t)

	refusal := evict(gt.Given{a, b.Pod(1, onN1), one, silent}.Snapshot(), "a-0").Refusal
	require.ErrorContains(t, refusal, "pod b-1 is on node n1")
	require.Equal(t, gt.Ago(time.Minute), refusal.Since)
}

func TestEvictionsOfADataPartitionsLastCopy(t *testing.T) {
	one, two := gt.PartitionBudget(1), gt.PartitionBudget(2)
	const last = "429 denied: LastCopy pod/a-0"
	evictions{
		"no other zone is sized to have a copy": {gt.Given{a, b.From(1), gt.Zone("c", 0), one}, last},
		"the budget has room and no copy is up": {gt.Given{a, b.Pod(0, gt.NotReady), two}, last},
		"the only other copy is claimed":        {gt.Given{a, b, two, gt.Claimed(ledger.Eviction, "b-0", 0)}, last},
		"the only other copy is being removed":  {gt.Given{a, b.Resized(0), two}, last},
		"the only other copy is on a dead node": {
			gt.Given{a, b.Pod(0, gt.OnNode("n")), two, gt.DeadNode("n", reason.NodeSilent)}, last,
		},
		"the only other copy's zone is deleted": {gt.Given{a, b.Vanished(0), two}, last},
		"a last copy that is catching up may not go": {
			gt.Given{a.Pod(0, gt.Replaced), b.From(1), one, gt.CatchingUp("a-0")}, last,
		},
		"an orphan is a copy":                       {gt.Given{a, orphans.Deleted(0), one}, allowed},
		"another group's pod is a copy":             {gt.Given{a, b.From(1), foreign, one}, allowed},
		"a last copy that is not Ready may go":      {gt.Given{a.Pod(0, gt.NotReady), b.From(1), one}, allowed},
		"a last copy that is scaled away may go":    {gt.Given{a.Resized(0), b.From(1), one}, allowed},
		"a budget in zone mode ignores last copies": {gt.Given{a, b.From(1), gt.ZoneBudget(1)}, allowed},
	}.run(t)
}

func TestADecommissionMayTakeALastCopy(t *testing.T) {
	snap := gt.Given{a, gt.Zone("b", 2), gt.PartitionBudget(1)}.Snapshot()
	require.Equal(t, "LastCopy pod/a-2", gt.Brief(evict(snap, "a-2").Refusal))
	require.Nil(t, budget.MayDecommission(snap, snap.Zone("a"), gt.Now))
}

func TestNoDrainTakesTheLastCopyOfADataPartition(t *testing.T) {
	for r := range gt.Seeds(t, 200) {
		snap := gt.Given{gt.Zone("a", r.IntN(4)).Troubled(r, 6), gt.Zone("b", r.IntN(4)).Troubled(r, 6),
			gt.Zone("c", r.IntN(4)).Troubled(r, 6), gt.PartitionBudget(1 + r.IntN(4))}.Snapshot()
		serving := map[int]int{}
		var pods []*workload.Pod
		for _, pod := range snap.EachPod {
			if pod.Up() {
				serving[pod.Ordinal]++
				pods = append(pods, pod)
			}
		}
		for _, i := range r.Perm(len(pods)) {
			if pod := pods[i]; evict(snap, pod.Name).Refusal == nil {
				claim(snap, pod.Name)
				serving[pod.Ordinal]--
				require.Positive(t, serving[pod.Ordinal], pod.Name)
			}
		}
	}
}

func TestABudgetDoesNotHoldAPodThatNoStatefulSetMade(t *testing.T) {
	snap := gt.Given{a, b.Missing(0), gt.ZoneBudget(0)}.Snapshot()
	require.Equal(t, budget.NotInZone, budget.Evict(snap, nil, c.Pod(0, gt.OfAJob).Build().Pod(0), gt.Now))
	require.NotNil(t, budget.Evict(snap, nil, orphans.Build().Pod(0), gt.Now).Refusal, "an orphan holds data")
}

func TestADecommissionIsNotInterruptedByTheRemovalOfItsURL(t *testing.T) {
	for name, tc := range map[string]struct {
		shrink budget.Downscale
		want   string
	}{
		"a decrease that removes the pod waits": {budget.Downscale{To: 2}, "CancellationRunning pod/a-2"},
		"a move that removes the pod waits":     {shifted(3, -1), "CancellationRunning pod/a-2"},
		"a move that keeps the pod passes":      {shifted(2, 1), ""},
	} {
		t.Run(name, func(t *testing.T) {
			snap := gt.Given{a, b, gt.Decommissioning("a-2")}.Snapshot()
			_, refusal := budget.MayScaleDown(snap, snap.Zone("a"), tc.shrink, gt.Now)
			require.Equal(t, tc.want, gt.Brief(refusal))
		})
	}
}

func TestAMoveOfTheFirstOrdinalIsADownscale(t *testing.T) {
	zone := a.Preparing().Paced("1h")
	snap := gt.Given{zone, b, gt.ZoneBudget(1)}.Snapshot()
	budget.RecordIntent(snap, "move", snap.Zone("a"), shifted(3, 1), []int{0}, gt.Now)
	require.Equal(t, "OtherZoneDown pod/a-0", gt.Brief(evict(snap, "b-0").Refusal))
	require.Equal(t, snap.Zone("a").Pods[:1], snap.TakingDown)

	snap.Zones[0] = zone.From(1).Resized(3).Build()
	ledgersync.Prune(snap, gt.Now)
	require.Equal(t, gt.Now, snap.Ledger.Zones["a"].LastDownscale, "the pause begins although the count is the same")
}

func TestWhichOfALeaderZonesUnstartedOrdinalsNeedPreparation(t *testing.T) {
	leader := gt.Given{a.Resized(6).Pod(3, gt.Pending), gt.Grown("a", 3)}
	follower, grown := b.Following("a").Resized(6), gt.Grown("b", 3)
	mirroring := b.Annotate(settings.KeyMirrorName, "a").Annotate(settings.KeyMirrorKind, "StatefulSet").
		Annotate(settings.KeyMirrorAPIVersion, "apps/v1")
	for name, tc := range map[string]struct {
		others gt.Given
		want   []int
	}{
		"no ordinal without a follower zone":           {gt.Given{gt.Zone("b", 6)}, nil},
		"no ordinal that the follower has not started": {gt.Given{follower.Pod(3, gt.Pending), grown}, nil},
		"no ordinal that the follower has yet to add":  {gt.Given{b.Following("a")}, nil},
		"ordinals that the follower runs":              {gt.Given{follower.Pod(3).Pod(4, gt.Crashing), grown}, []int{3, 4}},
		"ordinals that the follower has no record of":  {gt.Given{follower}, []int{3, 4, 5}},
		"ordinals that the follower is removing":       {gt.Given{b.Following("a").Pod(3, gt.Terminating)}, []int{3}},
		"ordinals that a follower's follower runs": {
			gt.Given{follower, grown, gt.Zone("c", 4).Following("b")}, []int{3},
		},
		"ordinals that a mirror of the leader zone runs": {gt.Given{mirroring.Resized(4).Pod(3)}, []int{3}},
		"ordinals that a deleted follower had":           {gt.Given{gt.Zone("b", 5).Following("a").Vanished(0)}, []int{3, 4}},
		"ordinals at the same offset from the follower's start": {
			gt.Given{gt.Zone("b", 4).From(10).Following("a")}, []int{3},
		},
	} {
		t.Run(name, func(t *testing.T) {
			snap := gt.Given{leader, tc.others}.Snapshot()
			leaving, refusal := budget.Leaving(snap, snap.Zone("a"), budget.Downscale{To: 3})
			require.Nil(t, refusal)
			require.Equal(t, tc.want, leaving)
		})
	}
}

func TestACycleOfLeaderZonesHasEachFollowerOnce(t *testing.T) {
	snap := gt.Given{a.Following("c"), b.Following("a"), c.Following("b")}.Snapshot()
	require.Equal(t, []string{"b", "c"}, gt.Names(snap.Followers(snap.Zone("a"))))
}

func shifted(replicas, shift int) budget.Downscale {
	return budget.Downscale{To: replicas, Move: workload.Move{Shift: shift}}
}
