package settings

import (
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"echelon.dev/echelon/internal/display"
)

// Ref names an object with a /scale subresource, from the StatefulSet's namespace.
type Ref struct {
	Group string `json:"group,omitempty"`
	Kind  string `json:"kind"`
	Name  string `json:"name"`
	// Cluster is empty for the StatefulSet's own cluster, unless the annotation mirror-cluster names that.
	Cluster string `json:"cluster,omitempty"`
}

// IsZero reports whether nothing is named.
func (r Ref) IsZero() bool { return r == Ref{} }

// Canonical is equal for two spellings of one reference.
func (r Ref) Canonical() Ref { return Ref{r.Group, strings.ToLower(r.Kind), r.Name, r.Cluster} }

// In returns the reference of the same name in another cluster.
func (r Ref) In(cluster string) Ref {
	r.Cluster = cluster
	return r
}

func (r Ref) String() string {
	if r.Cluster != "" {
		return r.Kind + "/" + r.Cluster + ":" + display.Printable(r.Name)
	}
	return r.Kind + "/" + display.Printable(r.Name)
}

// meantToMirror reports whether a reference is named, if only under a mistyped key.
func (r *reader) meantToMirror() bool { return r.text(KeyMirrorName) != "" || r.broken(KeyMirrorName) }

func (r *reader) reference() Ref {
	ref := Ref{Kind: r.text(KeyMirrorKind), Name: r.text(KeyMirrorName)}
	apiVersion := r.text(KeyMirrorAPIVersion)
	cluster := parse(r, KeyMirrorCluster, "", ParseClusterName)
	if ref.IsZero() && apiVersion == "" {
		r.rejectUnused("has no effect without the mirror annotations; add those, or remove it", KeyMirrorCluster)
		return Ref{}
	}
	if ref.Name == "" {
		r.absent(KeyMirrorName, BlocksScaling,
			"set it to the name of the object to mirror, or remove the other mirror annotations")
	} else if len(content.IsPathSegmentName(ref.Name)) > 0 {
		r.reject(KeyMirrorName, BlocksScaling, "is not an object name; give the name alone, without a kind or a namespace")
	}
	if ref.Kind == "" {
		r.absent(KeyMirrorKind, BlocksScaling, "set it to the kind of the object to mirror, such as ReplicaTemplate")
	} else if !kindName.MatchString(ref.Kind) {
		r.reject(KeyMirrorKind, BlocksScaling, "is not a kind; give the kind alone, such as ReplicaTemplate")
	}
	version, err := schema.ParseGroupVersion(apiVersion)
	if err != nil {
		r.reject(KeyMirrorAPIVersion, BlocksScaling,
			"is not an apiVersion; write group/version, such as rollout-operator.grafana.com/v1")
	}
	if r.broken(KeyMirrorName) || r.broken(KeyMirrorKind) || r.broken(KeyMirrorAPIVersion) || r.broken(KeyMirrorCluster) {
		return Ref{}
	}
	ref.Group = strings.ToLower(strings.TrimSpace(version.Group))
	return ref.In(cluster)
}

var kindName = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9-]{0,62}$`)
