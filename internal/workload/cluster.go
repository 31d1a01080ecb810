package workload

import (
	"cmp"
	"strings"

	"echelon.dev/echelon/internal/settings"
)

// In a group that spans clusters, the name of a zone, a pod or a node of another cluster carries that cluster's name,
// as in west:ingester-0 and deployments.apps/west:ruler. Those of the cluster that looks at the group carry none. No
// object's own name can hold a colon.

// splitCluster returns the parts of a name. The kind includes its slash.
func splitCluster(name string) (kind, cluster, object string) {
	slash := strings.IndexByte(name, '/') + 1
	if cluster, object, found := strings.Cut(name[slash:], ":"); found {
		return name[:slash], cluster, object
	}
	return name[:slash], "", name[slash:]
}

// ClusterOf returns the cluster in the name of a zone or a pod, or "" for one of this cluster.
func ClusterOf(name string) string {
	_, cluster, _ := splitCluster(name)
	return cluster
}

// IsRemote reports whether a name is that of a zone or a pod in another cluster.
func IsRemote(name string) bool { return strings.Contains(name, ":") }

// WithoutCluster returns the name that a zone or a pod has in its own cluster.
func WithoutCluster(name string) string {
	kind, _, object := splitCluster(name)
	return kind + object
}

// Viewpoint converts names as one cluster has them to names as another has them. If To is empty, every name gets its
// cluster.
type Viewpoint struct{ From, To string }

// Cluster converts the name of a cluster, where "" stands for the one that looks.
func (v Viewpoint) Cluster(cluster string) string {
	cluster = cmp.Or(cluster, v.From)
	if cluster == v.To {
		return ""
	}
	return cluster
}

// Name converts the name of a zone, a pod or a node. An empty name stays empty.
func (v Viewpoint) Name(name string) string {
	kind, cluster, object := splitCluster(name)
	cluster = v.Cluster(cluster)
	if cluster == "" || name == "" {
		return kind + object
	}
	return kind + cluster + ":" + object
}

// Reference converts a reference. The zero Ref stays as it is.
func (v Viewpoint) Reference(ref settings.Ref) settings.Ref {
	if ref.IsZero() {
		return ref
	}
	return ref.In(v.Cluster(ref.Cluster))
}

// Workload returns a converted copy, in the namespace that stands for the workload's own.
func (v Viewpoint) Workload(w *Workload, namespace string) *Workload {
	seen := *w
	seen.Namespace, seen.stored = namespace, nil
	seen.Name, seen.Leader, seen.Mirror = v.Name(w.Name), v.Name(w.Leader), v.Reference(w.Mirror)
	seen.Marker.Decommission = v.Name(w.Marker.Decommission)
	return &seen
}

// Pods returns converted copies.
func (v Viewpoint) Pods(pods Pods) (seen Pods) {
	for _, pod := range pods {
		converted := *pod
		converted.Name, converted.Node = v.Name(pod.Name), v.Name(pod.Node)
		seen = append(seen, &converted)
	}
	return seen
}

// Cluster names the workload's cluster, or is "" for this one.
func (w *Workload) Cluster() string { return ClusterOf(w.Name) }

// IsRemote reports whether the workload is in another cluster. Only the operator there changes it and calls its pods.
func (w *Workload) IsRemote() bool { return IsRemote(w.Name) }
