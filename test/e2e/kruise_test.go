package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"echelon.dev/echelon/internal/cli"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	bed "echelon.dev/echelon/test/testbed"
)

const kruiseKind = "statefulsets.apps.kruise.io"

func TestOpenKruisesStatefulSetsAreZones(t *testing.T) {
	n := namespace(t)
	playKruise(n)
	operator := startChart(t, n, "workloads: ["+kruiseKind+"]")
	inParallel(t, n, map[string]func(*bed.Namespace){
		"they mirror, roll and shrink":       kruiseZonesMirrorRollAndShrink,
		"an edit removes exactly its pods":   anEditOfReservedOrdinalsIsADownscale,
		"a member retires after its delay":   aKruiseMemberRetiresAfterItsDelay,
		"a native namesake is a second zone": aNativeNamesakeIsASecondZone,
	})
	requireNothingForbidden(t, operator)
}

// awaitMembers waits until the object has exactly those pods, and all of them serve on the image.
func awaitMembers(n *bed.Namespace, zone *bed.Reference, image string, ordinals ...int) {
	n.T.Helper()
	var want []string
	for _, ordinal := range ordinals {
		want = append(want, fmt.Sprint(zone.Name, "-", ordinal, " ", image, " true"))
	}
	bed.Await(n.T, fmt.Sprint("the pods are ", want), func() bool {
		pods, err := n.Kube.CoreV1().Pods(n.Name).List(n.T.Context(), metav1.ListOptions{LabelSelector: "name=" + zone.Name})
		require.NoError(n.T, err)
		var have []string
		for _, pod := range pods.Items {
			have = append(have, fmt.Sprint(pod.Name, " ", pod.Spec.Containers[0].Image, " ", bed.Serving(&pod)))
		}
		return slices.Equal(want, have)
	})
}

// fieldOf prints a field of the object, or returns "" if it has none.
func fieldOf(n *bed.Namespace, zone *bed.Reference, path ...string) string {
	n.T.Helper()
	object, err := zone.API.Get(n.T.Context(), zone.Name, metav1.GetOptions{})
	require.NoError(n.T, err)
	if value, found, _ := unstructured.NestedFieldNoCopy(object.Object, path...); found {
		return fmt.Sprint(value)
	}
	return ""
}

func preparedIn(n *bed.Namespace, groupName, path string) []string {
	return slices.DeleteFunc(n.App.Prepared(path), func(pod string) bool { return !strings.HasPrefix(pod, groupName+"-") })
}

// reserve edits the reserved ordinals until the write is admitted. It is refused while the operator's own write of an
// annotation gets in between.
func reserve(n *bed.Namespace, zone *bed.Reference, ordinals ...any) {
	n.T.Helper()
	bed.Await(n.T, "the edit is admitted", func() bool {
		err := zone.Patch(bed.Nested("spec.reserveOrdinals", ordinals))
		if err != nil {
			n.T.Logf("%v", err)
		}
		return err == nil
	})
}

func deployTo(n *bed.Namespace, image string, zones ...*bed.Reference) {
	n.T.Helper()
	patch := fmt.Appendf(nil, `[{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": %q}]`, image)
	for _, zone := range zones {
		_, err := zone.API.Patch(n.T.Context(), zone.Name, types.JSONPatchType, patch, metav1.PatchOptions{})
		require.NoError(n.T, err)
	}
}

func kruiseZonesMirrorRollAndShrink(n *bed.Namespace) {
	ref := n.Template("db", 1)
	a := kruiseZone(n, "db", "a", 1, []any{int64(1)}, bed.Mirror(ref), bed.Prepare("0s"))
	b := kruiseZone(n, "db", "b", 1, []any{"0-2"}, bed.Mirror(ref), bed.Prepare("0s"))
	ref.Scale(2)
	awaitMembers(n, a, "app:v1", 0, 2)
	awaitMembers(n, b, "app:v1", 3, 4)
	bed.Await(n.T, "the reference shows the count", ref.Shows(2))

	observer := n.Existing(a.Name, b.Name).Observe()
	deployTo(n, "app:v2", a, b)
	awaitMembers(n, a, "app:v2", 0, 2)
	awaitMembers(n, b, "app:v2", 3, 4)
	bed.Await(n.T, "each pod has restarted once", observer.Lost(4))
	requireWithin(n.T, observer, 1)
	bed.Await(n.T, "the revision is marked as current", func() bool {
		return fieldOf(n, b, "status", "currentRevision") == fieldOf(n, b, "status", "updateRevision")
	})

	ref.Scale(1)
	awaitMembers(n, a, "app:v2", 0)
	awaitMembers(n, b, "app:v2", 3)
	require.Equal(n.T, []string{"db-zone-a-2", "db-zone-b-4"}, preparedIn(n, "db", bed.PathShutdown))
	awaitEventOn(n, b, reason.ScaledDown)
}

func anEditOfReservedOrdinalsIsADownscale(n *bed.Namespace) {
	fixed := kruiseZone(n, "fixed", "a", 1, nil, bed.Label(settings.KeyNoDownscale, "true"))
	require.ErrorContains(n.T, fixed.Patch(bed.Nested("spec.reserveOrdinals", []int{0})), settings.KeyNoDownscale)
	reserve(n, fixed, "1-2147483647")

	zone := kruiseZone(n, "edit", "a", 4, nil, bed.Prepare("0s"))
	awaitMembers(n, zone, "app:v1", 0, 1, 2, 3)
	require.ErrorContains(n.T, zone.Patch(bed.Nested("spec.reserveOrdinals", []string{"2-1"})), `has "2-1"`)
	reserve(n, zone, "1-2")
	require.Equal(n.T, []string{"edit-zone-a-1", "edit-zone-a-2"}, preparedIn(n, "edit", bed.PathShutdown))
	awaitMembers(n, zone, "app:v1", 0, 3, 4, 5)
}

func aKruiseMemberRetiresAfterItsDelay(n *bed.Namespace) {
	zone := kruiseZone(n, "old", "a", 3, nil, bed.Mirror(n.Template("old", 3)), bed.Delay("1h"), bed.Prepare("0s"))
	awaitMembers(n, zone, "app:v1", 0, 1, 2)
	reserve(n, zone, 1, 3)
	awaitEventOn(n, zone, reason.DownscaleDelayed, settings.KeyDesiredReserved)
	require.Equal(n.T, []string{"old-zone-a-1"}, preparedIn(n, "old", bed.PathDelay))
	require.Empty(n.T, preparedIn(n, "old", bed.PathShutdown))
	awaitMembers(n, zone, "app:v1", 0, 1, 2)
	awaitStatus(n, "old", kruiseKind+"/old-zone-a")

	require.NoError(n.T, zone.Patch(bed.Nested("metadata.annotations", bed.JSON{settings.KeyDelay: "1s"})))
	awaitMembers(n, zone, "app:v1", 0, 2, 4)
	require.Equal(n.T, []string{"old-zone-a-1"}, preparedIn(n, "old", bed.PathShutdown))
	require.Equal(n.T, "[1 3]", fieldOf(n, zone, "spec", "reserveOrdinals"))
	bed.Await(n.T, "the annotation is removed", func() bool {
		return fieldOf(n, zone, "metadata", "annotations", settings.KeyDesiredReserved) == ""
	})
}

func aNativeNamesakeIsASecondZone(n *bed.Namespace) {
	native := bed.Zones{n.Zone("twin", "a", 1, func(s *appsv1.StatefulSet) {
		s.Spec.Selector.MatchLabels["name"], s.Spec.Template.Labels["name"] = "native", "native"
	})}.Settled()
	twin := kruiseZone(n, "twin", "a", 1, []any{"0-9"},
		bed.Annotation(settings.KeyLeader, "statefulsets.apps/twin-zone-a"))
	require.NoError(n.T, native[0].Scale(2))
	awaitMembers(n, twin, "app:v1", 10, 11)
	native.Settled()
	require.NoError(n.T, n.Budget("twin", bed.JSON{"maxUnavailable": 1}))

	for down, other := range map[string]string{"twin-zone-a-0": "twin-zone-a-10", "twin-zone-a-11": "twin-zone-a-1"} {
		n.SetReady(down, false)
		bed.Await(n.T, down+" holds up the eviction of "+other, func() bool {
			err := n.Evict(other, metav1.DryRunAll)
			return apierrors.IsTooManyRequests(err) && strings.Contains(err.Error(), "pod "+down+" is")
		})
		require.Contains(n.T, plugin(n, cli.ExitNo, "can-evict", "pod/"+other, "--workloads="+kruiseKind), down)
		n.SetReady(down, true)
	}
	evicted := n.Pod("twin-zone-a-10").UID
	awaitEviction(n, "twin-zone-a-10")
	awaitMembers(n, twin, "app:v1", 10, 11)
	require.NotEqual(n.T, evicted, n.Pod("twin-zone-a-10").UID)
}

func TestAMissingPermissionOnAnotherKindNamesTheFix(t *testing.T) {
	n := namespace(t)
	ref := n.Template("db", 2)
	sets := bed.Zones{n.Zone("db", "a", 1, bed.Mirror(ref))}
	ruler := deploymentZone(n, "db", "r", 1, bed.Mirror(ref))
	installChart(n, bed.Chart(), "", "--set=replicas=0,webhooks.enabled=false")
	grantAccount(n, "echelon", "get,list,watch,patch deployments.apps")
	n.Run(bed.Launch{Account: "echelon", Flags: []string{"-workloads=deployments.apps"}}).AwaitReady()

	awaitEventOn(n, ruler, reason.InvalidSetting, "grant the operator get on", "scale")
	bed.Await(t, "the other kind is scaled", sets.At(2))
	require.True(t, askFor([]*bed.Reference{ruler}, 1)())
	require.Regexp(t, `lacks get on deployments\S*scale`,
		plugin(n, cli.ExitNo, "lint", "--workloads=deployments.apps", "--service-account=echelon"))
}
