package discovery

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"echelon.dev/echelon/internal/kube"
)

type watchID struct {
	resource  schema.GroupVersionResource
	namespace string
}

// kindWatch is the metadata watch on a kind that references are using. It only
// tells them when to read /scale. Its fields are guarded by the Layer's mutex.
type kindWatch struct {
	id      watchID
	stop    context.CancelFunc
	healthy bool
	members map[objectName][]*reference

	path sharedPath // has its own lock
}

type objectName struct{ namespace, name string }

type change struct {
	objectName
	version string
}

func changeOf(object *metav1.PartialObjectMetadata) change {
	return change{objectName{object.Namespace, object.Name}, object.ResourceVersion}
}

// join starts the kind's watch if the reference is the first to need it.
func (l *Layer) join(k kind, r *reference) *kindWatch {
	l.mu.Lock()
	defer l.mu.Unlock()
	id := watchID{k.resource, k.scope(r.namespace)}
	if l.AllNamespaces {
		id.namespace = ""
	}
	w := l.watches[id]
	if w == nil {
		ctx, stop := context.WithCancel(l.ctx)
		w = &kindWatch{id: id, stop: stop, members: map[objectName][]*reference{}}
		l.watches[id] = w
		l.running.Go(func() { l.runWatch(ctx, w) })
	}
	name := objectName{k.scope(r.namespace), r.ref.Name}
	w.members[name] = append(w.members[name], r)
	r.clusterScoped = !k.namespaced
	return w
}

// leave stops the kind's watch if the reference was the last to need it.
func (l *Layer) leave(w *kindWatch, k kind, r *reference) {
	l.mu.Lock()
	defer l.mu.Unlock()
	name := objectName{k.scope(r.namespace), r.ref.Name}
	w.members[name] = slices.DeleteFunc(w.members[name], func(other *reference) bool { return other == r })
	if len(w.members[name]) == 0 {
		delete(w.members, name)
	}
	if len(w.members) == 0 {
		w.stop()
		delete(l.watches, w.id)
	}
}

func (l *Layer) runWatch(ctx context.Context, w *kindWatch) {
	notify := func(name objectName, update func(*reference)) {
		l.mu.Lock()
		defer l.mu.Unlock()
		for _, r := range w.members[name] {
			update(r)
		}
	}
	kube.Watch[*metav1.PartialObjectMetadata, change]{
		Source: kube.From(l.Metadata.Resource(w.id.resource).Namespace(w.id.namespace), ""),
		Permission: kube.Permission{
			Verbs: "list watch", Group: w.id.resource.Group, Resource: w.id.resource.Resource, Namespace: w.id.namespace,
		},
		Consequence: "references of this kind are polled every " + l.Interval.String(),
		Trim:        changeOf,
		Put: func(c change) {
			notify(c.objectName, func(r *reference) {
				r.eventVersion = c.version
				r.wake()
			})
		},
		Remove:  func(c change) { notify(c.objectName, (*reference).invalidate) },
		Replace: func(all []change) { l.relisted(w, all) },
		Broken:  func(error) { l.broke(w) },
	}.Run(ctx, l.Permissions)
}

// relisted has the references read again, apart from those that were last read at the version that is listed.
func (l *Layer) relisted(w *kindWatch, all []change) {
	versions := make(map[objectName]string, len(all))
	for _, c := range all {
		versions[c.objectName] = c.version
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	w.healthy = true
	for name, references := range w.members {
		for _, r := range references {
			r.listedVersion = versions[name]
			r.stale = r.stale || r.listedVersion == ""
			r.wake()
		}
	}
}

// broke has the references read again, and polled from then on.
func (l *Layer) broke(w *kindWatch) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !w.healthy {
		return
	}
	w.healthy = false
	for _, references := range w.members {
		for _, r := range references {
			r.invalidate()
		}
	}
}
