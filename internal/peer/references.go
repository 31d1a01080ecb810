package peer

import (
	"context"
	"maps"

	"echelon.dev/echelon/internal/discovery"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/settings"
)

// References follows each reference in the cluster that it is in.
type References struct {
	Peers *Peers
	// Self is this cluster's name, and Local follows its references.
	Self  string
	Local *discovery.Layer
}

// located is a reference with the names that it has in its own cluster.
type located struct {
	layer     *discovery.Layer
	namespace string
	ref       settings.Ref
}

// locate returns no layer if there is no context for the reference's cluster.
func (r References) locate(namespace string, ref settings.Ref) located {
	if ref.Cluster == "" || ref.Cluster == r.Self {
		return located{r.Local, namespace, ref.In("")}
	}
	theirs, found := r.Peers.namespaceIn(ref.Cluster, namespace)
	if !found {
		return located{}
	}
	return located{r.Peers.connection(ref.Cluster).references, theirs, ref.In("")}
}

// Follow sets the references that a group uses, and releases any others that it used before.
func (r References) Follow(key group.Key, refs []settings.Ref) {
	byLayer := map[*discovery.Layer][]settings.Ref{}
	for _, ref := range refs {
		at := r.locate(key.Namespace, ref)
		byLayer[at.layer] = append(byLayer[at.layer], at.ref)
	}
	r.Local.Follow(key, byLayer[r.Local])

	r.Peers.mu.Lock()
	connections := maps.Clone(r.Peers.connections)
	r.Peers.mu.Unlock()
	for name, c := range connections {
		theirs := key
		theirs.Namespace, _ = r.Peers.namespaceIn(name, key.Namespace)
		if len(byLayer[c.references]) > 0 {
			c.followers.Store(theirs, key)
		} else {
			c.followers.Delete(theirs)
		}
		c.references.Follow(theirs, byLayer[c.references])
	}
}

// Read returns the latest reading of a followed reference, without a request.
func (r References) Read(namespace string, ref settings.Ref) group.Reading {
	at := r.locate(namespace, ref)
	if at.layer == nil {
		return group.Reading{Err: noContext(ref.Cluster)}
	}
	// The watch of a cluster that hangs does not fail, and would go on showing the last count.
	if failure := r.Peers.outage(ref.Cluster); failure != nil {
		return group.Reading{Err: failure}
	}
	return at.layer.Read(at.namespace, at.ref)
}

// Confirm reads a reference from its API server now.
func (r References) Confirm(ctx context.Context, namespace string, ref settings.Ref) group.Reading {
	at := r.locate(namespace, ref)
	if at.layer == nil {
		return group.Reading{Err: noContext(ref.Cluster)}
	}
	if at.layer != r.Local {
		limited, cancel := context.WithTimeout(ctx, Timeout)
		defer cancel()
		ctx = limited
	}
	return at.layer.Confirm(ctx, at.namespace, at.ref)
}

// Namespaced is false only if a followed reference is known to be cluster-scoped.
func (r References) Namespaced(namespace string, ref settings.Ref) bool {
	at := r.locate(namespace, ref)
	return at.layer == nil || at.layer.Namespaced(at.namespace, at.ref)
}

// WriteBack sets the count that a followed reference should show in its status, if that is wanted.
func (r References) WriteBack(namespace string, ref settings.Ref, replicas int, wanted bool) {
	if at := r.locate(namespace, ref); at.layer != nil {
		at.layer.WriteBack(at.namespace, at.ref, replicas, wanted)
	}
}
