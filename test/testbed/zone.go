package testbed

import (
	"slices"
	"strconv"
	"strings"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

// Option changes a StatefulSet before it is created.
type Option = func(*appsv1.StatefulSet)

// Label sets a label.
func Label(key, value string) Option { return func(s *appsv1.StatefulSet) { s.Labels[key] = value } }

// Annotation sets an annotation.
func Annotation(key, value string) Option {
	return func(s *appsv1.StatefulSet) { s.Annotations[key] = value }
}

// Image sets the image.
func Image(image string) Option {
	return func(s *appsv1.StatefulSet) { s.Spec.Template.Spec.Containers[0].Image = image }
}

// Start sets spec.ordinals.start.
func Start(ordinal int32) Option {
	return func(s *appsv1.StatefulSet) { s.Spec.Ordinals = &appsv1.StatefulSetOrdinals{Start: ordinal} }
}

// Unlabelled leaves out Echelon's label, as a stock chart does. The group's name goes into the label app instead.
func Unlabelled(s *appsv1.StatefulSet) {
	for _, labels := range []map[string]string{s.Labels, s.Spec.Template.Labels} {
		labels["app"] = labels[settings.KeyGroup]
		delete(labels, settings.KeyGroup)
	}
}

// NoReplicas leaves spec.replicas out, as the manifest of an autoscaled zone does.
func NoReplicas(s *appsv1.StatefulSet) { s.Spec.Replicas = nil }

// Mirror makes the StatefulSet follow a reference.
func Mirror(ref *Reference) Option {
	return func(s *appsv1.StatefulSet) {
		s.Annotations[settings.KeyMirrorAPIVersion] = ref.Kind.Resource.GroupVersion().String()
		s.Annotations[settings.KeyMirrorKind], s.Annotations[settings.KeyMirrorName] = ref.Kind.Name, ref.Name
	}
}

// Delay holds a mirrored downscale back, with calls on PathDelay.
func Delay(delay string) Option {
	return func(s *appsv1.StatefulSet) {
		s.Annotations[settings.KeyDelay], s.Annotations[settings.KeyDelayURL] = delay, "http://pod:8080"+PathDelay
	}
}

// Prepare has leaving pods called on PathShutdown, with a pause between zones.
func Prepare(pause string) Option {
	return func(s *appsv1.StatefulSet) {
		s.Labels[settings.KeyPrepare], s.Labels[settings.KeyZonePause] = "true", pause
		s.Annotations[settings.KeyPreparePath], s.Annotations[settings.KeyPreparePort] = PathShutdown[1:], "8080"
	}
}

// Zone is a StatefulSet.
type Zone struct {
	Name string
	n    *Namespace
}

// Zones are several, usually a group.
type Zones []*Zone

// Manifest describes the StatefulSet <group>-zone-<zone>, whose pods run on the node <namespace>-<zone>.
func (n *Namespace) Manifest(groupName, zone string, replicas int32, options ...Option) *appsv1.StatefulSet {
	name := groupName + "-zone-" + zone
	sts := &appsv1.StatefulSet{
		TypeMeta: metav1.TypeMeta{APIVersion: "apps/v1", Kind: "StatefulSet"},
		ObjectMeta: metav1.ObjectMeta{
			Name: name, Labels: map[string]string{settings.KeyGroup: groupName}, Annotations: map[string]string{},
		},
	}
	sts.Spec.Replicas, sts.Spec.ServiceName = &replicas, groupName
	sts.Spec.PodManagementPolicy = appsv1.ParallelPodManagement
	sts.Spec.UpdateStrategy.Type = appsv1.OnDeleteStatefulSetStrategyType
	sts.Spec.Selector = &metav1.LabelSelector{MatchLabels: map[string]string{"name": name}}
	sts.Spec.Template.Labels = map[string]string{"name": name, settings.KeyGroup: groupName}
	sts.Spec.Template.Annotations = map[string]string{}
	sts.Spec.Template.Spec = corev1.PodSpec{
		NodeName:   n.Name + "-" + zone,
		Containers: []corev1.Container{{Name: "app", Image: "app:v1"}},
	}
	for _, option := range options {
		option(sts)
	}
	return sts
}

// Zone creates a StatefulSet, and does not wait for its pods.
func (n *Namespace) Zone(groupName, zone string, replicas int32, options ...Option) *Zone {
	n.T.Helper()
	manifest := n.Manifest(groupName, zone, replicas, options...)
	sts, err := n.Kube.AppsV1().StatefulSets(n.Name).Create(n.T.Context(), manifest, metav1.CreateOptions{})
	require.NoError(n.T, err)
	return &Zone{sts.Name, n}
}

// Group creates the zones a, b and c, and waits for their pods.
func (n *Namespace) Group(name string, replicas int32, options ...Option) Zones {
	n.T.Helper()
	return Zones{
		n.Zone(name, "a", replicas, options...),
		n.Zone(name, "b", replicas, options...),
		n.Zone(name, "c", replicas, options...),
	}.Settled()
}

// Existing names StatefulSets that were created otherwise.
func (n *Namespace) Existing(names ...string) (zones Zones) {
	for _, name := range names {
		zones = append(zones, &Zone{name, n})
	}
	return zones
}

// Get reads the StatefulSet.
func (z *Zone) Get() *appsv1.StatefulSet {
	z.n.T.Helper()
	sts, err := z.n.Kube.AppsV1().StatefulSets(z.n.Name).Get(z.n.T.Context(), z.Name, metav1.GetOptions{})
	require.NoError(z.n.T, err)
	return sts
}

// Replicas is spec.replicas.
func (z *Zone) Replicas() int { return int(*z.Get().Spec.Replicas) }

// Pod names a pod.
func (z *Zone) Pod(ordinal int) string { return z.Name + "-" + strconv.Itoa(ordinal) }

// Patch sends a strategic merge patch.
func (z *Zone) Patch(patch JSON, subresource ...string) error {
	return z.n.Kube.AppsV1().RESTClient().Patch(types.StrategicMergePatchType).Namespace(z.n.Name).
		Resource("statefulsets").
		Name(z.Name).SubResource(subresource...).Body(marshal(z.n.T, patch)).Do(z.n.T.Context()).Error()
}

// Scale sets spec.replicas, on the object or on a subresource.
func (z *Zone) Scale(replicas int, subresource ...string) error {
	return z.Patch(Nested("spec.replicas", replicas), subresource...)
}

// Annotate sets an annotation, or removes it for nil.
func (z *Zone) Annotate(key string, value any) {
	z.n.T.Helper()
	require.NoError(z.n.T, z.Patch(Nested("metadata.annotations", JSON{key: value})))
}

// Relabel moves the zone to another group.
func (z *Zone) Relabel(groupName string) {
	z.n.T.Helper()
	require.NoError(z.n.T, z.Patch(Nested("metadata.labels", JSON{settings.KeyGroup: groupName})))
}

// Orphan deletes the StatefulSet and leaves its pods.
func (z *Zone) Orphan() {
	z.n.T.Helper()
	z.n.Kubectl("delete", "statefulset", z.Name, "--cascade=orphan")
}

// Delete deletes the StatefulSet, and waits until its pods are gone too.
func (z *Zone) Delete() {
	z.n.T.Helper()
	z.n.Kubectl("delete", "statefulset", z.Name, "--cascade=foreground")
}

// Images counts the serving pods by image.
func (z *Zone) Images() map[string]int {
	options := metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(z.Get().Spec.Selector)}
	pods, err := z.n.Kube.CoreV1().Pods(z.n.Name).List(z.n.T.Context(), options)
	require.NoError(z.n.T, err)
	images := map[string]int{}
	for _, pod := range pods.Items {
		if Serving(&pod) && strings.HasPrefix(pod.Name, z.Name) {
			images[pod.Spec.Containers[0].Image]++
		}
	}
	return images
}

// AwaitEvent returns the first Event with the code whose message has all the parts.
func (z *Zone) AwaitEvent(code reason.Code, parts ...string) corev1.Event {
	z.n.T.Helper()
	return Zones{z}.AwaitEvent(code, parts...)
}

// AwaitEvent takes an Event on any of the zones.
func (zs Zones) AwaitEvent(code reason.Code, parts ...string) (found corev1.Event) {
	n := zs[0].n
	n.T.Helper()
	var names []string
	for _, z := range zs {
		names = append(names, z.Name)
	}
	what := "an Event " + string(code) + " on " + strings.Join(names, " or ") + " with " + strings.Join(parts, ", ")
	Await(n.T, what, func() bool {
		return slices.ContainsFunc(n.Events(), func(e corev1.Event) bool {
			found = e
			return slices.Contains(names, e.InvolvedObject.Name) && e.Reason == string(code) &&
				!slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(e.Message, part) })
		})
	})
	return found
}

// Settled waits until every zone has exactly its pods, all Ready.
func (zs Zones) Settled() Zones {
	for _, z := range zs {
		z.n.T.Helper()
		Await(z.n.T, z.Name+" has settled", func() bool {
			s := z.Get()
			return s.Status.ObservedGeneration == s.Generation &&
				s.Status.Replicas == *s.Spec.Replicas && s.Status.ReadyReplicas == *s.Spec.Replicas
		})
	}
	return zs
}

// ListedIn waits until each zone's marker shows that the group's ledger lists it.
func (zs Zones) ListedIn(groupName string) {
	for _, z := range zs {
		z.n.T.Helper()
		Await(z.n.T, "the ledger of "+groupName+" lists "+z.Name, func() bool {
			w := workload.FromStatefulSet(z.Get())
			return w.Marker.Group == groupName && w.Marker.UID == w.UID
		})
	}
}

// Replicas lists each zone's spec.replicas.
func (zs Zones) Replicas() (replicas []int) {
	for _, z := range zs {
		replicas = append(replicas, z.Replicas())
	}
	return replicas
}

// At returns the condition that the zones have these counts, or all the one count.
func (zs Zones) At(replicas ...int) func() bool {
	if len(replicas) == 1 {
		replicas = slices.Repeat(replicas, len(zs))
	}
	return func() bool { return slices.Equal(zs.Replicas(), replicas) }
}

// On returns the condition that every pod serves on the image.
func (zs Zones) On(image string) func() bool {
	return func() bool {
		return !slices.ContainsFunc(zs, func(z *Zone) bool { return z.Images()[image] != z.Replicas() })
	}
}

// Deploy sets the image of each zone.
func (zs Zones) Deploy(image string) {
	for _, z := range zs {
		z.n.T.Helper()
		containers := []JSON{{"name": z.Get().Spec.Template.Spec.Containers[0].Name, "image": image}}
		require.NoError(z.n.T, z.Patch(Nested("spec.template.spec.containers", containers)))
	}
}
