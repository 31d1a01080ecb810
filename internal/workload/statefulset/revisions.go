package statefulset

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"

	"echelon.dev/echelon/internal/workload"
)

// Revision is a pod template that a StatefulSet has or once had, from a ControllerRevision.
type Revision struct {
	Name string
	// Number grows each time that a template is applied, also one that the StatefulSet had before.
	Number int64
	// Created is when the template was first applied.
	Created time.Time
	// patch is the strategic merge patch that puts the template back.
	patch []byte
}

// Revisions lists the revisions that Kubernetes still keeps of a StatefulSet, in the order of their numbers.
func (a Adapter) Revisions(ctx context.Context, w *workload.Workload) (revisions []Revision, _ error) {
	list, err := a.API.ControllerRevisions(w.Namespace).List(ctx,
		metav1.ListOptions{LabelSelector: labels.Set(w.Selector.Map()).String()})
	if err != nil {
		return nil, err
	}
	for i := range list.Items {
		item := &list.Items[i]
		if owner := metav1.GetControllerOfNoCopy(item); owner != nil && owner.UID == w.UID {
			revisions = append(revisions, Revision{item.Name, item.Revision, item.CreationTimestamp.Time, item.Data.Raw})
		}
	}
	slices.SortFunc(revisions, func(a, b Revision) int { return cmp.Compare(a.Number, b.Number) })
	return revisions, nil
}

// TemplateOf reads the pod template in a ControllerRevision. Every kind with stable members stores it in the same way.
func (a Adapter) TemplateOf(ctx context.Context, namespace, revision string) (*corev1.PodTemplateSpec, error) {
	stored, err := a.API.ControllerRevisions(namespace).Get(ctx, revision, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	fields, err := Revision{Name: revision, patch: stored.Data.Raw}.Template()
	if err != nil {
		return nil, workload.NotInPlace("%v", err)
	}
	// A field that this release does not know may be what differs between two revisions.
	text, _ := json.Marshal(fields) // It was decoded from JSON.
	decoder, template := json.NewDecoder(bytes.NewReader(text)), &corev1.PodTemplateSpec{}
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(template); err != nil {
		return nil, workload.NotInPlace("the pod template in ControllerRevision %s cannot be read: %v", revision, err)
	}
	return template, nil
}

// Template returns the pod template, as the fields of a JSON object. Nothing else is taken from a revision, so that a
// forged one cannot change another field with the reader's permissions.
func (r Revision) Template() (map[string]json.RawMessage, error) {
	var patch struct {
		Spec struct {
			Template map[string]json.RawMessage `json:"template"`
		} `json:"spec"`
	}
	if json.Unmarshal(r.patch, &patch) != nil || patch.Spec.Template["spec"] == nil {
		return nil, fmt.Errorf("ControllerRevision %s holds no pod template", r.Name)
	}
	delete(patch.Spec.Template, "$patch")
	return patch.Spec.Template, nil
}

// Restore gives a StatefulSet the pod template of a revision, and returns the metadata that it had before.
// It returns workload.ErrChanged if the StatefulSet was recreated, or its spec changed, since planned was read.
func (a Adapter) Restore(
	ctx context.Context, planned *workload.Workload, template map[string]json.RawMessage, options metav1.PatchOptions,
) (*metav1.ObjectMeta, error) {
	var patch struct {
		Metadata workload.PatchMetadata `json:"metadata"`
		Spec     struct {
			Template map[string]json.RawMessage `json:"template"`
		} `json:"spec"`
	}
	patch.Spec.Template = maps.Clone(template)
	patch.Spec.Template["$patch"] = json.RawMessage(`"replace"`)
	api := a.API.StatefulSets(planned.Namespace)
	var live *appsv1.StatefulSet
	// The status changes often during a rollout, and the resourceVersion with it.
	err := retry.RetryOnConflict(retry.DefaultRetry, func() (err error) {
		live, err = api.Get(ctx, planned.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if live.UID != planned.UID || live.Generation != planned.Generation {
			return workload.ErrChanged
		}
		patch.Metadata = workload.PatchMetadata{UID: live.UID, ResourceVersion: live.ResourceVersion}
		body, _ := json.Marshal(patch) // It was decoded from JSON.
		_, err = api.Patch(ctx, planned.Name, types.StrategicMergePatchType, body, options)
		return err
	})
	if err != nil {
		return nil, err
	}
	return &live.ObjectMeta, nil
}
