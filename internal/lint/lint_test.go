package lint

import (
	"cmp"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// zone is a StatefulSet of the group db. Its fields are YAML in flow style, which is added to a valid manifest.
type zone struct{ name, labels, annotations, spec, podAnnotations string }

func (z zone) String() string {
	return fmt.Sprintf(`apiVersion: apps/v1
kind: StatefulSet
metadata: {name: %[1]s, labels: {rollout-group: db, %[2]s}, annotations: {%[3]s}}
spec: {serviceName: db, updateStrategy: {type: OnDelete}, template: {
  metadata: {labels: {name: %[1]s, rollout-group: db}, annotations: {%[5]s}},
  spec: {containers: [{name: app, ports: [{containerPort: 8080}]}]}}, %[4]s}`,
		cmp.Or(z.name, "db-a"), z.labels, z.annotations, z.spec, z.podAnnotations)
}

func object(apiVersion, kind, name, rest string) string {
	return fmt.Sprintf("apiVersion: %s\nkind: %s\nmetadata: {name: %s}\n%s", apiVersion, kind, name, rest)
}

func zoneBudget(name, spec string) string {
	return object("rollout-operator.grafana.com/v1", "ZoneAwarePodDisruptionBudget", name,
		"spec: {selector: {matchLabels: {rollout-group: db}}, "+spec+"}")
}

func pdb(name, spec string) string {
	return object("policy/v1", "PodDisruptionBudget", name,
		"spec: {selector: {matchLabels: {rollout-group: db}}, "+spec+"}")
}

func hpa(apiVersion, kind, name string) string {
	return object("autoscaling/v2", "HorizontalPodAutoscaler", "h",
		fmt.Sprintf("spec: {scaleTargetRef: {apiVersion: %s, kind: %s, name: %s}}", apiVersion, kind, name))
}

func template(spec string) string {
	return object("rollout-operator.grafana.com/v1", "ReplicaTemplate", "db", "spec: {"+spec+"}")
}

// installation is an operator that may read the nodes' Leases.
func installation(flags, rules string) string {
	return stockInstallation(flags, rules) + "\n---\n" + leaseGrant("kube-node-lease", "get, list, watch")
}

func stockInstallation(flags, rules string) string {
	return strings.Join([]string{
		object("apps/v1", "Deployment", "op",
			`spec: {template: {spec: {serviceAccountName: op, containers: [{image: "example.com/echelon:1",
  env: [{name: NS, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}], `+
				`args: ["-kubernetes.namespace=$(NS)", `+flags+`]}]}}}`),
		object("rbac.authorization.k8s.io/v1", "RoleBinding", "op",
			"roleRef: {kind: Role, name: op}\nsubjects: [{kind: ServiceAccount, name: op}]"),
		object("rbac.authorization.k8s.io/v1", "Role", "op", `rules: [{apiGroups: ["", apps], resources: ["*"], verbs: ["*"]},
  {apiGroups: ["*"], resources: [zoneawarepoddisruptionbudgets], verbs: [list, watch]}, `+rules+`]`)}, "\n---\n")
}

func injected(name string) string {
	return object("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration",
		name+`, labels: {grafana.com/namespace: prod, grafana.com/inject-rollout-operator-ca: "true"}`, "")
}

func injecting(name string) string {
	return strings.Join(list{installation("-server-tls.enabled", ""),
		object("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "op",
			"roleRef: {kind: ClusterRole, name: op}\nsubjects: [{kind: ServiceAccount, namespace: prod, name: op}]"),
		object("rbac.authorization.k8s.io/v1", "ClusterRole", "op",
			`rules: [{apiGroups: ["*"], resources: ["*"], verbs: [list, watch]},
  {apiGroups: ["*"], resources: ["*"], verbs: [patch], resourceNames: [`+name+`]}]`)}, "\n---\n")
}

const (
	mirrors = `grafana.com/rollout-mirror-replicas-from-resource-name: db, ` +
		`grafana.com/rollout-mirror-replicas-from-resource-kind: ReplicaTemplate,
  grafana.com/rollout-mirror-replicas-from-resource-api-version: rollout-operator.grafana.com/v1, `
	prepares = `grafana.com/prepare-downscale: "true"`
	onPort   = `grafana.com/prepare-downscale-http-path: stop, grafana.com/prepare-downscale-http-port: `
)

var (
	service       = object("v1", "Service", "db", "spec: {clusterIP: None, selector: {rollout-group: db}}")
	selected      = template("labelSelector: name=db-a")
	zoneA         = zone{}.String()
	zoneB         = zone{name: "db-b"}.String()
	mirroringZone = zone{annotations: mirrors}.String()
)

func run(t *testing.T, text string) (lines []string) {
	t.Helper()
	linter := &Linter{Namespace: "prod"}
	linter.Read("in.yaml", strings.NewReader(text))
	return describe(linter.Run(t.Context()))
}

func describe(result Result) (lines []string) {
	for _, f := range result.Findings {
		lines = append(lines, fmt.Sprintf("%s %s %s %s: %s", f.Place(), f.Severity, f.Check, f.Object(), f.Message))
	}
	return lines
}

func requireMatching(t *testing.T, patterns, lines []string) {
	t.Helper()
	require.Len(t, lines, len(patterns))
	for i, pattern := range patterns {
		require.Regexp(t, pattern, lines[i])
	}
}

type list = []string

func TestChecks(t *testing.T) {
	follows := func(name, leader string) string {
		return zone{name: name, annotations: "grafana.com/rollout-downscale-leader: " + leader}.String()
	}
	for name, test := range map[string]struct{ manifests, want list }{
		"a valid group": {list{mirroringZone, follows("db-b", "db-a"), selected,
			hpa("rollout-operator.grafana.com/v1", "ReplicaTemplate", "db"), zoneBudget("db", ""),
			pdb("db", "maxUnavailable: 1"),
			routing("pod-eviction"), installation("-server-tls.enabled, -webhooks.update-ca-bundle=false",
				`{apiGroups: ["*"], resources: ["*/scale", "*/status"], verbs: [get, patch]}`)}, nil},

		"a mistyped key": {list{zone{annotations: `rollout-max-unavailabel: "2"`}.String()},
			list{`error setting StatefulSet/db-a: annotation rollout-max-unavailabel: ` +
				`.*did you mean the annotation rollout-max-unavailable\?`}},
		"a bad value": {list{zone{annotations: `rollout-max-unavailable: many`}.String()},
			list{`error setting .*"many" is not a number of pods`}},
		"a label as an annotation": {list{zone{annotations: `grafana.com/no-downscale: "true"`}.String()},
			list{`error setting .*move it to metadata.labels`}},
		"a value without quotes": {list{zone{annotations: `rollout-max-unavailable: 2`}.String()},
			list{`error input .*rollout-max-unavailable: 2 is not text`}},
		"a setting on the pods": {list{zone{podAnnotations: `rollout-max-unavailable: "2"`}.String()},
			list{`warning setting .*only on the pod template`}},
		"the operator's own annotation": {list{zone{annotations: `state.echelon.dev/ledger: db`}.String()},
			list{`warning setting StatefulSet/db-a: annotation state.echelon.dev/ledger .*remove it from the manifest`}},
		"a count in quotes": {list{zone{spec: `replicas: "2"`}.String()},
			list{`error input StatefulSet/db-a: spec.replicas has to be a whole number`}},

		"a cycle of leader zones": {list{follows("db-a", "db-b"), follows("db-b", "db-a")},
			list{`error leader .*db-a -> db-b -> db-a`, `error leader .*db-b -> db-a -> db-b`}},
		"an unknown leader zone": {list{zoneA, follows("db-b", "db-z")},
			list{`error leader StatefulSet/db-b: .*name one of db-a`}},
		"a leader zone outside the manifests": {list{follows("db-b", "db-a")},
			list{`warning leader .*lint the zones of a group together`}},
		"a zone that Kubernetes rolls": {list{zoneA, strings.Replace(zoneB, "OnDelete", "RollingUpdate", 1)},
			list{`error strategy StatefulSet/db-b: .*set its spec.updateStrategy.type to OnDelete, and its rollingUpdate`}},

		"a port that a container has": {list{zone{labels: prepares, annotations: onPort + `"8080"`}.String()}, nil},
		"a port that no container has": {list{zone{labels: prepares, annotations: onPort + `"80"`}.String()},
			list{`warning port .*port 80, which no container has \(they have 8080\)`}},
		"a delay on the default port": {list{selected,
			zone{annotations: mirrors + `grafana.com/rollout-delayed-downscale: 1h, ` +
				`grafana.com/rollout-prepare-delayed-downscale-url: "http://pod/x"`}.String()},
			list{`warning port .*rollout-prepare-delayed-downscale-url: pods are called on port 80,`}},
		"no Service": {list{strings.Replace(zoneA, "serviceName: db", "serviceName: dbs", 1)},
			list{`warning service .*the Service dbs is not among these manifests.*did you mean db\?`}},
		"a Service for other pods": {list{strings.Replace(
			zone{labels: prepares, annotations: onPort + `"8080"`}.String(), "serviceName: db", "serviceName: web", 1),
			object("v1", "Service", "web", "spec: {clusterIP: None, selector: {app: web}}")},
			list{`error service .*does not select these pods`}},

		"a decommission hook on a port that no container has": {
			list{zone{annotations: `echelon.dev/decommission-url: "https://pod/leave"`}.String()},
			list{`warning port .*decommission-url: pods are called on port 443`}},

		"valid gates": {list{zone{spec: "minReadySeconds: 60",
			annotations: `echelon.dev/health-query: up, echelon.dev/rollout-batches: "1,50%", rollout-max-unavailable: "9",
  echelon.dev/rollout-last: "role!=follower"`}.String(),
			installation(`"-prometheus.url=http://prometheus"`, "")}, nil},
		"a health query without minReadySeconds": {list{zone{annotations: "echelon.dev/health-query: up"}.String()},
			list{`warning gate .*spec.minReadySeconds is 0`}},
		"a health query without a Prometheus URL": {list{
			zone{spec: "minReadySeconds: 60", annotations: "echelon.dev/health-query: up"}.String(), installation("", "")},
			list{`error gate StatefulSet/db-a: .*Deployment/op, has no -prometheus.url`}},
		"waves that cannot grow": {list{zone{annotations: `echelon.dev/rollout-batches: "1,50%"`}.String()},
			list{`warning gate .*every wave is one pod`}},
		"a rollout partition of all pods": {list{zone{annotations: `echelon.dev/rollout-partition: 100%`}.String()},
			list{`warning gate .*keeps every pod`}},
		"rollout-last selects every pod": {list{zone{annotations: `echelon.dev/rollout-last: name=db-a`}.String()},
			list{`warning gate .*selects every pod`}},
		"a bad window": {list{zone{annotations: `echelon.dev/rollout-window: "Mon 09:00-16:00 Europe/Berlim"`}.String()},
			list{`error setting .*unknown time zone`}},
		"a share in one zone only": {list{selected, mirroringZone,
			zone{name: "db-b", annotations: mirrors + `echelon.dev/mirror-share: "1"`}.String()},
			list{`warning setting StatefulSet/db-a: .*while db-b takes a share`}},
		"guard labels on a budget": {list{zoneA, zoneB,
			strings.Replace(zoneBudget("db", ""), "{name:",
				`{labels: {echelon.dev/guard-deletes: "true", echelon.dev/no-delete: "true"}, name:`, 1)}, nil},
		"a guard label given as an annotation": {list{
			object("v1", "PersistentVolumeClaim", `data, annotations: {echelon.dev/no-delete: "true"}`, "")},
			list{`error setting PersistentVolumeClaim/data: .*move it to metadata.labels`}},

		"a reference that is absent": {list{mirroringZone},
			list{`warning reference .*ReplicaTemplate/db .*is not among these manifests`}},
		"a kind without /scale": {list{mirroringZone, object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "x",
			"spec: {group: rollout-operator.grafana.com, names: {kind: ReplicaTemplate}, versions: [{storage: true}]}")},
			list{`error reference .*has no scale subresource`}},
		"replicas kept in Git": {list{selected, zone{annotations: mirrors, spec: "replicas: 0"}.String()},
			list{`warning replicas .*each apply undoes what ReplicaTemplate/db asks for`}},
		"replicas that Echelon enforces": {list{selected,
			zone{annotations: mirrors + "echelon.dev/replicas-owner: enforce", spec: "replicas: 0"}.String()}, nil},
		"replicas in an export of the cluster": {list{selected,
			strings.Replace(zone{annotations: mirrors, spec: "replicas: 3"}.String(), "{name:", "{uid: x, name:", 1)}, nil},
		"replicas that kubectl applied": {list{selected, strings.Replace(zone{annotations: mirrors +
			`kubectl.kubernetes.io/last-applied-configuration: '{"spec": {"replicas": 0}}'`}.String(), "{name:",
			"{uid: x, name:", 1)}, list{`warning replicas .*kubectl last applied`}},
		"replicas that an applier owns": {list{selected,
			strings.Replace(zone{annotations: mirrors, spec: "replicas: 3"}.String(), "{name:",
				`{uid: x, managedFields: [{manager: flux, operation: Apply, fieldsV1: {"f:spec": {"f:replicas": {}}}}], name:`, 1)},
			list{`warning replicas .*that flux applies`}},

		"an HPA on a mirrored set": {list{mirroringZone, selected, hpa("apps/v1", "StatefulSet", "db-a")},
			list{`error autoscaler HorizontalPodAutoscaler/h: .*would undo each other`}},
		"an HPA on a plain set": {list{zoneA, hpa("apps/v1", "StatefulSet", "db-a")}, nil},
		"KEDA on a mirrored set": {list{mirroringZone, selected,
			object("keda.sh/v1alpha1", "ScaledObject", "k", "spec: {scaleTargetRef: {kind: StatefulSet, name: db-a}}")},
			list{`error autoscaler ScaledObject/k`}},
		"an HPA target without a selector": {list{mirroringZone, template(""),
			hpa("rollout-operator.grafana.com/v1", "ReplicaTemplate", "db")},
			list{`error autoscaler .*has no selector, so the autoscaler never scales; set its spec.labelSelector`}},

		"overlapping budgets": {list{zoneA, zoneB, zoneBudget("one", ""), zoneBudget("two", "")},
			list{`error budget \S+/two: .*both select pod db-a-0`}},
		"an invalid budget": {list{zoneA, zoneB, zoneBudget("db", "podNamePartitionRegex: x")},
			list{`error budget .*has no capture group`}},
		"a mistyped field": {list{zoneA, zoneB, zoneBudget("db", "maxUnavailabel: 2")},
			list{`error budget .*did you mean maxUnavailable\?`}},
		"a budget of 0": {list{zoneA, zoneB, zoneBudget("db", "maxUnavailable: 0")},
			list{`warning budget .*allows no eviction`}},
		"a data partition pattern that matches no pod": {list{zoneA, zoneB,
			zoneBudget("db", `podNamePartitionRegex: "x-(.*)"`)},
			list{`error budget .*finds no partition`}},
		"a budget that selects no pod": {list{zoneBudget("db", "")},
			list{`warning budget .*selects the pods of no StatefulSet`}},

		"a PDB of 0": {list{zoneA, pdb("p", "maxUnavailable: 0%")},
			list{`error pdb PodDisruptionBudget/p: spec.maxUnavailable is 0%, so no eviction`}},
		"a PDB that requires all pods": {list{zoneA, pdb("p", "minAvailable: 100%")},
			list{`error pdb .*spec.minAvailable is 100%`}},
		"a PDB that rounds up to all pods": {list{zoneA, zoneB, pdb("p", "minAvailable: 60%")},
			list{`warning pdb .*have 2 pods`}},
		"a PDB over an unknown number of pods": {list{mirroringZone, selected, pdb("p", "minAvailable: 2")}, nil},
		"two PDBs": {list{zoneA, pdb("p", "maxUnavailable: 1"), pdb("q", "maxUnavailable: 1")},
			list{`error pdb PodDisruptionBudget/q: .*evicts no pod that has two`}},

		"no permission to read the reference": {list{mirroringZone, selected, installation("", "")},
			list{`error rights Deployment/op: the account prod:op lacks get on replicatemplates/scale`,
				`warning rights .*lacks patch on replicatemplates/status`}},
		"no permission to update the Lease": {list{zoneA,
			installation("-leader-elect", `{apiGroups: ["*"], resources: [leases], verbs: [create, get]}`)},
			list{`error rights .*lacks update on leases`}},
		"permission to patch only another webhook configuration": {list{injected("ours"), injecting("theirs")},
			list{`error rights .*lacks patch on mutatingwebhookconfigurations`}},
		"permission to patch the operator's webhook configuration": {
			list{injected("ours"), injecting("ours")}, nil},
		"shadow mode writes nothing": {list{zoneA, installation("-leader-elect, -dry-run", "")}, nil},
		"only a Role for an operator of all namespaces": {list{zoneA, installation(`"-kubernetes.namespace=*"`, "")},
			list{`error rights .*on statefulsets .*cluster-wide`, `error rights .*on pods .*cluster-wide`,
				`warning rights .*on zoneaware.*cluster-wide`}},
	} {
		t.Run(name, func(t *testing.T) {
			requireMatching(t, test.want, run(t, strings.Join(append(test.manifests, service), "\n---\n")))
		})
	}
}
