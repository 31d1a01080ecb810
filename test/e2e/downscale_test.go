package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	bed "echelon.dev/echelon/test/testbed"
)

func TestNoDownscaleGuardsAnyKind(t *testing.T) {
	n := namespace(t)
	kind := n.Kind("Pool")
	kind.SpecPath = "spec.size"
	n.Install(kind)
	pool := n.Reference(kind, "db").Create(2)
	n.Zone("db", "a", 2)
	n.Kubectl("create", "deployment", "db", "--image=web:v1", "--replicas=2")
	operator := n.StartGuarding()

	for object, path := range map[string]string{
		"statefulset/db-zone-a":                        "replicas",
		"deployment/db":                                "replicas",
		kind.Resource.GroupResource().String() + "/db": "size",
	} {
		n.Kubectl("label", object, settings.KeyNoDownscale+"=true")
		for _, command := range [][]string{
			{"scale", object, "--replicas=0"},
			{"scale", object, "--replicas=1", "--dry-run=server"},
			{"patch", object, "--type=merge", fmt.Sprintf(`-p={"spec": {%q: 1}}`, path)},
		} {
			_, err := n.TryKubectl("", command...)
			require.ErrorContains(t, err, "remove the label")
			require.ErrorContains(t, err, "from 2 to")
		}
		n.Kubectl("scale", object, "--replicas=3")
	}

	require.NoError(t, pool.Patch(bed.Nested("metadata.labels", nil)))
	operator.Inject(func(bed.Request) bed.Fault { return bed.Refuse })
	require.ErrorContains(t, pool.Patch(bed.Nested("spec.replicas", 1), "scale"), "labels cannot be read",
		"a guard that cannot decide refuses")
	operator.Inject(nil)
	pool.Scale(1)
}

func manifest(t *testing.T, object any) string {
	t.Helper()
	text, err := yaml.Marshal(object)
	require.NoError(t, err)
	return string(text)
}

func TestEveryClientCanDownscale(t *testing.T) {
	n := namespace(t)
	zones := bed.Zones{n.Zone("db", "a", 6, bed.Prepare("1s"))}.Settled()
	zone := zones[0]
	n.StartGuarding()
	apply := func(replicas int32, flags ...string) {
		_, err := n.TryKubectl(manifest(t, n.Manifest("db", "a", replicas, bed.Prepare("1s"))),
			append([]string{"apply", "-f", "-"}, flags...)...)
		require.NoError(t, err)
	}
	n.Kubectl("scale", "statefulset", zone.Name, "--replicas=1", "--dry-run=server")
	require.Empty(t, n.App.Calls(), "a dry run calls no pod")

	var left []string
	for i, downscale := range []func(){
		func() { n.Kubectl("scale", "statefulset", zone.Name, "--replicas=5") },
		func() { apply(4, "--server-side", "--force-conflicts") },
		func() { apply(3) },
		func() {
			sts := zone.Get()
			sts.Spec.Replicas = new(int32(2))
			_, err := n.Kube.AppsV1().StatefulSets(n.Name).Update(t.Context(), sts, metav1.UpdateOptions{})
			require.NoError(t, err, "the webhook has not changed the object")
		},
		func() {
			n.Apply(`{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: db},
				spec: {maxReplicas: 1, scaleTargetRef: {apiVersion: apps/v1, kind: StatefulSet, name: db-zone-a}}}`)
		},
	} {
		zone.Annotate(settings.KeyLastDownscale, nil)
		downscale()
		bed.Await(t, "the zone shrinks", zones.At(5-i))
		left = append([]string{zone.Pod(5 - i)}, left...)
		require.Equal(t, left, n.App.Prepared(bed.PathShutdown))
		bed.Await(t, "the downscale is published", func() bool {
			return zone.Get().Annotations[settings.KeyLastDownscale] != ""
		})
		zones.Settled()
	}
}

func TestTwoReplicasAdmitOneOfThreeSimultaneousDownscales(t *testing.T) {
	n := namespace(t)
	zones := n.Group("db", 2, bed.Prepare("1h"))
	flags, ca := n.CertificateFlags()
	flags = append(flags, "-leader-elect", "-use-zone-tracker")
	n.Admit(ca, n.Start(flags...), n.Start(flags...))

	var admitted atomic.Int32
	var requests sync.WaitGroup
	for _, z := range zones {
		requests.Go(func() {
			if z.Scale(1, "scale") == nil {
				admitted.Add(1)
			}
		})
	}
	requests.Wait()
	require.EqualValues(t, 1, admitted.Load())
	require.Len(t, n.App.Prepared(bed.PathShutdown), 1)
	bed.Await(t, "the zone tracker has the downscale", func() bool {
		tracker, _ := n.TryKubectl("", "get", "configmap", "rollout-operator-zone-tracker", "-o=jsonpath={.data}")
		return strings.Count(tracker, "lastDownscaled") == 1
	})
	for _, z := range zones.Settled() {
		if z.Replicas() == 2 {
			require.ErrorContains(t, z.Scale(1), settings.KeyZonePause+"=1h")
		}
	}
}

func TestAFailedPreparationIsUndone(t *testing.T) {
	n := namespace(t)
	zone := bed.Zones{n.Zone("db", "a", 4, bed.Prepare("1s"))}.Settled()[0]
	n.App.Intercept(bed.Answer(zone.Pod(1), http.StatusServiceUnavailable, "compacting"))
	n.StartGuarding()
	require.ErrorContains(t, zone.Scale(1), "pod db-zone-a-1 could not be prepared")
	zone.AwaitEvent(reason.PreparationCancelled)
	require.Empty(t, n.App.Prepared(bed.PathShutdown))
	require.Equal(t, 4, zone.Replicas())
}

func TestAnAdmittedDownscaleThatIsNeverStoredIsUndoneAfterARestart(t *testing.T) {
	n := namespace(t)
	zone := bed.Zones{n.Zone("db", "a", 2, bed.Prepare("1s"))}.Settled()[0]
	operator := n.StartGuarding()
	// Validation, which follows the mutating webhook, refuses a change of the Service.
	require.ErrorContains(t, zone.Patch(bed.JSON{"spec": bed.JSON{"replicas": 1, "serviceName": "other"}}), "Forbidden")
	require.Equal(t, []string{zone.Pod(1)}, n.App.Prepared(bed.PathShutdown))
	operator.Kill()
	operator.Launch()
	bed.Await(t, "the pod is back in service", n.App.Has(bed.PathShutdown))
}

func TestAReversedDownscaleIsUndone(t *testing.T) {
	n := namespace(t)
	zone := bed.Zones{n.Zone("db", "a", 2, bed.Prepare("1s"), slowShutdown(5*time.Second))}.Settled()[0]
	n.StartGuarding()
	require.NoError(t, zone.Scale(1))
	require.NoError(t, zone.Scale(2))
	bed.Await(t, "the pod is back in service", n.App.Has(bed.PathShutdown))
}

func TestPodsThatNeverStartedLeaveWithoutPreparation(t *testing.T) {
	n := namespace(t)
	zones := n.Group("db", 1, bed.Prepare("1h"), bed.Annotation(settings.KeyPaused, "true"))
	n.StartGuarding()
	n.App.Intercept(bed.Answer("", http.StatusBadGateway, ""))
	zones.Deploy(bed.ImagePending)
	for _, z := range zones {
		require.NoError(t, z.Scale(5))
	}
	for _, z := range zones {
		bed.Await(t, "the upscale can be taken back", func() bool { return n.Pod(z.Pod(4)) != nil && z.Scale(1) == nil })
	}
	n.Kubectl("delete", "pod", zones[0].Pod(0))
	require.Error(t, zones[0].Scale(0), "a pod that is Pending again may hold data")
}
