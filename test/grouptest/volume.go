package grouptest

import (
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"echelon.dev/echelon/internal/workload"
)

func storage(size string) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceStorage: resource.MustParse(size)}
}

// Template adds a volume claim template of that size.
func (b ZoneBuilder) Template(name, size string) ZoneBuilder {
	return b.WithVolumes(name).Edit(func(s *appsv1.StatefulSet) {
		s.Spec.VolumeClaimTemplates[len(s.Spec.VolumeClaimTemplates)-1].Spec.Resources.Requests = storage(size)
	})
}

// VolumeState is one way in which a PersistentVolumeClaim differs from one that is bound and has its size.
type VolumeState func(*corev1.PersistentVolumeClaim)

// Volume is a claim that has been bound for a day, with that capacity.
func Volume(name, capacity string, states ...VolumeState) *workload.Volume {
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{
		Namespace: Namespace, Name: name, UID: UID(name), CreationTimestamp: metav1.NewTime(Ago(24 * time.Hour)),
	}}
	claim.Spec.Resources.Requests = storage(capacity)
	claim.Status.Phase, claim.Status.Capacity = corev1.ClaimBound, storage(capacity)
	for _, state := range states {
		state(claim)
	}
	return workload.VolumeOf(claim)
}

// Requesting is a claim that asks for that size.
func Requesting(size string) VolumeState {
	return func(claim *corev1.PersistentVolumeClaim) { claim.Spec.Resources.Requests = storage(size) }
}

// Allocated is a claim whose driver last worked towards that size.
func Allocated(size string) VolumeState {
	return func(claim *corev1.PersistentVolumeClaim) { claim.Status.AllocatedResources = storage(size) }
}

// InCondition is a claim that has had a condition for that long.
func InCondition(kind corev1.PersistentVolumeClaimConditionType, age time.Duration) VolumeState {
	return func(claim *corev1.PersistentVolumeClaim) {
		claim.Status.Conditions = append(claim.Status.Conditions, corev1.PersistentVolumeClaimCondition{
			Type: kind, Status: corev1.ConditionTrue, LastTransitionTime: metav1.NewTime(Ago(age)),
		})
	}
}

// ResizeStatus sets a claim's status.allocatedResourceStatuses.
func ResizeStatus(status corev1.ClaimResourceStatus) VolumeState {
	return func(claim *corev1.PersistentVolumeClaim) {
		claim.Status.AllocatedResourceStatuses = map[corev1.ResourceName]corev1.ClaimResourceStatus{
			corev1.ResourceStorage: status,
		}
	}
}

// OwnedFor is a claim that got an owner that long ago, and whose status was written just now.
func OwnedFor(age time.Duration) VolumeState {
	entry := func(at time.Time, fields string) metav1.ManagedFieldsEntry {
		return metav1.ManagedFieldsEntry{Time: &metav1.Time{Time: at}, FieldsV1: metav1.NewFieldsV1(fields)}
	}
	return func(claim *corev1.PersistentVolumeClaim) {
		claim.OwnerReferences = []metav1.OwnerReference{{Kind: "StatefulSet"}}
		claim.ManagedFields = []metav1.ManagedFieldsEntry{
			entry(Ago(age), `{"f:metadata":{"f:ownerReferences":{}}}`), entry(Now, `{"f:status":{"f:capacity":{}}}`),
		}
	}
}

// Unbound is a claim that has no volume yet.
func Unbound(claim *corev1.PersistentVolumeClaim) {
	claim.Status = corev1.PersistentVolumeClaimStatus{Phase: corev1.ClaimPending}
}
