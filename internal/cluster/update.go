package cluster

import (
	"context"
	"encoding/json"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/inplace"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

// This file makes the writes of an update in place. Each has the pod's resourceVersion as a precondition, so that none
// takes effect on a pod that has changed since the guard saw it.

type podPatch struct {
	Metadata workload.PatchMetadata `json:"metadata"`
	Spec     inplace.Spec           `json:"spec,omitzero"`
}

// UpdatePod sends the next step that takes a pod to the workload's newest revision. It returns a
// workload.NotInPlaceError if the pod has to be replaced instead.
func (c *Cluster) UpdatePod(ctx context.Context, w *workload.Workload, pod *workload.Pod, mayDisrupt bool) error {
	target, err := c.targetFrom(ctx, w, pod.Revision)
	if err != nil {
		return asRefusal(err)
	}
	live, err := c.Core.Pods(pod.Namespace).Get(ctx, pod.Name, metav1.GetOptions{})
	if err != nil {
		return asErrChanged(err)
	}
	if live.ResourceVersion != pod.ResourceVersion {
		return workload.ErrChanged
	}
	step, err := inplace.NextStep(live, target, time.Now())
	if err != nil {
		return err
	}
	if step.Record.Disrupts && !mayDisrupt {
		return workload.NotInPlace("the pod differs from its template, so that the resize would take it down")
	}
	stored, err := c.patchPod(ctx, pod, podPatch{recordOn(step.Record), step.Images})
	if err == nil && !step.Resources.IsZero() {
		stored, err = c.patchPod(ctx, stored, podPatch{Spec: step.Resources}, "resize")
	}
	if err == nil && !stored.Update.UnderWay() {
		return workload.NotInPlace("a mutating webhook or policy has altered the change")
	}
	return asRefusal(err)
}

// FinishUpdate records that a step is over. If the pod now matches the workload's template, it gets its revision label.
func (c *Cluster) FinishUpdate(ctx context.Context, w *workload.Workload, pod *workload.Pod) error {
	record := pod.Update.UpdateRecord
	record.Finished, record.Disrupts, record.Restarts = true, false, nil
	metadata := recordOn(record)
	if record.Last && w.IsUpdating(pod) {
		metadata.Annotations[settings.KeyUpdate] = nil
		metadata.Labels = map[string]string{workload.RevisionLabel: record.Revision}
	}
	stored, err := c.patchPod(ctx, pod, podPatch{Metadata: metadata})
	if err == nil && (stored.Update.UnderWay() || (metadata.Labels != nil && w.Outdated(stored))) {
		return workload.NotInPlace("a mutating webhook or policy keeps the pod's revision label from being set")
	}
	return asRefusal(err)
}

func recordOn(record workload.UpdateRecord) workload.PatchMetadata {
	text, _ := json.Marshal(record) // It holds nothing that can fail to encode.
	return workload.PatchMetadata{Annotations: map[string]*string{settings.KeyUpdate: new(string(text))}}
}

func (c *Cluster) patchPod(
	ctx context.Context, pod *workload.Pod, patch podPatch, subresource ...string,
) (*workload.Pod, error) {
	patch.Metadata.ResourceVersion = pod.ResourceVersion
	body, err := json.Marshal(patch)
	if err != nil {
		return nil, err
	}
	// The client must not retry, because a retry could come after the claim has expired.
	var patched corev1.Pod
	err = c.Core.RESTClient().Patch(types.StrategicMergePatchType).Namespace(pod.Namespace).Resource("pods").
		Name(pod.Name).SubResource(subresource...).Param("fieldManager", workload.FieldManager).
		MaxRetries(0).Body(body).Do(ctx).Into(&patched)
	if err != nil {
		return nil, asErrChanged(err)
	}
	c.RefreshPod(pod.Namespace, pod.Name, pod.UID, func(workload.Pod) *workload.Pod { return workload.PodOf(&patched) })
	return workload.PodOf(&patched), nil
}

// asRefusal turns an answer that a retry would only repeat into a workload.NotInPlaceError.
func asRefusal(err error) error {
	const longest = 300
	if apierrors.IsInvalid(err) || apierrors.IsForbidden(err) || apierrors.IsBadRequest(err) ||
		apierrors.IsMethodNotSupported(err) {
		return workload.NotInPlace("the API server refuses the change: %.*s", longest, display.Printable(err.Error()))
	}
	return err
}
