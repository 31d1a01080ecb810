package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"echelon.dev/echelon/internal/group"
	bed "echelon.dev/echelon/internal/testbed"
)

// callFailed is the API server's word for a request that it sent to a webhook that did not answer.
const callFailed = "failed calling webhook"

// installChart returns the port of the webhooks' Service.
func installChart(n *bed.Namespace, chart, values string, flags ...string) (port string) {
	port = bed.FreePort(n.T)
	n.Helm(values, append([]string{"install", "echelon", chart, "--set=webhooks.port=" + port}, flags...)...)
	return port
}

func requireNothingForbidden(t *testing.T, operator *bed.Operator) {
	t.Helper()
	require.Empty(t, operator.Requests(func(r bed.Request) bool { return r.Status == http.StatusForbidden }))
	require.NotContains(t, operator.Log(), "a right is missing")
}

// awaitRefusal waits until a dry run of a kubectl command is refused with the text.
func awaitRefusal(n *bed.Namespace, text string, command ...string) {
	n.T.Helper()
	bed.Await(n.T, strings.Join(command, " ")+" is refused with: "+text, func() bool {
		out, err := n.TryKubectl("", append(command, "--dry-run=server")...)
		return err != nil && strings.Contains(out, text)
	})
}

// strayPod makes a running pod that nothing owns.
func strayPod(t *testing.T, n *bed.Namespace, name string) string {
	t.Helper()
	_, err := n.Kube.CoreV1().Pods(n.Name).Create(t.Context(), &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: corev1.PodSpec{NodeName: "stray", Containers: []corev1.Container{{Name: "app", Image: "app:v1"}}}}, metav1.CreateOptions{})
	require.NoError(t, err)
	return name
}

func TestAStoppedOperatorLocksNothingOut(t *testing.T) {
	home := namespace(t)
	n := plane.Namespace(t)
	home.Kubectl("label", "namespace", home.Name, "pod-security.kubernetes.io/enforce=restricted")
	kind := n.Kind("Pool")
	kind.SpecPath = "spec.size"
	n.Install(kind)
	pool := n.Reference(kind, "db").Create(2)
	zones := bed.Zones{n.Zone("db", "a", 2, bed.Label(group.KeyNoDownscale, "true"))}.Settled()
	zone := zones[0]
	require.NoError(t, n.Budget("db", bed.JSON{}))
	installChart(home, bed.Chart(), fmt.Sprintf(`
namespaces: [$NS, %s]
webhooks:
  noDownscale:
    extraResources:
      - {apiGroup: apps, resource: deployments}
      - {apiGroup: apps, resource: replicasets}
      - {apiGroup: %s, resource: pools, replicasPath: .spec.size}`, n.Name, kind.Resource.Group), "--wait")
	awaitRefusal(n, callFailed, "scale", "statefulset", zone.Name, "--replicas=1")
	awaitRefusal(n, callFailed, "scale", kind.Resource.GroupResource().String(), "db", "--replicas=1")

	t.Log("what is guarded stays refused")
	require.ErrorContains(t, zone.Scale(1), callFailed)
	require.ErrorContains(t, zone.Scale(0, "scale"), callFailed)
	require.ErrorContains(t, pool.Patch(bed.Nested("spec.size", 1)), callFailed)
	require.ErrorContains(t, n.Evict(zone.Pod(0)), callFailed)
	require.ErrorContains(t, n.Budget("other", bed.JSON{}), callFailed)
	budget := n.Reference(bed.Kind{Resource: bed.ReplicaTemplate.Resource.GroupVersion().WithResource("zoneawarepoddisruptionbudgets")}, "db")
	require.ErrorContains(t, budget.Patch(bed.Nested("spec.maxUnavailable", 2)), callFailed)
	n.Apply(keptConfigMap)
	awaitRefusal(n, callFailed, "delete", "configmap", "kept")

	t.Log("all else goes through")
	zones.Deploy("app:v2")
	require.NoError(t, zone.Scale(3))
	require.NoError(t, zone.Scale(4, "scale"))
	require.NoError(t, pool.Patch(bed.Nested("spec.size", 3)))
	pool.Scale(4)
	require.NoError(t, budget.Patch(bed.Nested("metadata.labels.team", "db")))
	require.NoError(t, n.Evict(strayPod(t, n, "web-6d4cf56db6-x7k2p")))
	n.Kubectl("label", "configmap", "kept", "--overwrite", "echelon.dev/no-delete=false")
	n.Kubectl("delete", "configmap/kept", "pod/"+zone.Pod(0), "--wait=false")
	require.NoError(t, plane.Namespace(t).Zone("db", "a", 1).Scale(0), "a namespace that is not served")

	t.Log("the operator can be evicted, upgraded and removed")
	own := strings.Fields(home.Kubectl("get", "pods", "-o=jsonpath={.items[*].metadata.name}"))
	require.Len(t, own, 2)
	bed.Await(t, "its budget lets one pod go", func() bool { return home.Evict(own[0]) == nil })
	const allDigits = "echelon-6d4cf56db6-24567"
	require.True(t, apierrors.IsNotFound(home.Evict(allDigits)), "a suffix that looks like an ordinal")
	require.ErrorContains(t, n.Evict(allDigits), callFailed, "the same name elsewhere")
	home.Helm("{replicas: 1, image: {tag: fixed}}", "upgrade", "echelon", bed.Chart(), "--reuse-values", "--wait")
	bed.Await(t, "only the new pod is left", func() bool {
		return home.Kubectl("get", "pods", "-o=jsonpath={.items[*].spec.containers[0].image}") == "echelon:fixed"
	})
	home.Helm("", "uninstall", "echelon")
	bed.Await(t, "the guards are gone", func() bool { return zone.Scale(1) == nil })
	require.NotContains(t, home.Kubectl("get", "clusterroles,clusterrolebindings", "-o=name"), "echelon."+home.Name+"\n")
}

func TestOnlyPeoplesDeletesOfStatefulSetPodsAreGuarded(t *testing.T) {
	n := namespace(t)
	zone := bed.Zones{n.Zone("db", "a", 2, slowShutdown(2*bed.Patience))}.Settled()[0]
	installChart(n, bed.Chart(), "webhooks: {guardDeletes: {failurePolicy: Fail}}")
	remove := func(pod, user string, groups ...string) error {
		as := rest.CopyConfig(n.Config)
		as.Impersonate = rest.ImpersonationConfig{UserName: user, Groups: append(groups, "system:masters")}
		return kubernetes.NewForConfigOrDie(as).CoreV1().Pods(n.Name).Delete(t.Context(), pod, metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}})
	}
	awaitRefusal(n, callFailed, "delete", "pod", zone.Pod(0))
	require.ErrorContains(t, remove(zone.Pod(0), "system:serviceaccount:"+n.Name+":other"), callFailed)

	for _, user := range []string{"system:kube-controller-manager", "system:kube-scheduler", "system:apiserver",
		"system:serviceaccount:kube-system:pod-garbage-collector", "system:serviceaccount:" + n.Name + ":echelon"} {
		require.NoError(t, remove(zone.Pod(0), user), user)
	}
	require.NoError(t, remove(zone.Pod(0), "system:node:a", "system:nodes"))
	require.NoError(t, remove(strayPod(t, n, "stray-0"), "admin"))
	n.Kubectl("delete", "pod", zone.Pod(1), "--wait=false", "--as=system:kube-scheduler")
	require.NoError(t, remove(zone.Pod(1), "admin"), "a pod that is terminating")
}

// skippedCalls counts the requests that the API server let through because a webhook of the namespace's release did not answer.
func skippedCalls(n *bed.Namespace, hook string) string {
	_, rest, _ := strings.Cut(n.Kubectl("get", "--raw=/metrics"),
		fmt.Sprintf(`apiserver_admission_webhook_fail_open_count{name="%s.echelon.%s.echelon.dev",type="admit"} `, hook, n.Name))
	count, _, _ := strings.Cut(rest, "\n")
	return count
}

func TestOnlyIncreasesThatMayHaveAnOwnerAreSent(t *testing.T) {
	n := namespace(t)
	plain := n.Zone("plain", "a", 1)
	mirroring, following := n.Zone("db", "a", 0, bed.Mirror(n.Template("db", 0))), n.Zone("db", "b", 0, bed.Annotation(group.KeyLeader, "db-zone-a"))
	installChart(n, bed.Chart(), "")
	awaitRefusal(n, callFailed+` "prepare-downscale`, "scale", "statefulset", plain.Name, "--replicas=0")

	require.NoError(t, plain.Scale(2))
	mirroring.Annotate("note", "no change of replicas")
	require.Empty(t, skippedCalls(n, "replicas-owner"))
	for _, zone := range []*bed.Zone{mirroring, following} {
		for replicas, subresource := range [][]string{nil, {"scale"}} {
			before := skippedCalls(n, "replicas-owner")
			require.NoError(t, zone.Scale(replicas+1, subresource...))
			require.NotEqual(t, before, skippedCalls(n, "replicas-owner"), "%s %v", zone.Name, subresource)
		}
	}
}

// awaitStuck waits until the conditions of a namespace that is being deleted have the text.
func awaitStuck(n *bed.Namespace, text string) {
	n.T.Helper()
	bed.Await(n.T, "the namespace says "+text, func() bool {
		namespace, err := n.Kube.CoreV1().Namespaces().Get(n.T.Context(), n.Name, metav1.GetOptions{})
		require.NoError(n.T, err)
		return slices.ContainsFunc(namespace.Status.Conditions, func(c corev1.NamespaceCondition) bool { return strings.Contains(c.Message, text) })
	})
}

func awaitGone(n *bed.Namespace) {
	n.T.Helper()
	bed.Await(n.T, "the namespace is gone", func() bool {
		_, err := n.Kube.CoreV1().Namespaces().Get(n.T.Context(), n.Name, metav1.GetOptions{})
		return apierrors.IsNotFound(err)
	})
}

const keptConfigMap = `{apiVersion: v1, kind: ConfigMap, metadata: {name: kept, labels: {echelon.dev/no-delete: "true"}}}`

func TestANamespaceGoesWithItsOperatorOrSaysWhyNot(t *testing.T) {
	n := namespace(t)
	n.Group("db", 1, bed.Label(group.KeyNoDownscale, "true"))
	require.NoError(t, n.Budget("db", bed.JSON{"maxUnavailable": 0}))
	n.Apply(keptConfigMap)
	installChart(n, bed.Chart(), "webhooks: {guardDeletes: {failurePolicy: Fail}}")
	awaitRefusal(n, callFailed, "delete", "configmap", "kept")

	n.Kubectl("delete", "namespace", n.Name, "--wait=false")
	awaitStuck(n, callFailed+` "no-delete.`)
	n.Kubectl("label", "configmap", "kept", "echelon.dev/no-delete-")
	awaitGone(n)
}

func TestKustomizeInstallsForEveryNamespace(t *testing.T) {
	t.Parallel()
	own := bed.StartPlane(t)
	own.Binary = plane.Binary
	east, west, system := own.Namespace(t), own.Namespace(t), own.NamedNamespace(t, "kube-system")
	east.Kubectl("delete", "-f", bed.Path("deploy", "chart", "crds"))

	// The overlay only moves the webhooks off their privileged port.
	overlay, port := t.TempDir(), bed.FreePort(t)
	require.NoError(t, os.CopyFS(filepath.Join(overlay, "base"), os.DirFS(bed.Path("deploy", "manifests"))))
	require.NoError(t, os.WriteFile(filepath.Join(overlay, "kustomization.yaml"), []byte(`
resources: [base]
patches:
  - target: {kind: Service}
    patch: '[{"op": "replace", "path": "/spec/ports/1/port", "value": `+port+`}]'
replacements:
  - source: {kind: Service, fieldPath: spec.ports.1.port}
    targets: [{select: {group: admissionregistration.k8s.io}, fieldPaths: [webhooks.*.clientConfig.service.port]}]`), 0o600))
	home := &bed.Namespace{Plane: own, T: t, Name: "echelon", App: east.App}
	require.NotContains(t, home.Kubectl("apply", "-k", overlay), "Warning")
	home.Kubectl("wait", "--for=condition=Established", "crd", "--all")
	home.Kubectl("rollout", "status", "deployment/echelon", "--timeout=90s")

	operator := home.RunDeployment("echelon", "")
	home.Route("echelon", port, operator)
	guarded := bed.Label(group.KeyNoDownscale, "true")
	awaitRefusal(west, "remove the label", "scale", "statefulset", west.Zone("kept", "a", 1, guarded).Name, "--replicas=0")
	require.NoError(t, system.Zone("kept", "a", 1, guarded).Scale(0), "kube-system never depends on the operator")
	requireApart(t, operator, east, own.Namespace(t))
	requireNothingForbidden(t, operator)

	home.Kubectl("apply", "-k", overlay)
	require.ErrorContains(t, west.Existing("kept-zone-a")[0].Scale(0), "remove the label", "a second apply leaves the CA in place")
}

func TestAShadowReleaseCanOnlyRead(t *testing.T) {
	n := namespace(t)
	const values = "dryRun: true"
	for id := range renderChart(t, n, values) {
		require.NotContains(t, id, "WebhookConfiguration")
	}
	ref := n.Template("db", 3)
	zones := n.Group("db", 1, bed.Mirror(ref))
	installChart(n, bed.Chart(), values)
	rights := n.Kubectl("auth", "can-i", "--list", "--as=system:serviceaccount:"+n.Name+":echelon")
	require.Contains(t, rights, "statefulsets")
	require.Empty(t, slices.DeleteFunc(strings.Split(rights, "\n"), func(line string) bool {
		return strings.HasPrefix(line, "selfsubject") || !slices.ContainsFunc([]string{"create", "update", "patch", "delete"},
			func(verb string) bool { return strings.Contains(line, verb) })
	}))

	operator := n.RunDeployment("echelon", "")
	bed.Await(t, "it reports what it would do", func() bool { return operator.Metric(zoneSeries("desired_replicas", n, zones[0])) == 3 })
	zones.Deploy("app:v2")
	requireSilence(t, operator)
	require.True(t, zones.At(1)() && zones.On("app:v1")())
	requireNothingForbidden(t, operator)
}
