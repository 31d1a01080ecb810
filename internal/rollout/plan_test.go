package rollout_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
	gt "echelon.dev/echelon/test/grouptest"
)

var done = a.Pods(gt.Updated)

func TestWhichZoneRolls(t *testing.T) {
	rollingUpdate := func(s *appsv1.StatefulSet) {
		s.Spec.UpdateStrategy.Type = appsv1.RollingUpdateStatefulSetStrategyType
	}
	const paused = "a: RolloutPaused " + settings.KeyPaused
	scenarios{
		"a group without outdated pods is left alone": {
			gt.Given{gt.Zone("a", 3), gt.Zone("b", 3).Missing(0)}, nil},
		"a set without a group never rolls": {
			gt.Given{a.Ungrouped()}, nil},
		"the first zone by name rolls first": {
			gt.Given{released("z9", 1), released("z10", 1)}, []string{"restart z10-0"}},
		"the next zone rolls once the first is fully available": {
			gt.Given{done, b, c}, []string{"restart b-0", "complete a"}},
		"a zone waits while another zone's pod starts": {
			gt.Given{done.Pod(2, gt.Starting), b}, []string{"b: OtherZoneDown pod/a-2"}},
		"a zone waits while another zone's pod is missing": {
			gt.Given{done.Missing(2), b}, []string{"b: OtherZoneDown pod/a-2"}},
		"a zone waits for another zone's minReadySeconds": {
			gt.Given{done.Revisions(gt.New, gt.New).MinReady(60).Pod(2, gt.ReadyFor(59*time.Second)), b},
			[]string{"b: OtherZoneDown pod/a-2"}},
		"a zone waits while another zone's removed pod terminates": {
			gt.Given{a, gt.Zone("b", 3).Resized(2).Pod(2, gt.Terminating)}, []string{"a: OtherZoneDown pod/b-2"}},
		"a zone waits while an eviction in another zone is in flight": {
			gt.Given{a, gt.Zone("b", 3), gt.Claimed(ledger.Eviction, "b-1", 0)}, []string{"a: OtherZoneDown pod/b-1"}},
		"a zone waits while a downscale of another zone is in flight": {
			gt.Given{a, gt.Zone("b", 3), gt.Intended("b", 3, 2, 0)}, []string{"a: OtherZoneDown pod/b-2"}},
		"a zone that is down goes first": {
			gt.Given{a, b.MaxUnavailable("2").Missing(2)}, []string{"restart b-0"}},
		"no zone rolls while two are down": {
			gt.Given{a.Pod(0, gt.NotReadyFor(0)), b.Pod(1, gt.NotReadyFor(0))}, []string{"a: OtherZoneDown pod/b-1"}},
		"a paused zone is skipped": {
			gt.Given{a.Paused(), b}, []string{"restart b-0", paused}},
		"a zone with a mistyped rollout-paused is skipped": {
			gt.Given{a.Annotate(settings.KeyPaused, "True"), b}, []string{"restart b-0"}},
		"a paused zone that is down blocks the others": {
			gt.Given{a.Paused().Pod(0, gt.Crashing), b}, []string{paused, "b: PodFailing pod/a-0"}},
		"a paused zone is not completed": {
			gt.Given{done.Paused()}, nil},
		"a zone that is being deleted is skipped": {
			gt.Given{a.Deleting().Pods(gt.Orphaned), b}, []string{"restart b-0"}},
		"a zone that is being deleted with its pods is down": {
			gt.Given{a.Deleting(), b}, []string{"b: OtherZoneDown pod/a-0"}},
		"an empty zone is complete": {
			gt.Given{released("a", 0), b}, []string{"restart b-0", "complete a"}},
		"a rollback restarts the newer pods": {
			gt.Given{gt.Zone("a", 3).Pod(1, gt.Updated)}, []string{"restart a-1"}},

		"one StatefulSet that is not OnDelete stops all zones": {
			gt.Given{a, b.Edit(rollingUpdate)}, []string{"b: NotOnDelete spec.updateStrategy"}},
		"a status that lags stops all zones": {
			gt.Given{done.Unobserved(), b}, []string{"b: StatusStale statefulset/a"}},
		"a status without a revision stops all zones": {
			gt.Given{a, b.Revisions("", "")}, []string{"a: StatusStale statefulset/b"}},
		"a corrupt ledger stops all zones": {
			gt.Given{a.Pod(0, gt.Crashing), gt.Corrupt}, []string{"a: LedgerUnusable ledger"}},
		"budgets that cannot be read stop all zones": {
			gt.Given{a, gt.BudgetsForbidden}, []string{"a: BudgetsUnreadable zoneawarepoddisruptionbudgets"}},
	}.run(t)
}

func TestTheSizeOfAWave(t *testing.T) {
	wide, other := a.MaxUnavailable("100%"), gt.Zone("b", 3)
	scenarios{
		"a wave is one pod by default": {
			gt.Given{a}, []string{"restart a-0"}},
		"a wave is one pod with an invalid max-unavailable": {
			gt.Given{a.MaxUnavailable("all")}, []string{"restart a-0"}},
		"pods restart in the order of their ordinals": {
			gt.Given{a.From(9).MaxUnavailable("2")}, []string{"restart a-9 a-10"}},
		"a percentage is rounded down": {
			gt.Given{released("a", 5).MaxUnavailable("50%")}, []string{"restart a-0 a-1"}},
		"a pod that starts takes a slot": {
			gt.Given{a.MaxUnavailable("2").Pod(0, gt.Updated, gt.Starting)}, []string{"restart a-1"}},
		"a terminating pod takes a slot": {
			gt.Given{a.Pod(0, gt.Terminating)}, []string{"a: ZoneRecovering pod/a-0"}},
		"a missing pod takes a slot": {
			gt.Given{a.Missing(2)}, []string{"a: ZoneRecovering pod/a-2"}},
		"a pod that is being evicted takes a slot": {
			gt.Given{a, gt.Claimed(ledger.Eviction, "a-0", 0)}, []string{"a: ZoneRecovering pod/a-0"}},
		"a pod that is being decommissioned takes a slot": {
			gt.Given{a, gt.Decommissioning("a-2")}, []string{"a: ZoneRecovering pod/a-2"}},
		"a bad image stops the rollout": {
			gt.Given{a.Pod(0, gt.Updated, gt.Crashing), b}, []string{"a: PodFailing pod/a-0"}},
		"the budget may be the lower limit": {
			gt.Given{wide, other, gt.ZoneBudget(2)}, []string{"restart a-0 a-1"}},
		"max-unavailable may be the lower limit": {
			gt.Given{a, other, gt.ZoneBudget(2)}, []string{"restart a-0"}},
		"an exhausted budget is reported": {
			gt.Given{wide.Missing(2), other, gt.ZoneBudget(1)}, []string{"a: BudgetExhausted pod/a-2"}},
		"a zone budget of 0 means max-unavailable": {
			gt.Given{a.MaxUnavailable("2"), other, gt.ZoneBudget(0)}, []string{"restart a-0 a-1"}},
		"a data partition budget of 0 means 1": {
			gt.Given{wide, other, gt.PartitionBudget(0)}, []string{"restart a-0 a-1 a-2"}},
		"a pod within the cross-zone eviction delay is skipped": {
			gt.Given{wide, other.Pod(1, gt.ReadyFor(time.Minute)), delayedBudget}, []string{"restart a-0 a-2"}},
		"a budget reaches other groups": {
			gt.Given{a, other.Ungrouped().Missing(0), gt.ZoneBudget(1)}, []string{"a: OtherZoneDown pod/b-0"}},
		"a budget of only one StatefulSet blocks the rollout": {
			gt.Given{a, gt.ZoneBudget(1)}, []string{"a: InvalidBudget ZoneAwarePodDisruptionBudget zpdb1"}},
	}.run(t)
}

func TestOutdatedPodsThatAreDown(t *testing.T) {
	fixed := a.Revisions(gt.Old, "v3")
	notReady := b.Pod(0, gt.NotReadyFor(0))
	scenarios{
		"a pod that is down goes first and needs no slot": {
			gt.Given{a.Pod(2, gt.NotReady), b, gt.ZoneBudget(1)}, []string{"restart a-2"}},
		"a fix replaces the crashing canary": {
			gt.Given{fixed.Pod(0, gt.Updated, gt.Crashing), b}, []string{"restart a-0"}},
		"a revert replaces the Pending canary": {
			gt.Given{gt.Zone("a", 3).Pod(0, gt.Updated, gt.Pending)}, []string{"restart a-0"}},
		"at most max-unavailable pods are replaced at once": {
			gt.Given{a.MaxUnavailable("2").Pods(gt.NotReady), b}, []string{"restart a-0 a-1"}},
		"a pod that is being replaced counts towards the limit": {
			gt.Given{a.Pods(gt.NotReady).Pod(0, gt.Terminating), b}, []string{"a: ZoneRecovering pod/a-0"}},
		"a replacement that is starting counts towards the limit": {
			gt.Given{a.Pod(0, gt.Updated, gt.Starting).Pod(1, gt.Pending), b}, []string{"a: ZoneRecovering pod/a-0"}},
		"a replacement that may need a quorum does not count towards the limit": {
			gt.Given{a.Pod(0, gt.Updated, gt.NotReady).Pod(1, gt.Pending), b}, []string{"restart a-1"}},
		"missing pods above a Pending pod do not count towards the limit": {
			gt.Given{a.Pod(0, gt.Pending).Missing(1, 2), b}, []string{"restart a-0"}},

		"without another zone, every pod that has long been down is replaced": {
			gt.Given{a.Pods(gt.NotReady).Pod(0, gt.Updated)}, []string{"restart a-1 a-2"}},

		"with two zones down, a crashing pod is replaced": {
			gt.Given{a.Pod(1, gt.Crashing), notReady}, []string{"restart a-1"}},
		"with two zones down, a Pending pod is replaced": {
			gt.Given{a.Pod(1, gt.Pending), notReady}, []string{"restart a-1"}},
		"with two zones down, a pod on an abandoned revision is replaced": {
			gt.Given{fixed.Pod(1, gt.Updated, gt.NotReady), notReady}, []string{"restart a-1"}},
		"with two zones down, crashing pods are replaced in both": {
			gt.Given{a.Pod(1, gt.Crashing), b.Pod(2, gt.Crashing)}, []string{"restart a-1 b-2"}},
	}.run(t)
}

func TestARestartThatWasClaimedAndNotSeen(t *testing.T) {
	scenarios{
		"a claimed restart is finished before any other": {
			gt.Given{a, b, gt.Claimed(ledger.Restart, "b-2", time.Hour)}, []string{"restart b-2"}},
		"a claimed restart waits while another zone is down": {
			gt.Given{a.Missing(0), b, gt.Claimed(ledger.Restart, "b-2", 0)}, []string{"a: OtherZoneDown pod/b-2"}},
		"a claimed restart counts though the pod needs no update": {
			gt.Given{a, gt.Zone("b", 3), gt.Claimed(ledger.Restart, "b-2", 0)}, []string{"a: OtherZoneDown pod/b-2"}},
		"a claimed restart in a later zone is waited for": {
			gt.Given{a.Annotate(settings.KeyOrder, "-1"), b, gt.Claimed(ledger.Restart, "b-2", 0)},
			[]string{"b: ZoneRecovering pod/b-2"}},
	}.run(t)

	o := newOperator(t, gt.Given{a, b.Paused(), gt.Claimed(ledger.Restart, "b-2", 0)})
	o.in.Now = gt.In(44 * time.Second)
	require.Contains(t, o.reconcile(), "a: OtherZoneDown pod/b-2")
	require.Len(t, o.in.Snapshot.Ledger.Claims, 1)
	o.in.Now = gt.In(45 * time.Second)
	o.reconcile()
	require.Empty(t, o.in.Snapshot.Ledger.Claims, "the claim is withdrawn once it has expired")
	require.Contains(t, o.reconcile(), "restart a-0")
}

func TestTheRolloutWakesWhenTimeAloneLetsItGoOn(t *testing.T) {
	o := newOperator(t, gt.Given{a.MinReady(60).Pod(0, gt.Updated, gt.ReadyFor(20*time.Second))})
	o.expect(0, "a: ZoneRecovering pod/a-0")
	require.Equal(t, gt.In(40*time.Second), o.wake)

	o.in.RetryAt = gt.In(41 * time.Second)
	o.expect(40 * time.Second)
	require.Equal(t, o.in.RetryAt, o.wake)
	o.expect(time.Second, "restart a-1")
}

func TestNoWaveTakesASecondZoneDownAndNoWaitLacksAReason(t *testing.T) {
	for r := range gt.Seeds(t, 600) {
		given := gt.Given{gt.Pick[gt.Part](r, gt.Given{}, gt.ZoneBudget(1), gt.ZoneBudget(2), gt.PartitionBudget(1))}
		claimed := map[string]bool{}
		for _, name := range []string{"a", "b", "c"} {
			size := 1 + r.IntN(5)
			z := released(name, size).MaxUnavailable(gt.Pick(r, "1", "2", "100%"))
			for ordinal := range gt.Pick(r, 0, size, r.IntN(size)) {
				z = z.Pod(ordinal, gt.Updated)
			}
			for range r.IntN(3) {
				z = gt.Pick(r, z.Paused(), z.Annotate(settings.KeyBatches, "1,50%"), z.Annotate(settings.KeyPartition, "1"),
					z.Annotate(settings.KeyOrder, "1"),
					z.Annotate(settings.KeySoak, "1h"),
					z.Annotate(settings.KeyLast, "role=leader").Pod(0, gt.Labelled("role", "leader")))
			}
			given = append(given, z.Troubled(r, 14))
			if pod := name + "-0"; r.IntN(6) == 0 {
				given = append(given, gt.Claimed(gt.Pick(r, ledger.Restart, ledger.Eviction), pod, 0))
				claimed[pod] = true
			}
		}
		o := newOperator(t, given)
		actions, wave := fmt.Sprint(o.reconcile()), o.wave()
		down := func(z *group.Zone) int {
			return z.Missing() + len(slices.DeleteFunc(slices.Clone(z.Pods), func(pod *workload.Pod) bool {
				return pod.Up() && !slices.Contains(wave, pod) && (!claimed[pod.Name] || pod.UID != gt.UID(pod.Name))
			}))
		}
		for _, restart := range o.plan.Wave {
			z, pod := restart.Zone, restart.Pod
			require.True(t, pod.Revision == gt.Old && !pod.Terminating && !z.Paused &&
				(pod.Ordinal >= z.RolloutPartition.Value || pod.Failing()), actions)
			for _, other := range o.in.Snapshot.Zones {
				if pod.Up() && other.Name == z.Name {
					require.LessOrEqual(t, down(z), z.MaxUnavailable.Of(z.Replicas), actions)
				} else if pod.Up() {
					require.Zero(t, down(other), actions)
				}
			}
		}
		if slices.ContainsFunc(o.in.Snapshot.Zones, (*group.Zone).NeedsRollout) {
			require.True(t, len(wave) > 0 || len(o.plan.Reasons) > 0, actions)
		}
	}
}
