package testbed

import (
	"fmt"
	"strings"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/zpdb"
)

// Kind is a custom resource with /scale.
type Kind struct {
	Name                 string
	Resource             schema.GroupVersionResource
	SpecPath, StatusPath string
	ClusterScoped        bool
	NoStatusSubresource  bool
}

// ReplicaTemplate is the kind that the project ships.
var ReplicaTemplate = Kind{
	Name:       "ReplicaTemplate",
	Resource:   zpdb.Resource.GroupVersion().WithResource("replicatemplates"),
	SpecPath:   "spec.replicas",
	StatusPath: "status.replicas",
}

// Kind describes a kind with the usual paths, in an API group of the namespace's own.
func (n *Namespace) Kind(name string) Kind {
	resource := schema.GroupVersionResource{
		Group: n.Name + ".example.com", Version: "v1", Resource: strings.ToLower(name) + "s",
	}
	return Kind{
		Name: name, Resource: resource,
		SpecPath: "spec.replicas", StatusPath: "status.replicas",
	}
}

// Install stores a kind's CRD. Its schema has only the two counts, so any other field is pruned.
func (n *Namespace) Install(k Kind) {
	n.T.Helper()
	scope, status := "Namespaced", "status: {}, "
	if k.ClusterScoped {
		scope = "Cluster"
	}
	if k.NoStatusSubresource {
		status = ""
	}
	property := func(path string) string {
		return strings.ReplaceAll(path, ".", ": {type: object, properties: {") + ": {type: integer}" +
			strings.Repeat("}}", strings.Count(path, "."))
	}
	name := k.Resource.GroupResource().String()
	n.Apply(fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, `+
		`metadata: {name: %s}, spec: {
		group: %s, scope: %s, names: {kind: %s, plural: %s}, versions: [{name: v1, served: true, storage: true,
			subresources: {%sscale: {specReplicasPath: .%s, statusReplicasPath: .%s}},
			schema: {openAPIV3Schema: {type: object, properties: {%s, %s}}}}]}}`,
		name, k.Resource.Group, scope, k.Name, k.Resource.Resource, status,
		k.SpecPath, k.StatusPath, property(k.SpecPath), property(k.StatusPath)))
	n.Kubectl("wait", "--for=condition=Established", "crd/"+name)
}

// Reference is an object with /scale.
type Reference struct {
	Kind Kind
	Name string
	API  dynamic.ResourceInterface
	t    T
}

// Reference names an object without creating it.
func (n *Namespace) Reference(k Kind, name string) *Reference {
	r := &Reference{Kind: k, Name: name, API: n.Dynamic.Resource(k.Resource).Namespace(n.Name), t: n.T}
	if k.ClusterScoped {
		r.API = n.Dynamic.Resource(k.Resource)
	}
	return r
}

// Template creates a ReplicaTemplate.
func (n *Namespace) Template(name string, replicas int) *Reference {
	n.T.Helper()
	return n.Reference(ReplicaTemplate, name).Create(replicas)
}

// Create stores the object.
func (r *Reference) Create(replicas int) *Reference {
	r.t.Helper()
	object := &unstructured.Unstructured{Object: Nested(r.Kind.SpecPath, int64(replicas))}
	object.SetGroupVersionKind(r.Kind.Resource.GroupVersion().WithKind(r.Kind.Name))
	object.SetName(r.Name)
	_, err := r.API.Create(r.t.Context(), object, metav1.CreateOptions{})
	require.NoError(r.t, err)
	return r
}

// Patch sends a merge patch.
func (r *Reference) Patch(patch JSON, subresource ...string) error {
	_, err := r.API.Patch(r.t.Context(), r.Name, types.MergePatchType, marshal(r.t, patch),
		metav1.PatchOptions{}, subresource...)
	return err
}

// Scale writes /scale, as an autoscaler does.
func (r *Reference) Scale(replicas int) {
	r.t.Helper()
	require.NoError(r.t, r.Patch(Nested("spec.replicas", replicas), "scale"))
}

// Counts reads /scale.
func (r *Reference) Counts() (spec, status int) {
	r.t.Helper()
	scale, err := r.API.Get(r.t.Context(), r.Name, metav1.GetOptions{}, "scale")
	require.NoError(r.t, err)
	wanted, _, _ := unstructured.NestedInt64(scale.Object, "spec", "replicas")
	present, _, _ := unstructured.NestedInt64(scale.Object, "status", "replicas")
	return int(wanted), int(present)
}

// Shows returns the condition that /scale has the status.
func (r *Reference) Shows(replicas int) func() bool {
	return func() bool {
		_, status := r.Counts()
		return status == replicas
	}
}

// Budget creates a ZoneAwarePodDisruptionBudget. Unless the spec has a selector, it selects the group of its name.
func (n *Namespace) Budget(name string, spec JSON) error {
	if spec["selector"] == nil {
		spec["selector"] = JSON{"matchLabels": JSON{settings.KeyGroup: name}}
	}
	object := &unstructured.Unstructured{Object: JSON{"spec": spec}}
	object.SetGroupVersionKind(zpdb.Resource.GroupVersion().WithKind(zpdb.Kind))
	object.SetName(name)
	_, err := n.Dynamic.Resource(zpdb.Resource).Namespace(n.Name).Create(n.T.Context(), object, metav1.CreateOptions{})
	return err
}
