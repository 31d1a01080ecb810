package lint

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/test/project"
)

// stock is a StatefulSet from a chart that knows nothing of Echelon.
const stock = `apiVersion: apps/v1
kind: StatefulSet
metadata: {name: kv, labels: {app: kv}}
spec: {replicas: 3, serviceName: db, updateStrategy: {type: OnDelete}, template: {metadata: {labels: {role: member}},
  spec: {containers: [{name: server, ports: [{name: client, containerPort: 2379}]}]}}}`

func stockWith(old, replacement string) string { return strings.Replace(stock, old, replacement, 1) }

func rolloutGroup(name, spec string) string {
	return object("echelon.dev/v1", "RolloutGroup", name, "spec: {selector: {matchLabels: {app: kv}}, "+spec+"}")
}

func caughtUp(check string) string { return rolloutGroup("kv", "checks: {caughtUp: {"+check+"}}") }

const (
	byCommand = "exec: {command: [ok]}"
	withLogin = "http: {port: 80, secretName: login}"
)

func TestMistakesInARolloutGroup(t *testing.T) {
	quorum := rolloutGroup("kv", "quorum: true")
	definition := func(name string) string {
		return object("apiextensions.k8s.io/v1", "CustomResourceDefinition", name, "")
	}
	cases{
		"none": {list{stock, quorum}, nil},
		"a bad spec": {list{stock, caughtUp("http: {port: 0}")},
			list{`error .*RolloutGroup/kv: spec.checks.caughtUp.http.port: `}},
		"unknown fields": {list{stock, rolloutGroup("kv", "Quorum: true, checks: {isLeader: {http: {port: 80, pth: /}}}")},
			list{`error .*spec.Quorum is not a field .*did you mean quorum`, `spec.checks.isLeader.http.pth .*mean path`}},
		"an unknown field in a list": {
			list{object("echelon.dev/v1", "RolloutGroup", "kv",
				"spec: {selector: {matchExpressions: [{key: a, operator: Exists, value: b}]}}")},
			list{`spec.selector.matchExpressions\[0\].value is not a field`}},
		"a field outside the spec": {list{object("echelon.dev/v1", "RolloutGroup", "kv", "quorum: true")},
			list{`: quorum is not a field`, `spec is missing`}},

		"two groups": {list{stock, quorum, rolloutGroup("other", "")},
			list{`error .*StatefulSet/kv: .*the groups kv and other select`}},
		"a label of another group": {list{stockWith("app: kv", "app: kv, rollout-group: db"), quorum},
			list{`the groups db and kv select`}},
		"no match": {list{stockWith("app: kv", "app: web"), quorum}, list{`warning .*no StatefulSet has .* match app=kv`}},
		"only the pods match": {list{strings.Replace(stockWith("app: kv", ""), "role: member", "app: kv", 1), quorum},
			list{`the pods of kv match`}},
		"another namespace":     {list{inNamespace("test", stock), quorum}, list{`no StatefulSet has`}},
		"no StatefulSet at all": {list{quorum}, nil},

		"a quorum of two": {list{stockWith("replicas: 3", "replicas: 2"), quorum}, list{`warning .*a group of 2 loses`}},
		"a quorum over three StatefulSets": {
			list{zoneA, zoneB, zone{name: "db-c"}.String(),
				object("echelon.dev/v1", "RolloutGroup", "db", "spec: {quorum: true}")},
			nil},
		"a quorum whose count is mirrored": {list{stockWith("replicas: 3,", ""),
			rolloutGroup("kv", "quorum: true, defaults: {annotations: {"+mirrors+"}}")}, nil},

		"a named port": {list{stock, caughtUp("http: {port: client}")}, nil},
		"an unknown port": {list{stock, caughtUp("http: {port: clients}")},
			list{`error .*no port named clients.*mean client`}},
		"a port that a sidecar may bring": {
			list{stockWith("role: member", "sidecar.istio.io/inject: 'true'"), caughtUp("http: {port: admin}")},
			list{`warning .*no port named admin`}},
		"an unknown container": {list{stock, caughtUp("exec: {container: etcd, command: [ok]}")},
			list{`error .*no container named etcd, .*it has server`}},
		"a missing Secret": {list{stock, caughtUp(withLogin)}, list{`warning .*the Secret login is not among`}},
		"a Secret":         {list{stock, caughtUp(withLogin), object("v1", "Secret", "login", "")}, nil},
		"a query without Prometheus": {list{stock, caughtUp("query: up"), installation("", "")},
			list{`error .*caughtUp.query: .*no -prometheus.url`}},
		"a query": {list{stock, caughtUp("query: up"), installation(`"-prometheus.url=http://prometheus"`, "")}, nil},

		"only the other CRDs": {list{quorum, definition(budgetResource)}, list{`the CRD rolloutgroups.echelon.dev is not`}},
		"all CRDs":            {list{quorum, definition(budgetResource), definition(rolloutGroupResource)}, nil},
	}.run(t, CheckRolloutGroup)
}

func TestARolloutGroupThatTheAPIServerWouldRefuse(t *testing.T) {
	cases{
		"a wrong type": {list{rolloutGroup("kv", `quorum: "true"`)}, list{`spec.quorum has to be true or false`}},
		"a default without quotes": {list{rolloutGroup("kv", "defaults: {annotations: {rollout-max-unavailable: 2}}")},
			list{`rollout-max-unavailable: 2 is not text`}},
		"another version": {list{object("echelon.dev/v1alpha1", "RolloutGroup", "kv", "spec: {}")},
			list{`write echelon.dev/v1`}},
		"another API group": {list{object("rollout-operator.grafana.com/v1", "RolloutGroup", "kv", "")},
			list{`did you mean "echelon.dev"`}},
		"a misspelt kind": {list{object("echelon.dev/v1", "Rolloutgroup", "kv", "")}, list{`did you mean RolloutGroup`}},
	}.run(t, CheckInput)
}

func TestTheOtherChecksSeeWhatARolloutGroupAdds(t *testing.T) {
	defaults := func(annotations, rest string) string {
		return rolloutGroup("kv", "defaults: {annotations: {"+annotations+"}}, "+rest)
	}
	const batches = `echelon.dev/rollout-batches: "1,3"`
	cases{"not OnDelete": {list{stockWith("OnDelete", "RollingUpdate"), rolloutGroup("kv", "")},
		list{`error strategy StatefulSet/kv`}}}.run(t, CheckStrategy)
	cases{
		"a default":                {list{stock, defaults(batches, "")}, list{`StatefulSet/kv: .*every wave is one pod`}},
		"waves of a topology zone": {list{stock, defaults(batches, "topologyKey: zone")}, nil},
	}.run(t, CheckGate)
	const delay, address = "grafana.com/rollout-delayed-downscale: 1h",
		"grafana.com/rollout-prepare-delayed-downscale-url: 'http://pod:2379/drain'"
	cases{
		"a default that completes a setting": {
			list{stockWith("name: kv,", "name: kv, annotations: {"+delay+"},"), defaults(mirrors+address, "")}, nil},
		"guard-deletes": {list{rolloutGroup(`kv, labels: {echelon.dev/guard-deletes: "true"}`, "")}, nil},
	}.run(t, CheckSetting)
	cases{"a budget beside a check": {
		list{zoneA, zoneB, zoneBudget("db", "maxUnavailable: 0"),
			object("echelon.dev/v1", "RolloutGroup", "db", "spec: {quorum: true, checks: {caughtUp: {query: up}}}")},
		list{`ZoneAwarePodDisruptionBudget/db`}}}.run(t, CheckBudget)
}

func TestARolloutGroupWithoutItsWebhook(t *testing.T) {
	listening, plain := installation("-server-tls.enabled", ""), rolloutGroup("kv", "")
	cases{
		"no webhook": {list{plain, listening}, list{`warning .*/admission/rollout-group.*as much as by writing`}},
		"a command":  {list{caughtUp(byCommand), listening}, list{`exec or secretName do not run`}},
		"no TLS": {list{caughtUp(byCommand), installation("", ""), routing("rollout-group")},
			list{`error .*has no -server-tls.enabled`}},
		"a quorum": {list{rolloutGroup("kv", "quorum: true"), listening, routing("rollout-group")},
			list{`RolloutGroup/kv is not enforced, .*/admission/pod-eviction`}},
		"the webhook": {list{plain, listening, routing("rollout-group")}, nil},
		"no operator": {list{plain}, nil},
		"shadow mode": {list{plain, installation("-dry-run", "")}, nil},
	}.run(t, CheckWebhook)
}

func TestThePermissionsThatARolloutGroupNeeds(t *testing.T) {
	const granted = `{apiGroups: [echelon.dev], resources: ["*"], verbs: ["*"]}`
	operator := installation("", granted)
	narrow := strings.Replace(operator, `resources: ["*"]`,
		"resources: [pods, statefulsets, statefulsets/status, configmaps]", 1)
	const ofKey = `no check with exec or secretName is approved`
	cases{
		"none is missing": {list{stock, caughtUp(byCommand), operator}, nil},
		"the object and its status": {list{stock, rolloutGroup("kv", ""), installation("", "")},
			list{`error .*list, watch on rolloutgroups`, `error .*update on rolloutgroups/status`}},
		"shadow mode": {list{stock, caughtUp(byCommand), installation("-dry-run", "")}, list{`list, watch on rolloutgroups`}},
		"nodes":       {list{stock, rolloutGroup("kv", "topologyKey: zone"), operator}, list{`warning .*watch on nodes`}},
		"access reviews": {list{stock, rolloutGroup("kv", ""), operator, routing("rollout-group")},
			list{`error .*create on subjectaccessreviews`}},
		"commands": {list{stock, caughtUp(byCommand), narrow}, list{`error .*create on pods/exec`, ofKey, ofKey}},
		"a Secret": {list{stock, caughtUp(withLogin), narrow}, list{ofKey, ofKey, `error .*cannot use the Secret login`}},
	}.run(t, CheckPermissions)
}

func TestEveryRecipeHasNoFinding(t *testing.T) {
	recipes, err := filepath.Glob(project.Path("recipes", "*.yaml"))
	require.NoError(t, err)
	require.NotEmpty(t, recipes)
	for _, recipe := range recipes {
		text, err := os.ReadFile(recipe)
		require.NoError(t, err)
		require.Empty(t, run(t, string(text)), recipe)
	}
}
