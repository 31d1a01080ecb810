package e2e

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	bed "echelon.dev/echelon/test/testbed"
)

// This file plays the part of OpenKruise, as far as an OnDelete StatefulSet needs it. It shares no code with Echelon.

var kruiseSets = bed.Kind{
	Name: "StatefulSet", SpecPath: "spec.replicas",
	Resource: schema.GroupVersionResource{Group: "apps.kruise.io", Version: "v1beta1", Resource: "statefulsets"},
}

const kruiseDefinition = `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition,
  metadata: {name: statefulsets.apps.kruise.io},
  spec: {group: apps.kruise.io, scope: Namespaced, names: {kind: StatefulSet, plural: statefulsets}, versions: [{
    name: v1beta1, served: true, storage: true,
    subresources: {status: {}, scale: {specReplicasPath: .spec.replicas, statusReplicasPath: .status.replicas,
      labelSelectorPath: .status.labelSelector}},
    schema: {openAPIV3Schema: {type: object, properties: {
      status: {type: object, x-kubernetes-preserve-unknown-fields: true},
      spec: {type: object, x-kubernetes-preserve-unknown-fields: true, properties: {replicas: {type: integer},
        reserveOrdinals: {type: array, items: {x-kubernetes-int-or-string: true}}}}}}}}]}}`

// installingKruise keeps two tests from creating the CRD at once.
var installingKruise sync.Mutex

// playKruise installs the CRD, and gives the namespace's objects their pods until the test ends.
func playKruise(n *bed.Namespace) {
	n.T.Helper()
	installingKruise.Lock()
	defer installingKruise.Unlock()
	n.Apply(kruiseDefinition)
	api := n.Reference(kruiseSets, "").API
	bed.Await(n.T, "the kind is served", func() bool {
		_, err := api.List(n.T.Context(), metav1.ListOptions{})
		return err == nil
	})
	config := rest.CopyConfig(n.Config)
	config.Impersonate = rest.ImpersonationConfig{
		UserName: "system:serviceaccount:kruise-system:kruise-manager", Groups: []string{"system:masters"},
	}
	client, ctx := kubernetes.NewForConfigOrDie(config), n.T.Context()
	var running sync.WaitGroup
	n.T.Cleanup(running.Wait)
	running.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(250 * time.Millisecond) {
			sets, setsErr := api.List(ctx, metav1.ListOptions{})
			pods, podsErr := client.CoreV1().Pods(n.Name).List(ctx, metav1.ListOptions{})
			if setsErr != nil || podsErr != nil {
				continue
			}
			for _, set := range sets.Items {
				if syncKruiseSet(ctx, client, &set, pods.Items) {
					_, _ = api.UpdateStatus(ctx, &set, metav1.UpdateOptions{}) // The next round repeats what fails.
				}
			}
		}
	})
}

type kruiseSet struct {
	Spec struct {
		Replicas        int                    `json:"replicas"`
		ReserveOrdinals []intstr.IntOrString   `json:"reserveOrdinals"`
		Template        corev1.PodTemplateSpec `json:"template"`
	} `json:"spec"`
}

func (s kruiseSet) members() (ordinals []int) {
	for ordinal := 0; len(ordinals) < s.Spec.Replicas; ordinal++ {
		reserved := slices.ContainsFunc(s.Spec.ReserveOrdinals, func(entry intstr.IntOrString) bool {
			first, last := int(entry.IntVal), int(entry.IntVal)
			_, _ = fmt.Sscanf(entry.StrVal, "%d-%d", &first, &last) // A number has no text.
			return first <= ordinal && ordinal <= last
		})
		if !reserved {
			ordinals = append(ordinals, ordinal)
		}
	}
	return ordinals
}

// syncKruiseSet creates and deletes pods, and reports whether it has changed the object's status.
func syncKruiseSet(
	ctx context.Context, client kubernetes.Interface, object *unstructured.Unstructured, pods []corev1.Pod,
) bool {
	var set kruiseSet
	if runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &set) != nil {
		return false
	}
	api, template := client.CoreV1().Pods(object.GetNamespace()), set.Spec.Template
	revision := object.GetName() + "-" + strings.ReplaceAll(template.Spec.Containers[0].Image, ":", "-")
	missing := map[string]int{}
	for _, ordinal := range set.members() {
		missing[fmt.Sprint(object.GetName(), "-", ordinal)] = ordinal
	}
	var present int64
	for _, pod := range pods {
		if !metav1.IsControlledBy(&pod, object) {
			continue
		}
		present++
		if _, wanted := missing[pod.Name]; !wanted && pod.DeletionTimestamp == nil {
			_ = api.Delete(ctx, pod.Name, *metav1.NewPreconditionDeleteOptions(string(pod.UID)))
		}
		delete(missing, pod.Name)
	}
	for name, ordinal := range missing {
		pod := &corev1.Pod{ObjectMeta: *template.ObjectMeta.DeepCopy(), Spec: template.Spec}
		pod.Name = name
		pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(object, object.GroupVersionKind())}
		maps.Copy(pod.Labels, map[string]string{appsv1.StatefulSetRevisionLabel: revision,
			appsv1.StatefulSetPodNameLabel: name, appsv1.PodIndexLabel: fmt.Sprint(ordinal)})
		_, _ = api.Create(ctx, pod, metav1.CreateOptions{})
	}
	old, _, _ := unstructured.NestedMap(object.Object, "status")
	status := bed.JSON{"currentRevision": revision}
	maps.Copy(status, old)
	maps.Copy(status, bed.JSON{"observedGeneration": object.GetGeneration(), "replicas": present,
		"updateRevision": revision, "labelSelector": "name=" + template.Labels["name"]})
	object.Object["status"] = status
	return !maps.Equal(old, status)
}

// kruiseZone creates an object with what Manifest gives a StatefulSet, and with reserved ordinals.
func kruiseZone(
	n *bed.Namespace, groupName, zone string, replicas int32, reserved []any, options ...bed.Option,
) *bed.Reference {
	n.T.Helper()
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(n.Manifest(groupName, zone, replicas, options...))
	require.NoError(n.T, err)
	delete(fields, "status")
	require.NoError(n.T, unstructured.SetNestedSlice(fields, reserved, "spec", "reserveOrdinals"))
	object := &unstructured.Unstructured{Object: fields}
	object.SetAPIVersion(kruiseSets.Resource.GroupVersion().String())
	ref := n.Reference(kruiseSets, object.GetName())
	_, err = ref.API.Create(n.T.Context(), object, metav1.CreateOptions{})
	require.NoError(n.T, err)
	return ref
}
