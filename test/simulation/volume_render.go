package simulation

import (
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

// claimTemplate names the one volume claim template.
const claimTemplate = "data"

func storage(size gibibytes) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceStorage: size.quantity()}
}

func claimOf(name string, size gibibytes) corev1.PersistentVolumeClaim {
	return corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       corev1.PersistentVolumeClaimSpec{Resources: corev1.VolumeResourceRequirements{Requests: storage(size)}},
	}
}

func (c *claim) render(skew time.Duration) *corev1.PersistentVolumeClaim {
	object := claimOf(claimTemplate+"-"+c.slot.name, c.requested)
	object.Namespace, object.UID, object.ResourceVersion = namespace, c.uid, strconv.Itoa(c.version)
	object.CreationTimestamp = seenBy(skew, c.created)
	if c.mountedBy != "" {
		object.Annotations = map[string]string{settings.KeyMountedBy: string(c.mountedBy)}
	}
	status := &object.Status
	status.Phase, status.Capacity = corev1.ClaimBound, storage(c.capacity)
	if c.allocated > 0 {
		status.AllocatedResources = storage(c.allocated)
	}
	if c.stage == atRest {
		return &object
	}
	condition, progress := corev1.PersistentVolumeClaimConditionType(c.stage), corev1.ClaimResourceStatus(c.stage)
	switch c.stage {
	case tooLarge:
		condition = corev1.PersistentVolumeClaimControllerResizeError
	case awaitsNode:
		progress = corev1.PersistentVolumeClaimNodeResizePending
	default:
		progress = corev1.PersistentVolumeClaimControllerResizeInProgress
	}
	status.AllocatedResourceStatuses = map[corev1.ResourceName]corev1.ClaimResourceStatus{corev1.ResourceStorage: progress}
	status.Conditions = []corev1.PersistentVolumeClaimCondition{
		{Type: condition, Status: corev1.ConditionTrue, LastTransitionTime: seenBy(skew, c.since)},
	}
	return &object
}

func (c *claim) trim(skew time.Duration) *workload.Volume { return workload.VolumeOf(c.render(skew)) }
