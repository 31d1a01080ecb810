package e2e

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	bed "echelon.dev/echelon/test/testbed"
)

const byTopology = "topologyKey: " + corev1.LabelTopologyZone

// slowStartup keeps a pod down for long enough that the others of its wave go down meanwhile.
func slowStartup(s *appsv1.StatefulSet) {
	s.Spec.Template.Annotations[bed.AnnotationStartup] = "1500ms"
}

// createNodes registers nodes, each with a topology zone or with "" for none.
func createNodes(n *bed.Namespace, zones map[string]string) {
	n.T.Helper()
	for name, zone := range zones {
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: n.Name + "-" + name}}
		if zone != "" {
			node.Labels = map[string]string{corev1.LabelTopologyZone: zone}
		}
		_, err := n.Kube.CoreV1().Nodes().Create(n.T.Context(), node, metav1.CreateOptions{})
		require.NoError(n.T, err)
	}
}

// largestOutage checks that the pods that were down together were always of one zone, and returns how many they were
// at most. The zones are given by ordinal.
func largestOutage(t bed.T, m *bed.Members, observer *bed.Observer, zones ...string) (largest int) {
	t.Helper()
	for _, outage := range observer.Outages() {
		down := map[string]bool{}
		for ordinal, zone := range zones {
			if slices.Contains(outage, m.Pod(ordinal)) {
				down[zone] = true
			}
		}
		require.Len(t, down, 1, "the zones of %v", outage)
		largest = max(largest, len(outage))
	}
	return largest
}

func TestOneTopologyZoneIsDownAtATime(t *testing.T) {
	n := namespace(t)
	createNodes(n, map[string]string{"a1": "a", "a2": "a", "b": "b", "c": "c", "bare": ""})
	runChart(t, n, "")
	inParallel(t, n, map[string]func(*bed.Namespace){
		"one pod goes first, and then whole zones": wholeZonesRollTogether,
		"a quorum limits a zone's wave":            aQuorumLimitsAZonesWave,
		"evictions keep to one zone":               evictionsKeepToOneZone,
	})
}

func wholeZonesRollTogether(n *bed.Namespace) {
	t := n.T
	m := n.Members("db", 6, n.OnNodes("a1", "b", "c", "a2", "b", "c"), slowStartup)
	n.RolloutGroup("db").Create(byTopology).AwaitReady()
	observer := m.Zones().Observe()
	m.Zones().Deploy("app:v2")
	bed.Await(t, "the rollout completes", m.Zones().On("app:v2"))
	require.Equal(t, 2, largestOutage(t, m, observer, "a", "b", "c", "a", "b", "c"))
	outages := observer.Outages()
	require.Len(t, outages, 6, "each pod restarts once")
	require.NotContains(t, outages[1], outages[0][0], "the first pod is back before the second goes")
}

func aQuorumLimitsAZonesWave(n *bed.Namespace) {
	t := n.T
	// Whichever pod goes first, at least three of zone a are left, and five pods can spare only two.
	m := n.Members("lopsided", 5, n.OnNodes("a1", "a2", "a1", "a2", "b"), slowStartup)
	n.RolloutGroup("lopsided").Create(byTopology + "\nquorum: true").AwaitReady()
	observer := m.Zones().Observe()
	m.Zones().Deploy("app:v2")
	bed.Await(t, "the rollout completes", m.Zones().On("app:v2"))
	require.Equal(t, 2, largestOutage(t, m, observer, "a", "a", "a", "a", "b"))
}

func evictionsKeepToOneZone(n *bed.Namespace) {
	t := n.T
	m := n.Members("drained", 4, n.OnNodes("a1", "a2", "b", "bare"))
	m.Zones().Settled()
	group := n.RolloutGroup("drained").Create(byTopology)
	group.Await("sees its pods", func(s bed.GroupStatus) bool { return s.Ready == 4 })
	n.SetReady(m.Pod(0), false)
	awaitRefusedEviction(n, m.Pod(2), m.Pod(0))
	awaitEviction(n, m.Pod(1), metav1.DryRunAll)
	n.SetReady(m.Pod(0), true)

	t.Logf("a pod that is down in an unknown zone blocks every zone")
	n.SetReady(m.Pod(3), false)
	for ordinal := range 3 {
		awaitRefusedEviction(n, m.Pod(ordinal), m.Pod(3))
	}
	n.Kubectl("label", "node", n.Name+"-bare", corev1.LabelTopologyZone+"=b")
	awaitEviction(n, m.Pod(2), metav1.DryRunAll)
	awaitRefusedEviction(n, m.Pod(0), m.Pod(3))
}

func aPodsOwnLabelIsItsZone(n *bed.Namespace) {
	m := n.Members("db", 3)
	m.Zones().Settled()
	for ordinal, zone := range []string{"a", "a", "b"} {
		n.Kubectl("label", "pod", m.Pod(ordinal), corev1.LabelTopologyZone+"="+zone)
	}
	n.RolloutGroup("db").Create(byTopology).AwaitReady()

	n.SetReady(m.Pod(0), false)
	awaitRefusedEviction(n, m.Pod(2), m.Pod(0))
	awaitEviction(n, m.Pod(1), metav1.DryRunAll)
}
