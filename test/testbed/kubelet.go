package testbed

import (
	"cmp"
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
)

// The simulated kubelet decides by a pod's image how it behaves. Any other image runs and turns Ready.
const (
	ImageCrashing = "app:crashing"
	ImagePending  = "app:pending"
	ImageUnready  = "app:unready"
)

// How long a pod takes to turn Ready and to end, unless its annotations say otherwise.
const (
	Startup            = 300 * time.Millisecond
	Shutdown           = 100 * time.Millisecond
	AnnotationStartup  = "testbed/startup"
	AnnotationShutdown = "testbed/shutdown"
)

// AnnotationIP is the address that the kubelet reports for a pod. Without it the pod has none, and is not probed.
// In it, %d stands for the pod's ordinal plus one.
const AnnotationIP = "testbed/ip"

// AnnotationNodes lists nodes with commas between them. A pod that has no node is bound to the one at its ordinal.
const AnnotationNodes = "testbed/nodes"

func (plane *Plane) startKubelet() {
	ctx, stop := context.WithCancel(plane.t.Context())
	plane.t.Cleanup(stop)
	asNode := rest.CopyConfig(plane.Config)
	asNode.Impersonate = rest.ImpersonationConfig{
		UserName: "system:node:testbed",
		Groups:   []string{"system:nodes", "system:masters"},
	}
	node := coreclient.NewForConfigOrDie(asNode)
	after := func(pod *corev1.Pod, annotation string, usual time.Duration, act func() error) {
		if d, err := time.ParseDuration(pod.Annotations[annotation]); err == nil {
			usual = d
		}
		time.AfterFunc(usual, func() {
			retryable := func(err error) bool {
				return err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) && ctx.Err() == nil
			}
			for retryable(act()) {
				time.Sleep(time.Second) // the API server is away
			}
		})
	}
	changed := func(old, pod *corev1.Pod) {
		isNew := old == nil || old.UID != pod.UID
		switch image := pod.Spec.Containers[0].Image; {
		case pod.DeletionTimestamp != nil && (isNew || old.DeletionTimestamp == nil):
			after(pod, AnnotationShutdown, Shutdown, func() error {
				return node.Pods(pod.Namespace).Delete(ctx, pod.Name,
					metav1.DeleteOptions{GracePeriodSeconds: new(int64), Preconditions: metav1.NewUIDPreconditions(string(pod.UID))})
			})
		case isNew && image != ImagePending:
			if pod.Annotations[AnnotationNodes] != "" {
				after(pod, "", 0, func() error { return plane.schedule(ctx, pod) })
			}
			after(pod, AnnotationStartup, Startup, func() error {
				return plane.report(ctx, pod, image != ImageCrashing && image != ImageUnready)
			})
		case pod.DeletionTimestamp == nil:
			if next := afterChangesInPlace(pod); next != nil {
				after(pod, "", Shutdown, func() error {
					_, err := node.Pods(pod.Namespace).UpdateStatus(ctx, next, metav1.UpdateOptions{})
					return err // After a conflict, the newer version of the pod comes by here too.
				})
			}
		}
	}
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(plane.Kube.CoreV1().RESTClient(), "pods", "", fields.Everything()),
		ObjectType:    &corev1.Pod{},
		Handler: cache.ResourceEventHandlerFuncs{
			//nolint:forcetypeassert // the informer's type
			AddFunc: func(pod any) { changed(nil, pod.(*corev1.Pod)) },
			//nolint:forcetypeassert // the informer's type
			UpdateFunc: func(old, pod any) { changed(old.(*corev1.Pod), pod.(*corev1.Pod)) },
		},
	})
	go informer.RunWithContext(ctx)
}

func ordinalOf(pod *corev1.Pod) int {
	ordinal, _ := strconv.Atoi(pod.Labels[appsv1.PodIndexLabel])
	return ordinal
}

// schedule does the scheduler's job for a pod with AnnotationNodes.
func (plane *Plane) schedule(ctx context.Context, pod *corev1.Pod) error {
	nodes := strings.Split(pod.Annotations[AnnotationNodes], ",")
	return plane.Kube.CoreV1().Pods(pod.Namespace).Bind(ctx, &corev1.Binding{
		ObjectMeta: metav1.ObjectMeta{Name: pod.Name, UID: pod.UID},
		Target:     corev1.ObjectReference{Kind: "Node", Name: nodes[ordinalOf(pod)%len(nodes)]},
	}, metav1.CreateOptions{})
}

// report writes the status of a pod whose containers have started.
func (plane *Plane) report(ctx context.Context, pod *corev1.Pod, ready bool) error {
	now, condition := metav1.Now(), corev1.ConditionFalse
	if ready {
		condition = corev1.ConditionTrue
	}
	status := corev1.PodStatus{
		Phase:      corev1.PodRunning,
		StartTime:  cmp.Or(pod.Status.StartTime, &now),
		PodIP:      strings.Replace(pod.Annotations[AnnotationIP], "%d", strconv.Itoa(ordinalOf(pod)+1), 1),
		Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: condition, LastTransitionTime: now}},
	}
	for _, c := range pod.Spec.Containers {
		container := corev1.ContainerStatus{
			Name: c.Name, Image: c.Image, Ready: ready, ContainerID: containerID(pod, c.Name, 0), Resources: &c.Resources,
			State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: now}},
		}
		if c.Image == ImageCrashing {
			container.State = corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}}
			container.RestartCount = 3
		}
		status.ContainerStatuses = append(status.ContainerStatuses, container)
	}
	// The UID is the precondition, so that a later pod of the name is left alone.
	update := pod.DeepCopy()
	update.ResourceVersion, update.Status = "", status
	_, err := plane.Kube.CoreV1().Pods(pod.Namespace).UpdateStatus(ctx, update, metav1.UpdateOptions{})
	return err
}

// SetReady makes a running pod fail or recover.
func (n *Namespace) SetReady(pod string, ready bool) {
	n.T.Helper()
	current := n.Pod(pod)
	require.NotNil(n.T, current, "pod %s", pod)
	require.NoError(n.T, n.report(n.T.Context(), current, ready))
}

// Serving reports whether a pod is Ready and not on its way out.
func Serving(pod *corev1.Pod) bool {
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodReady {
			return c.Status == corev1.ConditionTrue && pod.DeletionTimestamp == nil
		}
	}
	return false
}
