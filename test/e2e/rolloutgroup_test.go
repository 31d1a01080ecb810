package e2e

import (
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	bed "echelon.dev/echelon/test/testbed"
)

// briefly is how long a test watches for something that must not happen. Echelon would act within milliseconds.
const briefly = 2 * time.Second

// runChart is startChart for a release that lacks no permission.
func runChart(t *testing.T, n *bed.Namespace, values string) *bed.Operator {
	t.Helper()
	operator := startChart(t, n, values)
	t.Cleanup(func() { requireNothingForbidden(t, operator) })
	return operator
}

// startChart installs the chart, runs one operator with its arguments and permissions, and waits until both webhook
// configurations reach that.
func startChart(t *testing.T, n *bed.Namespace, values string) *bed.Operator {
	t.Helper()
	// The operator would take many seconds to make its own, larger keys under the race detector.
	storeCertificate(t, n, "echelon-certificate", "echelon."+n.Name+".svc")
	// The webhooks must not time out on a busy machine.
	port := installChart(n, bed.Chart(), values, "--set=replicas=0,webhooks.timeoutSeconds=30,"+
		"webhooks.replicasOwner.timeoutSeconds=30,webhooks.createOverPods.unlabelledTimeoutSeconds=30")
	awaitGuardedCreation(n)
	operator := n.RunDeployment("echelon", "")
	n.Route("echelon", port, operator)
	awaitCreatable(n)
	bed.Await(t, "the webhook validates RolloutGroups", func() bool {
		err := n.RolloutGroup("probe").TryCreate("selector: {matchLabels: {}}", metav1.DryRunAll)
		return err != nil && strings.Contains(err.Error(), "denied the request")
	})
	return operator
}

// inParallel runs the cases at once, and returns when all have ended. They share the namespace and its operator.
// Unlike parallel subtests, they do not queue for a place behind the package's other tests.
func inParallel(t *testing.T, n *bed.Namespace, cases map[string]func(*bed.Namespace)) {
	t.Helper()
	var running sync.WaitGroup
	for name, run := range cases {
		running.Go(func() {
			t.Run(name, func(t *testing.T) { run(&bed.Namespace{Plane: n.Plane, T: t, Name: n.Name, App: n.App}) })
		})
	}
	running.Wait()
}

// awaitEviction repeats an eviction until it is admitted, as a drain does. Only a 429 is worth a retry.
func awaitEviction(n *bed.Namespace, pod string, dryRun ...string) {
	n.T.Helper()
	for deadline := time.Now().Add(bed.Patience); ; time.Sleep(200 * time.Millisecond) {
		err := n.Evict(pod, dryRun...)
		if err == nil {
			return
		}
		require.True(n.T, apierrors.IsTooManyRequests(err) && time.Now().Before(deadline), "evicting %s: %v", pod, err)
	}
}

// requireHeld deploys a new image, and checks that the group gives the reason and restarts no pod.
func requireHeld(t bed.T, m *bed.Members, group *bed.RolloutGroup, code reason.Code, cause string) bed.GroupStatus {
	t.Helper()
	observer := m.Zones().Settled().Observe()
	m.Zones().Deploy("app:v2")
	status := group.AwaitCause(cause)
	m.AwaitEvent(code)
	bed.Hold(t, briefly, "no pod of "+m.Name+" restarts", observer.Lost(0))
	return status
}

func TestARolloutGroupSelectsStatefulSetsWithoutEchelonsKeys(t *testing.T) {
	n := namespace(t)
	runChart(t, n, "")
	inParallel(t, n, map[string]func(*bed.Namespace){
		"they roll zone by zone":             selectedZonesRoll,
		"defaults apply, and their own win":  defaultsApply,
		"one that is recreated keeps pods":   aRecreatedStatefulSetKeepsItsPods,
		"one that two groups select is held": anOverlapHoldsTheStatefulSet,
		"mistakes are reported":              mistakesAreReported,
		"a quorum of two is told so":         aQuorumOfTwoStillRolls,
		"the webhook names a bad field":      theWebhookNamesABadField,
	})
}

func TestRolloutGroupsCopeWithoutTheOptionalPermissions(t *testing.T) {
	n := namespace(t)
	createLogin(n)
	startChart(t, n, "rbac: {readNodes: false}")
	heldFor := func(name, check, permission string) func(*bed.Namespace) {
		return func(n *bed.Namespace) {
			m := n.Members(name, 3)
			requireHeld(n.T, m, n.RolloutGroup(name).Create(safeToStop(check)), reason.CheckFailed, permission)
			require.Empty(n.T, m.Calls("/safe"))
		}
	}
	inParallel(t, n, map[string]func(*bed.Namespace){
		"without nodes, a pod's own label is its zone": aPodsOwnLabelIsItsZone,
		"a check with exec names what it lacks":        heldFor("exec", execCheck, "pods/exec"),
		"a check with a Secret names what it lacks":    heldFor("secret", loginCheck, "rolloutGroups.secrets"),
	})
}

func selectedZonesRoll(n *bed.Namespace) {
	t := n.T
	zones, other := n.Group("db", 2, bed.Unlabelled), bed.Zones{n.Zone("other", "a", 1, bed.Unlabelled)}.Settled()
	group := n.RolloutGroup("db").Create(`selector: {matchExpressions: [{key: app, operator: In, values: [db]}]}`)
	require.Len(t, group.AwaitReady().Zones, 3)
	observer := zones.Observe()
	other.Deploy("app:v2")
	zones.Deploy("app:v2")
	bed.Await(t, "the rollout completes", zones.On("app:v2"))
	requireWithin(t, observer, 1)
	require.True(t, other.On("app:v1")(), "a StatefulSet that is not selected")
	require.Equal(t, map[string]string{"app": "db"}, zones[0].Get().Labels)
}

func defaultsApply(n *bed.Namespace) {
	t := n.T
	plain := n.Zone("kept", "a", 2, bed.Unlabelled)
	own := n.Zone("kept", "b", 2, bed.Unlabelled, bed.Label(settings.KeyNoDownscale, "false"))
	zones := bed.Zones{plain, own}.Settled()
	group := n.RolloutGroup("kept").Create(`
defaults:
  labels: {grafana.com/no-downscale: "true"}
  annotations: {grafana.com/rollout-paused: "true"}`)
	group.AwaitReady()
	require.ErrorContains(t, plain.Scale(1), settings.KeyNoDownscale)
	require.ErrorContains(t, plain.Scale(1, "scale"), settings.KeyNoDownscale)
	require.NoError(t, own.Scale(1))

	zones.Settled().Deploy("app:v2")
	group.Await("is paused", func(s bed.GroupStatus) bool { return s.State == "Paused" })
	require.True(t, zones.On("app:v1")())
	health, _ := argoHealth(t, group.Get().Object)
	require.Equal(t, "Suspended", health)
	require.NoError(t, group.Patch(bed.Nested("spec.defaults.annotations", nil)))
	bed.Await(t, "the rollout completes", zones.On("app:v2"))
}

func aRecreatedStatefulSetKeepsItsPods(n *bed.Namespace) {
	t := n.T
	zones := bed.Zones{n.Zone("again", "a", 3, bed.Unlabelled)}.Settled()
	n.RolloutGroup("again").Create(`defaults: {labels: {grafana.com/no-downscale: "true"}}`).AwaitReady()
	zones[0].Orphan()
	require.Equal(t, 3, n.Zone("again", "a", 1, bed.Unlabelled).Replicas())
}

func anOverlapHoldsTheStatefulSet(n *bed.Namespace) {
	t := n.T
	m := n.Members("shared", 3)
	m.Zones().Settled()
	first := n.RolloutGroup("shared").Create("quorum: true")
	first.AwaitReady()
	second := n.RolloutGroup("rival").Create("selector: {matchLabels: {app: shared}}")
	require.True(t, second.AwaitCause("InvalidRolloutGroup", m.Name).Is("Stalled"))
	require.True(t, requireHeld(t, m, first, reason.InvalidRolloutGroup, "rival").Is("Stalled"))
	require.Error(t, n.Evict(m.Pod(0), metav1.DryRunAll))

	n.Kubectl("delete", "rolloutgroup", "rival")
	bed.Await(t, "the rollout completes", m.Zones().On("app:v2"))
	first.AwaitReady()
}

func mistakesAreReported(n *bed.Namespace) {
	t := n.T
	group := n.RolloutGroup("rolling").Create("quorum: true")
	group.AwaitCause("NoWorkloads")
	n.Members("rolling", 3, func(s *appsv1.StatefulSet) {
		s.Spec.UpdateStrategy.Type = appsv1.RollingUpdateStatefulSetStrategyType
	})
	require.True(t, group.AwaitCause("NotOnDelete").Is("Stalled"))
}

func aQuorumOfTwoStillRolls(n *bed.Namespace) {
	t := n.T
	m := n.Members("pair", 2)
	n.RolloutGroup("pair").Create("quorum: true").AwaitReady()
	m.AwaitEvent(reason.NoMajorityPossible)
	observer := m.Zones().Observe()
	m.Zones().Deploy("app:v2")
	bed.Await(t, "the rollout completes", m.Zones().On("app:v2"))
	requireWithin(t, observer, 1)
}

func theWebhookNamesABadField(n *bed.Namespace) {
	t := n.T
	for spec, field := range map[string]string{
		`selector: {matchLabels: {}}`:                                 "spec.selector",
		`defaults: {labels: {echelon.dev/no-delete: "true"}}`:         "spec.defaults.labels",
		`checks: {caughtUp: {}}`:                                      "spec.checks.caughtUp",
		`checks: {caughtUp: {http: {port: 80}, query: up}}`:           "spec.checks.caughtUp",
		`checks: {isLeader: {http: {port: 80}, expect: {body: (}}}`:   "spec.checks.isLeader.expect.body",
		`checks: {caughtUp: {http: {port: 80}, expect: {status: a}}}`: "status",
		`checks: {safeToStop: {http: {port: 80}, timeout: 1m}}`:       "spec.checks.safeToStop.timeout",
		`checks: {safeToStop: {http: {port: 80}, from: Everyone}}`:    "spec.checks.safeToStop.from",
		`checks: {safeToStop: {http: {port: 80, scheme: gopher}}}`:    "spec.checks.safeToStop.http.scheme",
	} {
		require.ErrorContains(t, n.RolloutGroup("bad").TryCreate(spec, metav1.DryRunAll), field, spec)
	}
}
