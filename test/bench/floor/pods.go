package main

import (
	"context"
	"log/slog"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"echelon.dev/echelon/internal/kube"
)

// annotateReadyPods annotates each pod that turns Ready, until the context ends.
func annotateReadyPods(ctx context.Context, pods coreclient.PodInterface, listed func()) {
	turnedReady := make(chan string, 10000)
	go func() {
		for name := range turnedReady {
			patch := []byte(`{"metadata": {"annotations": {"floor": "ready"}}}`)
			if _, err := pods.Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
				slog.Warn("a pod was not annotated", "err", err)
			}
		}
	}()
	follow(ctx, kube.From(pods, ""), listed, func(pod *corev1.Pod) {
		if isReady(pod) && pod.DeletionTimestamp == nil && pod.Annotations["floor"] == "" {
			turnedReady <- pod.Name
		}
	})
}

func isReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}
