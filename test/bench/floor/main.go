// Command floor is the benchmarks' floor for memory and CPU time: a program on client-go that decides nothing and keeps
// nothing. It watches the pods of a namespace, annotates each one that turns Ready, and deletes those that its standard
// input names. It prints a line once it has listed them.
//
// Its arguments are a kubeconfig and the namespace.
package main

import (
	"bufio"
	"context"
	"fmt"
	"log/slog"
	"os"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/runtime"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/clientcmd"

	"echelon.dev/echelon/internal/kube"
)

func main() {
	config, err := clientcmd.BuildConfigFromFlags("", os.Args[1])
	runtime.Must(err)
	config.QPS, config.DisableCompression = -1, true
	ctx, pods := context.Background(), coreclient.NewForConfigOrDie(config).Pods(os.Args[2])

	turnedReady := make(chan string, 10000)
	go kube.Watch[*corev1.Pod, string]{
		Source: kube.From(pods, ""),
		Trim:   nameIfUnmarked,
		Put: func(name string) {
			if name != "" {
				turnedReady <- name
			}
		},
		Remove:  func(string) {},
		Replace: func([]string) { fmt.Println("listed") },
	}.Run(ctx, kube.NewPermissions(nil, slog.Default()))
	go func() {
		for name := range turnedReady {
			patch := []byte(`{"metadata": {"annotations": {"floor": "ready"}}}`)
			if _, err := pods.Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
				slog.Warn("a pod was not annotated", "err", err)
			}
		}
	}()
	for names := bufio.NewScanner(os.Stdin); names.Scan(); {
		runtime.Must(pods.Delete(ctx, names.Text(), metav1.DeleteOptions{}))
	}
}

func nameIfUnmarked(pod *corev1.Pod) string {
	ready := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
	if ready && pod.DeletionTimestamp == nil && pod.Annotations["floor"] == "" {
		return pod.Name
	}
	return ""
}
