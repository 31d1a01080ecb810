// Package kruise is the adapter for OpenKruise's StatefulSets. It is the only code that knows of that kind.
package kruise

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/intstr"

	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

// The API of the kind. Version v1alpha1 is served too, but it lacks spec.reserveOrdinals.
var (
	Resource = schema.GroupVersionResource{Group: "apps.kruise.io", Version: "v1beta1", Resource: "statefulsets"}
	Kind     = Resource.GroupVersion().WithKind("StatefulSet")
)

// Decode reads an object in JSON. It also returns the whole selector, which may be nil.
func Decode(namespace string, object []byte) (*workload.Workload, *metav1.LabelSelector, error) {
	var common appsv1.StatefulSet
	var own struct {
		Spec struct {
			ReserveOrdinals []intstr.IntOrString `json:"reserveOrdinals"`
		} `json:"spec"`
	}
	if err := cmp.Or(json.Unmarshal(object, &common), json.Unmarshal(object, &own)); err != nil {
		return nil, nil, err
	}
	common.Namespace = namespace
	// Kruise's webhook fills in this default, so only a manifest lacks it.
	common.Spec.PodManagementPolicy = cmp.Or(common.Spec.PodManagementPolicy, appsv1.OrderedReadyPodManagement)
	variant := workload.Variant{Resource: Resource.GroupResource(), Kind: Kind}
	variant.Reserved, variant.Err = reservedOf(own.Spec.ReserveOrdinals)
	if ordinals := common.Spec.Ordinals; ordinals != nil && ordinals.Start != 0 {
		variant.Err = fmt.Errorf("spec.ordinals.start counts only if Kruise's gate StatefulSetStartOrdinal is on, "+
			"and the object does not show whether it is; remove spec.ordinals, and if the pods do start at %d, "+
			"reserve the ordinals below that in the same write", ordinals.Start)
	}
	return workload.FromVariant(&common, variant), common.Spec.Selector, nil
}

func reservedOf(entries []intstr.IntOrString) (settings.OrdinalSet, error) {
	texts := make([]string, len(entries))
	for i := range entries {
		texts[i] = entries[i].String()
	}
	reserved, err := settings.ParseOrdinalSet(strings.Join(texts, ","))
	if err != nil {
		return "", fmt.Errorf("spec.reserveOrdinals %w", err)
	}
	return reserved, nil
}

// entriesOf is the inverse of reservedOf. Kruise takes a single ordinal only as a number.
func entriesOf(reserved settings.OrdinalSet) (entries []intstr.IntOrString) {
	for r := range reserved.Ranges {
		entries = append(entries, intstr.Parse(r.String()))
	}
	return entries
}
