package webhook

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/volume"
	"echelon.dev/echelon/internal/workload"
)

// Copies reads the stored copies of workloads. cluster.Copies implements it.
type Copies interface {
	Read(ctx context.Context, namespace, zone string) (*workload.Copy, error)
}

func allowAll(context.Context, *Request) *Response { return allow() }

// growingVolumes adds to a decision that a larger size in a claim template becomes the annotation volume-size. It
// refuses a smaller size before that decision can prepare any pod.
func (h *Webhooks) growingVolumes(decide Decide) Decide {
	return func(ctx context.Context, r *Request) *Response {
		if r.Operation != "UPDATE" || r.SubResource != "" || !h.isNumbered(r) || !h.serves(r.Namespace) ||
			!bytes.Contains(r.Object.Raw, []byte(`"volumeClaimTemplates"`)) {
			return decide(ctx, r)
		}
		old, _, oldErr := h.decode(r, r.OldObject.Raw)
		next, _, nextErr := h.decode(r, r.Object.Raw)
		var object metav1.PartialObjectMetadata
		if oldErr != nil || nextErr != nil || json.Unmarshal(r.Object.Raw, &object) != nil {
			return decide(ctx, r)
		}
		edit, err := volume.EditTemplates(old, next)
		if err != nil {
			return deny(0, "the update of %s is not allowed: %v", describe(r), err)
		}
		answer := decide(ctx, r)
		if !answer.Allowed || len(edit.Keep) == 0 {
			return answer
		}
		return keepTemplates(answer, &object.ObjectMeta, edit)
	}
}

func keepTemplates(answer *Response, meta *metav1.ObjectMeta, edit volume.TemplateEdit) *Response {
	var operations []string
	if earlier := strings.Trim(string(answer.Patch), "[]"); earlier != "" {
		operations = append(operations, earlier)
		if meta.Annotations == nil && strings.Contains(earlier, "/metadata/annotations") {
			meta.Annotations = map[string]string{} // The earlier operations have added them.
		}
	}
	for _, i := range slices.Sorted(maps.Keys(edit.Keep)) {
		operations = append(operations,
			fmt.Sprintf(`{"op":"add","path":%q,"value":%q}`, workload.TemplateSizePointer(i), edit.Keep[i].Text))
	}
	answer.Warnings = append(answer.Warnings, fmt.Sprintf(
		"Echelon keeps the claim templates of %s for now, and grows its claims to %s first; the annotation %s holds that",
		meta.Name, edit.Sizes, settings.KeyVolumeSize))
	return patched(answer, append(operations, annotate(meta, settings.KeyVolumeSize, edit.Sizes.String())...)...)
}

// unlessRecreating lets the deletion through that is a step of a recreation. Whoever sends it, it has to leave the pods
// and to name the very version of which the operator has stored a signed copy.
func (h *Webhooks) unlessRecreating(decide Decide) Decide {
	return func(ctx context.Context, r *Request) *Response {
		answer := decide(ctx, r)
		var options metav1.DeleteOptions
		if answer.Allowed || h.Copies == nil || json.Unmarshal(r.Options.Raw, &options) != nil || !h.isNumbered(r) ||
			ptr.Deref(options.PropagationPolicy, "") != metav1.DeletePropagationOrphan || options.Preconditions == nil {
			return answer
		}
		stored, _ := h.Copies.Read(ctx, r.Namespace, zoneOf(r)) // A copy that cannot be read allows nothing.
		named := &workload.Workload{
			UID:             ptr.Deref(options.Preconditions.UID, ""),
			ResourceVersion: ptr.Deref(options.Preconditions.ResourceVersion, ""),
		}
		if stored != nil && stored.IsOf(named) {
			return allow()
		}
		return answer
	}
}
