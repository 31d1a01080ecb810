package workload

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"echelon.dev/echelon/internal/settings"
)

// StatefulSets is the resource that is always a workload.
var StatefulSets = appsv1.Resource("statefulsets")

// PodLabel is a label that every pod of a workload has, so it can be used as a selector of those pods.
const PodLabel = appsv1.StatefulSetPodNameLabel

// RevisionLabel is the label of a pod that names its revision.
const RevisionLabel = appsv1.StatefulSetRevisionLabel

var statefulSetKind = appsv1.SchemeGroupVersion.WithKind("StatefulSet")

// controllerOf returns the reference to the StatefulSet, of any API group, that controls a pod, or nil.
func controllerOf(pod metav1.Object) *metav1.OwnerReference {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil || owner.Kind != statefulSetKind.Kind || NameOf(pod.GetName()) == "" {
		return nil
	}
	return owner
}

// OwnerOf returns the UID of the StatefulSet, of any API group, that controls a pod, if one does.
func OwnerOf(pod metav1.Object) types.UID {
	if owner := controllerOf(pod); owner != nil {
		return owner.UID
	}
	return ""
}

// OwnerZoneOf names the zone of the StatefulSet that controls a pod. It is "" if none does.
func OwnerZoneOf(pod metav1.Object) string {
	owner := controllerOf(pod)
	if owner == nil {
		return ""
	}
	apiGroup, _, _ := strings.Cut(owner.APIVersion, "/")
	return ZoneName(schema.GroupResource{Group: apiGroup, Resource: StatefulSets.Resource}, NameOf(pod.GetName()))
}

// IsOrphan reports whether a StatefulSet made the pod and nothing controls it now.
func IsOrphan(pod metav1.Object) bool {
	return NameOf(pod.GetName()) != "" && metav1.GetControllerOfNoCopy(pod) == nil &&
		pod.GetLabels()[appsv1.StatefulSetRevisionLabel] != ""
}

// CanBeInZone reports whether a StatefulSet controls the pod, or did so.
func CanBeInZone(pod metav1.Object) bool { return OwnerOf(pod) != "" || IsOrphan(pod) }

// FromStatefulSet trims a StatefulSet and parses its settings.
func FromStatefulSet(sts *appsv1.StatefulSet) *Workload {
	w := fromMetadata(&sts.ObjectMeta)
	w.Selector = LabelsOf(ptr.Deref(sts.Spec.Selector, metav1.LabelSelector{}).MatchLabels)
	w.Service = sts.Spec.ServiceName
	w.Start = int(ptr.Deref(sts.Spec.Ordinals, appsv1.StatefulSetOrdinals{}).Start)
	w.Replicas = int(ptr.Deref(sts.Spec.Replicas, 1))
	w.OnDelete = sts.Spec.UpdateStrategy.Type == appsv1.OnDeleteStatefulSetStrategyType
	w.Ordered = sts.Spec.PodManagementPolicy == appsv1.OrderedReadyPodManagement
	w.MinReady = time.Duration(sts.Spec.MinReadySeconds) * time.Second

	w.StatusCurrent, w.StatusReplicas = sts.Status.ObservedGeneration >= sts.Generation, int(sts.Status.Replicas)
	w.CurrentRevision, w.UpdateRevision = sts.Status.CurrentRevision, sts.Status.UpdateRevision

	if rolling := sts.Spec.UpdateStrategy.RollingUpdate; rolling != nil {
		w.rollsFrom = int(ptr.Deref(rolling.Partition, 0))
	}
	for _, template := range sts.Spec.VolumeClaimTemplates {
		w.ClaimTemplates = append(w.ClaimTemplates, template.Name)
		size := settings.SizeOf(*template.Spec.Resources.Requests.Storage())
		w.TemplateSizes = append(w.TemplateSizes, settings.VolumeSize{Template: template.Name, Size: size})
	}
	w.parseSettings(settings.GroupBudget{}, sts.Labels, w.annotations.Map())
	w.OtherStorage = slices.ContainsFunc(sts.Spec.Template.Spec.Volumes, func(v corev1.Volume) bool {
		return (v.HostPath != nil || v.PersistentVolumeClaim != nil) && !slices.Contains(w.ClaimTemplates, v.Name)
	})
	return w
}

// Variant is how a kind that is modelled on the StatefulSet differs from it.
type Variant struct {
	Resource schema.GroupResource
	Kind     schema.GroupVersionKind
	Reserved settings.OrdinalSet
	// Err is why it is unknown which pods the object asks for, with the fix.
	Err error
}

// FromVariant is like FromStatefulSet, for the fields that another kind has in common with it. Unless the object is
// OnDelete, it replaces its pods by itself, and is a zone like any other with /scale.
func FromVariant(sts *appsv1.StatefulSet, variant Variant) *Workload {
	w := FromStatefulSet(sts)
	w.Reserved = variant.Reserved
	if !w.OnDelete {
		scale := Scale{Replicas: w.Replicas, StatusReplicas: w.StatusReplicas}
		if selector, err := metav1.LabelSelectorAsSelector(sts.Spec.Selector); err == nil {
			scale.Selector = selector.String()
		}
		unnumbered := FromScale(variant.Resource, variant.Kind, &sts.ObjectMeta, scale)
		unnumbered.numbering = &w.Ordinals
		unnumbered.parseSettings(settings.GroupBudget{}, sts.Labels, w.annotations.Map())
		return unnumbered
	}
	w.Name, w.kind, w.CanReserve, w.CountErr = ZoneName(variant.Resource, sts.Name), variant.Kind, true, variant.Err
	w.parseSettings(settings.GroupBudget{}, sts.Labels, w.annotations.Map())
	return w
}

func scaledBy(entries []metav1.ManagedFieldsEntry) (manager string) {
	for _, entry := range entries {
		// Several managers own the field only if one of them applied the count that it already had.
		if manager != FieldManager && OwnsReplicas(entry) {
			manager = entry.Manager
		}
	}
	return manager
}

// OwnsReplicas reports whether a field manager has written spec.replicas.
func OwnsReplicas(entry metav1.ManagedFieldsEntry) bool {
	var owned struct {
		Spec struct {
			Replicas *struct{} `json:"f:replicas"`
		} `json:"f:spec"`
	}
	return entry.Subresource != "status" && entry.FieldsV1 != nil &&
		bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:replicas"`)) &&
		json.Unmarshal(entry.FieldsV1.GetRawBytes(), &owned) == nil && owned.Spec.Replicas != nil
}
