package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
	bed "echelon.dev/echelon/test/testbed"
)

func TestOneHPASharedOverZonesConverges(t *testing.T) {
	n := namespace(t)
	ref := n.Template("ingester", 4)
	require.NoError(t, ref.Patch(bed.Nested("spec.labelSelector", "rollout-group=db")))
	share := func(zone, weight string, replicas int32) *bed.Zone {
		return n.Zone("db", zone, replicas, bed.Mirror(ref), bed.Delay("8s"), bed.Annotation(settings.KeyShare, weight))
	}
	zones := bed.Zones{share("a", "2", 2), share("b", "1", 1), share("c", " 1.0 ", 1)}
	cache := bed.Zones{n.Zone("cache", "a", 1, bed.Mirror(ref), bed.Annotation(settings.KeyRatio, "0.3"))}
	n.Start()
	n.SetLoad(900)
	n.Kubectl("apply", "-f", bed.Path("testdata", "examples", "hpa.yaml"))
	counts := func(spec, status int) func() bool {
		return func() bool {
			s, st := ref.Counts()
			return s == spec && st == status
		}
	}
	bed.Await(t, "nine replicas are shared out", zones.At(5, 2, 2))
	bed.Await(t, "the cache grows in proportion", cache.At(3))
	bed.Await(t, "the status is in the reference's unit", counts(9, 9))
	zones.Settled()
	bed.Hold(t, 3*time.Second, "the loop is at rest", counts(9, 9))

	n.SetLoad(600)
	bed.Await(t, "the last pods are draining", n.App.Has(bed.PathDelay, zones[0].Pod(3), zones[0].Pod(4), zones[2].Pod(1)))
	bed.Hold(t, 4*time.Second, "the HPA holds still while the delay runs", counts(6, 9))
	bed.Await(t, "six are shared out", zones.At(3, 2, 1))
	bed.Await(t, "the status follows", counts(6, 6))
	bed.Hold(t, 3*time.Second, "the loop is at rest again", counts(6, 6))
	require.True(t, cache.At(2)())
}

func TestBoundsAndStepsKeepADropFromEmptyingTheZones(t *testing.T) {
	n := namespace(t)
	ref := n.Template("db", 6)
	limits := []bed.Option{bed.Annotation(settings.KeyMinReplicas, "3"), bed.Annotation(settings.KeyMaxReplicas, "7"),
		bed.Annotation(settings.KeyDownStep, "2"), bed.Annotation(settings.KeyUpStep, "100%")}
	zones := bed.Zones{
		n.Zone("db", "a", 6, append(limits, bed.Mirror(ref))...),
		n.Zone("db", "b", 6, bed.Annotation(settings.KeyLeader, "db-zone-a"), bed.Annotation(settings.KeyMinReplicas, "4")),
	}.Settled()
	n.Start()

	ref.Scale(0)
	bed.Await(t, "the zones stop at their bounds", zones.At(3, 4))
	zones[0].AwaitEvent(reason.ScaledDown, "from 6 to 4")
	zones[0].AwaitEvent(reason.ScaledDown, "from 4 to 3", settings.KeyMinReplicas)
	n.Kubectl("delete", "replicatemplate", "db")
	n.Apply(`{apiVersion: rollout-operator.grafana.com/v1, kind: ReplicaTemplate, metadata: {name: db}, spec: {}}`)
	bed.Await(t, "the recreated reference shows the real count", ref.Shows(3))
	require.Equal(t, []int{3, 4}, zones.Settled().Replicas())

	n.SetReady(zones[0].Pod(1), false)
	ref.Scale(50)
	zones[0].AwaitEvent(reason.StepSettling, zones[0].Pod(1))
	n.SetReady(zones[0].Pod(1), true)
	bed.Await(t, "the zones grow to the bound", zones.At(7))
	zones[0].AwaitEvent(reason.ScaledUp, "from 3 to 6")
}

func TestAManifestWithReplicasLosesNoPod(t *testing.T) {
	n := namespace(t)
	ref := n.Template("db", 3)
	options := []bed.Option{bed.Mirror(ref), bed.Delay("1s")}
	zones := bed.Zones{n.Zone("db", "a", 3, options...)}.Settled()
	n.StartGuarding()
	observer := zones.Observe()
	for name, command := range map[string][]string{
		"client-side": {"apply", "-f", "-"},
		"server-side": {"apply", "-f", "-", "--server-side", "--force-conflicts"},
		"spoofed":     {"apply", "-f", "-", "--field-manager=" + workload.FieldManager},
		"scale":       {"scale", "statefulset", zones[0].Name, "--replicas=0"},
	} {
		sts := n.Manifest("db", "a", 0, append(options, bed.Annotation("release", name))...)
		out, err := n.TryKubectl(manifest(t, sts), command...)
		require.NoError(t, err, name)
		require.Contains(t, out, "Warning: Echelon keeps db-zone-a at 3 replicas: going to 0 would skip its delay", name)
		require.Equal(t, 3, zones[0].Replicas(), name)
		if name != "scale" {
			require.Equal(t, name, zones[0].Get().Annotations["release"], "the rest of the write went through")
		}
	}
	require.Empty(t, observer.Damage().Order)
	ref.Scale(2)
	bed.Await(t, "Echelon's own downscale passes", zones.At(2))
}

func TestACompetingWriterIsNamedOrKeptOut(t *testing.T) {
	n := namespace(t)
	zones := bed.Zones{n.Zone("db", "a", 2, bed.Mirror(n.Template("db", 2)))}.Settled()
	n.StartGuarding()
	grow := func() string {
		return n.Kubectl("patch", "statefulset", zones[0].Name, "--field-manager=gitops", `-p={"spec": {"replicas": 4}}`)
	}
	require.Contains(t, grow(), "Warning: taking db-zone-a from 2 to 4 replicas is not in the plan")
	zones[0].AwaitEvent(reason.ReplicasContested, `"gitops"`, "from 2 to 4")
	bed.Await(t, "the count is put back", zones.At(2))

	zones[0].Annotate(settings.KeyOwner, "Enforce")
	generation := zones[0].Get().Generation
	require.Contains(t, grow(), "Warning: Echelon keeps db-zone-a at 2 replicas")
	require.Equal(t, generation, zones[0].Get().Generation)
}

func TestPodsHandOffTheirDataOneAtATime(t *testing.T) {
	n := namespace(t)
	ref := n.Template("db", 3)
	hook := n.App.Hook("/decommission")
	zones := n.Group("db", 3, bed.Mirror(ref), bed.Annotation(settings.KeyDecommissionURL, hook.URL))
	require.NoError(t, n.Budget("db", bed.JSON{}))
	operator := n.StartGuarding()
	first := zones[0].Pod(2)

	ref.Scale(2)
	zones[0].AwaitEvent(reason.Decommissioning, first)
	zones[1].AwaitEvent(reason.OtherZoneScalingDown, first)
	require.ErrorContains(t, n.Evict(zones[1].Pod(0)), "pod "+first+" is being decommissioned")
	require.ErrorContains(t, n.Evict(first), "being decommissioned")
	bed.Await(t, "the pod is at work", hook.Busy(first))
	ref.Scale(3)
	zones[0].AwaitEvent(reason.PreparationCancelled, first)
	require.True(t, hook.Busy()())

	ref.Scale(2)
	bed.Await(t, "it starts again", hook.Busy(first))
	operator.Kill()
	operator.Launch()
	observer := zones.Observe()
	for i, z := range zones {
		bed.Await(t, "only "+z.Pod(2)+" is at work", hook.Busy(z.Pod(2)))
		bed.Hold(t, time.Second, "it stays until it is done", observer.Lost(i))
		hook.Finish(z.Pod(2))
	}
	bed.Await(t, "the zones have shrunk", zones.At(2))
}

func TestASetWithoutAReferenceIsDecommissionedThroughForceReplicas(t *testing.T) {
	n := namespace(t)
	hook := n.App.Hook("/decommission")
	decommission := bed.Annotation(settings.KeyDecommissionURL, hook.URL)
	zones := bed.Zones{n.Zone("db", "a", 3, bed.Prepare("1s"), decommission)}.Settled()
	n.StartGuarding()
	require.Contains(t, n.Kubectl("scale", "statefulset", zones[0].Name, "--replicas=1"), settings.KeyForce)
	require.Empty(t, n.App.Calls())
	zones[0].Annotate(settings.KeyForce, "1")
	for _, ordinal := range []int{2, 1} {
		bed.Await(t, "the highest pod is at work", hook.Busy(zones[0].Pod(ordinal)))
		hook.Finish(zones[0].Pod(ordinal))
	}
	bed.Await(t, "the zone has shrunk", zones.At(1))
	require.Equal(t, []string{zones[0].Pod(1), zones[0].Pod(2)}, n.App.Prepared(bed.PathShutdown))
}

func TestOlderPodsCleanUpInTurnAfterAnUpscale(t *testing.T) {
	n := namespace(t)
	ref := n.Template("db", 2)
	hook := n.App.Hook("/cleanup")
	options := []bed.Option{bed.Mirror(ref), bed.Annotation(settings.KeyAfterUpscaleURL, hook.URL)}
	zones := bed.Zones{n.Zone("db", "a", 2, options...), n.Zone("db", "b", 2, options...)}.Settled()
	operator := n.Start()
	bed.Await(t, "the operator has seen the zones", ref.Shows(2))
	ref.Scale(3)
	var order []string
	for range 4 {
		bed.Await(t, "one pod is at work", func() bool { return len(hook.Working()) == 1 })
		pod := hook.Working()[0]
		require.True(t, bed.Serving(n.Pod(pod[:len(pod)-1]+"2")), "the new pod is Ready first")
		order = append(order, pod)
		if len(order) == 2 {
			operator.Kill()
			operator.Launch()
		}
		hook.Finish(pod)
	}
	require.True(t, strings.HasSuffix(order[0], "-0") && strings.HasSuffix(order[2], "-0"),
		"each zone starts at its first pod: %v", order)
	require.Equal(t, []string{zones[0].Pod(0), zones[0].Pod(1), zones[1].Pod(0), zones[1].Pod(1)},
		slices.Sorted(slices.Values(order)))
	requireSilence(t, operator)
}
