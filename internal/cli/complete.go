package cli

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"echelon.dev/echelon/internal/workload"
)

// completionTimeout keeps a cluster that does not answer from freezing a shell.
const completionTimeout = 5 * time.Second

// completion offers the names that start with what was typed. It offers none after an error, since a shell has nowhere
// to show one.
func (a *app) completion(
	names func(ctx context.Context, s *session, args []string, typed string) []string,
) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		var offered []string
		if s, err := a.connect(); err == nil {
			offered = slices.DeleteFunc(names(ctx, s, args, typed), func(name string) bool {
				return !strings.HasPrefix(name, typed) || slices.Contains(args, name)
			})
		}
		slices.Sort(offered)
		return slices.Compact(offered), cobra.ShellCompDirectiveNoFileComp
	}
}

func groupsAndZones(ctx context.Context, s *session, _ []string, _ string) (names []string) {
	if state, err := s.readState(ctx); err == nil {
		for _, t := range state.targets() {
			names = append(names, t.name)
		}
	}
	return names
}

// groupsZonesAndPods offers pods once a zone's name is typed in full.
func groupsZonesAndPods(ctx context.Context, s *session, args []string, typed string) []string {
	names := groupsAndZones(ctx, s, args, typed)
	if slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(typed, name+"-") }) {
		names = append(names, s.names(ctx, "pods", s.namespace, workload.PodLabel)...)
	}
	return names
}

func podsAndNodes(ctx context.Context, s *session, args []string, _ string) []string {
	switch {
	case len(args) == 0:
		return []string{string(kindPod), string(kindNode)}
	case kinds[args[0]] == kindNode:
		return s.names(ctx, "nodes", "", "")
	}
	return s.names(ctx, "pods", s.namespace, "")
}

func (s *session) names(ctx context.Context, resource, namespace, selector string) []string {
	names, _ := list(ctx, s.metadata.Resource(corev1.SchemeGroupVersion.WithResource(resource)).Namespace(namespace).List,
		metav1.ListOptions{LabelSelector: selector}, (*metav1.PartialObjectMetadata).GetName)
	return names
}

func (a *app) completeFlags(root *cobra.Command) {
	namespaces := func(ctx context.Context, s *session, _ []string, _ string) []string {
		return s.names(ctx, "namespaces", "", "")
	}
	contexts := func(context.Context, *session, []string, string) []string {
		config, _ := a.kubeconfig.ToRawKubeConfigLoader().RawConfig()
		return slices.Collect(maps.Keys(config.Contexts))
	}
	cobra.CheckErr(root.RegisterFlagCompletionFunc("namespace", a.completion(namespaces)))
	cobra.CheckErr(root.RegisterFlagCompletionFunc("context", a.completion(contexts)))
}
