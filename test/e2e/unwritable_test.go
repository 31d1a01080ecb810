package e2e

import (
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/cli"
	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/reason"
	bed "echelon.dev/echelon/test/testbed"
)

func makeLedgerImmutable(n *bed.Namespace) {
	n.Kubectl("patch", "configmap", "echelon-db", `-p={"immutable": true}`)
}

func awaitConfigMapsRefused(n *bed.Namespace, text string) {
	bed.Await(n.T, "ConfigMaps are refused", func() bool {
		_, err := n.TryKubectl("", "create", "configmap", "probe", "--dry-run=server")
		return err != nil && strings.Contains(err.Error(), text)
	})
}

func TestStatusNamesTheQuotaThatKeepsTheLedgerOut(t *testing.T) {
	n := namespace(t)
	zones := n.Group("db", 1)
	n.Kubectl("create", "quota", "none", "--hard=configmaps=0")
	awaitConfigMapsRefused(n, "exceeded quota")
	n.Start()
	zones.Deploy("app:v2")
	zones.AwaitEvent(reason.LedgerUnusable, "exceeded quota", "raise the quota")
	awaitStatus(n, "db", `Blocked`, `LedgerUnusable`, `exceeded\s+quota`)
	require.NotContains(t, plugin(n, cli.ExitYes, "status", "db"), reason.StepDue)

	n.Kubectl("delete", "quota", "none")
	bed.Await(t, "the rollout completes", zones.On("app:v2"))
	awaitStatus(n, "db", `Settled`)
}

func TestLedgerLabelsSatisfyAPolicy(t *testing.T) {
	n := namespace(t)
	zones := n.Group("db", 1)
	n.Apply(`---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: $NS}, spec: {
  matchConstraints: {namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: $NS}},
    resourceRules: [{operations: [CREATE, UPDATE], apiGroups: [""], apiVersions: [v1], resources: [configmaps]}]},
  validations: [{expression: "has(object.metadata.labels) && 'team' in object.metadata.labels", message: no-team}]}}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: $NS},
  spec: {policyName: $NS, validationActions: [Deny]}}`)
	awaitConfigMapsRefused(n, "no-team")
	operator := n.Start()
	awaitStatus(n, "db", `Blocked`, `no-team`, `-ledger\.labels`)
	operator.Kill()

	n.Start("-ledger.labels=team=storage")
	zones.ListedIn("db")
	awaitStatus(n, "db", `Settled`)
	plugin(n, cli.ExitYes, "restart", zones[0].Pod(0))
	require.Equal(t, "storage", n.Kubectl("get", "configmap", "echelon-db", "-o=jsonpath={.metadata.labels.team}"))
}

func TestTheChartPassesLedgerLabelsAndGrantsReadingVolumeClaims(t *testing.T) {
	n := namespace(t)
	text := n.Helm(`ledger: {labels: {team: storage, a.b/c: d}}`, "template", "echelon", bed.Chart())
	require.Contains(t, text, `"-ledger.labels=a.b/c=d,team=storage"`)
	require.Contains(t, text, "resources: [persistentvolumeclaims]\n    verbs: [get]")
	_, err := n.TryHelm(`ledger: {labels: {team: "a,b"}}`, "template", "echelon", bed.Chart())
	require.ErrorContains(t, err, "/ledger/labels/team")
}

func TestADelayIsCancelledWhileTheLedgerIsImmutable(t *testing.T) {
	n := namespace(t)
	ref := n.Template("db", 1)
	zone := n.Zone("db", "a", 2, bed.Mirror(ref), bed.Delay("1d"))
	bed.Zones{zone}.Settled()
	n.Start()
	bed.Await(t, "the delay is recorded", func() bool { return strings.Contains(storedLedger(n), "delayEnds") })
	makeLedgerImmutable(n)
	raised := time.Now()
	ref.Scale(2)
	awaitStatus(n, "db", `Blocked`, `delete\s+the\s+immutable`)
	require.NotContains(t, plugin(n, cli.ExitYes, "status", "db", "-o=json"), "delayEnds")

	bed.Await(t, "the pod is back in service", n.App.Has(bed.PathDelay))
	require.GreaterOrEqual(t, time.Since(raised), ledger.ClaimLifetime)
	calls := len(n.App.Calls())
	bed.Hold(t, 2*time.Second, "it is not called again and again", func() bool { return len(n.App.Calls()) <= calls+1 })
}

func TestAPreparationIsCancelledWhileTheLedgerIsImmutable(t *testing.T) {
	n := namespace(t)
	zones := bed.Zones{n.Zone("db", "a", 2, bed.Prepare("0s"))}.Settled()
	n.Kubectl("create", "configmap", "echelon-db",
		`--from-literal=ledger.json={"version": 1, "zones": {"db-zone-a": {"shutdown": {"ordinals": [1]}}}}`)
	makeLedgerImmutable(n)
	began := time.Now()
	n.Start()
	bed.Await(t, "the pod is back in service", func() bool {
		return slices.ContainsFunc(n.App.Calls(), func(c bed.Call) bool {
			return c.Method == http.MethodDelete && c.Pod == zones[0].Pod(1)
		})
	})
	require.GreaterOrEqual(t, time.Since(began), ledger.ClaimLifetime)
}

// slowDownConfigMaps adds a webhook that never answers, so that each update of a ConfigMap takes 10 s.
func slowDownConfigMaps(t *testing.T, n *bed.Namespace) {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	n.Apply(fmt.Sprintf(`---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: $NS-slow},
  webhooks: [{name: slow.example.com, sideEffects: None, admissionReviewVersions: [v1], failurePolicy: Ignore,
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: $NS}}, clientConfig: {url: "https://%s"},
    rules: [{operations: [UPDATE], apiGroups: [""], apiVersions: [v1], resources: [configmaps]}]}]}`, listener.Addr()))
	bed.Await(t, "updates are slow", func() bool {
		_, err := n.TryKubectl("", "label", "configmap", "echelon-db", "a=b", "--dry-run=server", "--request-timeout=1s")
		return err != nil
	})
}

func TestARolloutMakesProgressUnderASlowWebhookOnConfigMaps(t *testing.T) {
	n := namespace(t)
	zones := n.Group("db", 1)
	n.Start()
	zones.ListedIn("db")
	observer := zones.Observe()
	slowDownConfigMaps(t, n)
	zones.Deploy("app:v2")
	bed.Await(t, "a pod restarts", observer.Lost(1))
}

func TestADrainMakesProgressUnderASlowWebhookOnConfigMaps(t *testing.T) {
	n := namespace(t)
	zones := n.Group("db", 1)
	require.NoError(t, n.Budget("db", bed.JSON{}))
	n.StartGuarding()
	zones.ListedIn("db")
	slowDownConfigMaps(t, n)
	require.NoError(t, drain(n, "a", "--timeout=90s"))
}

func TestADownscaleMakesProgressUnderASlowWebhookOnConfigMaps(t *testing.T) {
	n := namespace(t)
	ref := n.Template("db", 2)
	zones := bed.Zones{n.Zone("db", "a", 2, bed.Mirror(ref), bed.Prepare("0s"))}.Settled()
	n.StartGuarding()
	zones.ListedIn("db")
	slowDownConfigMaps(t, n)
	ref.Scale(1)
	bed.Await(t, "the zone shrinks", zones.At(1))
}

func TestSomeoneElsesEmptyConfigMapIsNotTakenOver(t *testing.T) {
	n := namespace(t)
	zones := n.Group("db", 1)
	n.Kubectl("create", "configmap", "echelon-db")
	n.Kubectl("label", "configmap", "echelon-db", "app.kubernetes.io/managed-by=Helm")
	n.Start()
	zones.AwaitEvent(reason.LedgerUnusable, "someone else's")
	awaitStatus(n, "db", `Blocked`, `someone\s+else's`)
	require.Empty(t, storedLedger(n))

	n.Kubectl("label", "--overwrite", "configmap", "echelon-db", "app.kubernetes.io/managed-by=echelon")
	zones.ListedIn("db")
}

func TestALaterGroupOfTheSameNameInheritsOnlyThePauseBetweenZones(t *testing.T) {
	n := namespace(t)
	n.Kubectl("create", "configmap", "echelon-db", fmt.Sprintf(`--from-literal=ledger.json={"version": 1,
		"promotion": {"by": "ann", "at": %[1]q}, "last": {"summary": "rolled out long ago", "ended": %[1]q},
		"zones": {"db-zone-a": {"lastDownscale": %[1]q}}}`, display.Time(time.Now().Add(-20*time.Minute))))
	zones := n.Group("db", 2, bed.Prepare("1h"))
	require.NotRegexp(t, `"ann"|long ago`, plugin(n, cli.ExitYes, "status", "db", "-o=json"))
	n.StartGuarding()
	zones.ListedIn("db")
	require.NotRegexp(t, `"ann"|long ago`, storedLedger(n))
	require.ErrorContains(t, zones[1].Scale(1), "=1h")
}
