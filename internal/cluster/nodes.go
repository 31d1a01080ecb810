package cluster

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/workload"
)

// Node is a node's name with its labels.
type Node struct {
	Name   string
	Labels workload.Labels
}

// NodeResource is where the API server keeps nodes.
var NodeResource = corev1.SchemeGroupVersion.WithResource("nodes")

// NodePermission is what the operator needs to find the topology zone of a pod.
var NodePermission = kube.Permission{Verbs: "list watch", Resource: NodeResource.Resource}

// NodeOf trims a node.
func NodeOf(node *metav1.PartialObjectMetadata) Node {
	return Node{node.Name, workload.LabelsOf(node.Labels)}
}

// PutNode stores a node from a watch event.
func (c *Cache) PutNode(node Node) {
	c.mu.Lock()
	old, known := c.nodes[node.Name]
	c.nodes[node.Name] = node.Labels
	c.mu.Unlock()
	if !known || !slices.Equal(old, node.Labels) {
		c.wakeTopologyGroups()
	}
}

// RemoveNode removes a node after a watch event.
func (c *Cache) RemoveNode(node Node) {
	c.mu.Lock()
	delete(c.nodes, node.Name)
	c.mu.Unlock()
	c.wakeTopologyGroups()
}

// ReplaceNodes replaces the nodes with a complete list.
func (c *Cache) ReplaceNodes(all []Node) {
	c.mu.Lock()
	clear(c.nodes)
	for _, node := range all {
		c.nodes[node.Name] = node.Labels
	}
	c.mu.Unlock()
	c.wakeTopologyGroups()
}

func (c *Cache) wakeTopologyGroups() {
	for _, g := range c.RolloutGroups() {
		if g.TopologyKey != "" {
			c.changed(keyOfRolloutGroup(g))
		}
	}
}

// nodeZones returns the value of Snapshot.NodeZones. The caller must hold the mutex.
func (c *Cache) nodeZones(snap *group.Snapshot) map[string]string {
	key := snap.Rules().TopologyKey
	if key == "" {
		return nil
	}
	zones := map[string]string{}
	for _, z := range snap.Members() {
		for _, pod := range slices.Concat(z.Pods, z.Unowned) {
			if labels, known := c.nodes[pod.Node]; known {
				zones[pod.Node] = labels.Get(key)
			}
		}
	}
	return zones
}

// watchNodes follows the nodes' labels. It calls synced once they are known, or known to be unreadable.
func (c *Cluster) watchNodes(ctx context.Context, synced func()) {
	kube.Watch[*metav1.PartialObjectMetadata, Node]{
		Source:      kube.From(c.Metadata.Resource(NodeResource), ""),
		Permission:  NodePermission,
		Consequence: "under a topologyKey, a pod's zone is known only if the pod carries that label itself",
		Trim:        NodeOf,
		Put:         c.PutNode,
		Remove:      c.RemoveNode,
		Replace: func(all []Node) {
			c.ReplaceNodes(all)
			synced()
		},
		Broken: func(error) { synced() },
	}.Run(ctx, c.Permissions)
}
