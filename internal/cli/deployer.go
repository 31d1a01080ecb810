package cli

import (
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// deployer is a tool that applies a workload from a source of its own, and so reverses a change in the cluster.
type deployer struct {
	name string
	// keys holds the starts of its labels and annotations, and managers those of its field managers.
	keys, managers []string
	consequence    string
}

// deployers has Helm last, since the others render charts too.
var deployers = []deployer{
	{"Argo CD", []string{"argocd.argoproj.io/"}, []string{"argocd"},
		"puts the bad revision back at its next sync, or at once under self-heal; revert the change in Git too"},
	{"Flux", []string{"kustomize.toolkit.fluxcd.io/", "helm.toolkit.fluxcd.io/"},
		[]string{"kustomize-controller", "helm-controller"},
		"puts the bad revision back when it next applies its source; revert the change in Git too"},
	{"Helm", []string{"meta.helm.sh/", "helm.sh/chart"}, []string{"helm"},
		"puts the bad revision back at the next upgrade; revert the chart or its values too, or use helm rollback"},
}

func deployerOf(meta *metav1.ObjectMeta) (deployer, bool) {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(meta.Labels)), maps.Keys(meta.Annotations))
	managers := []string{strings.ToLower(meta.Labels["app.kubernetes.io/managed-by"])}
	for _, entry := range meta.ManagedFields {
		managers = append(managers, entry.Manager)
	}
	for _, tool := range deployers {
		if anyStartsWith(keys, tool.keys) || anyStartsWith(managers, tool.managers) {
			return tool, true
		}
	}
	return deployer{}, false
}

func anyStartsWith(texts, prefixes []string) bool {
	return slices.ContainsFunc(texts, func(text string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(text, prefix) })
	})
}
