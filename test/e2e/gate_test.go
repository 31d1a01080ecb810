package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"

	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	bed "echelon.dev/echelon/test/testbed"
)

func canary(s *appsv1.StatefulSet) {
	s.Annotations[settings.KeyMaxUnavailable], s.Annotations[settings.KeyBatches] = "50", "1, 100%"
}

func promote(z *bed.Zone) {
	z.Annotate(settings.KeyPromote, settings.Promote{By: "on-call", At: time.Now()}.String())
}

func TestABadReleaseCostsOnePodAndARevertHeals(t *testing.T) {
	t.Parallel()
	for image, code := range map[string]reason.Code{
		bed.ImageCrashing: reason.PodFailing,
		bed.ImageErroring: reason.Unhealthy,
	} {
		t.Run(image, func(t *testing.T) {
			n := namespace(t)
			zones := n.Group("db", 3, canary, bed.Annotation(settings.KeyHealthQuery, "app_healthy"),
				func(s *appsv1.StatefulSet) {
					s.Spec.MinReadySeconds = 5
				})
			n.Start("-prometheus.url=" + n.StartPrometheus().URL)
			observer := zones.Observe()
			zones.Deploy(image)
			zones[0].AwaitEvent(code, zones[0].Pod(0))
			bed.Hold(t, 3*time.Second, "one pod is all that it costs", observer.Lost(1))
			zones.Deploy("app:v1")
			bed.Await(t, "the revert heals", zones.On("app:v1"))
			require.Subset(t, []string{zones[0].Pod(0)}, observer.Damage().Order)
		})
	}
}

func TestAQueryWithoutAnAnswerHoldsTheRollout(t *testing.T) {
	n := namespace(t)
	zones := bed.Zones{n.Zone("db", "a", 2)}.Settled()
	zone, prometheus := zones[0], n.StartPrometheus()
	n.Start("-prometheus.url=" + prometheus.URL)
	observer := zones.Observe()
	for _, scenario := range [][2]string{
		{"app_healthy{", "parse error"},
		{"app_helthy", "no sample"},
		{"app_healthy / 0 * 0", "NaN"},
	} {
		zone.Annotate(settings.KeyHealthQuery, scenario[0])
		zones.Deploy("app:v2")
		zone.AwaitEvent(reason.Unhealthy, scenario[1])
	}
	prometheus.Kill()
	zone.Annotate(settings.KeyHealthQuery, "min(app_healthy)")
	zone.AwaitEvent(reason.Unhealthy, "connection refused")
	require.Empty(t, observer.Damage().Order)

	promote(zone)
	zone.AwaitEvent(reason.Promoted, "on-call", string(reason.Unhealthy))
	bed.Await(t, "one wave passes", observer.Lost(1))
	bed.Hold(t, 2*time.Second, "and only one", observer.Lost(1))
	prometheus.Launch()
	zone.AwaitEvent(reason.RolloutComplete)
}

func TestARolloutFollowsOrderPartitionLastAndBatches(t *testing.T) {
	n := namespace(t)
	zones := bed.Zones{
		n.Zone("db", "a", 3, bed.Annotation(settings.KeyOrder, "2"), bed.Annotation(settings.KeyLast, "role in (leader)")),
		n.Zone("db", "b", 5, canary, bed.Annotation(settings.KeyOrder, "1"), bed.Annotation(settings.KeyPartition, "40%")),
	}.Settled()
	a, b := zones[0], zones[1]
	n.Kubectl("label", "pod", a.Pod(0), "role=leader")
	operator, observer := n.Start(), zones.Observe()
	bed.Zones{a}.Deploy("app:v2")
	a.AwaitEvent(reason.AwaitingOrder)
	bed.Zones{b}.Deploy("app:v2")
	a.AwaitEvent(reason.RolloutComplete)
	order := observer.Damage().Order
	require.Equal(t, b.Pod(2), order[0])
	require.ElementsMatch(t, []string{b.Pod(3), b.Pod(4)}, order[1:3])
	require.Equal(t, []string{a.Pod(1), a.Pod(2), a.Pod(0)}, order[3:])
	b.AwaitEvent(reason.PodsRestarted, "restarting 2 pods")
	requireSilence(t, operator)
	require.Equal(t, map[string]int{"app:v1": 2, "app:v2": 3}, b.Images())
	b.Annotate(settings.KeyPartition, "0")
	b.AwaitEvent(reason.RolloutComplete)
}

func TestASoakSurvivesARestart(t *testing.T) {
	n := namespace(t)
	const soak = 8 * time.Second
	zones := bed.Zones{
		n.Zone("db", "a", 1, bed.Annotation(settings.KeySoak, soak.String())),
		n.Zone("db", "b", 1, bed.Annotation(settings.KeySoak, "1d")),
		n.Zone("db", "c", 1),
	}.Settled()
	operator := n.Start()
	zones.Deploy("app:v2")
	began := zones[0].AwaitEvent(reason.Soaking)
	operator.Kill()
	operator.Launch()
	zones[1].AwaitEvent(reason.Soaking, "for 1d")
	ready := n.Pod(zones[0].Pod(0)).Status.Conditions[0].LastTransitionTime
	require.GreaterOrEqual(t, n.Pod(zones[1].Pod(0)).CreationTimestamp.Sub(ready.Time), soak)
	for _, event := range n.Events() {
		if event.Reason == began.Reason && event.InvolvedObject.Name == zones[0].Name {
			require.Equal(t, began.Message, event.Message, "the soak kept its end")
		}
	}
	require.True(t, zones[2:].On("app:v1")())
	promote(zones[0])
	bed.Await(t, "the last zone follows a promotion", zones.On("app:v2"))
}

func TestTheApplicationSaysWhenToStopAndWhenItHasCaughtUp(t *testing.T) {
	n := namespace(t)
	before, after := n.App.Hook("/safe"), n.App.Hook("/synced")
	zones := n.Group("db", 1,
		bed.Annotation(settings.KeyBeforeRestartURL, before.URL),
		bed.Annotation(settings.KeyAfterRestartURL, after.URL))
	require.NoError(t, n.Budget("db", bed.JSON{}))
	operator, observer := n.StartGuarding(), zones.Observe()
	zones[:2].Deploy("app:v2")
	for i, z := range zones[:2] {
		z.AwaitEvent(reason.BeforeRestart, z.Pod(0))
		bed.Hold(t, time.Second, "the pod stays until it agrees", observer.Lost(i))
		before.Finish(z.Pod(0))
		z.AwaitEvent(reason.AfterRestart, z.Pod(0))
		operator.Kill()
		operator.Launch()
		operator.AwaitReady()
		require.ErrorContains(t, n.Evict(zones[2].Pod(0)), "pod "+z.Pod(0)+" is catching up")
		require.Empty(t, before.Working(), "no other pod is asked meanwhile")
		after.Finish(z.Pod(0))
	}
	bed.Await(t, "an eviction is admitted", func() bool { return n.Evict(zones[2].Pod(0)) == nil })
	bed.Await(t, "its replacement has to catch up too", after.Busy(zones[2].Pod(0)))
}

func TestAClosedWindowHoldsOnlyPodsThatAreUp(t *testing.T) {
	n := namespace(t)
	tokyo, err := time.LoadLocation("Asia/Tokyo")
	require.NoError(t, err)
	window := func(from, to time.Duration) string {
		now := time.Now().In(tokyo)
		return fmt.Sprintf("%s-%s Asia/Tokyo", now.Add(from).Format("Mon 15:04"), now.Add(to).Format("15:04"))
	}
	zones := bed.Zones{n.Zone("db",
		"a", 2, bed.Annotation(settings.KeyWindow, window(2*time.Hour, 20*time.Hour)))}.Settled()
	n.Start()
	observer := zones.Observe()
	zones.Deploy("app:v2")
	zones[0].AwaitEvent(reason.OutsideWindow, "opens at")
	n.SetReady(zones[0].Pod(1), false)
	bed.Await(t, "the pod that is down is replaced", func() bool { return zones[0].Images()["app:v2"] == 1 })
	bed.Hold(t, 2*time.Second, "the other stays", observer.Lost(1))
	zones[0].Annotate(settings.KeyWindow, window(-time.Hour, 20*time.Hour))
	bed.Await(t, "it follows inside the window", zones.On("app:v2"))
}
