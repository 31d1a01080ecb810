//go:build cluster

package cluster

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/reason"
)

// startEtcd starts a member in each zone. Two members down at once cost it the quorum.
func startEtcd(t *testing.T, namespace string) *application {
	t.Helper()
	etcd := install(t, namespace, tested).application("etcd", values{System: "etcd", Replicas: 1, MinReadySeconds: 5})
	etcd.deploy()
	etcd.awaitSize(1)
	etcd.requireNoWriteHarmed()
	return etcd
}

func TestEtcdRollsOneZoneAtATimeAndSurvivesABadRelease(t *testing.T) {
	t.Parallel()
	etcd := startEtcd(t, "etcd-release")

	rollout := etcd.observe()
	etcd.deployNextVersion()
	etcd.awaitSize(1)
	require.Equal(t, []string{"etcd-zone-a-0", "etcd-zone-b-0", "etcd-zone-c-0"}, rollout.pods())
	rollout.requireOneZoneAtATime()

	bad := etcd.observe()
	etcd.values.Broken = true
	etcd.deploy()
	assert.Equal(t, "pod/etcd-zone-a-0", etcd.awaitReason(reason.PodFailing).Object)
	bad.requireNone(10*time.Second, "zone-a")

	etcd.values.Broken = false
	etcd.deploy()
	etcd.awaitSize(1)
	require.Equal(t, []string{"etcd-zone-a-0", "etcd-zone-a-0"}, bad.pods(), "the release and its revert")
	etcd.requireNoWriteHarmed()
}

func TestEtcdIsDrainedDuringARollout(t *testing.T) {
	etcd := startEtcd(t, "etcd-drain")
	node := etcd.nodeOf("zone-c")

	rollout := etcd.observe()
	etcd.deployNextVersion()
	rollout.awaitRemovalIn("zone-a")
	uncordon := etcd.drain(node)

	// The evicted member has no other node, so it stays down until this one is uncordoned.
	etcd.observe().requireNone(10*time.Second, "zone-c")
	uncordon()
	etcd.awaitSize(1)
	rollout.requireOneZoneAtATime()
	etcd.requireNoWriteHarmed()
}

func TestEtcdIsNotRolledWhileANodeIsWithoutPower(t *testing.T) {
	etcd := startEtcd(t, "etcd-power")
	// With the elected replica on a living node, the rollout could begin while the dead member still reads Ready.
	zone := "zone-c"
	if etcd.nodeOf(zone) == etcd.electedReplica(t).Spec.NodeName {
		zone = "zone-b"
	}
	node := etcd.nodeOf(zone)

	rollout := etcd.observe()
	restorePower := etcd.cutPower(node)
	rollout.requireNone(2 * time.Second) // the answer to a probe is good for a second
	etcd.deployNextVersion()
	require.True(t, etcd.nodeReady(t, node), "Kubernetes has yet to notice")
	rollout.requireNone(15*time.Second, zone)
	assert.Contains(t, etcd.awaitReason(reason.NodeSilent).Message, node)
	etcd.awaitNotReady(node)
	rollout.requireNone(5*time.Second, zone)

	restorePower()
	etcd.awaitSize(1)
	rollout.requireOneZoneAtATime()
	etcd.requireNoWriteHarmed()
}
