package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"

	"echelon.dev/echelon/internal/discovery"
	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

// Cluster is the cache together with the clients behind it.
type Cluster struct {
	*Cache
	Workloads discovery.NumberedAdapter
	// OtherKinds are the further kinds whose objects are workloads.
	OtherKinds  []discovery.OptionalAdapter
	Templates   Templates
	Core        coreclient.CoreV1Interface
	Dynamic     dynamic.Interface
	Metadata    metadata.Interface
	Permissions *kube.Permissions
	Log         *slog.Logger
	// Shadow means that no pod is called, so that none can pass the check caughtUp.
	Shadow bool
}

const (
	parallelRequests = 16
	// writeAttempts is how often a write that conflicts is sent.
	writeAttempts = 5
)

// cacheResult puts the workload that a write returned into the cache, and passes the write's error on.
func (c *Cluster) cacheResult(stored *workload.Workload, err error) error {
	if stored != nil {
		c.RefreshWorkload(stored)
	}
	return err
}

var ownWrite = metav1.PatchOptions{FieldManager: workload.FieldManager}

// patch changes a workload, on the precondition that it still has the given resourceVersion.
func (c *Cluster) patch(ctx context.Context, w *workload.Workload, patch workload.Patch, dryRun bool) error {
	patch.Metadata.ResourceVersion = w.ResourceVersion
	kind := c.adapterFor(w.Resource())
	if !dryRun {
		return c.cacheResult(kind.Patch(ctx, w, patch, ownWrite))
	}
	options := metav1.PatchOptions{FieldManager: workload.FieldManager, DryRun: []string{metav1.DryRunAll}}
	_, err := kind.Patch(ctx, w, patch, options)
	return err
}

// SetOrdinals writes the replicas, and the reserved ordinals if they change, on the version of the workload that they
// were planned on. After a conflict, it retries only if nothing but the status has changed.
func (c *Cluster) SetOrdinals(
	ctx context.Context, planned *workload.Workload, next workload.Ordinals, dryRun bool,
) error {
	spec := workload.PatchSpec{Replicas: &next.Replicas}
	if planned.MoveTo(next).Reserves {
		spec.Reserved = &next.Reserved
	}
	const repeatWithin = time.Second
	began := time.Now()
	for w, attempt := planned, 1; ; attempt++ {
		err := c.patch(ctx, w, workload.Patch{Spec: spec}, dryRun)
		if !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
			return err
		}
		if w, err = c.GetWorkload(ctx, w.Namespace, w.Name); err != nil {
			return err
		}
		if w == nil || !w.SameSpec(planned) || attempt == writeAttempts {
			return workload.ErrChanged
		}
		if !dryRun && w.LosesPodsTo(next) && time.Since(began) > repeatWithin {
			return workload.ErrLate
		}
	}
}

// WriteLastDownscale writes the last-downscale annotation, unless that has a later time.
func (c *Cluster) WriteLastDownscale(ctx context.Context, w *workload.Workload, at time.Time) error {
	return c.annotate(ctx, w, settings.KeyLastDownscale, new(display.Time(at)), func(current *workload.Workload) bool {
		return !current.LastDownscale.After(at)
	})
}

// WriteMarker writes the marker annotation, unless the StatefulSet's marker or group has changed in the meantime.
func (c *Cluster) WriteMarker(ctx context.Context, w *workload.Workload, marker workload.Marker) error {
	return c.annotate(ctx, w, settings.KeyMarker, new(marker.String()), func(current *workload.Workload) bool {
		return current.Marker == w.Marker && current.Group == w.Group
	})
}

// WriteDesired writes the annotation desired-replicas. It does not retry a conflict, which may be with a later count.
func (c *Cluster) WriteDesired(ctx context.Context, w *workload.Workload, replicas int) error {
	metadata := workload.PatchMetadata{Annotations: map[string]*string{settings.KeyDesired: new(strconv.Itoa(replicas))}}
	return asErrChanged(c.patch(ctx, w, workload.Patch{Metadata: metadata}, false))
}

// RemoveDesired removes the annotation of a wish that the workload has fulfilled. That change queues the group again,
// in case there is a second one.
func (c *Cluster) RemoveDesired(ctx context.Context, w *workload.Workload) error {
	key := cmp.Or(w.FulfilledWishes()...)
	return c.annotate(ctx, w, key, nil, func(current *workload.Workload) bool {
		return slices.Contains(current.FulfilledWishes(), key)
	})
}

// annotate writes an annotation, or removes it for nil, if needed reports true for the StatefulSet. After a conflict,
// it asks needed again about the current version.
func (c *Cluster) annotate(
	ctx context.Context, w *workload.Workload, key string, value *string, needed func(*workload.Workload) bool,
) error {
	for attempt := 1; needed(w); attempt++ {
		metadata := workload.PatchMetadata{Annotations: map[string]*string{key: value}}
		err := c.patch(ctx, w, workload.Patch{Metadata: metadata}, false)
		if !apierrors.IsConflict(err) || attempt == writeAttempts {
			return asErrChanged(err)
		}
		current, err := c.GetWorkload(ctx, w.Namespace, w.Name)
		if err != nil {
			return err
		}
		if current == nil || current.UID != w.UID {
			return workload.ErrChanged
		}
		w = current
	}
	return nil
}

// AdvanceRevision makes the update revision the current one.
func (c *Cluster) AdvanceRevision(ctx context.Context, w *workload.Workload) error {
	return asErrChanged(c.cacheResult(c.Numbered(w.Resource()).AdvanceRevision(ctx, w)))
}

func asErrChanged(err error) error {
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return workload.ErrChanged
	}
	return err
}

// DeletePod deletes the pod with this UID, and never a later pod of the same name.
func (c *Cluster) DeletePod(ctx context.Context, pod *workload.Pod) error {
	// The client must not retry, because a retry could come after the claim has expired.
	err := asErrChanged(c.Core.RESTClient().Delete().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).
		MaxRetries(0).Body(&metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID))}).
		Do(ctx).Error())
	if err == nil {
		c.RefreshPod(pod.Namespace, pod.Name, pod.UID, func(cached workload.Pod) *workload.Pod {
			cached.Terminating = true
			return &cached
		})
	}
	return err
}

func permissionToMark(namespace string) kube.Permission {
	return kube.Permission{Verbs: "patch", Resource: "pods", Namespace: namespace}
}

// MayWriteReadyTime reports whether the operator may have the permission that WriteReadyTime needs.
func (c *Cluster) MayWriteReadyTime(ctx context.Context, namespace string) bool {
	return !c.Permissions.Missing(ctx, permissionToMark(namespace))
}

// WriteReadyTime sets a pod's ready-time annotation, or removes it for the zero time.
func (c *Cluster) WriteReadyTime(ctx context.Context, pod *workload.Pod, at time.Time) error {
	annotations := map[string]*string{settings.KeyReadyTime: nil}
	if !at.IsZero() {
		annotations[settings.KeyReadyTime] = new(display.Time(at))
	}
	body, err := json.Marshal(workload.Patch{
		Metadata: workload.PatchMetadata{ResourceVersion: pod.ResourceVersion, Annotations: annotations},
	})
	if err != nil {
		return err
	}
	patched, err := c.Core.Pods(pod.Namespace).Patch(ctx, pod.Name, types.MergePatchType, body, ownWrite)
	switch {
	case err == nil:
		c.RefreshPod(pod.Namespace, pod.Name, pod.UID, func(workload.Pod) *workload.Pod { return workload.PodOf(patched) })
		if _, marked := patched.Annotations[settings.KeyReadyTime]; marked == at.IsZero() {
			return fmt.Errorf("%w the annotation back", workload.ErrMutated)
		}
	case apierrors.IsForbidden(err):
		c.Permissions.RecordDenied(permissionToMark(pod.Namespace),
			"ready-time is not written; the pods' own Ready transitions serve")
		return nil
	}
	return asErrChanged(err)
}
