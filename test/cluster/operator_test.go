//go:build cluster

package cluster

import (
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"echelon.dev/echelon/internal/reason"
)

// tryEviction asks for an eviction as a dry run, which the webhook judges like a real one.
func (n *namespace) tryEviction(pod string) error {
	eviction := &policyv1.Eviction{
		ObjectMeta:    metav1.ObjectMeta{Name: pod},
		DeleteOptions: &metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}},
	}
	return kube.CoreV1().RESTClient().Post().Namespace(n.name).Resource("pods").Name(pod).SubResource("eviction").
		Body(eviction).MaxRetries(0).Do(n.t.Context()).Error()
}

// tryEvictions asks several times at once, as a drain does.
func (n *namespace) tryEvictions(pod string, times int) []error {
	answers := make([]error, times)
	var asking sync.WaitGroup
	for i := range answers {
		asking.Go(func() { answers[i] = n.tryEviction(pod) })
	}
	asking.Wait()
	return answers
}

func TestTheOtherReplicaTakesOverWhenTheElectedOneLosesItsNode(t *testing.T) {
	store := install(t, "failover", tested).startStore(1, values{})
	replicas := store.awaitReplicas()
	require.NotEqual(t, replicas[0].Spec.NodeName, replicas[1].Spec.NodeName, "the replicas' nodes")
	node := store.electedReplica(t).Spec.NodeName
	dead := slices.IndexFunc(zones, func(zone string) bool { return store.nodeOf(zone) == node })
	survivor := store.zone(zones[(dead+1)%len(zones)]) + "-0"
	require.NoError(t, store.tryEviction(survivor))

	removed := store.observe()
	restorePower := store.cutPower(node)
	store.setReference(2)
	removed.requireNone(2 * time.Second) // the answer to a probe is good for a second

	// Until Kubernetes notices, the Service sends some reviews to the dead replica. Those fail, and so are refused.
	answered, failed := 0, 0
	for deadline := time.Now().Add(patience); store.nodeReady(t, node); time.Sleep(interval) {
		require.True(t, time.Now().Before(deadline), "Kubernetes notices the dead node")
		for _, err := range store.tryEvictions(survivor, 4) {
			require.Error(t, err, "the eviction of a pod in a second zone")
			if apierrors.IsTooManyRequests(err) {
				answered++
			} else {
				require.ErrorContains(t, err, "failed calling webhook")
				failed++
			}
		}
	}
	t.Logf("until Kubernetes noticed, %d reviews were answered and %d went to the dead replica", answered, failed)
	require.Positive(t, answered)
	store.awaitReplicaCounts(2, 2, 2)
	assert.NotEqual(t, node, store.electedReplica(t).Spec.NodeName)
	store.await("the webhook answers twenty reviews in a row", func(c *assert.CollectT) {
		for range 20 {
			err := store.tryEviction(survivor)
			require.True(c, apierrors.IsTooManyRequests(err), "%v", err)
		}
	})

	restorePower()
	store.awaitSize(2)
	require.Empty(t, removed.pods())
	store.await("evictions are admitted again", func(c *assert.CollectT) {
		assert.NoError(c, store.tryEviction(survivor))
	})
	store.requireNoWriteHarmed()
}

func TestAFirewallBetweenTheOperatorAndThePodsIsReported(t *testing.T) {
	t.Parallel()
	store := install(t, "firewall", tested).startStore(2, values{})
	openFirewall := store.dropPackets(store.awaitReplicas(), "8080")

	rollout := store.observe()
	store.deployNextVersion()
	store.awaitSize(2)
	require.Len(t, rollout.pods(), 6)
	rollout.requireOneZoneAtATime()
	assert.Contains(t, store.reason(t, reason.ProbesBlocked).Message, "network policy")

	// A pod that cannot be prepared stays, until it can.
	downscale := store.observe()
	store.setReference(1)
	store.awaitReason(reason.PrepareFailed)
	downscale.requireNone(5 * time.Second)
	openFirewall()
	store.awaitSize(1)
	store.requireDrained(3, 0)
	store.requireNoWriteHarmed()
}
