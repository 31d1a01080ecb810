package lint

import (
	"io"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"

	"echelon.dev/echelon/internal/config"
)

// inferNamespace returns the namespace that the manifests without one are meant for. A chart often gives only some of
// its objects a namespace, and Helm puts the others in the same one.
func inferNamespace(manifests []located[*unstructured.Unstructured]) string {
	ofSets, served := sets.New[string](), sets.New[string]()
	for _, manifest := range manifests {
		switch manifest.object.GroupVersionKind().GroupKind() {
		case kindSet:
			ofSets.Insert(manifest.object.GetNamespace())
		case kindDeployment:
			served.Insert(namespacesServedBy(manifest.object)...)
		}
	}
	for _, names := range []sets.Set[string]{ofSets, served} {
		if names.Delete("").Len() == 1 {
			return names.UnsortedList()[0]
		}
	}
	return metav1.NamespaceDefault
}

// namespacesServedBy returns none for a Deployment that is not an operator, or that has a mistake.
func namespacesServedBy(object *unstructured.Unstructured) (names []string) {
	var deployment appManifest
	if runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &deployment) != nil {
		return nil
	}
	for _, container := range operatorContainers(deployment) {
		if flags, err := config.Parse(arguments(container, deployment.Namespace), io.Discard); err == nil {
			names = append(names, flags.Kubernetes.Namespaces...)
		}
	}
	return names
}
