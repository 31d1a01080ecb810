package lint

import (
	"context"
	"path"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"echelon.dev/echelon/internal/display"
)

// OperatorImage returns the program and the tag of an image of Echelon or of rollout-operator.
// The program is empty for any other image. The tag is empty for an image that is named by its digest alone.
func OperatorImage(image string) (program, tag string) {
	named, _, _ := strings.Cut(image, "@")
	program, tag, _ = strings.Cut(path.Base(named), ":")
	if !isOperatorProgram(program) {
		return "", ""
	}
	return program, tag
}

func isOperatorProgram(name string) bool { return name == "echelon" || name == "rollout-operator" }

// checkSpread finds an operator that has several replicas and would still go down with a single node.
func (l *Linter) checkSpread(ctx context.Context) {
	if l.live == nil {
		return
	}
	for _, o := range l.operators {
		deployment := l.namespaces[o.Namespace].deployments[o.Name].object
		if replicas := deployment.Spec.Replicas; o.flags.DryRun || replicas == nil || *replicas < 2 {
			continue
		}
		nodes, err := l.live.nodesOf(ctx, deployment)
		if err != nil {
			l.report(Warning, CheckOperator, o.Origin, "whether its replicas share a node was not checked: %v", err)
			continue
		}
		for node, replicas := range nodes {
			if len(nodes) == 1 && replicas > 1 && l.live.mayHaveSeveralNodes(ctx) {
				l.report(Warning, CheckOperator, o.Origin, "all %d replicas run on node %s, so its loss stops scaling, "+
					"rollouts and the webhooks until a pod starts elsewhere; give the Deployment a topology spread "+
					"constraint if it has none, and restart it", replicas, display.Truncate(node))
			}
		}
	}
}

// nodesOf counts a Deployment's pods by node. It skips pods that are unscheduled, finished or terminating.
func (live *Live) nodesOf(ctx context.Context, deployment appManifest) (map[string]int, error) {
	pods, err := live.Dynamic.Resource(corev1.SchemeGroupVersion.WithResource("pods")).Namespace(deployment.Namespace).
		List(ctx, metav1.ListOptions{
			LabelSelector: metav1.FormatLabelSelector(deployment.Spec.Selector),
			FieldSelector: "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed",
		})
	if err != nil {
		return nil, err
	}
	nodes := map[string]int{}
	for _, pod := range pods.Items {
		if node, _, _ := unstructured.NestedString(pod.Object, "spec", "nodeName"); pod.GetDeletionTimestamp() == nil {
			nodes[node]++
		}
	}
	return nodes, nil
}

// mayHaveSeveralNodes is true for a user who may not list the nodes, as most clusters have several.
func (live *Live) mayHaveSeveralNodes(ctx context.Context) bool {
	nodes, err := live.Dynamic.Resource(corev1.SchemeGroupVersion.WithResource("nodes")).
		List(ctx, metav1.ListOptions{Limit: 2})
	return err != nil || len(nodes.Items) > 1
}
