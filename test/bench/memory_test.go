package bench

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	bed "echelon.dev/echelon/test/testbed"
)

func BenchmarkMemoryBesidePods(b *testing.B) {
	for _, count := range []int{0, 10000} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			n := fresh(b)
			args := strings.Fields(strings.Repeat(strings.Repeat("x", 50)+" ", 60))
			spec := corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: bed.ImagePending, Args: args}}}
			var creates errgroup.Group
			creates.SetLimit(8)
			for i := range count {
				creates.Go(func() error {
					name := fmt.Sprint("other-", i)
					meta := metav1.ObjectMeta{Name: name, Labels: map[string]string{appsv1.StatefulSetPodNameLabel: name}}
					pod := &corev1.Pod{Spec: spec, ObjectMeta: meta}
					_, err := n.Kube.CoreV1().Pods(n.Name).Create(b.Context(), pod, metav1.CreateOptions{})
					return err
				})
			}
			require.NoError(b, creates.Wait())
			zones, operator := n.Group("db", 1), start(n)
			untilRolled(n, zones, "app:v2", 0, nil)
			reportPeak(b, operator)
			operator.Kill()

			floor := startFloor(b, n)
			untilRolled(n, zones, "app:v3", 1, floor.deletePod)
			b.ReportMetric(memoryMiB(b, floor.cmd.Process.Pid, "VmHWM"), "floor-MiB")
			floor.end()
		})
	}
}
