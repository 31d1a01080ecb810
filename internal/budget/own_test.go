package budget_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/reason"
	gt "echelon.dev/echelon/test/grouptest"
)

var (
	quorum, topology = gt.RolloutGroup(gt.Quorum), gt.RolloutGroup(gt.Topology)
	both             = gt.RolloutGroup(gt.Quorum, gt.Topology)
	five             = gt.Zone("a", 5)
)

func TestEvictionsUnderAQuorum(t *testing.T) {
	const atRisk = "429 denied: QuorumAtRisk pod/"
	caughtUp := gt.RolloutGroup(gt.Quorum, gt.Checks(gt.CaughtUp))
	evictions{
		"one workload is enough":                {gt.Given{a, quorum}, allowed},
		"the majority stays up":                 {gt.Given{a.Pod(1, gt.NotReady), quorum}, atRisk + "a-1"},
		"a missing pod is a voter that is down": {gt.Given{a.Missing(2), quorum}, atRisk + "a-2"},
		"a claimed pod is a voter that is down": {gt.Given{a, quorum, gt.Claimed(ledger.Restart, "a-1", 0)},
			atRisk + "a-1"},
		"one pod goes at a time in a large group": {gt.Given{five.Missing(4), quorum}, atRisk + "a-4"},
		"voters are counted over all workloads": {gt.Given{gt.Zone("a", 1), gt.Zone("b", 2).Missing(1), quorum},
			atRisk + "b-1"},
		"a group of one loses its pod":      {gt.Given{gt.Zone("a", 1), quorum}, allowed},
		"a group of two loses one pod":      {gt.Given{gt.Zone("a", 2), quorum}, allowed},
		"a group of two does not lose both": {gt.Given{gt.Zone("a", 2).Missing(1), quorum}, atRisk + "a-1"},
		"a pod that is already down goes":   {gt.Given{a.Pods(gt.NotReady), quorum}, allowed},
		"a removed voter counts": {gt.Given{a, quorum, gt.RemovedVoters("a", 3)},
			"429 denied: VoterRemoved pod/a-3"},
		"a removed voter only counts towards the majority": {gt.Given{gt.Zone("a", 4), quorum, gt.RemovedVoters("a", 4)},
			allowed},
		"a pod that was never asked has not caught up":   {gt.Given{a, caughtUp}, atRisk + "a-1"},
		"a pod that has not caught up blocks the others": {gt.Given{a, caughtUp, gt.AllCaughtUp("a-2")}, atRisk + "a-2"},
		"a pod that has not caught up goes itself":       {gt.Given{a, caughtUp, gt.AllCaughtUp("a-0")}, allowed},
		"a pod that has not caught up is treated as serving": {
			gt.Given{a.Missing(1), caughtUp, gt.AllCaughtUp("a-0")}, atRisk + "a-1"},
		"an orphan that has not caught up blocks the others": {
			gt.Given{a, b.Pods(gt.Orphaned).Deleted(time.Minute), caughtUp, gt.AllCaughtUp("b-1")},
			"429 denied: ZoneAbsent pod/b-1"},
		"an orphan keeps its last answer": {
			gt.Given{a, b.Pods(gt.Orphaned).Deleted(time.Minute), caughtUp, gt.AllCaughtUp()}, allowed},
		"a ZoneAwarePodDisruptionBudget applies too": {
			gt.Given{a, b, quorum, gt.ZoneBudget(0)}, "403 max-unavailable-0: BudgetZero ZoneAwarePodDisruptionBudget zpdb1"},
	}.run(t)
}

func TestAPodHasToCatchUpHoweverItWentDown(t *testing.T) {
	restarted := func(pod *corev1.Pod) { pod.Status.ContainerStatuses[0].RestartCount++ }
	for name, state := range map[string]gt.PodState{
		"replaced": gt.Replaced, "Ready again": gt.ReadyFor(time.Minute), "restarted": restarted,
	} {
		rules := gt.RolloutGroup(gt.Quorum, gt.Checks(gt.CaughtUp))
		snap := gt.Given{a.Pod(1, state), rules}.Snapshot()
		snap.Ledger = gt.Given{a, rules, gt.AllCaughtUp()}.Snapshot().Ledger
		require.Equal(t, "QuorumAtRisk pod/a-1", gt.Brief(evict(snap, "a-0").Refusal), name)
	}
}

func TestEvictionsUnderATopologyKey(t *testing.T) {
	const otherZone = "429 denied: OtherZoneDown pod/"
	six := gt.Zone("a", 6).Spread("xyzxyz")
	wasIn := func(zone string) gt.Part {
		return gt.Recorded("a", func(rec *ledger.Record) { rec.Placement = map[int]string{3: zone} })
	}
	evictions{
		"a zone goes together":                   {gt.Given{six.Pod(3, gt.NotReady), topology}, allowed},
		"a second zone waits":                    {gt.Given{six.Pod(1, gt.NotReady), topology}, otherZone + "a-1"},
		"a zone spans workloads":                 {gt.Given{six, b.Spread("xyz").Pod(0, gt.NotReady), topology}, allowed},
		"a missing pod counts in its last zone":  {gt.Given{six.Missing(3), topology, wasIn("x")}, allowed},
		"a missing pod blocks the other zones":   {gt.Given{six.Missing(3), topology, wasIn("y")}, otherZone + "a-3"},
		"a pod that never had a zone blocks all": {gt.Given{six.Missing(3), topology}, otherZone + "a-3"},
		"a pod's node wins over its last zone": {gt.Given{six.Pod(3, gt.NotReady, gt.OnNode("y-2")), topology,
			wasIn("x")}, otherZone + "a-3"},
		"a node without the label blocks all": {gt.Given{six.Pod(3, gt.NotReady, gt.OnNode("bare")), topology,
			wasIn("x")}, otherZone + "a-3"},
		"two unknown zones are not the same zone": {gt.Given{a.Pod(1, gt.NotReady), topology}, otherZone + "a-1"},
		"a pod in an unknown zone goes alone":     {gt.Given{a, topology}, allowed},
		"the pod's own label stands in for an unreadable node": {
			gt.Given{six.Pod(3, gt.NotReady, gt.OnNode("bare"), gt.Labelled(gt.TopologyKey, "x")), topology}, allowed},
		"rollout-max-unavailable limits a zone": {
			gt.Given{six.MaxUnavailable("1").Pod(3, gt.NotReady), topology}, "429 denied: ZoneRecovering pod/a-3"},
		"a zone goes as far as the majority allows": {gt.Given{five.Spread("xxxyz").Pod(1, gt.NotReady), both}, allowed},
		"a zone goes no further than the majority allows": {
			gt.Given{five.Spread("xxxyz").Pod(1, gt.NotReady).Pod(2, gt.NotReady), both}, "429 denied: QuorumAtRisk pod/a-1"},
		"a group of two goes one at a time within a zone": {
			gt.Given{gt.Zone("a", 2).Spread("xx").Pod(1, gt.NotReady), both}, "429 denied: QuorumAtRisk pod/a-1"},
	}.run(t)
}

func TestEvictionsWhileARolloutGroupCannotBeApplied(t *testing.T) {
	const undecided = "429 err: sts-pod-status-not-determined: "
	invalid := gt.RolloutGroup(gt.Checks("caughtUp: {http: {port: 80}, expect: {body: '('}}"))
	unreadable := func(err error) gt.Part { return gt.Edit(func(snap *group.Snapshot) { snap.RolloutGroupsErr = err }) }
	hadOne := gt.Ledger(func(l *ledger.Ledger) {
		l.PutMember(ledger.Member{ZoneID: ledger.ZoneIDOf("a"), HasRolloutGroup: true})
	})
	rolling := func(partition int32) gt.ZoneBuilder {
		return a.Released().Pod(2, gt.Updated).Edit(func(s *appsv1.StatefulSet) {
			s.Spec.UpdateStrategy = appsv1.StatefulSetUpdateStrategy{
				RollingUpdate: &appsv1.RollingUpdateStatefulSetStrategy{Partition: &partition},
			}
		})
	}
	evictions{
		"a group with defaults alone has no say": {gt.Given{a.Missing(1), gt.RolloutGroup()}, "200 pod-not-in-scope"},
		"an invalid group holds":                 {gt.Given{a, invalid}, undecided + "InvalidRolloutGroup RolloutGroup db"},
		"a crashing pod leaves an invalid group": {gt.Given{a.Pod(0, gt.Crashing), invalid}, allowed},
		"an unreadable kind holds": {gt.Given{a, unreadable(gt.ErrBroken)},
			undecided + "BudgetsUnreadable rolloutgroups"},
		"a forbidden kind holds no other group": {gt.Given{a, unreadable(reason.ErrForbidden)}, "200 pod-not-in-scope"},
		"a forbidden kind holds a group that had one": {
			gt.Given{a, unreadable(reason.ErrForbidden), hadOne}, undecided + "BudgetsUnreadable rolloutgroups"},
		"Kubernetes is rolling the pods": {gt.Given{rolling(1), quorum},
			"429 denied: NotOnDelete spec.updateStrategy"},
		"Kubernetes has stopped at its partition": {gt.Given{rolling(2), quorum}, allowed},
	}.run(t)
}

func TestNoSeriesOfEvictionsBreaksTheMajorityOrTakesTwoZonesDown(t *testing.T) {
	for r := range gt.Seeds(t, 500) {
		spec := gt.Pick(r, []string{gt.Quorum}, []string{gt.Topology}, []string{gt.Quorum, gt.Topology})
		given, zoneOf := gt.Given{}, map[string]string{}
		for _, name := range []string{"a", "b"}[:1+r.IntN(2)] {
			z, zones := gt.Zone(name, 1+r.IntN(5)), ""
			for ordinal := range z.Build().Replicas {
				zoneOf[fmt.Sprint(name, "-", ordinal)] = gt.Pick(r, "x", "y", "z")
				zones += zoneOf[fmt.Sprint(name, "-", ordinal)]
			}
			given = append(given, z.Spread(zones).Troubled(r, 10))
		}
		snap, down := append(given, gt.RolloutGroup(spec...)).Snapshot(), map[string]string{}
		names := slices.Sorted(maps.Keys(zoneOf))
		r.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
		for _, name := range names {
			if _, pod := snap.Find(name); pod == nil || !pod.Up() {
				down[name] = zoneOf[name]
			}
		}
		for _, name := range names {
			if down[name] != "" || evict(snap, name).Refusal != nil {
				require.NotEmpty(t, down, "a healthy group lets a pod go")
				continue
			}
			claim(snap, name)
			down[name] = zoneOf[name]
			if slices.Contains(spec, gt.Quorum) && len(down) > 1 {
				require.Greater(t, 2*(len(names)-len(down)), len(names))
			}
			if slices.Contains(spec, gt.Topology) {
				require.Len(t, slices.Compact(slices.Sorted(maps.Values(down))), 1)
			} else {
				require.Len(t, down, 1)
			}
		}
	}
}

func TestAVoterThatIsAboutToJoinCountsAsDown(t *testing.T) {
	snap := gt.Given{a, quorum}.Snapshot()
	require.Nil(t, budget.ClaimGrowth(snap, snap.Zone("a"), 4, gt.Now))
	require.Equal(t, "QuorumAtRisk pod/a-3", gt.Brief(evict(snap, "a-0").Refusal))
	require.Nil(t, budget.MayGrow(snap, snap.Zone("a"), 4, gt.Now), "the write itself may be tried again")

	z, pod := snap.Find("a-0")
	require.Nil(t, budget.Evict(snap, z, pod, gt.In(ledger.ClaimLifetime)).Refusal, "a lost write holds nothing")
}

func TestAGroupsOwnBudgetGivesAdvice(t *testing.T) {
	for want, given := range map[string]gt.Given{
		"":                                   {a.Spread("xyz"), both},
		"NoMajorityPossible RolloutGroup db": {gt.Zone("a", 2), quorum},
		"VoterRemoved pod/a-3":               {a, quorum, gt.RemovedVoters("a", 3)},
		"ZoneUnknown node/bare":              {a.Pod(1, gt.OnNode("bare")), topology},
	} {
		var got []string
		for _, why := range budget.Advisories(given.Snapshot(), gt.Now) {
			require.True(t, why.Advisory)
			got = append(got, gt.Brief(why))
		}
		require.Equal(t, want, strings.Join(got, ", "))
	}
}

func TestAClaimToStepDownLetsNoDeleteThrough(t *testing.T) {
	for action, guarded := range map[group.Action]bool{group.StepDown: true, group.Delete: false} {
		snap := gt.Given{a, gt.RolloutGroup(gt.Quorum)}.Snapshot()
		snap.RolloutGroup.GuardsDeletes = true
		z, pod := snap.Find("a-0")
		budget.Claim(snap, []group.Disruption{{Zone: z, Pod: pod, Action: action, Cause: ledger.Restart}}, gt.Now)
		require.Equal(t, guarded, budget.GuardsDelete(snap, pod, gt.Now))
	}
}
