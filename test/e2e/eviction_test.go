package e2e

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"echelon.dev/echelon/internal/settings"
	bed "echelon.dev/echelon/test/testbed"
)

func slowShutdown(d time.Duration) bed.Option {
	return func(s *appsv1.StatefulSet) { s.Spec.Template.Annotations[bed.AnnotationShutdown] = d.String() }
}

func drain(n *bed.Namespace, zone string, flags ...string) error {
	node := n.Name + "-" + zone
	_, err := n.TryKubectl("{apiVersion: v1, kind: Node, metadata: {name: "+node+"}}",
		"apply", "--validate=false", "-f", "-")
	if err != nil {
		return err
	}
	_, err = n.TryKubectl("", append([]string{"drain", node, "--timeout=3m"}, flags...)...)
	return err
}

func TestDrainsAndARolloutAllFinishWithinTheBudget(t *testing.T) {
	n := namespace(t)
	zones := n.Group("db", 4, bed.Annotation(settings.KeyMaxUnavailable, "2"))
	require.NoError(t, n.Budget("db", bed.JSON{"maxUnavailable": 2}))
	flags, ca := n.CertificateFlags()
	flags = append(flags, "-leader-elect")
	n.Admit(ca, n.Start(flags...), n.Start(flags...))
	observer := zones.Observe()

	var drains errgroup.Group
	for _, zone := range []string{"a", "b", "c"} {
		drains.Go(func() error { return drain(n, zone) })
	}
	bed.Await(t, "the drains have begun", func() bool { return len(observer.Damage().Order) > 0 })
	zones.Deploy("app:v2")
	require.NoError(t, drains.Wait())
	bed.Await(t, "the rollout completes", zones.On("app:v2"))
	requireWithin(t, observer, 2)
}

func TestEvictionVerdicts(t *testing.T) {
	n := namespace(t)
	zones, frozen, free := n.Group("db", 2), n.Group("frozen", 1), n.Group("free", 1)
	require.NoError(t, n.Budget("db", bed.JSON{}))
	require.NoError(t, n.Budget("frozen", bed.JSON{"maxUnavailable": 0}))
	operator := n.StartGuarding()

	require.ErrorContains(t, n.Budget("bad", bed.JSON{"podNamePartitionRegex": "db-.*"}), "has no capture group")
	require.True(t, apierrors.IsForbidden(n.Evict(frozen[0].Pod(0))), "a budget of 0")
	require.True(t, apierrors.IsNotFound(n.Evict("db-zone-a-7")), "an absent pod")
	require.NoError(t, n.Evict(free[0].Pod(0)))
	require.NoError(t, n.Evict(free[1].Pod(0)))

	require.NoError(t, n.Evict(zones[0].Pod(0), metav1.DryRunAll))
	require.NoError(t, n.Evict(zones[1].Pod(0), metav1.DryRunAll), "the first dry run spent nothing")

	operator.Inject(func(bed.Request) bed.Fault { return bed.Refuse })
	require.True(t, apierrors.IsTooManyRequests(n.Evict(zones[0].Pod(0))), "trouble with the API server is worth a retry")
	operator.Inject(nil)

	n.SetReady(zones[0].Pod(0), false)
	requireSilence(t, operator)
	before := len(operator.Requests(nil))
	for _, pod := range []string{zones[0].Pod(1), zones[1].Pod(0), zones[2].Pod(1)} {
		err := n.Evict(pod)
		require.True(t, apierrors.IsTooManyRequests(err), "%v", err)
		require.ErrorContains(t, err, "pod db-zone-a-0 is not Ready")
	}
	require.Len(t, operator.Requests(nil), before, "refusals come from the cache")
	denied := `rollout_operator_zpdb_eviction_requests_total{reason="denied",status="429"}`
	require.InDelta(t, 3, operator.Metric(denied), 0)
}

func TestAnAdmittedEvictionOutlivesTheOperator(t *testing.T) {
	n := namespace(t)
	zones := n.Group("db", 1)
	require.NoError(t, n.Budget("db", bed.JSON{}))
	// A native budget stops the eviction after admission, so only the ledger knows of it.
	n.Kubectl("create", "poddisruptionbudget", "a", "--selector=name="+zones[0].Name, "--min-available=1")
	operator := n.StartGuarding()
	require.ErrorContains(t, n.Evict(zones[0].Pod(0)), "pod's disruption budget")
	operator.Kill()
	operator.Launch()
	operator.AwaitReady()
	require.ErrorContains(t, n.Evict(zones[1].Pod(0)), "pod db-zone-a-0 is being evicted")
	bed.Await(t, "the claim expires", func() bool { return n.Evict(zones[1].Pod(0)) == nil })
}

func TestABudgetThatSpansGroupsHoldsForBoth(t *testing.T) {
	n := namespace(t)
	ring := func(s *appsv1.StatefulSet) { s.Labels["ring"], s.Spec.Template.Labels["ring"] = "one", "one" }
	zones := bed.Zones{n.Zone("east", "a", 2, ring), n.Zone("west", "a", 2, ring)}.Settled()
	require.NoError(t, n.Budget("ring", bed.JSON{"selector": bed.JSON{"matchLabels": bed.JSON{"ring": "one"}}}))
	operator := n.Start()
	observer := zones.Observe()
	zones.Deploy("app:v2")
	bed.Await(t, "both groups roll", zones.On("app:v2"))
	requireWithin(t, observer, 1)
	require.NotEmpty(t, operator.Requests(func(r bed.Request) bool {
		return r.Method == http.MethodPut && strings.HasSuffix(r.Path, "/echelon-ring.zpdb")
	}))
}
