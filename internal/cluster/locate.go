package cluster

import (
	"context"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/timing"
	"echelon.dev/echelon/internal/workload"
)

// longAgo stands for the age of a volume that cannot be found out.
var longAgo = time.Unix(1, 0)

// Locate is a podclient.Locate. For a pod that is Ready in the cache, it makes no request.
func (c *Cluster) Locate(ctx context.Context, w *workload.Workload, ordinal int) (*workload.Pod, time.Time, error) {
	name := w.PodName(ordinal)
	if cached := c.Pod(w.Namespace, name); cached != nil && cached.Ready {
		return cached, longAgo, nil
	}
	pod, err := c.GetPod(ctx, w.Namespace, name)
	if err != nil || w.OtherStorage || (pod != nil && !pod.NeverReady()) {
		return pod, longAgo, err
	}
	var oldest time.Time
	for _, claim := range w.ClaimNames(ordinal) {
		oldest = timing.Earliest(oldest, c.claimCreated(ctx, w.Namespace, claim))
	}
	return pod, oldest, nil
}

// claimCreated returns when a PersistentVolumeClaim was created. It returns longAgo if that cannot be read, or if the
// claim may have come with data: from a snapshot, from another claim, or on a volume that was not made for it.
func (c *Cluster) claimCreated(ctx context.Context, namespace, name string) time.Time {
	permission := kube.Permission{Verbs: "get", Resource: "persistentvolumeclaims", Namespace: namespace}
	if c.Permissions.Missing(ctx, permission) {
		return longAgo
	}
	claim, err := c.Core.PersistentVolumeClaims(namespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsForbidden(err) {
		c.Permissions.RecordDenied(permission,
			"a new pod that has a volume and never became Ready leaves only after kubectl echelon forget")
	}
	if err != nil || claim.Spec.DataSource != nil || claim.Spec.DataSourceRef != nil {
		return longAgo
	}
	// A provisioner names the volume that it makes after the claim's UID.
	if claim.Spec.VolumeName != "" && !strings.HasSuffix(claim.Spec.VolumeName, string(claim.UID)) {
		return longAgo
	}
	return claim.CreationTimestamp.Time
}
