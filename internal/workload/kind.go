package workload

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"echelon.dev/echelon/internal/settings"
)

// A workload's Name is the name of its zone, which is unique in a namespace over all kinds. For a StatefulSet it is the
// object's own name. For any other kind it starts with the resource, as in deployments.apps/ruler.

// ZoneName returns the Name of the workload that an object is.
func ZoneName(resource schema.GroupResource, object string) string {
	if resource == StatefulSets {
		return object
	}
	return resource.String() + "/" + object
}

// SplitZoneName is the inverse of ZoneName.
func SplitZoneName(zone string) (resource schema.GroupResource, object string) {
	if prefix, object, found := strings.Cut(zone, "/"); found {
		return schema.ParseGroupResource(prefix), object
	}
	return StatefulSets, zone
}

// Object names the workload of a zone as kubectl takes it.
func Object(zone string) string {
	if strings.Contains(zone, "/") {
		return zone
	}
	return "statefulset/" + zone
}

// Describe names the workload of a zone in a sentence.
func Describe(zone string) string {
	if strings.Contains(zone, "/") {
		return zone
	}
	return "StatefulSet " + zone
}

// Resource names the workload's kind.
func (w *Workload) Resource() schema.GroupResource {
	resource, _ := SplitZoneName(w.Name)
	return resource
}

// ObjectName is the workload's metadata.name.
func (w *Workload) ObjectName() string {
	_, object := SplitZoneName(w.Name)
	return object
}

// Kind returns the workload's kind and API version. Those of an absent zone of another kind are unknown.
func (w *Workload) Kind() schema.GroupVersionKind {
	if w.Resource() == StatefulSets {
		return statefulSetKind
	}
	return w.kind
}

// Reference identifies the workload in an Event.
func (w *Workload) Reference() *corev1.ObjectReference {
	apiVersion, kind := w.Kind().ToAPIVersionAndKind()
	return &corev1.ObjectReference{APIVersion: apiVersion, Kind: kind, Namespace: w.Namespace, Name: w.ObjectName(),
		UID: w.UID}
}

// AsReference returns how another workload would name this one as its reference, in canonical form.
func (w *Workload) AsReference() settings.Ref {
	ref := settings.Ref{Group: w.Kind().Group, Kind: w.Kind().Kind, Name: WithoutCluster(w.ObjectName())}
	return ref.In(w.Cluster()).Canonical()
}

// IsNamed reports whether a text of the form NAME or KIND/NAME can mean the workload. The kind may be written as the
// kind or as the resource, with or without its API group.
func (w *Workload) IsNamed(text string) bool {
	prefix, name, qualified := strings.Cut(text, "/")
	if !qualified {
		return text == w.ObjectName()
	}
	resource := w.Resource()
	word, apiGroup, hasGroup := strings.Cut(strings.ToLower(prefix), ".")
	return name == w.ObjectName() && (!hasGroup || apiGroup == resource.Group) &&
		(word == resource.Resource || word == strings.ToLower(w.Kind().Kind))
}

// Scale is what an object's /scale shows.
type Scale struct {
	Replicas, StatusReplicas int
	// Selector is empty if the object does not say which pods are its own.
	Selector string
	// Err is why the count is unknown, with the fix.
	Err error
}

// FromScale returns the workload of an object of any kind. Nothing is known of its pods but a selector.
func FromScale(
	resource schema.GroupResource, kind schema.GroupVersionKind, meta *metav1.ObjectMeta, scale Scale,
) *Workload {
	w := fromMetadata(meta)
	w.Name, w.kind, w.Unnumbered = ZoneName(resource, meta.Name), kind, true
	w.Replicas, w.StatusReplicas, w.StatusCurrent, w.CountErr = scale.Replicas, scale.StatusReplicas, true, scale.Err
	if selector, err := labels.Parse(scale.Selector); err == nil && !selector.Empty() {
		w.PodSelector = selector
	}
	w.parseSettings(settings.GroupBudget{}, meta.Labels, w.annotations.Map())
	return w
}

// fromMetadata leaves the settings to be parsed.
func fromMetadata(meta *metav1.ObjectMeta) *Workload {
	annotations := maps.Clone(meta.Annotations)
	maps.DeleteFunc(annotations, func(key, _ string) bool { return !settings.Concerns(key) })
	return &Workload{
		Namespace: meta.Namespace, Name: meta.Name, UID: meta.UID, ResourceVersion: meta.ResourceVersion,
		Generation: meta.Generation, Labels: LabelsOf(meta.Labels), annotations: LabelsOf(annotations),
		Created: meta.CreationTimestamp.UTC(), Deleting: meta.DeletionTimestamp != nil,
		Marker: parseMarker(meta.Annotations[settings.KeyMarker]), ScaledBy: scaledBy(meta.ManagedFields),
	}
}

// WithCountErr returns the workload as it was last seen, marked as having a count that is no longer known.
func (w *Workload) WithCountErr(err error) *Workload {
	next := *w.Stored()
	next.CountErr = err
	next.parseSettings(settings.GroupBudget{}, next.Labels.Map(), next.annotations.Map())
	return &next
}

// WithMetadata returns the workload as it would be with other labels and annotations, without any Defaults.
func (w *Workload) WithMetadata(meta *metav1.ObjectMeta) *Workload {
	next, read := *w.Stored(), fromMetadata(meta)
	next.Labels, next.annotations = read.Labels, read.annotations
	next.parseSettings(settings.GroupBudget{}, meta.Labels, next.annotations.Map())
	return &next
}

// PodsKnown reports whether Echelon can tell which pods are the workload's.
func (w *Workload) PodsKnown() bool { return !w.Unnumbered || w.PodSelector != nil }

// NumberPods gives the pods of an unnumbered workload made-up ordinals from 0, on copies. The pods that are up come
// first, so that the ordinals which the workload asks for have as many of those as possible. It leaves out the pods
// that have finished, which such a workload replaces and may keep for good.
func NumberPods(pods []*Pod) Pods {
	rank := func(pod *Pod) int {
		switch {
		case pod.Up():
			return 0
		case pod.Terminating:
			return 2
		}
		return 1
	}
	numbered := slices.SortedFunc(slices.Values(pods), func(a, b *Pod) int {
		return cmp.Or(rank(a)-rank(b), a.Created.Compare(b.Created), cmp.Compare(a.Name, b.Name))
	})
	numbered = slices.DeleteFunc(numbered, (*Pod).Finished)
	for i, pod := range numbered {
		numbered[i] = new(*pod)
		numbered[i].Ordinal = i
	}
	return numbered
}
