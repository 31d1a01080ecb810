package e2e

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"echelon.dev/echelon/internal/cli"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	bed "echelon.dev/echelon/test/testbed"
)

// probedGroup creates the group db, whose zones each have a node with a Lease, and pods with a readiness probe.
func probedGroup(n *bed.Namespace, replicas int32, options ...bed.Option) (zones bed.Zones, nodes []*bed.Node) {
	for _, zone := range []string{"a", "b", "c"} {
		node := n.Node(zone)
		node.KeepLease()
		nodes = append(nodes, node)
		zones = append(zones, n.Zone("db", zone, replicas, append(options, node.Probed)...))
	}
	return zones.Settled(), nodes
}

func TestAnUnansweredProbeHoldsAGroupUntilTheNodeReturns(t *testing.T) {
	n := namespace(t)
	zones, nodes := probedGroup(n, 2, bed.Prepare("1s"))
	require.NoError(t, n.Budget("db", bed.JSON{}))
	n.StartGuarding()
	observer, dead := zones.Observe(), nodes[2]

	dead.Die()
	zones.Deploy("app:v2")
	zones.AwaitEvent(reason.PodUnreachable, "on node "+dead.Name, "did not answer the readiness probe")
	awaitStatus(n, "db", `Why +.*on node `+dead.Name)
	awaitRefusedEviction(n, zones[1].Pod(0), dead.Name)
	require.ErrorContains(t, zones[1].Scale(1), dead.Name)
	require.Empty(t, observer.Damage().Order)
	require.Empty(t, n.App.Calls(), "no pod was prepared, and no probe went through the proxy")

	dead.Return()
	bed.Await(t, "the rollout completes", zones.On("app:v2"))
	requireWithin(t, observer, 1)
	awaitStatus(n, "db", `/db  Settled`)
}

func TestTheFirstDisruptionAfterANodeDiesIsRefused(t *testing.T) {
	t.Parallel()
	for name, disrupt := range map[string]func(*bed.Namespace, *bed.Zone) error{
		"eviction":  func(n *bed.Namespace, z *bed.Zone) error { return n.Evict(z.Pod(0)) },
		"downscale": func(_ *bed.Namespace, z *bed.Zone) error { return z.Scale(0) },
		"guarded delete": func(n *bed.Namespace, z *bed.Zone) error {
			return n.Kube.CoreV1().Pods(n.Name).Delete(n.T.Context(), z.Pod(0), metav1.DeleteOptions{})
		},
	} {
		t.Run(name, func(t *testing.T) {
			n := namespace(t)
			zones, nodes := probedGroup(n, 1, bed.Prepare("1s"))
			require.NoError(t, n.Budget("db", bed.JSON{}))
			n.Kubectl("label", "zoneawarepoddisruptionbudget", "db", settings.KeyGuardDeletes+"=true")
			n.StartGuarding()
			nodes[2].Die()
			require.ErrorContains(t, disrupt(n, zones[0]), "on node "+nodes[2].Name)
			require.Empty(t, n.App.Calls())
		})
	}
}

func TestASilentLeaseHoldsAGroupUntilTheNodeReturns(t *testing.T) {
	n := namespace(t)
	zones, nodes := n.Group("db", 1), []*bed.Node{n.Node("a"), n.Node("b"), n.Node("c")}
	require.NoError(t, n.Budget("db", bed.JSON{}))
	nodes[0].KeepLease()
	nodes[1].KeepLease()
	n.StartGuarding()
	observer, dead := zones.Observe(), nodes[2]
	awaitRefusedEviction(n, zones[0].Pod(0), "on node "+dead.Name+", which has no Lease")
	dead.KeepLease()
	bed.Await(t, "an eviction is admitted", func() bool { return n.Evict(zones[0].Pod(0), metav1.DryRunAll) == nil })

	dead.Die()
	silence := "on node " + dead.Name + ", which has not renewed its Lease since"
	zones[2].AwaitEvent(reason.NodeSilent, silence)
	zones.Deploy("app:v2")
	awaitStatus(n, "db", `/db  Blocked\n  Why +.*`+silence, `NodeSilent`, `Next +Bring the node back`)
	awaitRefusedEviction(n, zones[0].Pod(0), silence)
	require.Contains(t, plugin(n, cli.ExitNo, "can-evict", zones[0].Pod(0)), silence)
	require.Contains(t, plugin(n, cli.ExitNo, "restart", zones[0].Pod(0), "--timeout=1ms"), silence)
	bed.Hold(t, 2*time.Second, "no pod restarts", observer.Lost(0))

	dead.Return()
	bed.Await(t, "the rollout completes", zones.On("app:v2"))
	requireWithin(t, observer, 1)
}

func TestBlockedProbesAreReportedOnceAndTheRolloutGoesOn(t *testing.T) {
	n := namespace(t)
	zones, nodes := probedGroup(n, 2)
	require.NoError(t, n.Budget("db", bed.JSON{}))
	operator, observer := n.StartGuarding(), zones.Observe()
	nodes[2].BlockProbes(true)
	zones.Deploy("app:v2")
	require.Equal(t, corev1.EventTypeWarning, zones[2].AwaitEvent(reason.ProbesBlocked, "network policy").Type)
	bed.Await(t, "the rollout completes", zones.On("app:v2"))
	requireWithin(t, observer, 1)
	said := 0
	for line := range strings.Lines(operator.Log()) {
		if strings.Contains(line, string(reason.ProbesBlocked)) && strings.Contains(line, zones[2].Name) {
			said++
		}
	}
	require.Equal(t, 1, said)
	awaitStatus(n, "db", `network policy`)

	nodes[2].BlockProbes(false)
	bed.Await(t, "an answer ends the report", func() bool {
		_ = n.Evict(zones[0].Pod(0), metav1.DryRunAll) // only a decision sends probes
		return !strings.Contains(plugin(n, cli.ExitYes, "status", "db"), "network policy")
	})
	nodes[2].Die()
	awaitRefusedEviction(n, zones[0].Pod(0), "did not answer the readiness probe")
}

func TestVerifyPeersFalseOnOneZoneTurnsTheGroupsProbesOff(t *testing.T) {
	n := namespace(t)
	zones, nodes := probedGroup(n, 1)
	zones[1].Annotate(settings.KeyVerifyPeers, "false")
	nodes[2].BlockProbes(true)
	n.Start()
	zones.Deploy("app:v2")
	bed.Await(t, "the rollout completes", zones.On("app:v2"))
	for _, node := range nodes {
		require.Zero(t, node.Probes(), node.Name)
	}

	nodes[2].Die()
	zones[2].AwaitEvent(reason.NodeSilent, nodes[2].Name)
}

func TestProbesFindADeadNodeWithoutThePermissionOnLeases(t *testing.T) {
	n := namespace(t)
	n.Apply(stockRole)
	bindRole(n, "stock", "stock")
	grantAccount(n, "stock", "list,watch zoneawarepoddisruptionbudgets", "create events")
	zones, nodes := probedGroup(n, 1)
	operator, observer, dead := n.Run(bed.Launch{Account: "stock"}).AwaitReady(), zones.Observe(), nodes[2]

	dead.Die()
	zones.Deploy("app:v2")
	zones.AwaitEvent(reason.PodUnreachable, dead.Name)
	bed.Hold(t, 5*time.Second, "no pod restarts", observer.Lost(0))
	missing := `msg="a permission is missing" permission="get, list, watch on leases`
	require.Equal(t, 1, strings.Count(operator.Log(), missing))
	refused := operator.Requests(func(r bed.Request) bool {
		return r.Status == http.StatusForbidden && strings.Contains(r.Path, "/leases")
	})
	require.LessOrEqual(t, len(refused), 2, "a watch is tried as a stream and as a list")

	leases := plane.NamedNamespace(t, corev1.NamespaceNodeLease)
	leases.Kubectl("create", "role", n.Name, "--verb=get,list,watch", "--resource=leases")
	leases.Kubectl("create", "rolebinding", n.Name, "--role="+n.Name, "--serviceaccount="+n.Name+":stock")
	zones.AwaitEvent(reason.NodeSilent, dead.Name)
	require.Empty(t, observer.Damage().Order)

	dead.Return()
	bed.Await(t, "the rollout completes", zones.On("app:v2"))
	requireWithin(t, observer, 1)
}

func TestThePluginRestartsNoPodWhileANodeIsDead(t *testing.T) {
	n := namespace(t)
	zones, nodes := probedGroup(n, 1)
	n.Start()
	nodes[2].Die()
	zones[1:2].Deploy("app:v2")
	zones[1].AwaitEvent(reason.PodUnreachable, nodes[2].Name)
	awaitStatus(n, "db", `Why +.*on node `+nodes[2].Name)
	require.Contains(t, plugin(n, cli.ExitNo, "restart", zones[0].Pod(0), "--timeout=1ms"), nodes[2].Name)
}
