package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"echelon.dev/echelon/internal/cli"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	bed "echelon.dev/echelon/test/testbed"
)

var deployments = bed.Kind{
	Name: "Deployment", Resource: appsv1.SchemeGroupVersion.WithResource("deployments"), SpecPath: "spec.replicas",
}

// deploymentZone creates a Deployment with the name, the metadata and the pods that Manifest gives a StatefulSet.
func deploymentZone(n *bed.Namespace, groupName, zone string, replicas int32, options ...bed.Option) *bed.Reference {
	n.T.Helper()
	like := n.Manifest(groupName, zone, replicas, options...)
	_, err := n.Kube.AppsV1().Deployments(n.Name).Create(n.T.Context(), &appsv1.Deployment{
		ObjectMeta: like.ObjectMeta,
		Spec:       appsv1.DeploymentSpec{Replicas: &replicas, Selector: like.Spec.Selector, Template: like.Spec.Template},
	}, metav1.CreateOptions{})
	require.NoError(n.T, err)
	return n.Reference(deployments, like.Name)
}

func askFor(objects []*bed.Reference, counts ...int) func() bool {
	return func() bool {
		return slices.EqualFunc(objects, counts, func(object *bed.Reference, count int) bool {
			spec, _ := object.Counts()
			return spec == count
		})
	}
}

func podsOf(n *bed.Namespace, object *bed.Reference) []string {
	return strings.Fields(n.Kubectl("get", "pods", "-l", "name="+object.Name, "-o", "jsonpath={.items[*].metadata.name}"))
}

func awaitEventOn(n *bed.Namespace, object *bed.Reference, code reason.Code, parts ...string) {
	n.T.Helper()
	event := n.Existing(object.Name).AwaitEvent(code, parts...)
	require.Equal(n.T, object.Kind.Name, event.InvolvedObject.Kind)
}

func TestThreeDeploymentsShareOneHPAsCount(t *testing.T) {
	n := namespace(t)
	ref := n.Template("ingester", 3)
	require.NoError(t, ref.Patch(bed.Nested("spec.labelSelector", "rollout-group=ruler")))
	var zones []*bed.Reference
	for _, zone := range []string{"a", "b", "c"} {
		zones = append(zones, deploymentZone(n, "ruler", zone, 1, bed.Mirror(ref), bed.Annotation(settings.KeyShare, "1")))
	}
	n.Start("-workloads=deployments.apps")
	n.SetLoad(800)
	n.Kubectl("apply", "-f", bed.Path("testdata", "examples", "hpa.yaml"))
	bed.Await(t, "eight replicas are shared out", askFor(zones, 3, 3, 2))
	bed.Await(t, "the reference shows their sum", ref.Shows(8))
	awaitEventOn(n, zones[0], reason.ScaledUp)

	n.SetLoad(400)
	bed.Await(t, "four are shared out", askFor(zones, 2, 1, 1))
	bed.Await(t, "the status follows", ref.Shows(4))
	plugin(n, cli.ExitYes, "wait", "ruler", "--timeout=60s")
	awaitStatus(n, "deployments.apps/ruler-zone-a", `Settled`, `deployments.apps/ruler-zone-a +ready \S+ 2/2`)
	require.Contains(t, plugin(n, cli.ExitError, "restart", "ruler"), "replaces its pods itself")
}

func TestADeploymentIsGuardedBesideStatefulSets(t *testing.T) {
	n := namespace(t)
	ref := n.Template("db", 2)
	// One of the StatefulSets has the Deployment's name.
	sets := bed.Zones{n.Zone("db", "a", 2, bed.Mirror(ref)), n.Zone("db", "c", 2, bed.Mirror(ref))}.Settled()
	ruler := deploymentZone(n, "db", "c", 1, bed.Mirror(ref), bed.Annotation(settings.KeyRatio, "0.5"),
		bed.Annotation(settings.KeyOwner, "enforce"), func(s *appsv1.StatefulSet) {
			s.Spec.Selector.MatchLabels["name"], s.Spec.Template.Labels["name"] = "ruler", "ruler"
		})
	rulerPods := func() []string { return podsOf(n, n.Reference(deployments, "ruler")) }
	fixed := deploymentZone(n, "fixed", "a", 2, bed.Label(settings.KeyNoDownscale, "true"))
	startChart(t, n, "workloads: [deployments.apps]")

	ref.Scale(4)
	bed.Await(t, "the StatefulSets follow", sets.At(4, 4))
	bed.Await(t, "the Deployment follows at its ratio", askFor([]*bed.Reference{ruler}, 2))
	bed.Await(t, "the status is in the reference's unit", ref.Shows(4))

	for _, subresource := range [][]string{nil, {"scale"}} {
		for _, count := range []int{1, 7} {
			require.NoError(t, ruler.Patch(bed.Nested("spec.replicas", count), subresource...))
			require.True(t, askFor([]*bed.Reference{ruler}, 2)(), "a write of %d to %v is undone", count, subresource)
		}
		require.ErrorContains(t, fixed.Patch(bed.Nested("spec.replicas", 1), subresource...), settings.KeyNoDownscale)
	}

	plugin(n, cli.ExitYes, "wait", "db", "--timeout=60s")
	n.SetReady(rulerPods()[0], false)
	sets.Deploy("app:v2")
	bed.Await(t, "without a budget, a pod of the Deployment holds up no rollout", sets.On("app:v2"))
	sets.Settled()

	require.NoError(t, n.Budget("db", bed.JSON{"maxUnavailable": 1}))
	bed.Await(t, "under a budget, that pod holds up an eviction", func() bool {
		err := n.Evict(sets[0].Pod(0), metav1.DryRunAll)
		return apierrors.IsTooManyRequests(err) && strings.Contains(err.Error(), rulerPods()[0])
	})
	require.Contains(t, plugin(n, cli.ExitNo, "can-evict", "pod/"+sets[0].Pod(0)), rulerPods()[0])
	n.SetReady(rulerPods()[0], true)

	n.SetReady(sets[0].Pod(0), false)
	bed.Await(t, "a pod of a StatefulSet holds up the eviction of the Deployment's", func() bool {
		err := n.Evict(rulerPods()[0], metav1.DryRunAll)
		return apierrors.IsTooManyRequests(err) && strings.Contains(err.Error(), sets[0].Pod(0))
	})
	require.Contains(t, plugin(n, cli.ExitNo, "can-evict", "pod/"+rulerPods()[0]), sets[0].Pod(0))
	n.SetReady(sets[0].Pod(0), true)
	awaitEviction(n, rulerPods()[0])
	awaitEviction(n, sets[0].Pod(0), metav1.DryRunAll)
}

func TestAKindIsFollowedFromTheInstallationOfItsCRD(t *testing.T) {
	n := namespace(t)
	pools := n.Kind("Pool")
	pools.SpecPath, pools.StatusPath = "spec.nodes.size", "status.size"
	ref := n.Template("db", 2)
	sets := bed.Zones{n.Zone("db", "a", 1, bed.Mirror(ref))}
	name := pools.Resource.GroupResource().String()
	operator := startChart(t, n, "workloads: ["+name+"]")
	bed.Await(t, "a kind that is missing stops no other", sets.At(2))
	operator.AwaitLog("is not a namespaced kind that the API server serves")

	follow := func() *bed.Reference {
		n.Install(pools)
		pool := n.Reference(pools, "db-zone-b").Create(1)
		require.NoError(t, pool.Patch(bed.JSON{"metadata": bed.JSON{
			"labels":      bed.JSON{settings.KeyGroup: "db"},
			"annotations": bed.JSON{settings.KeyLeader: "statefulset/db-zone-a", settings.KeyOwner: "enforce"},
		}}))
		bed.Await(t, "the pool follows its leader", askFor([]*bed.Reference{pool}, 2))
		return pool
	}
	pool := follow()
	require.NoError(t, pool.Patch(bed.Nested(pools.SpecPath, 1)))
	require.True(t, askFor([]*bed.Reference{pool}, 2)(), "a write to the kind's own field is undone")

	n.Kubectl("delete", "crd", name)
	ref.Scale(3)
	bed.Await(t, "a kind that is removed stops no other", sets.At(3))
	ref.Scale(2)
	bed.Await(t, "nor does it hold up a downscale", sets.At(2))
	follow()
}

func TestAMistakeOnAnotherKindChangesNothing(t *testing.T) {
	n := namespace(t)
	ref := n.Template("db", 1)
	delayed := deploymentZone(n, "delayed", "a", 2, bed.Mirror(ref), bed.Delay("1s"))
	first := deploymentZone(n, "first", "a", 1, bed.Mirror(n.Reference(deployments, "second-zone-a")))
	second := deploymentZone(n, "second", "a", 2, bed.Mirror(first))
	n.Start("-workloads=deployments.apps,configmaps")
	n.Kubectl("create", "configmap", "unscalable")
	n.Kubectl("label", "configmap", "unscalable", settings.KeyGroup+"=unscalable")

	awaitEventOn(n, delayed, reason.InvalidSetting, settings.KeyDelay, "which pod leaves")
	awaitEventOn(n, first, reason.InvalidSetting, "takes its count from itself")
	n.Existing("unscalable").AwaitEvent(reason.InvalidSetting, "has no scale subresource")
	bed.Hold(t, 2*time.Second, "no count changes", askFor([]*bed.Reference{delayed, first, second}, 2, 1, 2))
}
