package discovery

import (
	"context"
	"errors"

	"k8s.io/client-go/discovery"
	"k8s.io/client-go/metadata"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
)

// Inspector reads references for a user, whose permissions differ from the operator's. It watches nothing and writes
// nothing.
type Inspector struct{ layer *Layer }

// NewInspector makes an Inspector.
func NewInspector(kinds *discovery.DiscoveryClient, permissions *kube.Permissions) *Inspector {
	return &Inspector{&Layer{
		Options: Options{Discovery: kinds, Permissions: permissions},
		catalog: catalog{client: kinds},
	}}
}

// Inspection is the result of reading a reference once.
type Inspection struct {
	// Reading is unknown, and has no error, if the reference is Forbidden.
	group.Reading
	Forbidden bool
	// Selector is what an autoscaler finds in /scale.
	Selector string
	// Access is zero if the kind is not known.
	Access
}

// Inspect reads a reference from the API server now.
func (i *Inspector) Inspect(ctx context.Context, namespace string, ref settings.Ref) (found Inspection) {
	k, err := i.layer.catalog.resolve(ctx, ref)
	if err != nil {
		return Inspection{Reading: group.Reading{Err: err}}
	}
	found.Access = k.access(namespace, ref.Name)
	scale, err := i.layer.readScale(ctx, k, namespace, ref.Name, newest)
	found.Forbidden = errors.Is(err, reason.ErrForbidden)
	if !found.Forbidden {
		found.Reading = readingOf(scale, err)
	}
	if err == nil {
		found.Selector = scale.Status.Selector
	}
	return found
}

// Scalable is like Layer.Scalable. It reads the objects with the given client.
func (i *Inspector) Scalable(client metadata.Interface, typed string) *Scalable {
	i.layer.Metadata = client
	return i.layer.Scalable(typed)
}
