//go:build cluster

package cluster

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"echelon.dev/echelon/test/testbed"
)

// leaderOrdinal is where each test puts the leader. Neither order of ordinals would restart that pod last.
const leaderOrdinal = 1

func TestTheRecipeForEtcd(t *testing.T) {
	etcd := startStock(t, "etcd")
	etcd.restartLeadersUntil(etcd.member(leaderOrdinal))
	etcd.rollAndDrain()
	etcd.survivesBadReleases()
}

func TestTheRecipeForZooKeeper(t *testing.T) {
	zookeeper := startStock(t, "zookeeper")
	zookeeper.restartLeadersUntil(zookeeper.member(leaderOrdinal))
	zookeeper.rollAndDrain()
	zookeeper.survivesBadReleases()
}

func TestTheRecipeForValkey(t *testing.T) {
	valkey := startStock(t, "valkey", "rolloutGroups.exec=true")
	valkey.formShard(valkey.member(leaderOrdinal))
	valkey.requireHandOverDuring(func(string) { valkey.rollAndDrain() })
	valkey.survivesBadReleases()
	valkey.requireHandOverDuring(func(primary string) {
		uncordon := valkey.drain(valkey.pod(t, primary).Spec.NodeName)
		uncordon()
		valkey.awaitReady()
		valkey.requireUnharmed()
	})
}

// requireHandOverDuring checks in the log of Valkey's primary that it became a replica before the step stopped it.
func (s stock) requireHandOverDuring(step func(primary string)) {
	s.t.Helper()
	primary := s.awaitLeader()
	log := s.followLog(primary)
	step(primary)
	require.Regexp(s.t, `(?s)Manual failover requested.*Reconfiguring myself as a replica.*Received SIGTERM`, log())
}

// formShard gives every slot to one member of Valkey, and makes the others its replicas.
func (s stock) formShard(primary string) {
	s.t.Helper()
	const port = ":6379"
	s.exec(primary, "valkey-cli", "cluster", "addslotsrange", "0", "16383")
	for _, pod := range s.pods(s.t, s.selector()) {
		if pod.Name != primary {
			s.exec(primary, "valkey-cli", "--cluster", "add-node",
				pod.Status.PodIP+port, s.pod(s.t, primary).Status.PodIP+port, "--cluster-replica")
		}
	}
	require.Equal(s.t, primary, s.awaitLeader())
}

// rollAndDrain starts a rollout, and drains the node of one follower while the other follower restarts.
func (s stock) rollAndDrain() {
	s.t.Helper()
	s.awaitReady()
	s.requireUnharmed()
	leader, followers := s.member(leaderOrdinal), []string{s.member(0), s.member(2)}
	answers, err := s.try("", s.release.plugin(), "check", s.group)
	if assert.NoError(s.t, err, answers) {
		assert.Regexp(s.t, `(?s)\nisLeader .*yes +`+leader, answers)
	}
	s.await("a follower may be evicted", func(c *assert.CollectT) { assert.NoError(c, s.tryEviction(followers[0])) })
	nodes := []string{s.pod(s.t, followers[0]).Spec.NodeName, s.pod(s.t, followers[1]).Spec.NodeName}

	rollout, stalls := s.observe(), s.watchForStalls()
	s.deployNextVersion()
	require.Eventually(s.t, func() bool { return len(rollout.pods()) > 0 }, patience, 10*time.Millisecond)
	restarted := rollout.pods()[0]
	require.Contains(s.t, followers, restarted, "the first pod to restart")
	other := 1 - slices.Index(followers, restarted)
	drained := followers[other]
	uncordon := s.drain(nodes[other])

	// The drained member's volume is on that node, so it stays down, and nothing else may go meanwhile.
	rollout.requireNoMore(10*time.Second, restarted, drained)
	require.Equal(s.t, corev1.PodPending, s.pod(s.t, drained).Status.Phase)
	s.requireEvictionsRefused(restarted, leader)
	s.requireCondition(s.t, "Ready", false)
	require.Equal(s.t, []string{leader}, s.members(s.t).Leaders)

	uncordon()
	s.awaitReady()
	require.Equal(s.t, []string{restarted, drained, leader}, rollout.pods(), "the leader goes last, and once")
	rollout.requireOnePodAtATime()
	assert.Empty(s.t, stalls(), "a good release is never Stalled")
	s.requireUnharmed()
}

// survivesBadReleases deploys and reverts a release that crashes, and then one that is Ready but never joins.
func (s stock) survivesBadReleases() {
	s.t.Helper()
	s.costsOneFollower(&s.values.Broken, func(string) {
		s.await(s.group+" is Stalled", func(c *assert.CollectT) { s.requireCondition(c, "Stalled", true) })
	})
	s.costsOneFollower(&s.values.Isolated, func(pod string) {
		s.await(pod+" is Ready but does not serve", func(c *assert.CollectT) {
			require.True(c, testbed.Serving(s.pod(c, pod)))
			require.Len(c, s.members(c).NotServing, 1)
		})
		answers, err := s.try("", s.release.plugin(), "check", s.group)
		require.Error(s.t, err, "the plugin's check finds the member that does not serve")
		assert.Regexp(s.t, `(no|error) +`+pod+` +the check caughtUp`, answers)
	})
}

// costsOneFollower deploys a release with a fault, waits until the fault shows, and reverts the release.
func (s stock) costsOneFollower(fault *bool, awaitSymptom func(pod string)) {
	s.t.Helper()
	leader, bad := s.awaitLeader(), s.observe()
	*fault = true
	s.deploy()
	s.await("a pod is removed", func(c *assert.CollectT) { assert.NotEmpty(c, bad.pods()) })
	victim := bad.pods()[0]
	require.NotEqual(s.t, leader, victim, "the first pod to restart")
	awaitSymptom(victim)
	bad.requireNoMore(10*time.Second, victim)
	s.requireEvictionsRefused(leader)
	s.requireCondition(s.t, "Ready", false)

	*fault = false
	s.deploy()
	s.awaitReady()
	require.Equal(s.t, []string{victim, victim}, bad.pods(), "the release and its revert")
	s.requireUnharmed()
}

func (s stock) requireEvictionsRefused(pods ...string) {
	s.t.Helper()
	for _, pod := range pods {
		err := s.tryEviction(pod)
		require.True(s.t, apierrors.IsTooManyRequests(err), "the eviction of %s: %v", pod, err)
	}
}
