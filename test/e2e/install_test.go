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
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"echelon.dev/echelon/internal/settings"
	bed "echelon.dev/echelon/test/testbed"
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
	require.NotContains(t, operator.Log(), "a permission is missing")
}

// awaitRefusal waits until a dry run of a kubectl command is refused with the text.
func awaitRefusal(n *bed.Namespace, text string, command ...string) {
	n.T.Helper()
	bed.Await(n.T, strings.Join(command, " ")+" is refused with: "+text, func() bool {
		out, err := n.TryKubectl("", append(command, "--dry-run=server")...)
		return err != nil && strings.Contains(out, text)
	})
}

// unownedPod makes a running pod that nothing owns.
func unownedPod(t *testing.T, n *bed.Namespace, name string) string {
	t.Helper()
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       corev1.PodSpec{NodeName: "stray", Containers: []corev1.Container{{Name: "app", Image: "app:v1"}}},
	}
	_, err := n.Kube.CoreV1().Pods(n.Name).Create(t.Context(), pod, metav1.CreateOptions{})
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
	zones := bed.Zones{n.Zone("db", "a", 2, bed.Label(settings.KeyNoDownscale, "true"))}.Settled()
	zone := zones[0]
	require.NoError(t, n.Budget("db", bed.JSON{}))
	rolloutGroup := n.RolloutGroup("db").Create("quorum: true")
	require.NoError(t, rolloutGroup.Patch(bed.Nested("metadata.finalizers", []string{"example.com/keep"})))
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
	budgets := bed.ReplicaTemplate.Resource.GroupVersion().WithResource("zoneawarepoddisruptionbudgets")
	budget := n.Reference(bed.Kind{Resource: budgets}, "db")
	require.ErrorContains(t, budget.Patch(bed.Nested("spec.maxUnavailable", 2)), callFailed)
	require.ErrorContains(t, n.RolloutGroup("other").TryCreate("quorum: true"), callFailed)
	require.ErrorContains(t, rolloutGroup.Patch(bed.Nested("metadata.labels.team", "db")), callFailed)
	n.Apply(keptConfigMap)
	awaitRefusal(n, callFailed, "delete", "configmap", "kept")

	t.Log("all else goes through")
	zones.Deploy("app:v2")
	require.NoError(t, zone.Scale(3))
	require.NoError(t, zone.Scale(4, "scale"))
	require.NoError(t, pool.Patch(bed.Nested("spec.size", 3)))
	pool.Scale(4)
	require.NoError(t, budget.Patch(bed.Nested("metadata.labels.team", "db")))
	require.NoError(t, rolloutGroup.Patch(bed.Nested("status.state", "Settled"), "status"))
	n.Kubectl("delete", "rolloutgroup", "db", "--wait=false")
	require.ErrorContains(t, rolloutGroup.Patch(bed.Nested("spec.quorum", false)), callFailed, "but for a new spec")
	require.NoError(t, rolloutGroup.Patch(bed.Nested("metadata.finalizers", nil)))
	require.NoError(t, n.Evict(unownedPod(t, n, "web-6d4cf56db6-x7k2p")))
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
		dryRun := metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}}
		return kubernetes.NewForConfigOrDie(as).CoreV1().Pods(n.Name).Delete(t.Context(), pod, dryRun)
	}
	awaitRefusal(n, callFailed, "delete", "pod", zone.Pod(0))
	require.ErrorContains(t, remove(zone.Pod(0), "system:serviceaccount:"+n.Name+":other"), callFailed)

	for _, user := range []string{"system:kube-controller-manager", "system:kube-scheduler", "system:apiserver",
		"system:serviceaccount:kube-system:pod-garbage-collector", "system:serviceaccount:" + n.Name + ":echelon"} {
		require.NoError(t, remove(zone.Pod(0), user), user)
	}
	require.NoError(t, remove(zone.Pod(0), "system:node:a", "system:nodes"))
	require.NoError(t, remove(unownedPod(t, n, "stray-0"), "admin"))
	n.Kubectl("delete", "pod", zone.Pod(1), "--wait=false", "--as=system:kube-scheduler")
	require.NoError(t, remove(zone.Pod(1), "admin"), "a pod that is terminating")
}

// skippedCalls counts the requests that the API server let through because a webhook of the
// namespace's release did not answer.
func skippedCalls(n *bed.Namespace, hook string) string {
	metrics, err := n.Kube.CoreV1().RESTClient().Get().AbsPath("/metrics").DoRaw(n.T.Context())
	require.NoError(n.T, err)
	_, rest, _ := strings.Cut(string(metrics),
		fmt.Sprintf(`apiserver_admission_webhook_fail_open_count{name="%s.echelon.%s.echelon.dev",type="admit"} `,
			hook, n.Name))
	count, _, _ := strings.Cut(rest, "\n")
	return count
}

func TestAWriteToAStatefulSetReachesEachRouteAtMostOnce(t *testing.T) {
	n := namespace(t)
	follows := bed.Annotation(settings.KeyLeader, "db-zone-z")
	fromTwo := func(s *appsv1.StatefulSet) { s.Spec.Ordinals = &appsv1.StatefulSetOrdinals{Start: 2} }
	usual, shifted := n.Zone("db", "a", 2, follows), n.Zone("db", "b", 2, follows, fromTwo)
	plain, empty := n.Zone("plain", "a", 1, bed.Unlabelled), n.Zone("empty", "a", 0, bed.Unlabelled)
	// The mutating entries fail open, so one write shows every entry that it is sent to.
	installChart(n, bed.Chart(), "webhooks: {prepareDownscale: {failurePolicy: Ignore}}")
	awaitRefusal(n, callFailed+` "no-downscale`, "scale", "statefulset", usual.Name, "--replicas=0")
	entriesReached := func(zone *bed.Zone, spec, subresource string) (entries []string) {
		mutating := []string{"prepare-downscale", "replicas-owner", "create-over-pods", "create-unlabelled"}
		before := map[string]string{}
		for _, entry := range mutating {
			before[entry] = skippedCalls(n, entry)
		}
		err := n.Kube.AppsV1().RESTClient().Patch(types.MergePatchType).Namespace(n.Name).Resource("statefulsets").
			Name(zone.Name).SubResource(subresource).Param("dryRun", metav1.DryRunAll).
			Body([]byte(`{"spec": {` + spec + `}}`)).Do(t.Context()).Error()
		entries = slices.DeleteFunc(mutating, func(entry string) bool { return skippedCalls(n, entry) == before[entry] })
		if err != nil {
			require.ErrorContains(t, err, callFailed+` "no-downscale`)
			entries = append(entries, "no-downscale")
		}
		return entries
	}
	bed.Await(t, "the mutating entries are in force", func() bool {
		return len(entriesReached(usual, `"replicas": 3`, "")) > 0
	})

	guards, owner := []string{"prepare-downscale", "no-downscale"}, []string{"replicas-owner"}
	for name, test := range map[string]struct {
		zone              *bed.Zone
		spec, subresource string
		want              []string
	}{
		"a start is added":             {usual, `"ordinals": {"start": 1}`, "", guards},
		"the start falls":              {shifted, `"ordinals": {"start": 1}`, "", guards},
		"the start is removed":         {shifted, `"ordinals": null`, "", guards},
		"a new start, more replicas":   {usual, `"ordinals": {"start": 1}, "replicas": 3`, "", guards},
		"a new start, fewer replicas":  {usual, `"ordinals": {"start": 1}, "replicas": 1`, "", guards},
		"a start of 0 is spelt out":    {usual, `"ordinals": {"start": 0}`, "", nil},
		"another field changes":        {shifted, `"minReadySeconds": 5`, "", nil},
		"more replicas, the old start": {shifted, `"replicas": 3`, "", owner},
		"more replicas by /scale":      {shifted, `"replicas": 3`, "scale", owner},
		"fewer replicas by /scale":     {shifted, `"replicas": 0`, "scale", guards},
		"more replicas without keys":   {plain, `"replicas": 2`, "", owner},
		"the same replicas":            {plain, `"replicas": 1`, "", nil},
		"the same replicas by /scale":  {plain, `"replicas": 1`, "scale", owner},
		"still none by /scale":         {empty, `"replicas": 0`, "scale", owner},
	} {
		require.ElementsMatch(t, test.want, entriesReached(test.zone, test.spec, test.subresource), name)
	}
}

// tryCreate makes a dry run of a StatefulSet's creation.
func tryCreate(n *bed.Namespace, options ...bed.Option) error {
	dryRun := metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}
	_, err := n.Kube.AppsV1().StatefulSets(n.Name).Create(n.T.Context(), n.Manifest("new", "a", 1, options...), dryRun)
	return err
}

// awaitGuardedCreation waits until the creation of a guarded StatefulSet is refused for want of an operator.
func awaitGuardedCreation(n *bed.Namespace) {
	n.T.Helper()
	bed.Await(n.T, "a creation goes to the webhook", func() bool {
		err := tryCreate(n, bed.Label(settings.KeyNoDownscale, "true"))
		return err != nil && strings.Contains(err.Error(), callFailed+` "create-over-pods`)
	})
}

// awaitCreatable waits until the API server reaches the operator, without which no guarded StatefulSet can be created.
func awaitCreatable(n *bed.Namespace) {
	n.T.Helper()
	bed.Await(n.T, "a guarded StatefulSet can be created", func() bool {
		return tryCreate(n, bed.Label(settings.KeyNoDownscale, "true")) == nil
	})
}

func TestOnlyCreationsOfScaledOrGuardedStatefulSetsNeedTheOperator(t *testing.T) {
	n := namespace(t)
	installChart(n, bed.Chart(), "")
	awaitGuardedCreation(n)

	for _, key := range []string{settings.KeyMirrorName, settings.KeyMirrorKind, settings.KeyMirrorAPIVersion,
		settings.KeyLeader,
		settings.KeyForce, settings.KeyDelay, settings.KeyDelayURL, settings.KeyDecommissionURL,
		settings.KeyPrepare, settings.KeyNoDownscale} {
		require.ErrorContains(t, tryCreate(n, bed.Label(key, "x")), "/admission/prepare-downscale", "the label %s", key)
		require.ErrorContains(t, tryCreate(n, bed.Annotation(key, "x")), "/admission/prepare-downscale",
			"the annotation %s", key)
	}
	require.NoError(t, tryCreate(n, func(s *appsv1.StatefulSet) { s.Labels = nil }), "no labels and no annotations")
	require.NotEmpty(t, skippedCalls(n, "create-unlabelled"), "a RolloutGroup may select it, so it is sent all the same")
	require.NoError(t, tryCreate(n, bed.Annotation(settings.KeySoak, "1m")), "a zone that is only rolled")
	guarded := bed.Label(settings.KeyNoDownscale, "true")
	require.NoError(t, tryCreate(plane.Namespace(t), guarded), "a namespace that is not served")

	n.Helm("webhooks: {createOverPods: {failurePolicy: Ignore}}", "upgrade", "echelon", bed.Chart(), "--reuse-values")
	bed.Await(t, "the creation is admitted", func() bool { return tryCreate(n, guarded) == nil })
}

// nodeLeaseVerbs returns what the account of the release in a namespace may do with the nodes' Leases.
func nodeLeaseVerbs(n *bed.Namespace) []string {
	return slices.DeleteFunc([]string{"get", "list", "watch", "update"}, func(verb string) bool {
		_, err := n.TryKubectl("", "auth", "can-i", verb, "leases.coordination.k8s.io",
			"--namespace="+corev1.NamespaceNodeLease, "--as=system:serviceaccount:"+n.Name+":echelon")
		return err != nil
	})
}

func awaitNodeLeaseVerbs(n *bed.Namespace, verbs ...string) {
	n.T.Helper()
	bed.Await(n.T, fmt.Sprint("the verbs on the nodes' Leases are ", verbs), func() bool {
		return slices.Equal(nodeLeaseVerbs(n), verbs)
	})
}

// chartWithoutNewerValues is a chart that installs nothing, with the values of release 0.1.0.
func chartWithoutNewerValues(t *testing.T) (dir string) {
	t.Helper()
	var values map[string]any
	require.NoError(t, yaml.Unmarshal([]byte(projectFile(t, "deploy", "chart", "values.yaml")), &values))
	unstructured.RemoveNestedField(values, "webhooks", "createOverPods")
	unstructured.RemoveNestedField(values, "rbac", "readNodeLeases")
	unstructured.RemoveNestedField(values, "webhooks", "annotations")
	unstructured.RemoveNestedField(values, "prometheus", "headers")
	unstructured.RemoveNestedField(values, "prometheus", "secret")
	unstructured.RemoveNestedField(values, "spreadOverNodes")
	unstructured.RemoveNestedField(values, "rolloutGroups")
	unstructured.RemoveNestedField(values, "rbac", "readNodes")
	unstructured.RemoveNestedField(values, "webhooks", "rolloutGroupValidation")
	text, err := yaml.Marshal(values)
	require.NoError(t, err)
	dir = t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "values.yaml"), text, 0o600))
	chart := projectFile(t, "deploy", "chart", "Chart.yaml")
	require.NoError(t, os.WriteFile(filepath.Join(dir, "Chart.yaml"), []byte(chart), 0o600))
	return dir
}

func TestAnUpgradeThatReusesOlderValuesTurnsNewerFeaturesOn(t *testing.T) {
	n := namespace(t)
	installChart(n, chartWithoutNewerValues(t), "")
	n.Helm("", "upgrade", "echelon", bed.Chart(), "--reuse-values")
	require.NotRegexp(t, "createOverPods|readNode|spreadOverNodes|tokenKey|rolloutGroup",
		n.Helm("", "get", "values", "echelon", "--all"))
	manifest := n.Helm("", "get", "manifest", "echelon")
	require.Contains(t, manifest, "whenUnsatisfiable: DoNotSchedule")
	require.Contains(t, manifest, `admissions.enforcer/disabled: "true"`)
	newer := []string{
		"create-over-pods", "create-unlabelled", "/admission/rollout-group", "[subjectaccessreviews]", "[nodes]",
	}
	for _, text := range newer {
		require.Contains(t, manifest, text)
	}
	require.NotContains(t, manifest, "pods/exec")
	awaitGuardedCreation(n)
	awaitNodeLeaseVerbs(n, "get", "list", "watch")

	t.Log("each can be turned off without giving its other keys")
	n.Helm(`
webhooks: {createOverPods: {enabled: false}, rolloutGroupValidation: {enabled: false}}
rbac: {readNodeLeases: false, readNodes: false}
rolloutGroups: {exec: true}`, "upgrade", "echelon", bed.Chart(), "--reuse-values")
	manifest = n.Helm("", "get", "manifest", "echelon")
	for _, text := range newer {
		require.NotContains(t, manifest, text)
	}
	require.Contains(t, manifest, "pods/exec")
	awaitNodeLeaseVerbs(n)
	n.Helm(`prometheus: {url: "https://mimir", secret: {name: mimir, tokenKey: token}}`,
		"upgrade", "echelon", bed.Chart(), "--reuse-values")
	require.Contains(t, n.Helm("", "get", "manifest", "echelon"), "-prometheus.bearer-token-file=")
}

// awaitStuck waits until the conditions of a namespace that is being deleted have the text.
func awaitStuck(n *bed.Namespace, text string) {
	n.T.Helper()
	bed.Await(n.T, "the namespace says "+text, func() bool {
		namespace, err := n.Kube.CoreV1().Namespaces().Get(n.T.Context(), n.Name, metav1.GetOptions{})
		require.NoError(n.T, err)
		return slices.ContainsFunc(namespace.Status.Conditions, func(c corev1.NamespaceCondition) bool {
			return strings.Contains(c.Message, text)
		})
	})
}

func awaitGone(n *bed.Namespace) {
	n.T.Helper()
	bed.Await(n.T, "the namespace is gone", func() bool {
		_, err := n.Kube.CoreV1().Namespaces().Get(n.T.Context(), n.Name, metav1.GetOptions{})
		return apierrors.IsNotFound(err)
	})
}

const keptConfigMap = `{apiVersion: v1, kind: ConfigMap, metadata: {name: kept, ` +
	`labels: {echelon.dev/no-delete: "true"}}}`

func TestANamespaceWithTheOperatorIsDeletedOrSaysWhyNot(t *testing.T) {
	n := namespace(t)
	n.Group("db", 1, bed.Label(settings.KeyNoDownscale, "true"))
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
    targets: [{select: {group: admissionregistration.k8s.io}, fieldPaths: [webhooks.*.clientConfig.service.port]}]`),
		0o600))
	home := &bed.Namespace{Plane: own, T: t, Name: "echelon", App: east.App}
	// The objects are in two namespaces, so kubectl must be given none.
	apply := []string{"apply", "-k", overlay, "--namespace="}
	require.NotContains(t, home.Kubectl(apply...), "Warning")
	home.Kubectl("wait", "--for=condition=Established", "crd", "--all")
	home.Kubectl("rollout", "status", "deployment/echelon", "--timeout=90s")
	awaitNodeLeaseVerbs(home, "get", "list", "watch")

	operator := home.RunDeployment("echelon", "")
	home.Route("echelon", port, operator)
	guarded := bed.Label(settings.KeyNoDownscale, "true")
	awaitCreatable(west)
	awaitRefusal(west, "remove the label", "scale", "statefulset", west.Zone("kept", "a", 1, guarded).Name, "--replicas=0")
	require.NoError(t, system.Zone("kept", "a", 1, guarded).Scale(0), "kube-system never depends on the operator")
	requireIndependent(t, operator, east, own.Namespace(t))
	requireNothingForbidden(t, operator)

	home.Kubectl(apply...)
	require.ErrorContains(t, west.Existing("kept-zone-a")[0].Scale(0), "remove the label",
		"a second apply leaves the CA in place")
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
	awaitNodeLeaseVerbs(n, "get", "list", "watch")
	permissions := n.Kubectl("auth", "can-i", "--list", "--as=system:serviceaccount:"+n.Name+":echelon")
	require.Contains(t, permissions, "statefulsets")
	require.Empty(t, slices.DeleteFunc(strings.Split(permissions, "\n"), func(line string) bool {
		return strings.HasPrefix(line, "selfsubject") || !slices.ContainsFunc([]string{"create", "update", "patch", "delete"},
			func(verb string) bool { return strings.Contains(line, verb) })
	}))

	operator := n.RunDeployment("echelon", "")
	bed.Await(t, "it reports what it would do", func() bool {
		return operator.Metric(zoneSeries("desired_replicas", n, zones[0])) == 3
	})
	zones.Deploy("app:v2")
	requireSilence(t, operator)
	require.True(t, zones.At(1)() && zones.On("app:v1")())
	requireNothingForbidden(t, operator)
}
