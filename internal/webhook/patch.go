package webhook

import (
	"encoding/json"
	"fmt"
	"strings"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// This file builds the JSON patches with which the mutating webhook answers.

// patched adds operations to an answer that has none.
func patched(answer *Response, operations ...string) *Response {
	if len(operations) > 0 {
		answer.Patch = fmt.Appendf(nil, "[%s]", strings.Join(operations, ","))
		answer.PatchType = new(admissionv1.PatchTypeJSONPatch)
	}
	return answer
}

func setReplicas(replicas int) string { return setCount("/spec/replicas", replicas) }

// setCount returns the operation that sets the number at a JSON pointer.
func setCount(pointer string, count int) string {
	return fmt.Sprintf(`{"op":"add","path":%q,"value":%d}`, pointer, count)
}

func annotationPointer(key string) string {
	return "/metadata/annotations/" + strings.ReplaceAll(key, "/", "~1")
}

// annotate returns the operations that set an annotation on an object with that metadata.
func annotate(meta *metav1.ObjectMeta, key, value string) (operations []string) {
	if meta.Annotations == nil {
		operations = append(operations, `{"op":"add","path":"/metadata/annotations","value":{}}`)
	}
	text, _ := json.Marshal(value) // A string cannot fail to encode.
	return append(operations, fmt.Sprintf(`{"op":"add","path":%q,"value":%s}`, annotationPointer(key), text))
}

func remove(pointer string) string { return fmt.Sprintf(`{"op":"remove","path":%q}`, pointer) }

// keepOrdinals returns the operations that undo an update's changes to the fields that choose the ordinals.
func (h *Webhooks) keepOrdinals(r *Request) (operations []string) {
	var old, next struct {
		Spec map[string]json.RawMessage `json:"spec"`
	}
	_, _ = json.Unmarshal(r.OldObject.Raw, &old), json.Unmarshal(r.Object.Raw, &next) // Both were decoded before.
	for _, field := range h.numbered(r).OrdinalFields() {
		if old.Spec[field] != nil {
			operations = append(operations, fmt.Sprintf(`{"op":"add","path":"/spec/%s","value":%s}`, field, old.Spec[field]))
		} else if next.Spec[field] != nil {
			operations = append(operations, remove("/spec/"+field))
		}
	}
	return operations
}
