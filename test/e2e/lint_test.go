package e2e

import (
	"context"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"echelon.dev/echelon/internal/cli"
	"echelon.dev/echelon/internal/settings"
	bed "echelon.dev/echelon/test/testbed"
)

func TestLintFindsNothingInTheChartsOutput(t *testing.T) {
	n := namespace(t)
	zones := bed.Path("testdata", "examples", "zones.yaml")
	lint := func(values string, code int) string {
		release := filepath.Join(t.TempDir(), "release.yaml")
		require.NoError(t, os.WriteFile(release, []byte(n.Helm(values, "template", "echelon", bed.Chart())), 0o600))
		return plugin(n, code, "lint", "--strict", "-f", release, "-f", zones)
	}
	for _, values := range []string{"", `namespaces: ["*"]`, "dryRun: true", "certManager: {enabled: true}"} {
		require.Contains(t, lint(values, cli.ExitYes), "0 errors and 0 warnings", values)
	}
	require.Contains(t, lint("webhooks: {createOverPods: {enabled: false}}", cli.ExitNo),
		"no webhook sends their creation")
	require.Contains(t, lint("rbac: {readNodeLeases: false}", cli.ExitNo), "lacks get, list, watch on leases")
}

func TestLintSaysWhatALiveReleaseLeavesUnprotected(t *testing.T) {
	n := namespace(t)
	n.Kubectl("create", "service", "clusterip", "db", "--clusterip=None")
	n.Zone("db", "a", 1, bed.Label(settings.KeyNoDownscale, "true"), bed.Annotation("state.echelon.dev/ledger", "{}"))
	require.Contains(t, plugin(n, cli.ExitYes, "lint"), "no MutatingWebhookConfiguration sends writes of db-zone-a")

	installChart(n, bed.Chart(), "")
	awaitNodeLeaseVerbs(n, "get", "list", "watch")
	require.Contains(t, plugin(n, cli.ExitYes, "lint"), "0 errors and 0 warnings")

	n.Helm("{webhooks: {createOverPods: {enabled: false}}, rbac: {readNodeLeases: false}}",
		"upgrade", "echelon", bed.Chart(), "--reuse-values")
	awaitNodeLeaseVerbs(n)
	findings := plugin(n, cli.ExitYes, "lint")
	require.Contains(t, findings, "creating db-zone-a in namespace "+n.Name+" again over running pods")
	require.Contains(t, findings,
		"lacks get, list, watch on leases in API group coordination.k8s.io (namespace kube-node-lease)")
	require.Contains(t, findings, "nothing tells the operator of a dead node in group db")
	require.Contains(t, findings, "0 errors and 3 warnings")
}

// labelledWebhook has none of the operator's labels, and selects its namespace by a label as well as by name.
const labelledWebhook = `{apiVersion: admissionregistration.k8s.io/v1, kind: MutatingWebhookConfiguration,
  metadata: {name: $NS}, webhooks: [{name: create.example.com, sideEffects: None, admissionReviewVersions: [v1],
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: $NS, team: db}},
    rules: [{operations: [CREATE, UPDATE], apiGroups: [apps], apiVersions: [v1], resources: [statefulsets]}],
    clientConfig: {service: {namespace: $NS, name: absent, path: /admission/prepare-downscale}}}]}`

func TestLintFollowsANamespaceSelectorOrSaysThatItCannot(t *testing.T) {
	n := namespace(t)
	n.Zone("db", "a", 1, bed.Label(settings.KeyNoDownscale, "true"))
	n.Apply(labelledWebhook)
	const unrouted = "no MutatingWebhookConfiguration sends writes"
	require.Contains(t, plugin(n, cli.ExitYes, "lint"), unrouted, "the namespace lacks the label")

	lintAsReader := func(awaited string) (findings string) {
		bed.Await(t, "lint says: "+awaited, func() bool {
			run := startPlugin(n, "lint", "--as=system:serviceaccount:"+n.Name+":reader")
			code := run.exit()
			findings = run.out.String()
			return code == cli.ExitYes && strings.Contains(findings, awaited)
		})
		return findings
	}
	grantAccount(n, "reader", "list statefulsets")
	require.NotContains(t, lintAsReader("warning: MutatingWebhookConfiguration: not checked: "), "[webhook]")

	role := n.Name + "-reader"
	n.Kubectl("create", "clusterrole", role, "--verb=list", "--resource=mutatingwebhookconfigurations")
	n.Kubectl("create", "clusterrolebinding", role, "--clusterrole="+role, "--serviceaccount="+n.Name+":reader")
	require.NotContains(t, lintAsReader("not checked against the webhooks' namespaceSelector"), "[webhook]")

	n.Kubectl("label", "namespace", n.Name, "team=db")
	require.NotContains(t, plugin(n, cli.ExitYes, "lint"), unrouted)
}

// operatorOnNode is a Deployment that lint takes for the operator. Nothing schedules pods here, so it names their node.
const operatorOnNode = `{apiVersion: apps/v1, kind: Deployment, metadata: {name: echelon},
  spec: {replicas: 2, selector: {matchLabels: {app: echelon}}, template: {metadata: {labels: {app: echelon}},
    spec: {nodeName: $NS-1,
      containers: [{name: echelon, image: "echelon:1.2.0", args: [-kubernetes.namespace=$NS]}]}}}}`

// This test is not parallel. It needs a cluster without other nodes, and the parallel tests that drain add theirs.
func TestLintWarnsWhenTheOperatorsReplicasShareANode(t *testing.T) {
	n := plane.Namespace(t)
	findings := func(args ...string) string {
		run := startPlugin(n, append([]string{"lint"}, args...)...)
		require.NotEqual(t, cli.ExitError, run.exit())
		return run.out.String()
	}
	addNode := func(number string) {
		n.Apply("{apiVersion: v1, kind: Node, metadata: {name: $NS-" + number + "}}")
		t.Cleanup(func() {
			require.NoError(t, n.Kube.CoreV1().Nodes().Delete(context.Background(), n.Name+"-"+number, metav1.DeleteOptions{}))
		})
	}
	addNode("1")
	n.Apply(operatorOnNode)
	bed.Await(t, "version shows both replicas", func() bool {
		return strings.Contains(plugin(n, cli.ExitYes, "version"),
			"Operator  echelon 1.2.0 (Deployment "+n.Name+"/echelon, 2/2 ready)")
	})
	require.NotContains(t, findings(), "[operator]", "the cluster has no other node")

	addNode("2")
	require.Contains(t, findings(), "warning: Deployment/echelon: all 2 replicas run on node "+n.Name+"-1,")

	grantAccount(n, "reader", "list statefulsets", "list deployments")
	bed.Await(t, "a reader is told what was not checked", func() bool {
		run := startPlugin(n, "lint", "--as=system:serviceaccount:"+n.Name+":reader")
		run.exit()
		return strings.Contains(run.out.String(), "whether its replicas share a node was not checked")
	})

	n.Apply(`{apiVersion: v1, kind: Pod, metadata: {name: elsewhere, labels: {app: echelon}},
  spec: {nodeName: $NS-2, containers: [{name: echelon, image: "echelon:1.2.0"}]}}`)
	require.NotContains(t, findings(), "[operator]", "a replica runs on the other node")
}

// teamPolicy refuses the ConfigMaps of the namespace that lack the label team.
const teamPolicy = `{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy,
  metadata: {name: $NS}, spec: {
    matchConstraints: {namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: $NS}},
      resourceRules: [{operations: [CREATE, UPDATE], apiGroups: [""], apiVersions: [v1], resources: [configmaps]}]},
    validations: [{expression: "has(object.metadata.labels.team)", message: it needs a team label}]}}`

const teamPolicyBinding = `{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding,
  metadata: {name: $NS}, spec: {policyName: $NS, validationActions: [Deny]}}`

// labellingOperator is a Deployment that lint takes for an operator with labels for its ledgers.
const labellingOperator = `{apiVersion: apps/v1, kind: Deployment, metadata: {name: echelon},
  spec: {replicas: 0, selector: {matchLabels: {app: echelon}}, template: {metadata: {labels: {app: echelon}},
    spec: {containers: [{name: echelon, image: "echelon:1.2.0",
      args: [-kubernetes.namespace=$NS, "-ledger.labels=tier=1,team=db"]}]}}}}`

// awaitLint runs lint until its findings have the text, and returns them.
func awaitLint(t *testing.T, n *bed.Namespace, text string, args ...string) (findings string) {
	t.Helper()
	bed.Await(t, "lint says: "+text, func() bool {
		run := startPlugin(n, append([]string{"lint"}, args...)...)
		run.exit()
		findings = run.out.String()
		return strings.Contains(findings, text)
	})
	return findings
}

func TestLintTriesTheLedgersAgainstAPolicy(t *testing.T) {
	n := namespace(t)
	n.Zone("db", "a", 1)
	n.Zone("web", "a", 1)
	require.NotContains(t, plugin(n, cli.ExitYes, "lint"), "[ledger]")
	require.NotContains(t, n.Kubectl("get", "configmaps"), "echelon-", "a dry run stores nothing")

	n.Kubectl("create", "configmap", "echelon-web", `--from-literal=ledger.json={"version": 1}`)
	n.Apply(teamPolicy)
	n.Apply(teamPolicyBinding)
	findings := awaitLint(t, n, "error: ConfigMap/echelon-db: the API server refuses to create the ledger of group db")
	require.Regexp(t, `it needs a team label; .*-ledger.labels=key=value`, findings)
	require.Contains(t, findings, "warning: ConfigMap/echelon-web: the API server refuses your dry run of an update")

	grantAccount(n, "reader", "list statefulsets", "get configmaps")
	findings = awaitLint(t, n, "(ConfigMap echelon-db) was not checked: you lack create on configmaps",
		"--as=system:serviceaccount:"+n.Name+":reader")
	require.Contains(t, findings, "0 errors")

	n.Apply(labellingOperator)
	require.NotContains(t, plugin(n, cli.ExitNo, "lint"), "[ledger]")
}

func TestLintTriesTheLedgersAgainstAQuota(t *testing.T) {
	n := namespace(t)
	n.Zone("db", "a", 1)
	n.Zone("web", "a", 1)
	n.Zone("cache", "a", 1)
	n.Kubectl("create", "configmap", "echelon-cache", "--from-literal=size=1")
	existing := len(strings.Fields(n.Kubectl("get", "configmaps", "--output=name")))
	n.Kubectl("create", "quota", "small", "--hard=configmaps="+strconv.Itoa(existing+1))
	findings := awaitLint(t, n, "ResourceQuota/small: it has room for 1 more ConfigMap, and the operator has to create 2")
	require.Regexp(t, `error: ConfigMap/echelon-cache: .*someone else's`, findings)

	n.Kubectl("create", "configmap", "last")
	require.Regexp(t, `error: ConfigMap/echelon-db: .*raise the quota`, awaitLint(t, n, "exceeded quota: small"))
}

func TestLintFindsALiveClaimThatWouldBlockItsOrdinal(t *testing.T) {
	n := namespace(t)
	const claimSpec = "spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}"
	n.Apply(`{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: db}, spec: {replicas: 0,
  selector: {matchLabels: {app: db}}, persistentVolumeClaimRetentionPolicy: {whenScaled: Delete},
  template: {metadata: {labels: {app: db}}, spec: {containers: [{name: db, image: db}]}},
  volumeClaimTemplates: [{metadata: {name: data}, ` + claimSpec + `}]}}`)
	n.Apply(`{apiVersion: v1, kind: PersistentVolumeClaim,
  metadata: {name: data-db-0, labels: {echelon.dev/no-delete: "true"}}, ` + claimSpec + `}`)
	require.Contains(t, plugin(n, cli.ExitYes, "lint"), "echelon.dev/no-delete is on PersistentVolumeClaim data-db-0")
}
