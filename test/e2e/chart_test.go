package e2e

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"

	"echelon.dev/echelon/internal/config"
	bed "echelon.dev/echelon/test/testbed"
)

func projectFile(t bed.T, parts ...string) string {
	t.Helper()
	text, err := os.ReadFile(bed.Path(parts...))
	require.NoError(t, err)
	return string(text)
}

// rendering is a release's objects by kind/name.
type rendering map[string]*unstructured.Unstructured

func renderChart(t *testing.T, n *bed.Namespace, values string) rendering {
	t.Helper()
	objects := rendering{}
	for decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(n.Helm(values, "template", "echelon", bed.Chart()))); ; {
		object := &unstructured.Unstructured{}
		err := decoder.Decode(object)
		if errors.Is(err, io.EOF) {
			return objects
		}
		require.NoError(t, err)
		objects[object.GetKind()+"/"+object.GetName()] = object
	}
}

func rendered[T any](t *testing.T, objects rendering, id string) (typed T) {
	t.Helper()
	require.Contains(t, objects, id)
	require.NoError(t, runtime.DefaultUnstructuredConverter.FromUnstructured(objects[id].Object, &typed))
	return typed
}

func TestTheShippedManifestsMatchTheChart(t *testing.T) {
	t.Parallel()
	fresh := filepath.Join(t.TempDir(), "echelon.yaml")
	runMake(t, bed.Path(), "manifests", "MANIFESTS="+fresh)
	want, err := os.ReadFile(fresh)
	require.NoError(t, err)
	require.Equal(t, string(want), projectFile(t, "deploy", "manifests", "echelon.yaml"), "run make manifests")
}

func TestBadChartValuesAreNamed(t *testing.T) {
	n := namespace(t)
	for values, says := range map[string]string{
		`replica: 3`:                            "'replica' not allowed",
		`namespaces: [Prod]`:                    "/namespaces/0",
		`namespaces: ["*", db]`:                 "namespaces: * stands for every namespace",
		`image: {repository: "echelon:1"}`:      "/image/repository",
		`prometheus: {url: "prometheus:9090"}`:  "/prometheus/url",
		`references: [{apiGroup: example.com}]`: "'/references/0': missing property 'resource'",
		`serviceAccount: {create: false}`:       "serviceAccount.name: it is required",
		`rbac: {readNodeLeases: "no"}`:          "/rbac/readNodeLeases",
		`rolloutGroups: {secrets: [""]}`:        "/rolloutGroups/secrets/0",
		`rolloutGroups: {exec: "false"}`:        "/rolloutGroups/exec",
		`extraArgs: [dry-run]`:                  "/extraArgs/0",
		`volumes: {recreate: true}`:             "volumes.recreate: it needs volumes.grow",
		`spreadOverNodes: hard`:                 "/spreadOverNodes",
		`webhooks: {annotations: {a: true}}`:    "/webhooks/annotations/a",

		`prometheus: {headers: {X-Scope-OrgID: a}}`:                  "prometheus.url: it is required",
		`prometheus: {url: "http://a", headers: {"X Y": a}}`:         "X Y",
		`prometheus: {url: "http://a", headers: {X-Scope-OrgID: 1}}`: "/prometheus/headers/X-Scope-OrgID",

		`prometheus: {url: "http://a", headers: {authorization: a}}`: "prometheus.headers: Authorization would show",
		`prometheus: {url: "http://a", secret: {tokenKey: a}}`:       "prometheus.secret.name: it is required",

		`prometheus: {url: "http://a", secret: {name: a}}`:                            "prometheus.secret: say which",
		`prometheus: {url: "http://a", secret: {name: a, caKey: a/b}}`:                "/prometheus/secret/caKey",
		`prometheus: {url: "https://a", caConfigMap: a, secret: {name: a, caKey: a}}`: "give only one of them",

		`podLabels: {app.kubernetes.io/name: x}`:            "podLabels: the chart sets app.kubernetes.io/name",
		`webhooks: {createOverPods: {failurePolicy: fail}}`: "/webhooks/createOverPods/failurePolicy",
		`webhooks: {podEviction: {failurePolicy: fail}}`:    "/webhooks/podEviction/failurePolicy",

		`webhooks: {noDownscale: {extraResources: [{apiGroup: a.b, resource: c, replicasPath: "1)"}]}}`: "/replicasPath",
	} {
		_, err := n.TryHelm(values, "template", "echelon", bed.Chart())
		require.ErrorContains(t, err, says, values)
	}
}

func TestChartOptionsFitTogether(t *testing.T) {
	n := namespace(t)
	const values = `
namespaces: ["123", "true"]
image: {repository: example.com/echelon, tag: 1.2.3, fips: true, pullSecrets: ["1"]}
prometheus: {url: "https://example.com/prometheus", caConfigMap: roots}
certManager: {enabled: true}
serviceMonitor: {enabled: true, scrapeTimeout: 20s, labels: {release: "1"}}
prometheusRule: {enabled: true}
dashboard: {enabled: true}
podAnnotations: {note: "{{ fail }}: #"}
tolerations: [{operator: Exists}]
extraArgs: ["-server-tls.self-signed-cert.org=a: #b"]`
	n.Helm(values, "lint", "--strict", bed.Chart())
	objects := renderChart(t, n, values)

	template := rendered[appsv1.Deployment](t, objects, "Deployment/echelon").Spec.Template
	container := template.Spec.Containers[0]
	require.Equal(t, "example.com/echelon:1.2.3-fips", container.Image)
	require.Equal(t, map[string]string{"note": "{{ fail }}: #"}, template.Annotations)
	require.Equal(t, []corev1.Toleration{{Operator: corev1.TolerationOpExists}}, template.Spec.Tolerations)
	flags, err := config.Parse(container.Args, io.Discard)
	require.NoError(t, err)
	require.Equal(t, []string{"123", "true"}, flags.Kubernetes.Namespaces)
	require.Equal(t, "https://example.com/prometheus", flags.PrometheusURL)
	require.Equal(t, "a: #b", flags.TLS.Org)
	require.Equal(t, []int{flags.Port, flags.TLS.Port},
		[]int{int(container.Ports[0].ContainerPort), int(container.Ports[1].ContainerPort)})

	certificate := rendered[struct {
		Spec struct {
			SecretName string            `json:"secretName"`
			DNSNames   []string          `json:"dnsNames"`
			IssuerRef  map[string]string `json:"issuerRef"`
		} `json:"spec"`
	}](t, objects, "Certificate/echelon").Spec
	require.Equal(t, []string{"echelon." + n.Name + ".svc"}, certificate.DNSNames)
	require.Contains(t, objects, "Issuer/"+certificate.IssuerRef["name"])
	require.Equal(t, certificate.SecretName, template.Spec.Volumes[0].Secret.SecretName)
	require.Equal(t, container.VolumeMounts[0].MountPath+"/"+corev1.TLSCertKey, flags.TLS.CertFile)
	require.Equal(t, []corev1.EnvVar{{Name: "SSL_CERT_DIR", Value: container.VolumeMounts[1].MountPath}}, container.Env)
	hooks := rendered[admissionv1.ValidatingWebhookConfiguration](t, objects,
		"ValidatingWebhookConfiguration/echelon."+n.Name)
	require.Equal(t, n.Name+"/echelon", hooks.Annotations["cert-manager.io/inject-ca-from"])
	require.Equal(t, []string{"123", "true"}, hooks.Webhooks[0].NamespaceSelector.MatchExpressions[0].Values)

	require.Equal(t, "1", objects["ServiceMonitor/echelon"].GetLabels()["release"])
	require.Contains(t, fmt.Sprint(objects["ServiceMonitor/echelon"].Object["spec"]), "scrapeTimeout:20s")
	require.JSONEq(t, projectFile(t, "deploy", "chart", "files", "dashboard.json"),
		rendered[corev1.ConfigMap](t, objects, "ConfigMap/dashboard-echelon").Data["echelon.json"])
	require.Equal(t, shippedAlerts(t), rendered[struct {
		Spec ruleFile `json:"spec"`
	}](t, objects, "PrometheusRule/echelon").Spec)
}

func TestTheChartGrantsExecAndSecretsOnlyOnRequest(t *testing.T) {
	n := namespace(t)
	sensitiveRules := func(values, role string) (rules []string) {
		for _, rule := range rendered[rbacv1.Role](t, renderChart(t, n, values), "Role/echelon."+n.Name+role).Rules {
			if rule.Resources[0] == "secrets" || rule.Resources[0] == "pods/exec" {
				rules = append(rules, fmt.Sprint(rule.Verbs, rule.Resources, rule.ResourceNames))
			}
		}
		return rules
	}
	require.Empty(t, sensitiveRules("", ".served"))
	require.Equal(t, []string{"[create] [pods/exec] []", "[get] [secrets] [login 123]"},
		sensitiveRules(`rolloutGroups: {exec: true, secrets: [login, "123"]}`, ".served"))

	const create, readKey = "[create] [secrets] []", "[get] [secrets] [echelon-approval-key]"
	require.Equal(t, []string{create, readKey}, sensitiveRules("certManager: {enabled: true}", ""))
	require.Equal(t, []string{readKey}, sensitiveRules("dryRun: true", ""))
}

func TestTheChartGrantsWhatVolumesNeedOnlyOnRequest(t *testing.T) {
	n := namespace(t)
	const usual = "get list watch patch"
	for values, want := range map[string]struct {
		claims, statefulSets string
		webhook              bool
	}{
		"":                                      {"get", usual, false},
		"volumes: {grow: true}":                 {"get list watch patch", usual, true},
		"volumes: {grow: true, recreate: true}": {"get list watch patch", usual + " create delete", true},

		"{dryRun: true, volumes: {grow: true, recreate: true}}": {"get list watch", "get list watch", false},
	} {
		objects, verbs := renderChart(t, n, values), map[string][]string{}
		for _, rule := range rendered[rbacv1.Role](t, objects, "Role/echelon."+n.Name+".served").Rules {
			for _, resource := range rule.Resources {
				verbs[resource] = append(verbs[resource], rule.Verbs...)
			}
		}
		require.ElementsMatch(t, strings.Fields(want.claims), verbs["persistentvolumeclaims"], values)
		require.ElementsMatch(t, strings.Fields(want.statefulSets), verbs["statefulsets"], values)
		mutating := fmt.Sprint(objects["MutatingWebhookConfiguration/echelon."+n.Name])
		require.Equal(t, want.webhook, strings.Contains(mutating, "/admission/grow-volumes"), values)
	}
}

func TestBothWebhookConfigurationsGetTheAnnotations(t *testing.T) {
	n := namespace(t)
	const aks = "admissions.enforcer/disabled"
	for values, want := range map[string]map[string]string{
		"": {aks: "true"},
		`webhooks: {annotations: {note: "{{ fail }}: #"}}`: {aks: "true", "note": "{{ fail }}: #"},
		`webhooks: {annotations: {` + aks + `: "false"}}`:  {aks: "false"},
		`certManager: {enabled: true}`: {
			aks: "true", "cert-manager.io/inject-ca-from": n.Name + "/echelon",
		},
	} {
		objects := renderChart(t, n, values)
		for _, kind := range []string{"Mutating", "Validating"} {
			require.Equal(t, want, objects[kind+"WebhookConfiguration/echelon."+n.Name].GetAnnotations(), values)
		}
	}
}

func TestTheChartsNotesNameCommandsForTheServedNamespaces(t *testing.T) {
	n := namespace(t)
	for values, scope := range map[string]string{
		"":                            "--namespace " + n.Name,
		"namespaces: [logs, metrics]": "--namespace logs",
		`namespaces: ["*"]`:           "--all-namespaces",
	} {
		_, notes, _ := strings.Cut(n.Helm(values, "install", "echelon", bed.Chart(), "--dry-run=client"), "NOTES:")
		account := ""
		if strings.Contains(values, "logs") { // lint does not find the operator in that namespace.
			account = " --service-account " + n.Name + ":echelon"
		}
		require.Contains(t, notes, "kubectl echelon lint "+scope+account+"\n")
		require.Contains(t, notes, "kubectl echelon status "+scope+"\n")
	}
}
