package statefulset

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"

	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

// The requests in this file carry the object as JSON, and never as its Go type, which would drop the fields of a
// newer Kubernetes.

func inJSON(request *rest.Request, namespace string) *rest.Request {
	return request.Namespace(namespace).Resource("statefulsets").
		SetHeader("Accept", runtime.ContentTypeJSON).SetHeader("Content-Type", runtime.ContentTypeJSON)
}

// Export returns the planned version of a StatefulSet as a manifest, with those sizes in its claim templates.
func (a Adapter) Export(
	ctx context.Context, planned *workload.Workload, sizes settings.VolumeSizes,
) (json.RawMessage, error) {
	result := inJSON(a.API.RESTClient().Get(), planned.Namespace).Name(planned.Name).Do(ctx)
	if err := result.Error(); err != nil {
		return nil, err
	}
	text, _ := result.Raw() // Its error is the one above.
	var object unstructured.Unstructured
	if err := object.UnmarshalJSON(text); err != nil {
		return nil, err
	}
	if object.GetUID() != planned.UID || object.GetResourceVersion() != planned.ResourceVersion {
		return nil, workload.ErrChanged
	}
	if finalizers := object.GetFinalizers(); len(finalizers) > 0 {
		return nil, fmt.Errorf("it has the finalizer %s, whose controller would take the deletion for a real one",
			strings.Join(finalizers, ", "))
	}
	if err := setSizes(&object, sizes); err != nil {
		return nil, err
	}
	unstructured.RemoveNestedField(object.Object, "status")
	for _, field := range []string{"uid", "resourceVersion", "generation", "creationTimestamp"} {
		unstructured.RemoveNestedField(object.Object, "metadata", field)
	}
	return object.MarshalJSON()
}

func setSizes(object *unstructured.Unstructured, sizes settings.VolumeSizes) error {
	templates, _, err := unstructured.NestedSlice(object.Object, "spec", "volumeClaimTemplates")
	for _, item := range templates {
		template, _ := item.(map[string]any)
		name, _, _ := unstructured.NestedString(template, "metadata", "name")
		if size, found := sizes.Of(name); found {
			err = errors.Join(err, unstructured.SetNestedField(template, size.Text, "spec", "resources", "requests", "storage"))
		}
	}
	return errors.Join(err, unstructured.SetNestedSlice(object.Object, templates, "spec", "volumeClaimTemplates"))
}

// Create makes a StatefulSet from a copy.
func (a Adapter) Create(ctx context.Context, c *workload.Copy, options metav1.CreateOptions) error {
	return inJSON(a.API.RESTClient().Post(), c.Namespace).VersionedParams(&options, scheme.ParameterCodec).
		Body([]byte(c.Object)).Do(ctx).Error()
}

// Orphan deletes the version of a StatefulSet that was copied, and leaves its pods and claims.
func (a Adapter) Orphan(ctx context.Context, c *workload.Copy) error {
	return a.API.StatefulSets(c.Namespace).Delete(ctx, c.Zone, metav1.DeleteOptions{
		PropagationPolicy: new(metav1.DeletePropagationOrphan),
		Preconditions:     &metav1.Preconditions{UID: &c.UID, ResourceVersion: &c.ResourceVersion},
	})
}

// RestoreManagers gives the fields of a StatefulSet that Echelon has created back to their managers in the copy.
// The API server makes whoever creates an object the manager of all its fields, so that the next server-side apply
// would conflict. It does nothing to a StatefulSet that someone else has created, or whose managers are restored.
func (a Adapter) RestoreManagers(ctx context.Context, c *workload.Copy) error {
	api := a.API.StatefulSets(c.Namespace)
	live, err := api.Get(ctx, c.Zone, metav1.GetOptions{})
	if err != nil || !slices.ContainsFunc(live.ManagedFields, isOwnCreation) {
		return err
	}
	var copied metav1.PartialObjectMetadata
	if err := json.Unmarshal(c.Object, &copied); err != nil {
		return err
	}
	var patch struct {
		Metadata struct {
			ResourceVersion string                      `json:"resourceVersion"`
			ManagedFields   []metav1.ManagedFieldsEntry `json:"managedFields"`
		} `json:"metadata"`
	}
	patch.Metadata.ResourceVersion = live.ResourceVersion
	patch.Metadata.ManagedFields = restoredManagers(copied.ManagedFields, live.ManagedFields)
	body, err := json.Marshal(patch)
	if err == nil {
		_, err = api.Patch(ctx, c.Zone, types.MergePatchType, body, metav1.PatchOptions{FieldManager: workload.FieldManager})
	}
	return err
}

// isOwnCreation goes by the selector, which nothing but a creation can write.
func isOwnCreation(entry metav1.ManagedFieldsEntry) bool {
	var owned struct {
		Spec struct {
			Selector *struct{} `json:"f:selector"`
		} `json:"f:spec"`
	}
	return entry.Manager == workload.FieldManager && entry.FieldsV1 != nil &&
		json.Unmarshal(entry.FieldsV1.GetRawBytes(), &owned) == nil && owned.Spec.Selector != nil
}

// restoredManagers keeps the entries of those who have written since the creation, and adds the others from the copy.
func restoredManagers(copied, live []metav1.ManagedFieldsEntry) []metav1.ManagedFieldsEntry {
	entries := slices.DeleteFunc(slices.Clone(live), isOwnCreation)
	for _, old := range copied {
		sameWriter := func(entry metav1.ManagedFieldsEntry) bool {
			return entry.Manager == old.Manager && entry.Operation == old.Operation && entry.Subresource == old.Subresource
		}
		if old.Subresource != "status" && !slices.ContainsFunc(entries, sameWriter) {
			entries = append(entries, old)
		}
	}
	if len(entries) == 0 {
		return []metav1.ManagedFieldsEntry{{}} // The API server takes an empty list to mean no change.
	}
	return entries
}
