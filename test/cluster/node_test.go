//go:build cluster

package cluster

import (
	"context"
	"os/exec"
	"slices"
	"sync"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// zones are the values of the workers' zone label. Each has one node.
var zones = []string{"zone-a", "zone-b", "zone-c"}

func (n *namespace) nodeOf(zone string) string {
	n.t.Helper()
	inZone := metav1.ListOptions{LabelSelector: corev1.LabelTopologyZone + "=" + zone}
	list, err := kube.CoreV1().Nodes().List(n.t.Context(), inZone)
	require.NoError(n.t, err)
	require.Len(n.t, list.Items, 1)
	return list.Items[0].Name
}

// script gives a verb to the cluster's script.
func (n *namespace) script(args ...string) {
	n.t.Helper()
	output, err := exec.CommandContext(context.Background(), *script, args...).CombinedOutput()
	require.NoError(n.t, err, "%s", output)
}

// undoable returns a function that runs once: when the test calls it, or else when the test ends.
func (n *namespace) undoable(undo func()) func() {
	once := sync.OnceFunc(undo)
	n.t.Cleanup(once)
	return once
}

// drain returns when the node is empty, and leaves it cordoned.
func (n *namespace) drain(node string) (uncordon func()) {
	n.t.Helper()
	uncordon = n.undoable(func() { n.kubectl("uncordon", node) })
	n.kubectl("drain", node, "--ignore-daemonsets", "--timeout="+patience.String())
	return uncordon
}

// cutPower stops a node without warning.
func (n *namespace) cutPower(node string) (restore func()) {
	n.t.Helper()
	n.script("stop-node", node)
	return n.undoable(func() {
		n.script("start-node", node)
		n.kubectl("wait", "node/"+node, "--for=condition=Ready", "--timeout="+patience.String())
	})
}

// nodeReady is what Kubernetes believes of a node.
func (n *namespace) nodeReady(t require.TestingT, name string) bool {
	node, err := kube.CoreV1().Nodes().Get(n.t.Context(), name, metav1.GetOptions{})
	require.NoError(t, err)
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

func (n *namespace) awaitNotReady(node string) {
	n.t.Helper()
	n.await("Kubernetes marks "+node+" not Ready", func(c *assert.CollectT) { assert.False(c, n.nodeReady(c, node)) })
}

// dropPackets has every worker drop what the pods send to a TCP port, as a NetworkPolicy would.
func (n *namespace) dropPackets(from []corev1.Pod, port string) (restore func()) {
	n.t.Helper()
	var nodes []string
	for _, zone := range zones {
		nodes = append(nodes, n.nodeOf(zone))
	}
	edit := func(action string) {
		for _, node := range nodes {
			for _, pod := range from {
				n.script("on-node", node, "iptables", "--wait", action, "FORWARD",
					"--source", pod.Status.PodIP, "--protocol", "tcp", "--dport", port, "--jump", "DROP")
			}
		}
	}
	edit("--insert")
	return n.undoable(func() { edit("--delete") })
}
