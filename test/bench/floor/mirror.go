package main

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/runtime"
	appsclient "k8s.io/client-go/kubernetes/typed/apps/v1"
	"k8s.io/client-go/scale"
)

var templates = schema.GroupVersionResource{
	Group: "rollout-operator.grafana.com", Version: "v1", Resource: "replicatemplates",
}

// onlyTemplates is the mapper of a scale client that needs no discovery.
type onlyTemplates struct{}

func (onlyTemplates) ResourceFor(schema.GroupVersionResource) (schema.GroupVersionResource, error) {
	return templates, nil
}

// mirror reads a ReplicaTemplate's /scale, and gives that count to the three zones that are named after it.
func mirror(
	ctx context.Context, changed *metav1.PartialObjectMetadata, scales scale.ScaleInterface,
	sets appsclient.StatefulSetInterface,
) {
	found, err := scales.Get(ctx, templates.GroupResource(), changed.Name,
		metav1.GetOptions{ResourceVersion: changed.ResourceVersion})
	runtime.Must(err)
	patch := fmt.Appendf(nil, `{"spec": {"replicas": %d}}`, found.Spec.Replicas)
	for _, zone := range []string{"a", "b", "c"} {
		go func() {
			_, err := sets.Patch(ctx, changed.Name+"-zone-"+zone, types.MergePatchType, patch, metav1.PatchOptions{})
			runtime.Must(err)
		}()
	}
}
