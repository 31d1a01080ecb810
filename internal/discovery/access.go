package discovery

import (
	"k8s.io/apimachinery/pkg/runtime/schema"

	"echelon.dev/echelon/internal/kube"
)

// Access holds the permissions that the operator needs on a reference.
type Access struct {
	// Read lets it mirror the reference.
	Read kube.Permission
	// Write lets it write the status back. It is zero for a built-in kind, whose status is never written.
	Write kube.Permission
}

// AccessTo returns the permissions that a reference needs. The namespace is empty if its kind is cluster-scoped.
func AccessTo(resource schema.GroupResource, hasStatus bool, namespace, name string) Access {
	permission := func(verb, subresource string) kube.Permission {
		return kube.Permission{
			Verbs: verb, Group: resource.Group, Resource: resource.Resource + subresource, Namespace: namespace, Name: name,
		}
	}
	access := Access{Read: permission("get", "/scale")}
	switch {
	case builtIn(resource.Group):
	case hasStatus:
		access.Write = permission("patch", "/status")
	default:
		access.Write = permission("patch", "")
	}
	return access
}
