package lint

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// cases holds manifests, and the findings that one check has for them.
type cases map[string]struct{ manifests, want list }

func (c cases) run(t *testing.T, check Check) {
	t.Helper()
	for name, test := range c {
		t.Run(name, func(t *testing.T) { requireMatching(t, test.want, findingsOf(t, check, test.manifests)) })
	}
}

func inNamespace(namespace, manifest string) string {
	return strings.Replace(manifest, "metadata: {name:", "metadata: {namespace: "+namespace+", name:", 1)
}

// routing is a webhook configuration that calls a route of the operator in prod.
func routing(route string) string {
	return object("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", route,
		"webhooks: [{clientConfig: {service: {namespace: prod, path: /admission/"+route+"}}}]")
}

func TestObjectsWithoutANamespaceJoinTheOthers(t *testing.T) {
	operator := installation("-kubernetes.namespace=prod", "")
	for name, manifests := range map[string]list{
		"only the zones have one":   {inNamespace("prod", zoneA), service, operator},
		"the flag follows the pod":  {inNamespace("prod", zoneA), service, installation("", "")},
		"only the flag names it":    {zoneA, service, operator},
		"an operator without zones": {operator},
	} {
		t.Run(name, func(t *testing.T) {
			linter := &Linter{}
			linter.Read("in.yaml", strings.NewReader(strings.Join(manifests, "\n---\n")))
			require.Empty(t, describe(linter.Run(t.Context())))
			require.Equal(t, "prod", linter.Namespace)
		})
	}
	linter := &Linter{}
	linter.Read("in.yaml", strings.NewReader(inNamespace("a", zoneA)+"\n---\n"+inNamespace("b", zoneB)))
	linter.Run(t.Context())
	require.Equal(t, "default", linter.Namespace, "zones in two namespaces do not tell")
}

func TestAMissingPermissionIsAnErrorOnlyWhereItIsUsed(t *testing.T) {
	only := func(verbs string) string {
		return strings.Replace(installation("", `{apiGroups: ["*"], resources: ["*/scale", "*/status"], verbs: ["*"]}`),
			`verbs: ["*"]`, "verbs: [get, list, watch, create, update, "+verbs+"]", 1)
	}
	cases{
		"no patch, and nothing to scale": {list{zoneA, only("delete")}, list{`warning rights .*lacks patch on statefulsets`}},
		"no patch, and a zone that mirrors": {list{mirroringZone, only("delete")},
			list{`error rights .*lacks patch on statefulsets.*nothing is scaled`}},
		"no delete, and a zone to roll": {list{zoneA, only("patch")}, list{`error rights .*lacks delete on pods`}},
		"no delete, and nothing to roll": {list{strings.Replace(zoneA, "OnDelete", "RollingUpdate", 1), only("patch")},
			list{`warning rights .*lacks delete on pods`}},
	}.run(t, CheckPermissions)
}

func TestMistakesInTheOperatorsFlags(t *testing.T) {
	elsewhere := installation("-kubernetes.namespace=test", "")
	cases{
		"an unknown flag": {list{zoneA, installation("-leader-elekt", "")},
			list{`error operator Deployment/op: Echelon refuses .*not defined: -leader-elekt`}},
		"two bad values": {list{installation("-log.level=loud, -log.format=xml", "")},
			list{`error operator .*"xml" is not a format.*; -log.level`}},
		"a variable from a ConfigMap": {list{zoneA, installation(`"-server.port=$(PORT)"`, "")},
			list{`warning operator .*a variable whose value lint cannot see`}},
		"an unknown flag beside a variable": {list{installation(`-x, "-server.port=$(PORT)"`, "")}, list{`error operator`}},
		"a shell": {list{strings.Replace(installation("", ""), "args:", "command: [sh, -c], args:", 1)},
			list{`warning operator .*started by sh`}},

		"another namespace": {list{zoneA, elsewhere},
			list{`error operator Deployment/op: -kubernetes.namespace is test, .*the zones in namespace prod`}},
		"zones away from the operator": {list{inNamespace("staging", zoneA), elsewhere},
			list{`warning operator .*the zones in namespace staging`}},
		"several namespaces": {list{zoneA, installation(`"-kubernetes.namespace=test,prod"`, "")}, nil},
		"a second operator that serves the zones": {
			list{zoneA, elsewhere, inNamespace("ops", strings.Split(installation(`"-kubernetes.namespace=*"`, ""), "---")[0])},
			nil},
	}.run(t, CheckOperator)
}

func TestGuardsThatNoWebhookEnforces(t *testing.T) {
	plain, listening := installation("", ""), installation("-server-tls.enabled", "")
	budget, fixed := zoneBudget("db", ""), zone{labels: `grafana.com/no-downscale: "true"`}.String()
	cases{
		"a budget without TLS": {list{budget, plain},
			list{`warning webhook Deployment/op: it has no -server-tls.enabled, so ZoneAwarePodDisruptionBudget/db is not`}},
		"a webhook that calls an operator without TLS": {list{budget, plain, routing("pod-eviction")},
			list{`error webhook Deployment/op: .*every call of the webhook .* fails`}},
		"a budget without a webhook": {list{budget, listening, routing("no-downscale")},
			list{`warning webhook ZoneAwarePodDisruptionBudget/db: .*calls /admission/pod-eviction`}},
		"a label without a webhook": {list{fixed, listening},
			list{`warning webhook StatefulSet/db-a: the label grafana.com/no-downscale on StatefulSet/db-a is not enforced`}},
		"a prepared zone without a webhook": {list{zone{labels: prepares}.String(), listening},
			list{`calls /admission/prepare-downscale`}},
		"no-delete on any kind": {
			list{object("v1", "Secret", `key, labels: {echelon.dev/no-delete: "true"}`, ""), listening},
			list{`warning webhook Secret/key: .*anyone can delete it`}},
		"a label that is off": {list{zone{labels: `grafana.com/no-downscale: "false"`}.String(), plain}, nil},
		"guards with their webhooks": {
			list{budget, fixed, listening, routing("pod-eviction"), routing("no-downscale")}, nil},
		"no operator among the manifests": {list{budget, fixed}, nil},
		"shadow mode":                     {list{budget, installation("-dry-run", "")}, nil},
	}.run(t, CheckWebhook)
}
