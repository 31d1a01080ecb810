package discovery

import (
	"context"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"echelon.dev/echelon/internal/kube"
)

var crds = schema.GroupVersionResource{
	Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions",
}

// discoveryLag is how long the API server gets to serve a CRD that has changed.
const discoveryLag = time.Second

// watchCRDs notices kinds that are installed, changed or removed.
func (l *Layer) watchCRDs() {
	var known map[string]string // the resourceVersion of each CRD; nil until the first list
	changed := func(name string) {
		_, apiGroup, _ := strings.Cut(name, ".")
		l.noteCRDChange(apiGroup)
		time.AfterFunc(discoveryLag, func() { l.noteCRDChange(apiGroup) })
	}
	kube.Watch[*metav1.PartialObjectMetadata, change]{
		Source:      kube.From(l.Metadata.Resource(crds), ""),
		Permission:  kube.Permission{Verbs: "list watch", Group: crds.Group, Resource: crds.Resource},
		Consequence: "a kind that is installed or changed later is noticed when a request for it fails or is retried",
		Trim:        changeOf,
		Put: func(c change) {
			known[c.name] = c.version
			changed(c.name)
		},
		Remove: func(c change) {
			delete(known, c.name)
			changed(c.name)
		},
		Replace: func(all []change) {
			listed := map[string]string{}
			for _, c := range all {
				listed[c.name] = c.version
			}
			for name := range sets.KeySet(known).Union(sets.KeySet(listed)) {
				if known != nil && known[name] != listed[name] {
					changed(name)
				}
			}
			known = listed
			l.watchingCRDs.Store(true)
		},
		Broken: func(error) { l.watchingCRDs.Store(false) },
	}.Run(l.ctx, l.Permissions)
}

func (l *Layer) noteCRDChange(apiGroup string) {
	l.catalog.expire(time.Now())
	l.mu.Lock()
	defer l.mu.Unlock()
	for id, w := range l.watches {
		if id.resource.Group == apiGroup {
			w.path.expired.Store(true)
		}
	}
	for id, r := range l.references {
		if id.Group == apiGroup {
			r.crdChanged = true
			r.wake()
		}
	}
	close(l.crdChanged)
	l.crdChanged = make(chan struct{})
}

// AwaitServed returns once API discovery lists a resource, or fails to say whether it does. Until then, it calls
// absent each time that it finds the resource missing.
func (l *Layer) AwaitServed(ctx context.Context, resource schema.GroupVersionResource, absent func()) {
	for ctx.Err() == nil {
		l.mu.Lock()
		crdChanged := l.crdChanged
		l.mu.Unlock()
		list, err := l.Discovery.ServerResourcesForGroupVersionWithContext(ctx, resource.GroupVersion().String())
		if !apierrors.IsNotFound(err) && (err != nil ||
			slices.ContainsFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Name == resource.Resource })) {
			return
		}
		absent()
		for changed := false; !changed && ctx.Err() == nil; {
			select {
			case <-ctx.Done():
			case <-crdChanged:
				changed = true
			case <-time.After(kube.RecheckInterval):
				changed = !l.watchingCRDs.Load()
			}
		}
	}
}
