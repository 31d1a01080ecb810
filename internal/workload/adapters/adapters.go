// Package adapters chooses the adapter for a kind. It is the list of the kinds that have one of their own, besides the
// StatefulSet.
package adapters

import (
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"echelon.dev/echelon/internal/discovery"
	"echelon.dev/echelon/internal/workload/kruise"
)

// For returns the adapter for the kind that a generic one was made for. That may be the generic one itself.
func For(generic *discovery.Scalable, client dynamic.Interface) discovery.OptionalAdapter {
	if generic.IsFor(kruise.Resource.GroupResource(), kruise.Kind.Kind) {
		return kruise.Adapter{Scalable: generic, Dynamic: client}
	}
	return generic
}

// Numbered returns the adapter of a kind whose pods have stable names, or nil. It has no client, and can only decode.
func Numbered(kind schema.GroupKind) discovery.NumberedAdapter {
	if kind == kruise.Kind.GroupKind() {
		return kruise.Adapter{}
	}
	return nil
}
