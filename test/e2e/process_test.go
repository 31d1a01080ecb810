package e2e

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	bed "echelon.dev/echelon/test/testbed"
)

func TestExitCodes(t *testing.T) {
	t.Parallel()
	for args, want := range map[string]struct {
		code int
		says string
	}{
		"-version":                 {0, "echelon "},
		"--kubernetes.namespac=db": {2, "flag provided but not defined"},
		"-log.level=loud":          {1, "-kubernetes.namespace: it is required"},
		"-kubernetes.namespace=db": {1, "set -kubernetes.config-file"},
	} {
		process := bed.Spawn(t, t.TempDir(), plane.Binary, strings.Fields(args), nil)
		require.Equal(t, want.code, process.Wait(), args)
		require.Contains(t, process.Log(), want.says)
	}
}

func TestAStoppingElectedReplicaFinishesItsWorkAndHandsOver(t *testing.T) {
	n := namespace(t)
	ref := n.Template("db", 2)
	zone := bed.Zones{n.Zone("db", "a", 2, bed.Mirror(ref), bed.Prepare("1s"))}.Settled()
	elected := n.Start("-leader-elect")
	elected.AwaitLog("this replica is elected")
	standby := n.Start("-leader-elect")
	require.Zero(t, standby.Metric("echelon_leader"))

	n.App.Intercept(func(bed.Call, http.ResponseWriter, *http.Request) bool {
		elected.Signal(syscall.SIGTERM)
		return false
	})
	ref.Scale(1)
	require.Zero(t, elected.Wait())
	require.Contains(t, elected.Log(), "scaled down from 2 to 1", "the downscale in hand was finished")
	holder := n.Kubectl("get", "lease", "echelon", "-o=jsonpath={.spec.holderIdentity}")
	require.True(t, holder == "" || !strings.Contains(elected.Log(), holder),
		"the Lease was given up, and need not run out")

	ref.Scale(3)
	bed.Await(t, "the other replica takes over", zone.At(3))
	require.InDelta(t, 1, standby.Metric("echelon_leader"), 0)
}

// stockRole has the permissions of a rollout-operator installation without webhooks, and none on ConfigMaps.
const stockRole = `
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: stock}, rules: [
  {apiGroups: [""], resources: [pods], verbs: [get, list, watch, delete]},
  {apiGroups: [apps], resources: [statefulsets], verbs: [get, list, watch, patch]},
  {apiGroups: [apps], resources: [statefulsets/status], verbs: [update]},
  {apiGroups: [rollout-operator.grafana.com], resources: [replicatemplates/scale, replicatemplates/status],
    verbs: [get, patch]}]}`

func TestMissingPermissionsAreReportedOnceAndUsedOnceGranted(t *testing.T) {
	n := namespace(t)
	n.Apply(stockRole)
	bindRole(n, "stock", "stock")
	ref := n.Template("db", 1)
	zones := n.Group("db", 1, bed.Mirror(ref))
	operator := n.Run(bed.Launch{Account: "stock", Flags: []string{"-reconcile.interval=200ms"}}).AwaitReady()

	for _, replicas := range []int{3, 2} {
		ref.Scale(replicas)
		bed.Await(t, "polling finds the change", zones.At(replicas))
		bed.Await(t, "the status comes back", ref.Shows(replicas))
	}
	zones.Settled().Deploy("app:v2")
	operator.AwaitLog(string(reason.BudgetsUnreadable))
	require.True(t, zones.On("app:v1")(), "nothing restarts while budgets may exist")

	n.Kubectl("create", "role", "budgets", "--verb=list,watch", "--resource=zoneawarepoddisruptionbudgets")
	n.Kubectl("create", "role", "events", "--verb=create", "--resource=events")
	bindRole(n, "stock", "budgets")
	bindRole(n, "stock", "events")
	bed.Await(t, "the rollout runs on an in-memory ledger", zones.On("app:v2"))
	// Events are dropped until the operator has noticed the grant, so keep causing new ones.
	replicas := 2
	bed.Await(t, "Events appear with create alone", func() bool {
		if zones.At(replicas)() {
			replicas = 5 - replicas
			ref.Scale(replicas)
		}
		return len(n.Events()) > 0
	})

	for _, permission := range []string{
		"get, create, update on configmaps",
		"create on events",
		"list, watch on replicatemplates",
		"list, watch on rolloutgroups",
		"get, list, watch on leases",
	} {
		message := `msg="a permission is missing" permission="` + permission
		require.Equal(t, 1, strings.Count(operator.Log(), message), permission)
	}
	// A watch is tried as a stream and as a list.
	forbidden := operator.Requests(func(r bed.Request) bool { return r.Status == http.StatusForbidden })
	require.LessOrEqual(t, len(forbidden), 14)
}

func TestRolloutsNeedNoCRDAndNoticeThoseInstalledLater(t *testing.T) {
	t.Parallel()
	own := bed.StartPlane(t)
	own.Binary = plane.Binary
	n := own.Namespace(t)
	n.Kubectl("delete", "crd", "zoneawarepoddisruptionbudgets.rollout-operator.grafana.com", "rolloutgroups.echelon.dev")
	zones := n.Group("db", 2, bed.Annotation(settings.KeyMaxUnavailable, "2"))
	operator := n.Start()
	zones.Deploy("app:v2")
	bed.Await(t, "the rollout completes", zones.On("app:v2"))

	n.Kubectl("apply", "-f", bed.Path("deploy", "chart", "crds"))
	bed.Await(t, "the CRD is served", func() bool { return n.Budget("db", bed.JSON{}) == nil })
	bed.Await(t, "the budget is noticed", func() bool {
		return operator.Metric(`rollout_operator_zpdb_configurations_observed_total{result="updated"}`) > 0
	})
	observer := zones.Observe()
	zones.Deploy("app:v3")
	bed.Await(t, "the next rollout completes", zones.On("app:v3"))
	requireWithin(t, observer, 1)

	unlabelled := bed.Zones{n.Zone("stock", "a", 2, bed.Unlabelled)}.Settled()
	n.Kubectl("wait", "--for=condition=Established", "crd/rolloutgroups.echelon.dev")
	n.RolloutGroup("stock").Create("{}").AwaitReady()
	unlabelled.Deploy("app:v2")
	bed.Await(t, "the RolloutGroup's StatefulSet rolls", unlabelled.On("app:v2"))
}

func TestSpansReachTheCollector(t *testing.T) {
	n := namespace(t)
	n.Zone("db", "a", 1)
	for _, variable := range []string{"OTEL_EXPORTER_OTLP_ENDPOINT", "JAEGER_ENDPOINT"} {
		var traced atomic.Bool
		collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			if body, _ := io.ReadAll(r.Body); strings.Contains(string(body), "reconcile") {
				traced.Store(true)
			}
		}))
		t.Cleanup(collector.Close)
		env := []string{variable + "=" + collector.URL, "JAEGER_SAMPLER_PARAM=1", "OTEL_BSP_SCHEDULE_DELAY=100"}
		operator := n.Run(bed.Launch{Env: env})
		bed.Await(t, "a reconcile is traced through "+variable, traced.Load)
		operator.Signal(syscall.SIGINT)
		require.Zero(t, operator.Wait())
	}
}

func TestClientMetricsAndTheRateLimit(t *testing.T) {
	n := namespace(t)
	ref := n.Template("db", 1)
	zones := n.Group("db", 2, bed.Mirror(ref), bed.Delay("1s"))
	operator := n.Start("-kubernetes.client-qps=5", "-kubernetes.client-burst=1", "-kubernetes.client-timeout=3s")
	bed.Await(t, "the zones shrink", zones.At(1))
	for _, series := range []string{
		`rollout_operator_kubernetes_api_client_rate_limited_requests_total{api_group="apps"}`,
		`rollout_operator_kubernetes_api_client_request_duration_seconds_count{method="GET",` +
			`path="rollout-operator.grafana.com/v1/replicatemplates object scale subresource",status_code="200"}`,
		`rollout_operator_pod_http_client_request_duration_seconds_count{method="POST",path="/drain",status_code="200"}`,
		`rollout_operator_request_duration_seconds_count{method="GET",route="ready",status_code="200",ws="false"}`,
		`go_goroutines`,
	} {
		require.Positive(t, operator.Metric(series), series)
	}
	status, _ := operator.Get("/debug/pprof/heap")
	require.Equal(t, http.StatusOK, status)
	zones.Settled()
	requireSilence(t, operator) // which shows that the timeout cuts no watch
}
