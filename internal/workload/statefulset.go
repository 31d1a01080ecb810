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
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"echelon.dev/echelon/internal/settings"
)

// StatefulSets is the resource that is always a workload.
var StatefulSets = appsv1.Resource("statefulsets")

// PodLabel is a label that every pod of a workload has, so it can be used as a selector of those pods.
const PodLabel = appsv1.StatefulSetPodNameLabel

var statefulSetKind = appsv1.SchemeGroupVersion.WithKind("StatefulSet")

// OwnerOf returns the UID of the StatefulSet that controls a pod, if one does.
func OwnerOf(pod metav1.Object) types.UID {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil || owner.Kind != "StatefulSet" || !strings.HasPrefix(owner.APIVersion, appsv1.GroupName+"/") ||
		NameOf(pod.GetName()) == "" {
		return ""
	}
	return owner.UID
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

	w.parseSettings(settings.GroupBudget{}, sts.Labels, w.annotations.Map())
	if rolling := sts.Spec.UpdateStrategy.RollingUpdate; rolling != nil {
		w.rollsFrom = int(ptr.Deref(rolling.Partition, 0))
	}
	for _, template := range sts.Spec.VolumeClaimTemplates {
		w.ClaimTemplates = append(w.ClaimTemplates, template.Name)
	}
	w.OtherStorage = slices.ContainsFunc(sts.Spec.Template.Spec.Volumes, func(v corev1.Volume) bool {
		return (v.HostPath != nil || v.PersistentVolumeClaim != nil) && !slices.Contains(w.ClaimTemplates, v.Name)
	})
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
