package e2e

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"echelon.dev/echelon/internal/cli"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
	bed "echelon.dev/echelon/test/testbed"
)

func memory(amount string) bed.Option {
	return func(s *appsv1.StatefulSet) {
		s.Spec.Template.Spec.Containers[0].Resources.Limits = corev1.ResourceList{
			corev1.ResourceMemory: resource.MustParse(amount),
		}
	}
}

func hasPodResize(n *bed.Namespace) bool {
	n.T.Helper()
	core, err := n.Kube.Discovery().ServerResourcesForGroupVersion("v1")
	require.NoError(n.T, err)
	return slices.ContainsFunc(core.APIResources, func(r metav1.APIResource) bool { return r.Name == "pods/resize" })
}

// inPlaceGroup is two zones of two pods that ask for updates in place, under a budget.
type inPlaceGroup struct {
	bed.Zones
	n    *bed.Namespace
	name string
	// uids holds the first pod of each name.
	uids map[string]types.UID
}

func newInPlaceGroup(n *bed.Namespace, name string, options ...bed.Option) *inPlaceGroup {
	n.T.Helper()
	options = append(options, memory("1Gi"), bed.Annotation(settings.KeyInPlace, "resources,images"))
	g := &inPlaceGroup{n: n, name: name, uids: map[string]types.UID{},
		Zones: bed.Zones{n.Zone(name, "a", 2, options...), n.Zone(name, "b", 2, options...)}.Settled()}
	require.NoError(n.T, n.Budget(name, bed.JSON{"maxUnavailable": 1}))
	for _, z := range g.Zones {
		for ordinal := range 2 {
			g.uids[z.Pod(ordinal)] = n.Pod(z.Pod(ordinal)).UID
		}
	}
	return g
}

func (g *inPlaceGroup) first() string { return g.Zones[0].Pod(0) }

func (g *inPlaceGroup) setMemory(amount string) {
	g.n.T.Helper()
	g.n.Kubectl("set", "resources", "statefulset", "-l", settings.KeyGroup+"="+g.name, "--limits=memory="+amount)
}

// hold keeps the kubelet from changing the first pod, or lets it again for "".
func (g *inPlaceGroup) hold(how string) {
	g.n.T.Helper()
	g.n.Kubectl("annotate", "--overwrite", "pod", g.first(), bed.AnnotationInPlace+"="+how)
}

// awaitDone waits until every pod runs its template, and returns those that were replaced and the others' restarts.
func (g *inPlaceGroup) awaitDone() (replaced []string, restarts int) {
	g.n.T.Helper()
	bed.Await(g.n.T, "every pod runs its template", func() bool {
		replaced, restarts = nil, 0
		for _, z := range g.Zones {
			sts := z.Get()
			wanted := sts.Spec.Template.Spec.Containers[0]
			for ordinal := range 2 {
				pod := g.n.Pod(z.Pod(ordinal))
				if pod == nil || !bed.Serving(pod) || sts.Status.ObservedGeneration != sts.Generation ||
					pod.Labels[workload.RevisionLabel] != sts.Status.UpdateRevision || pod.Annotations[settings.KeyUpdate] != "" {
					return false
				}
				running := pod.Status.ContainerStatuses[0]
				require.True(g.n.T, strings.HasSuffix(running.Image, wanted.Image), "the image of %s", pod.Name)
				// A release that cannot resize has the resources only in the spec.
				inForce := cmp.Or(running.Resources, &pod.Spec.Containers[0].Resources)
				require.Equal(g.n.T, wanted.Resources.Limits.Memory().Value(), inForce.Limits.Memory().Value())
				require.Equal(g.n.T, wanted.Resources.Limits.Memory().Value(), inForce.Requests.Memory().Value())
				restarts += int(running.RestartCount)
				if pod.UID != g.uids[pod.Name] {
					replaced = append(replaced, pod.Name)
				}
			}
		}
		return true
	})
	return replaced, restarts
}

func (g *inPlaceGroup) requireDone(restarts int, replaced ...string) {
	g.n.T.Helper()
	actualReplaced, actualRestarts := g.awaitDone()
	require.Equal(g.n.T, replaced, actualReplaced, "the pods that were replaced")
	require.Equal(g.n.T, restarts, actualRestarts, "the restarts of containers")
}

// requireOnlyFirstTouched checks that the first pod still has its old revision label, and that no other has changed.
func (g *inPlaceGroup) requireOnlyFirstTouched() {
	g.n.T.Helper()
	require.NotEqual(g.n.T, g.Zones[0].Get().Status.UpdateRevision, g.n.Pod(g.first()).Labels[workload.RevisionLabel])
	for name, uid := range g.uids {
		pod := g.n.Pod(name)
		require.Equal(g.n.T, uid, pod.UID)
		require.Equal(g.n.T, name == g.first(), pod.Annotations[settings.KeyUpdate] != "", "whether %s is updated", name)
	}
}

func TestPodsAreUpdatedInPlace(t *testing.T) {
	n := namespace(t)
	startChart(t, n, "updateInPlace: true")
	cases := map[string]func(*bed.Namespace){
		"a pod that is about to restart counts as down": func(n *bed.Namespace) {
			g := newInPlaceGroup(n, "image")
			g.hold("silently")
			g.Deploy("app:v2")
			bed.Await(n.T, "the pod holds up an eviction", func() bool {
				err := n.Evict(g.Zones[1].Pod(0), metav1.DryRunAll)
				return apierrors.IsTooManyRequests(err) && strings.Contains(err.Error(), "restarting in place")
			})
			require.True(n.T, bed.Serving(n.Pod(g.first())))
			g.requireOnlyFirstTouched()
			g.hold("")
			g.requireDone(4)
		},
		"a bad image costs one pod": func(n *bed.Namespace) {
			g := newInPlaceGroup(n, "bad")
			g.Deploy(bed.ImageCrashing)
			g.AwaitEvent(reason.PodFailing, g.first())
			g.requireOnlyFirstTouched()
			slices.Reverse(g.Zones) // The second zone must not be left alone with the bad image.
			g.Deploy("app:v1")
			slices.Reverse(g.Zones)
			g.requireDone(0, g.first())
		},
		"a restart replaces the pods": func(n *bed.Namespace) {
			g := newInPlaceGroup(n, "restart")
			plugin(n, cli.ExitYes, "restart", g.name)
			g.requireDone(0, slices.Sorted(maps.Keys(g.uids))...)
			g.AwaitEvent(reason.NotInPlace, "metadata.annotations has changed")
		},
	}
	if hasPodResize(n) {
		maps.Copy(cases, resizeCases)
	} else {
		cases["more memory replaces the pods"] = func(n *bed.Namespace) {
			g := newInPlaceGroup(n, "memory")
			g.setMemory("2Gi")
			g.requireDone(0, slices.Sorted(maps.Keys(g.uids))...)
			g.AwaitEvent(reason.NotInPlace, "pods/resize")
		}
	}
	inParallel(t, n, cases)
}

var resizeCases = map[string]func(*bed.Namespace){
	"more memory takes no pod down": func(n *bed.Namespace) {
		g := newInPlaceGroup(n, "memory", bed.Annotation(settings.KeyPaused, "true"))
		g.hold("Deferred")
		g.setMemory("2Gi")
		awaitStatus(n, g.name, `2 pods will be resized in place, with no restart`)
		plugin(n, cli.ExitYes, "resume", g.name)
		awaitStatus(n, g.name, `waiting\s+for\s+room`)
		g.requireOnlyFirstTouched()
		awaitEviction(n, g.Zones[1].Pod(0), metav1.DryRunAll)
		g.hold("")
		g.requireDone(0)
		g.AwaitEvent(reason.PodsUpdated, "in place")
		plugin(n, cli.ExitYes, "wait", g.name, "--timeout=90s")
	},
	"memory and an image change together": func(n *bed.Namespace) {
		g := newInPlaceGroup(n, "both", bed.Annotation(settings.KeyPaused, "true"))
		g.setMemory("2Gi")
		g.Deploy("app:v2")
		awaitStatus(n, g.name, `(?s)(2 pods will be updated in place, within the budget.*){2}`)
		plugin(n, cli.ExitYes, "resume", g.name)
		g.requireDone(4)
	},
	"a resize restarts a container that asks for it": func(n *bed.Namespace) {
		g := newInPlaceGroup(n, "policy", func(s *appsv1.StatefulSet) {
			s.Spec.Template.Spec.Containers[0].ResizePolicy = []corev1.ContainerResizePolicy{
				{ResourceName: corev1.ResourceMemory, RestartPolicy: corev1.RestartContainer},
			}
		})
		g.setMemory("2Gi")
		g.requireDone(4)
	},
	"an infeasible resize replaces the pod": func(n *bed.Namespace) {
		g := newInPlaceGroup(n, "infeasible")
		g.hold("Infeasible")
		g.setMemory("2Gi")
		g.requireDone(0, g.first())
		g.AwaitEvent(reason.NotInPlace, "infeasible", "too little memory")
	},
	"a second change follows one that is deferred": func(n *bed.Namespace) {
		g := newInPlaceGroup(n, "second")
		g.hold("Deferred")
		g.setMemory("8Gi")
		awaitStatus(n, g.name, `waiting\s+for\s+room`)
		g.setMemory("2Gi")
		bed.Await(n.T, "the pod asks for less", func() bool {
			return n.Pod(g.first()).Spec.Containers[0].Resources.Limits.Memory().String() == "2Gi"
		})
		g.hold("")
		g.requireDone(0)
	},
	"a revert undoes a resize that is deferred": func(n *bed.Namespace) {
		g := newInPlaceGroup(n, "revert")
		g.hold("Deferred")
		g.setMemory("8Gi")
		awaitStatus(n, g.name, `waiting\s+for\s+room`)
		g.setMemory("1Gi")
		g.requireDone(0)
	},
}

func TestAnUpdateInPlaceGoesOnAfterACrash(t *testing.T) {
	n := namespace(t)
	operator := startChart(t, n, "updateInPlace: true")
	g := newInPlaceGroup(n, "db")
	g.hold("silently")
	g.Deploy("app:v2")
	g.AwaitEvent(reason.PodsUpdated)
	operator.Kill()
	g.hold("")
	bed.Await(t, "the container restarts", func() bool {
		return n.Pod(g.first()).Status.ContainerStatuses[0].RestartCount == 1
	})
	g.requireOnlyFirstTouched()
	operator.Restart()
	g.requireDone(4)
}

func TestPodsAreReplacedWhereAnUpdateInPlaceIsRuledOut(t *testing.T) {
	n := namespace(t)
	startChart(t, n, "")
	g := newInPlaceGroup(n, "db", bed.Annotation(settings.KeyPaused, "true"))
	g.setMemory("2Gi")
	awaitStatus(n, g.name, `(?s)will be replaced, because the operator lacks get on\s+controllerrevisions`)
	if !hasPodResize(n) {
		return
	}

	// The permissions are picked up, and then the API server refuses the resize of one pod.
	n.Apply(fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: %[1]s}
spec:
  matchConstraints:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}}
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/resize]}]
  validations: [{expression: 'request.name != "%[2]s"', message: this pod keeps its size}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: %[1]s}
spec: {policyName: %[1]s, validationActions: [Deny]}`, n.Name, g.first()))
	bed.Await(t, "the policy is in force", func() bool {
		_, err := n.Kube.CoreV1().Pods(n.Name).UpdateResize(t.Context(), g.first(), n.Pod(g.first()),
			metav1.UpdateOptions{DryRun: []string{metav1.DryRunAll}})
		return apierrors.IsInvalid(err)
	})
	n.Kubectl("create", "role", "in-place", "--verb=get,patch", "--resource=controllerrevisions,pods/resize")
	bindRole(n, "echelon", "in-place")
	awaitStatus(n, g.name, `(?s)(2 pods will be resized in place.*){2}`)
	plugin(n, cli.ExitYes, "resume", g.name)
	g.requireDone(0, g.first())
	g.AwaitEvent(reason.NotInPlace, "this pod keeps its size")
}
