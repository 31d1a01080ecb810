package e2e

import (
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"

	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	bed "echelon.dev/echelon/test/testbed"
)

func requireWithin(t bed.T, observer *bed.Observer, pods int) {
	t.Helper()
	damage := observer.Damage()
	require.Equal(t, 1, damage.Zones, "zones down at once: %v", damage.Order)
	require.LessOrEqual(t, damage.Pods, pods, "pods down in one zone: %v", damage.Order)
}

func advanced(z *bed.Zone) func() bool {
	return func() bool {
		s := z.Get().Status
		return s.CurrentRevision == s.UpdateRevision
	}
}

func TestAResetCurrentRevisionIsAdvancedAgainWithoutAnEvent(t *testing.T) {
	n := namespace(t)
	zones := bed.Zones{n.Zone("db", "a", 1)}.Settled()
	old := zones[0].Get().Status.CurrentRevision
	n.Start()
	zones.Deploy("app:v2")
	zones[0].AwaitEvent(reason.RolloutComplete)
	events := len(n.Events())
	require.NoError(t, zones[0].Patch(bed.Nested("status.currentRevision", old), "status"))
	bed.Await(t, "the revision is current", advanced(zones[0]))
	bed.Hold(t, time.Second, "no Event is added", func() bool { return len(n.Events()) == events })
}

func TestZonesRollInOrder(t *testing.T) {
	n := namespace(t)
	zones := n.Group("db", 3, bed.Annotation(settings.KeyMaxUnavailable, " 34% "), func(s *appsv1.StatefulSet) {
		s.Spec.Ordinals = &appsv1.StatefulSetOrdinals{Start: 9}
		s.Spec.Selector.MatchLabels = map[string]string{"app": "shared"}
		s.Spec.Template.Labels = s.Spec.Selector.MatchLabels
	})
	operator, observer := n.Start(), zones.Observe()
	zones.Deploy("app:v2")
	var order []string
	for _, z := range zones {
		order = append(order, z.Pod(9), z.Pod(10), z.Pod(11))
		z.AwaitEvent(reason.RolloutComplete)
		bed.Await(t, "the revision is current", advanced(z))
	}
	require.Equal(t, bed.Damage{Zones: 1, Pods: 1, Order: order}, observer.Damage())
	require.Positive(t, operator.Metric(`rollout_operator_group_reconciles_total{rollout_group="db"}`))
	require.Zero(t, operator.Metric(`rollout_operator_group_reconciles_failed_total{rollout_group="db"}`))
	requireSilence(t, operator)

	n.Kubectl("delete", "statefulsets", "--all")
	bed.Await(t, "the series go with the group", func() bool {
		return operator.Metric(`rollout_operator_group_reconciles_total{rollout_group="db"}`) < 0
	})
}

func TestABadImageCostsOneWaveAndHealsUnaided(t *testing.T) {
	t.Parallel()
	for _, scenario := range []struct{ bad, then string }{
		{bed.ImageCrashing, "app:v1"}, {bed.ImagePending, "app:v3"}, {bed.ImageUnready, "app:v3"},
	} {
		t.Run(scenario.bad+" then "+scenario.then, func(t *testing.T) {
			n := namespace(t)
			zones := n.Group("db", 2)
			n.Start()
			observer := zones.Observe()
			zones.Deploy(scenario.bad)
			bed.Await(t, "a pod takes the bad image", observer.Lost(1))
			bed.Hold(t, 2*time.Second, "no other does", observer.Lost(1))
			zones.Deploy(scenario.then)
			bed.Await(t, "every pod is well", zones.On(scenario.then))
			requireWithin(t, observer, 1)
		})
	}
}

func TestAPodThatCannotBeRecreatedStopsTheRollout(t *testing.T) {
	n := namespace(t)
	zones := n.Group("db", 2)
	n.Kubectl("create", "quota", "full", "--hard=pods=0")
	bed.Await(t, "the quota applies", func() bool {
		return n.Kubectl("get", "quota", "full", "-o=jsonpath={.status.used.pods}") == "6"
	})
	n.Start()
	observer := zones.Observe()
	zones.Deploy("app:v2")
	zones[0].AwaitEvent(reason.ZoneRecovering, zones[0].Pod(0)+" is missing")
	bed.Hold(t, 2*time.Second, "no other pod goes", observer.Lost(1))
	n.Kubectl("delete", "quota", "full")
	zones[0].Annotate("retry", "now") // cuts the StatefulSet controller's backoff short
	bed.Await(t, "the rollout goes on", zones.On("app:v2"))
	requireWithin(t, observer, 1)
}

func TestAPausedZoneThatIsDownHoldsTheOthers(t *testing.T) {
	n := namespace(t)
	zones := n.Group("db", 1)
	zones[0].Annotate(settings.KeyPaused, "true")
	n.SetReady(zones[0].Pod(0), false)
	n.Start()
	zones.Deploy("app:v2")
	zones[1].AwaitEvent(reason.OtherZoneDown, zones[0].Pod(0))
	require.True(t, zones[1:].On("app:v1")())
	n.SetReady(zones[0].Pod(0), true)
	bed.Await(t, "the others roll", zones[1:].On("app:v2"))
	require.True(t, zones[:1].On("app:v1")())
}

func TestATerminatingPodAndMinReadySecondsCountAsDown(t *testing.T) {
	n := namespace(t)
	const shutdown, minReady = 2 * time.Second, 3 * time.Second
	zones := n.Group("db", 1, func(s *appsv1.StatefulSet) {
		s.Spec.MinReadySeconds = int32(minReady.Seconds())
		s.Spec.Template.Annotations[bed.AnnotationShutdown] = shutdown.String()
	})
	n.Start()
	observer := zones.Observe()
	zones.Deploy("app:v2")
	bed.Await(t, "two zones have rolled", zones[:2].On("app:v2"))
	requireWithin(t, observer, 1)
	ready := n.Pod(zones[0].Pod(0)).Status.Conditions[0].LastTransitionTime
	require.GreaterOrEqual(t, n.Pod(zones[1].Pod(0)).CreationTimestamp.Sub(ready.Time), minReady+shutdown)
}

func TestRolloutSettingsThatCannotWorkAreNamed(t *testing.T) {
	n := namespace(t)
	kubernetes := n.Zone("rolling", "a", 1, func(s *appsv1.StatefulSet) {
		s.Spec.UpdateStrategy.Type = appsv1.RollingUpdateStatefulSetStrategyType
	})
	zones := n.Group("db", 2, bed.Annotation(settings.KeyMaxUnavailable, "all"))
	n.Start()
	observer := zones.Observe()
	zones.Deploy("app:v2")
	kubernetes.AwaitEvent(reason.NotOnDelete, "spec.updateStrategy.type")
	zones[0].AwaitEvent(reason.InvalidSetting, settings.KeyMaxUnavailable, `"all"`)
	bed.Await(t, "one pod at a time applies", zones.On("app:v2"))
	requireWithin(t, observer, 1)
}

func TestARolloutObeysTheCrossZoneEvictionDelay(t *testing.T) {
	n := namespace(t)
	const delay = 4 * time.Second
	zones := n.Group("db", 2, bed.Annotation(settings.KeyMaxUnavailable, "2"))
	require.NoError(t, n.Budget("db", bed.JSON{
		"podNamePartitionRegex":  `db-zone-.-(\d+)`,
		"crossZoneEvictionDelay": delay.String(),
	}))
	n.Start()
	zones.Deploy("app:v2")
	bed.Await(t, "two zones have rolled", zones[:2].On("app:v2"))
	for ordinal := range 2 {
		marked, err := time.Parse(time.RFC3339, n.Pod(zones[0].Pod(ordinal)).Annotations[settings.KeyReadyTime])
		require.NoError(t, err)
		require.GreaterOrEqual(t, n.Pod(zones[1].Pod(ordinal)).CreationTimestamp.Sub(marked), delay,
			"partition "+strconv.Itoa(ordinal))
	}
}

func TestAStaleCacheTakesNoSecondZoneDown(t *testing.T) {
	n := namespace(t)
	zones := n.Group("db", 1)
	operator := n.Start()
	// The first delete fails, so the operator comes back to it with nothing new in its cache.
	frozen := make(chan func(), 1)
	operator.Inject(func(r bed.Request) bed.Fault {
		if r.Method != http.MethodDelete {
			return bed.Deliver
		}
		operator.Inject(nil)
		frozen <- operator.FreezeWatches()
		n.SetReady(zones[2].Pod(0), false)
		return bed.Refuse
	})
	observer := zones.Observe()
	zones[:1].Deploy("app:v2")
	thaw := <-frozen
	defer thaw()
	zones[0].AwaitEvent(reason.OtherZoneDown, zones[2].Pod(0))
	thaw()
	n.SetReady(zones[2].Pod(0), true)
	bed.Await(t, "the rollout goes on", zones[:1].On("app:v2"))
	requireWithin(t, observer, 1)
}

func TestTwoActiveReplicasWithLostRepliesShareOneBudget(t *testing.T) {
	n := namespace(t)
	zones := n.Group("db", 4, bed.Annotation(settings.KeyMaxUnavailable, "2"))
	for _, operator := range []*bed.Operator{n.Start(), n.Start()} {
		operator.Inject(func(r bed.Request) bed.Fault {
			if r.Method == http.MethodDelete && strings.HasSuffix(r.Path, "-1") {
				return bed.LoseReply
			}
			return bed.Deliver
		})
	}
	observer := zones.Observe()
	zones.Deploy("app:v2")
	bed.Await(t, "the rollout completes", zones.On("app:v2"))
	requireWithin(t, observer, 2)
	require.Len(t, observer.Damage().Order, 12, "each pod restarts once")
}

func TestARefusedDownscaleDoesNotFreezeARollout(t *testing.T) {
	n := namespace(t)
	ref := n.Template("db", 2)
	zones := n.Group("db", 2, bed.Mirror(ref), bed.Prepare("0s"))
	n.App.Intercept(bed.Answer("", http.StatusInternalServerError, "not now"))
	n.StartGuarding()
	observer := zones.Observe()
	ref.Scale(1)
	zones[0].AwaitEvent(reason.PrepareFailed, "not now")
	zones.Deploy("app:v2")
	bed.Await(t, "the rollout completes", zones.On("app:v2"))
	requireWithin(t, observer, 1)
	n.App.Intercept(nil)
	bed.Await(t, "the downscale follows", zones.At(1))
}
