package cli

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"echelon.dev/echelon/internal/cli/view"
	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/workload"
)

func (a *app) canEvict() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "can-evict pod|node NAME...",
		Short: "Say whether pods may be evicted, or a node drained, and why; nothing is changed",
		Example: `  kubectl echelon can-evict pod ingester-zone-a-0
  kubectl echelon can-evict node/worker-7`,
		Args:              argCount(1, math.MaxInt, "pods or nodes, such as: pod ingester-zone-a-0"),
		ValidArgsFunction: a.completion(podsAndNodes),
		RunE: a.connected(func(ctx context.Context, s *session, names []string) error {
			var pods []*corev1.Pod
			for _, arg := range names {
				// A drain covers all namespaces, so only an explicit -n limits the pods of a node.
				found, err := s.podsToEvict(ctx, arg, *a.kubeconfig.Namespace)
				if err != nil {
					return err
				}
				pods = append(pods, found...)
			}
			evictions, err := a.checkEvictions(ctx, s, pods)
			if err != nil {
				return err
			}
			if err := show(a, evictions, view.Verdicts); err != nil || evictions.Allowed {
				return err
			}
			return negativeAnswer("")
		}),
	}
	a.addOutput(cmd)
	return cmd
}

// podsToEvict returns the pod that arg names or, for a node, the pods that a drain would evict in drainNamespace. An
// empty drainNamespace means all namespaces.
func (s *session) podsToEvict(ctx context.Context, arg, drainNamespace string) ([]*corev1.Pod, error) {
	k, name, err := splitName(arg)
	switch {
	case err != nil:
		return nil, err
	case name == "" || (k == "" && kinds[name] != ""):
		return nil, fmt.Errorf("%q lacks a name; write pod NAME or node NAME", display.Truncate(arg))
	case k == kindGroup || k == kindZone || k == kindCluster:
		return nil, fmt.Errorf("%s: can-evict takes pods or nodes", display.Truncate(arg))
	case k != kindNode:
		pod, err := s.core.Pods(s.namespace).Get(ctx, name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			err = fmt.Errorf("there is no pod %q in namespace %s; for a node, write node/NAME",
				display.Truncate(name), s.namespace)
		}
		return []*corev1.Pod{pod}, err
	}
	onNode := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("spec.nodeName", name).String()}
	pods, err := list(ctx, s.core.Pods(drainNamespace).List, onNode, func(pod *corev1.Pod) *corev1.Pod { return pod })
	if err == nil && len(pods) == 0 {
		// Without this check, a mistyped name would look like an empty node.
		_, err = s.core.Nodes().Get(ctx, name, metav1.GetOptions{})
	}
	if apierrors.IsForbidden(err) && drainNamespace == "" {
		err = fmt.Errorf("%w; give -n to ask about one namespace", err)
	}
	slices.SortStableFunc(pods, func(a, b *corev1.Pod) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(workload.NameOf(a.Name), workload.NameOf(b.Name)),
			cmp.Compare(workload.OrdinalOf(a.Name), workload.OrdinalOf(b.Name)))
	})
	return slices.DeleteFunc(pods, func(pod *corev1.Pod) bool {
		owner := metav1.GetControllerOfNoCopy(pod)
		return pod.Annotations[corev1.MirrorPodAnnotationKey] != "" || (owner != nil && owner.Kind == "DaemonSet")
	}), err
}
