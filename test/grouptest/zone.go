// Package grouptest builds zones and views for tests. All that it builds is
// healthy and settled until a test says otherwise, and starts out as Kubernetes
// objects, so that it passes through the same parsing as in the operator.
package grouptest

import (
	"maps"
	"slices"
	"strconv"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

// What every zone has until a test says otherwise.
const (
	Namespace = "prod"
	Group     = "db"
	// Old is the revision that zones start on.
	Old = "v1"
	// New is the revision that Released brings.
	New = "v2"
	// DelayURL is the address that Delayed sets.
	DelayURL = "http://pod:8080/delay"
	// HookURL is an address for any other setting that takes one.
	HookURL = "http://pod:8080/hook"
)

// Now is the moment at which tests plan: a Wednesday, at noon in UTC.
var Now = time.Date(2026, time.March, 4, 12, 0, 0, 0, time.UTC)

// Ago is a time before Now.
func Ago(d time.Duration) time.Time { return Now.Add(-d) }

// In is a time after Now.
func In(d time.Duration) time.Time { return Now.Add(d) }

// ZoneBuilder describes a StatefulSet with its pods. Its methods return changed copies.
type ZoneBuilder struct {
	set  *appsv1.StatefulSet
	pods map[int][]PodState
	// reserved is nil for a native StatefulSet.
	reserved *settings.OrdinalSet
}

// Zone is an OnDelete StatefulSet of Group whose pods have been Ready on Old for a day.
func Zone(name string, replicas int) ZoneBuilder {
	b := ZoneBuilder{pods: map[int][]PodState{}, set: &appsv1.StatefulSet{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: Namespace, Name: name, UID: types.UID("set-" + name),
			Generation: 1, ResourceVersion: "1",
			Labels: map[string]string{settings.KeyGroup: Group, "app": Group}, Annotations: map[string]string{},
		},
		Spec: appsv1.StatefulSetSpec{Replicas: new(narrow(replicas)), ServiceName: Group,
			UpdateStrategy: appsv1.StatefulSetUpdateStrategy{Type: appsv1.OnDeleteStatefulSetStrategyType}},
		Status: appsv1.StatefulSetStatus{ObservedGeneration: 1, CurrentRevision: Old, UpdateRevision: Old},
	}}
	for ordinal := range replicas {
		b.pods[ordinal] = nil
	}
	return b
}

func narrow(n int) int32 { return int32(n) } //nolint:gosec // tests give counts that fit

// Edit changes the StatefulSet.
func (b ZoneBuilder) Edit(edit func(*appsv1.StatefulSet)) ZoneBuilder {
	b.set = b.set.DeepCopy()
	edit(b.set)
	return b
}

// Label sets a label of the StatefulSet. Its pods get the label app too.
func (b ZoneBuilder) Label(key, value string) ZoneBuilder {
	return b.Edit(func(s *appsv1.StatefulSet) { s.Labels[key] = value })
}

// Annotate sets an annotation of the StatefulSet.
func (b ZoneBuilder) Annotate(key, value string) ZoneBuilder {
	return b.Edit(func(s *appsv1.StatefulSet) { s.Annotations[key] = value })
}

// Ungrouped takes the StatefulSet out of its group.
func (b ZoneBuilder) Ungrouped() ZoneBuilder {
	return b.Edit(func(s *appsv1.StatefulSet) { delete(s.Labels, settings.KeyGroup) })
}

// Mirroring makes the zone mirror the ReplicaTemplate of that name.
func (b ZoneBuilder) Mirroring(name string) ZoneBuilder {
	return b.Annotate(settings.KeyMirrorName, name).Annotate(settings.KeyMirrorKind, "ReplicaTemplate").
		Annotate(settings.KeyMirrorAPIVersion, "rollout-operator.grafana.com/v1")
}

// Following names the zone's leader zone.
func (b ZoneBuilder) Following(leader string) ZoneBuilder {
	return b.Annotate(settings.KeyLeader, leader)
}

// Delayed sets both annotations of a delayed downscale.
func (b ZoneBuilder) Delayed(delay string) ZoneBuilder {
	return b.Annotate(settings.KeyDelay, delay).Annotate(settings.KeyDelayURL, DelayURL)
}

// Preparing sets the label and the annotations of prepare-downscale.
func (b ZoneBuilder) Preparing() ZoneBuilder {
	return b.Label(settings.KeyPrepare, "true").
		Annotate(settings.KeyPreparePath, "prepare").Annotate(settings.KeyPreparePort, "8080")
}

// Paced sets the pause between the downscales of zones.
func (b ZoneBuilder) Paced(pause string) ZoneBuilder { return b.Label(settings.KeyZonePause, pause) }

// Downscaled sets the annotation of the last downscale.
func (b ZoneBuilder) Downscaled(ago time.Duration) ZoneBuilder {
	return b.Annotate(settings.KeyLastDownscale, display.Time(Ago(ago)))
}

// MaxUnavailable sets how many of the zone's pods restart at once.
func (b ZoneBuilder) MaxUnavailable(amount string) ZoneBuilder {
	return b.Annotate(settings.KeyMaxUnavailable, amount)
}

// Paused pauses the zone's rollout.
func (b ZoneBuilder) Paused() ZoneBuilder { return b.Annotate(settings.KeyPaused, "true") }

// MinReady sets spec.minReadySeconds.
func (b ZoneBuilder) MinReady(seconds int32) ZoneBuilder {
	return b.Edit(func(s *appsv1.StatefulSet) { s.Spec.MinReadySeconds = seconds })
}

// Released changes the template to New, which leaves every pod outdated.
func (b ZoneBuilder) Released() ZoneBuilder { return b.Revisions(Old, New) }

// Revisions sets the current and the update revision.
func (b ZoneBuilder) Revisions(current, update string) ZoneBuilder {
	return b.Edit(func(s *appsv1.StatefulSet) { s.Status.CurrentRevision, s.Status.UpdateRevision = current, update })
}

// Resized writes spec.replicas, in a new generation, and leaves the pods as they are.
func (b ZoneBuilder) Resized(replicas int) ZoneBuilder {
	return b.Edit(func(s *appsv1.StatefulSet) {
		s.Spec.Replicas = new(narrow(replicas))
		s.Generation++
		s.Status.ObservedGeneration = s.Generation
	})
}

// Unobserved makes a change that the StatefulSet controller has not seen.
func (b ZoneBuilder) Unobserved() ZoneBuilder {
	return b.Edit(func(s *appsv1.StatefulSet) { s.Generation++ })
}

// Recreated gives the StatefulSet another UID.
func (b ZoneBuilder) Recreated() ZoneBuilder {
	return b.Edit(func(s *appsv1.StatefulSet) { s.UID += "-again" })
}

// Deleting gives the StatefulSet a deletion timestamp.
func (b ZoneBuilder) Deleting() ZoneBuilder {
	return b.Edit(func(s *appsv1.StatefulSet) { s.DeletionTimestamp = &metav1.Time{Time: Now} })
}

// From sets spec.ordinals.start, and moves the pods there.
func (b ZoneBuilder) From(start int) ZoneBuilder {
	pods := map[int][]PodState{}
	for ordinal, states := range b.pods {
		pods[start+ordinal] = states
	}
	b.pods = pods
	return b.Edit(func(s *appsv1.StatefulSet) { s.Spec.Ordinals = &appsv1.StatefulSetOrdinals{Start: narrow(start)} })
}

// Variant is a kind that is modelled on the StatefulSet, and can reserve ordinals.
var Variant = schema.GroupVersionKind{Group: "example.com", Version: "v1", Kind: "StatefulSet"}

// VariantZone names the zone of a Variant.
func VariantZone(object string) string { return "statefulsets." + Variant.Group + "/" + object }

// Reserving makes the zone a Variant with those reserved ordinals, and gives it the healthy pods that it asks for.
func (b ZoneBuilder) Reserving(reserved settings.OrdinalSet) ZoneBuilder {
	b = b.Edit(func(s *appsv1.StatefulSet) { s.UID = types.UID("variant-" + s.Name) })
	b.reserved, b.pods = &reserved, map[int][]PodState{}
	for ordinal := range b.workload().All {
		b.pods[ordinal] = nil
	}
	return b
}

// Retiring sets the annotation that asks for other reserved ordinals.
func (b ZoneBuilder) Retiring(desired settings.OrdinalSet) ZoneBuilder {
	return b.Annotate(settings.KeyDesiredReserved, desired.String())
}

// Pod changes a pod, and adds it if there is none with that ordinal.
func (b ZoneBuilder) Pod(ordinal int, states ...PodState) ZoneBuilder {
	b.pods = maps.Clone(b.pods)
	b.pods[ordinal] = slices.Concat(b.pods[ordinal], states)
	return b
}

// Pods changes every pod.
func (b ZoneBuilder) Pods(states ...PodState) ZoneBuilder {
	for ordinal := range b.pods {
		b = b.Pod(ordinal, states...)
	}
	return b
}

// Missing removes pods.
func (b ZoneBuilder) Missing(ordinals ...int) ZoneBuilder {
	b.pods = maps.Clone(b.pods)
	for _, ordinal := range ordinals {
		delete(b.pods, ordinal)
	}
	return b
}

// StatefulSet returns the object, with a status that counts its pods.
func (b ZoneBuilder) StatefulSet() *appsv1.StatefulSet {
	return b.Edit(func(s *appsv1.StatefulSet) { s.Status.Replicas = narrow(len(b.pods)) }).set
}

// PodObject returns the object of one pod.
func (b ZoneBuilder) PodObject(ordinal int) *corev1.Pod {
	pod := healthyPod(b.set, b.set.Name+"-"+strconv.Itoa(ordinal))
	if b.reserved != nil {
		pod.OwnerReferences[0].APIVersion = Variant.GroupVersion().String()
	}
	for _, state := range b.pods[ordinal] {
		state(pod)
	}
	return pod
}

// Build returns the zone.
func (b ZoneBuilder) Build() *group.Zone {
	var pods []*workload.Pod
	for ordinal := range b.pods {
		pods = append(pods, workload.PodOf(b.PodObject(ordinal)))
	}
	return group.NewZone(b.workload(), pods)
}

func (b ZoneBuilder) workload() *workload.Workload {
	if b.reserved == nil {
		return workload.FromStatefulSet(b.StatefulSet())
	}
	resource, _ := workload.SplitZoneName(VariantZone(b.set.Name))
	variant := workload.Variant{Resource: resource, Kind: Variant, Reserved: *b.reserved}
	return workload.FromVariant(b.StatefulSet(), variant)
}

// CreatedAgo sets when the StatefulSet was created.
func (b ZoneBuilder) CreatedAgo(ago time.Duration) ZoneBuilder {
	return b.Edit(func(s *appsv1.StatefulSet) { s.CreationTimestamp = metav1.NewTime(Ago(ago)) })
}
