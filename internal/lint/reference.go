package lint

import (
	"context"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"echelon.dev/echelon/internal/discovery"
	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/settings"
)

// inspect looks up an object with /scale. For manifests, Known says only that the object is among them.
func (l *Linter) inspect(ctx context.Context, n *namespace, ref settings.Ref) (found discovery.Inspection) {
	if l.live != nil {
		return l.live.inspect(ctx, n.name, ref)
	}
	_, found.Known = l.present[identity{n.name, ref.Canonical()}]
	guessed, _ := meta.UnsafeGuessKindToResource(schema.GroupVersionKind{Kind: ref.Kind})
	permission := kube.Permission{Group: ref.Group, Resource: guessed.Resource, Namespace: n.name, Name: ref.Name}
	crd, served, defined := l.definitionOf(ref)
	if defined {
		permission.Resource = crd.Spec.Names.Plural
		if crd.Spec.Scope == "Cluster" {
			permission.Namespace = ""
			_, found.Known = l.present[identity{l.Namespace, ref.Canonical()}]
		}
		if served.Scale == nil {
			found.Err = fmt.Errorf("the CRD of %s has no scale subresource; name a kind that has one, or add it to the CRD", ref)
			return found
		}
	}
	found.Read = withAccess(permission, "get", "/scale")
	switch {
	case defined && served.Status == nil:
		found.Write = withAccess(permission, "patch", "")
	case strings.Contains(ref.Group, "."): // the status of a built-in kind is never written
		found.Write = withAccess(permission, "patch", "/status")
	}
	return found
}

func withAccess(permission kube.Permission, verbs, subresource string) kube.Permission {
	permission.Verbs = verbs
	permission.Resource += subresource
	return permission
}

// definitionOf finds the CRD of a kind among the manifests, with the subresources of its stored version.
func (l *Linter) definitionOf(ref settings.Ref) (definition, subresources, bool) {
	for _, crd := range l.definitions {
		spec := crd.object.Spec
		for _, version := range spec.Versions {
			if version.Storage && isKind(ref, schema.GroupKind{Group: spec.Group, Kind: spec.Names.Kind}) {
				return crd.object, version.Subresources, true
			}
		}
	}
	return definition{}, subresources{}, false
}
