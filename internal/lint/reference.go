package lint

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"echelon.dev/echelon/internal/discovery"
	"echelon.dev/echelon/internal/settings"
)

// inspect looks up an object with /scale. For manifests, Known says only that the object is among them.
func (l *Linter) inspect(ctx context.Context, n *namespace, ref settings.Ref) (found discovery.Inspection) {
	if l.live != nil {
		return l.live.inspect(ctx, n.name, ref)
	}
	resource := resourceOf(schema.GroupKind{Group: ref.Group, Kind: ref.Kind}).GroupResource()
	// A manifest without a namespace is stored under the default one, even if its kind is cluster-scoped.
	scope, storedIn := n.name, n.name
	crd, served, defined := l.definitionOf(ref)
	if defined {
		resource.Resource = crd.Spec.Names.Plural
	}
	if crd.Spec.Scope == "Cluster" {
		scope, storedIn = "", l.Namespace
	}
	_, found.Known = l.present[identity{storedIn, ref.Canonical()}]
	if defined && served.Scale == nil {
		found.Err = fmt.Errorf("the CRD of %s has no scale subresource; name a kind that has one, or add it to the CRD", ref)
	} else {
		found.Access = discovery.AccessTo(resource, !defined || served.Status != nil, scope, ref.Name)
	}
	return found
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
