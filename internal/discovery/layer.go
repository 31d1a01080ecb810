// Package discovery is the generic scale layer, and the only code that knows
// about kinds. It resolves a kind to its /scale subresource, follows objects
// through it, and writes their status back. Nothing in it names a particular CRD.
package discovery

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/settings"
)

// Options are what a Layer needs.
type Options struct {
	Discovery   *discovery.DiscoveryClient
	Dynamic     dynamic.Interface
	Metadata    metadata.Interface
	Permissions *kube.Permissions
	// Interval is how often a reference is polled when it cannot be watched.
	Interval time.Duration
	// AllNamespaces watches each kind once for the whole cluster.
	AllNamespaces bool
	// Changed is called for a group when one of its references has changed. It must not block.
	Changed func(group.Key)
}

// Layer follows the references that groups ask for. It follows each reference once, however many groups share it.
type Layer struct {
	Options
	ctx     context.Context //nolint:containedctx // bounds the goroutines that are started on demand
	running sync.WaitGroup
	catalog catalog

	watchingCRDs atomic.Bool

	mu         sync.Mutex
	references map[referenceID]*reference
	followed   map[group.Key][]referenceID
	lanes      map[settings.Ref]*lane
	closed     bool // no worker takes another turn
	watches    map[watchID]*kindWatch
	crdChanged chan struct{} // closed and replaced when a CRD changes
	scaling    scaling
}

type referenceID struct {
	namespace    string
	settings.Ref // canonical
}

// New starts a Layer, which runs until the context ends.
func New(ctx context.Context, options Options) *Layer {
	l := &Layer{Options: options, ctx: ctx, catalog: catalog{client: options.Discovery},
		references: map[referenceID]*reference{}, followed: map[group.Key][]referenceID{},
		watches: map[watchID]*kindWatch{}, lanes: map[settings.Ref]*lane{}, crdChanged: make(chan struct{})}
	l.running.Go(l.watchCRDs)
	return l
}

// Wait returns once the Layer's context has ended and its writes are finished.
func (l *Layer) Wait() {
	<-l.ctx.Done()
	l.mu.Lock()
	l.closed = true
	l.mu.Unlock()
	l.running.Wait()
}

// Follow sets the references that a group uses, and releases any others that it used before.
func (l *Layer) Follow(key group.Key, refs []settings.Ref) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var wanted []referenceID
	for _, ref := range refs {
		id := referenceID{key.Namespace, ref.Canonical()}
		if slices.Contains(wanted, id) {
			continue
		}
		wanted = append(wanted, id)
		if l.references[id] == nil {
			l.references[id] = l.follow(key.Namespace, ref)
		}
		if r := l.references[id]; !slices.Contains(l.followed[key], id) {
			r.groups = append(r.groups, key)
		}
	}
	for _, id := range l.followed[key] {
		if r := l.references[id]; !slices.Contains(wanted, id) {
			r.groups = slices.DeleteFunc(r.groups, func(other group.Key) bool { return other == key })
			if len(r.groups) == 0 {
				l.unfollow(r)
				delete(l.references, id)
			}
		}
	}
	l.followed[key] = wanted
	if len(wanted) == 0 {
		delete(l.followed, key)
	}
}

// Read returns the latest reading of a followed reference, without a request.
func (l *Layer) Read(namespace string, ref settings.Ref) group.Reading {
	l.mu.Lock()
	defer l.mu.Unlock()
	if r := l.references[referenceID{namespace, ref.Canonical()}]; r != nil {
		return r.reading
	}
	return group.Reading{}
}

// Confirm reads a reference from the API server now.
func (l *Layer) Confirm(ctx context.Context, namespace string, ref settings.Ref) group.Reading {
	k, err := l.catalog.resolve(ctx, ref)
	if err != nil {
		return group.Reading{Err: err}
	}
	scale, err := l.readScale(ctx, k, namespace, ref.Name, newest)
	reading := readingOf(scale, err)
	l.mu.Lock()
	defer l.mu.Unlock()
	r := l.references[referenceID{namespace, ref.Canonical()}]
	if r != nil && (err != nil || r.reading.Replicas != reading.Replicas) {
		r.invalidate()
	}
	return reading
}

// WriteBack sets the replica count that a followed reference should show in its status. If wanted is false, the
// status is left alone.
func (l *Layer) WriteBack(namespace string, ref settings.Ref, replicas int, wanted bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	r := l.references[referenceID{namespace, ref.Canonical()}]
	status := desiredStatus{replicas, wanted}
	if r != nil && r.desired != status {
		if r.desired.wanted && wanted {
			l.scaling.note(r)
		}
		r.desired = status
		r.wake()
	}
}

// Namespaced reports whether a followed reference lives in a namespace. It is false only if the reference is known to
// be cluster-scoped, in which case groups of several namespaces can share it.
func (l *Layer) Namespaced(namespace string, ref settings.Ref) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	r := l.references[referenceID{namespace, ref.Canonical()}]
	return r == nil || !r.clusterScoped
}

func (l *Layer) publish(r *reference, reading group.Reading) {
	l.mu.Lock()
	before, groups := r.reading, slices.Clone(r.groups)
	r.reading = reading
	if before.Known && reading.Known && before.Replicas != reading.Replicas {
		l.scaling.note(r)
	}
	l.mu.Unlock()
	// Errors are compared by their text, since each read makes new ones.
	if fmt.Sprint(before) == fmt.Sprint(reading) {
		return
	}
	for _, key := range groups {
		l.Changed(key)
	}
}
