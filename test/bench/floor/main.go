// Command floor is the least that an operator has to be: it links Echelon's libraries, and makes the requests that a
// job cannot do without. It decides nothing, checks nothing and keeps nothing.
//
// It watches the StatefulSets, pods and ReplicaTemplates of a namespace, and prints a line once it has listed them. It
// mirrors each template that changes, annotates each pod that turns Ready, and deletes the pods that its standard input
// names. Its arguments are a kubeconfig and the namespace.
package main

import (
	"bufio"
	"context"
	"fmt"
	"log/slog"
	"os"
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	appsclient "k8s.io/client-go/kubernetes/typed/apps/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/scale"
	"k8s.io/client-go/tools/clientcmd"

	"echelon.dev/echelon/internal/kube"
)

func main() {
	linkLibraries()
	config, err := clientcmd.BuildConfigFromFlags("", os.Args[1])
	utilruntime.Must(err)
	config.QPS, config.DisableCompression = -1, true
	ctx, namespace := context.Background(), os.Args[2]
	pods := coreclient.NewForConfigOrDie(config).Pods(namespace)
	sets := appsclient.NewForConfigOrDie(config).StatefulSets(namespace)
	references := metadata.NewForConfigOrDie(config).Resource(templates).Namespace(namespace)
	api := discovery.NewDiscoveryClientForConfigOrDie(config).RESTClient()
	scales := scale.New(api, onlyTemplates{}, dynamic.LegacyAPIPathResolverFunc, nil).Scales(namespace)

	var listing sync.WaitGroup
	listing.Add(3)
	go annotateReadyPods(ctx, pods, listing.Done)
	go follow(ctx, kube.From(sets, ""), listing.Done, func(*appsv1.StatefulSet) {})
	go follow(ctx, kube.From(references, ""), listing.Done, func(changed *metav1.PartialObjectMetadata) {
		go mirror(ctx, changed, scales, sets)
	})
	listing.Wait()
	fmt.Println("listed")
	for names := bufio.NewScanner(os.Stdin); names.Scan(); {
		utilruntime.Must(pods.Delete(ctx, names.Text(), metav1.DeleteOptions{}))
	}
}

// follow passes on the objects that are added or changed after the first list, until the context ends.
func follow[O runtime.Object](ctx context.Context, source kube.Source, listed func(), changed func(O)) {
	listed, isListed := sync.OnceFunc(listed), false
	kube.Watch[O, O]{
		Source: source,
		Trim: func(object O) (kept O) {
			if isListed {
				return object
			}
			return kept
		},
		Unwanted: func(O) bool { return !isListed },
		Put:      changed,
		Remove:   func(O) {},
		Replace: func([]O) {
			isListed = true
			listed()
		},
	}.Run(ctx, kube.NewPermissions(nil, slog.Default()))
}
