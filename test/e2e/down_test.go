package e2e

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"echelon.dev/echelon/internal/cli"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	bed "echelon.dev/echelon/test/testbed"
)

func TestLeaversThatKubernetesWillNotRemoveAreDeleted(t *testing.T) {
	n := namespace(t)
	ref := n.Template("db", 3)
	ordered := func(s *appsv1.StatefulSet) { s.Spec.PodManagementPolicy = appsv1.OrderedReadyPodManagement }
	zones := n.Group("db", 3, bed.Mirror(ref), bed.Prepare("0s"), ordered)
	for _, z := range zones {
		n.SetReady(z.Pod(1), false)
		n.SetReady(z.Pod(2), false)
	}
	n.StartGuarding()

	ref.Scale(1)
	for _, z := range zones {
		bed.Await(t, "both leavers are gone", func() bool { return n.Pod(z.Pod(1)) == nil && n.Pod(z.Pod(2)) == nil })
		z.AwaitEvent(reason.PodsRemoved, z.Pod(2))
		require.True(t, bed.Serving(n.Pod(z.Pod(0))))
	}
	awaitStatus(n, "db", `/db  Settled  3 pods Ready in 3 zones`)
}

func dataClaim(name string) *corev1.PersistentVolumeClaim {
	return &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: corev1.PersistentVolumeClaimSpec{
			AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			Resources: corev1.VolumeResourceRequirements{
				Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")},
			},
		},
	}
}

func TestACrashingUpscaleIsTakenBackUnlessAVolumeIsOlder(t *testing.T) {
	t.Parallel()
	for name, preparation := range map[string]bed.Option{"delay": bed.Delay("1h"), "prepare": bed.Prepare("0s")} {
		t.Run(name, func(t *testing.T) {
			n := namespace(t)
			older, err := n.Kube.CoreV1().PersistentVolumeClaims(n.Name).
				Create(t.Context(), dataClaim("data-db-zone-c-1"), metav1.CreateOptions{})
			require.NoError(t, err)
			ref := n.Template("db", 1)
			withVolume := func(s *appsv1.StatefulSet) {
				s.Spec.VolumeClaimTemplates = []corev1.PersistentVolumeClaim{*dataClaim("data")}
			}
			zones := n.Group("db", 1, bed.Mirror(ref), preparation, withVolume, bed.Annotation(settings.KeyPaused, "true"))
			n.StartGuarding()
			n.App.Intercept(bed.Answer("", http.StatusBadGateway, ""))
			zones.Deploy(bed.ImageCrashing)
			// A claim counts as new if it was created up to 10 s before its pod.
			time.Sleep(time.Until(older.CreationTimestamp.Add(12 * time.Second)))

			ref.Scale(2)
			for _, z := range zones {
				bed.Await(t, "the new pod crashes", func() bool {
					pod := n.Pod(z.Pod(1))
					return pod != nil && pod.Status.Phase == corev1.PodRunning
				})
			}
			ref.Scale(1)
			bed.Await(t, "the pods with new volumes leave", zones.At(1, 1, 2))
			zones[2].AwaitEvent(reason.PrepareFailed, "kubectl echelon forget pod/"+zones[2].Pod(1))
			bed.Hold(t, 2*time.Second, "the pod with an older volume stays", zones.At(1, 1, 2))

			require.Contains(t, plugin(n, cli.ExitNo, "forget", "pod/"+zones[2].Pod(0)), "is Ready")
			require.Contains(t, plugin(n, cli.ExitYes, "forget", "pod/"+zones[2].Pod(1)), "recorded for")
			zones[2].AwaitEvent(reason.PodForgotten, zones[2].Pod(1))
			bed.Await(t, "the forgotten pod leaves", zones.At(1))
			require.NotContains(t, zones[2].Get().Annotations, settings.KeyForget)
		})
	}
}
