// Package bench measures the built operator on a real control plane. Each
// figure has its floor beside it: what the same cluster takes without an operator.
package bench

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	bed "echelon.dev/echelon/test/testbed"
)

// fresh gives each benchmark a control plane of its own, so that none pays for another's objects.
func fresh(b *testing.B) *bed.Namespace {
	b.Helper()
	plane := bed.StartPlane(b)
	plane.Binary = plane.Build("echelon")
	b.ReportMetric(0, "ns/op")
	return plane.Namespace(b)
}

func start(n *bed.Namespace, flags ...string) *bed.Operator {
	return n.Run(bed.Launch{Direct: true, Flags: flags}).AwaitReady()
}

func startGuarding(n *bed.Namespace) *bed.Operator {
	operator := start(n, "-server-tls.enabled")
	n.Admit(nil, operator)
	return operator
}

func compare(b *testing.B, figure, floor time.Duration) {
	b.Helper()
	b.ReportMetric(figure.Seconds()*1000, "ms")
	b.ReportMetric(floor.Seconds()*1000, "floor-ms")
	b.ReportMetric(figure.Seconds()/floor.Seconds(), "x-floor")
}

func median(runs int, run func(i int) time.Duration) time.Duration {
	took := make([]time.Duration, runs)
	for i := range took {
		took[i] = run(i)
	}
	slices.Sort(took)
	return took[runs/2]
}

func timed(act func()) time.Duration {
	began := time.Now()
	act()
	return time.Since(began)
}

// podless keeps a zone at one Pending pod, so that the StatefulSet controller's work stays out of a figure.
func podless(s *appsv1.StatefulSet) {
	s.Spec.PodManagementPolicy = appsv1.OrderedReadyPodManagement
	bed.Image(bed.ImagePending)(s)
}

// untilScaled times an action up to the moment when so many StatefulSets are seen with the count.
func untilScaled(n *bed.Namespace, sets, replicas int, act func()) time.Duration {
	api := n.Kube.AppsV1().StatefulSets(n.Name)
	list, err := api.List(n.T.Context(), metav1.ListOptions{Limit: 1})
	require.NoError(n.T, err)
	options := metav1.ListOptions{ResourceVersion: list.ResourceVersion, TimeoutSeconds: new(int64(600))}
	changes, err := api.Watch(n.T.Context(), options)
	require.NoError(n.T, err)
	defer changes.Stop()
	return timed(func() {
		go act()
		for scaled := map[string]bool{}; len(scaled) < sets; {
			set, open := (<-changes.ResultChan()).Object.(*appsv1.StatefulSet)
			require.True(n.T, open, "the watch ended with %d of %d StatefulSets scaled", len(scaled), sets)
			if int(*set.Spec.Replicas) == replicas {
				scaled[set.Name] = true
			}
		}
	})
}

// reportPeak also reports how much of the resident memory is the program's own file, which varies with the page cache.
func reportPeak(b *testing.B, operator *bed.Operator) {
	b.Helper()
	b.ReportMetric(memoryMiB(b, operator.PID(), "VmHWM"), "peak-MiB")
	b.ReportMetric(memoryMiB(b, operator.PID(), "RssFile"), "file-MiB")
}

// memoryMiB reads a field of a process's status in /proc.
func memoryMiB(b *testing.B, pid int, field string) float64 {
	b.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	require.NoError(b, err)
	kibibytes, err := strconv.ParseFloat(string(regexp.MustCompile(field + `:\s*(\d+) kB`).FindSubmatch(status)[1]), 64)
	require.NoError(b, err)
	return kibibytes / 1024
}

func cpuSeconds(operator *bed.Operator) float64 { return operator.Metric("process_cpu_seconds_total") }

// requests adds up the count or the sum of the durations of the operator's requests whose labels match.
func requests(operator *bed.Operator, part, labels string) (total float64) {
	_, page := operator.Get("/metrics")
	lines := regexp.MustCompile(`(?m)^rollout_operator_kubernetes_api_client_request_duration_seconds_` +
		part + `{.*` + labels + `.*} (\S+)$`)
	for _, series := range lines.FindAllStringSubmatch(page, -1) {
		value, _ := strconv.ParseFloat(series[1], 64)
		total += value
	}
	return total
}

// profile reports the mean duration of each kind of request.
func profile(b *testing.B, operator *bed.Operator, kinds map[string]string) {
	b.Helper()
	for name, labels := range kinds {
		b.ReportMetric(1000*requests(operator, "sum", labels)/requests(operator, "count", labels), name+"-ms")
	}
}

// awaitRest waits until the operator has sent no request for three seconds.
func awaitRest(b *testing.B, operator *bed.Operator) {
	b.Helper()
	bed.AwaitFor(b, 20*time.Minute, "the operator is at rest", func() bool {
		return requestsWithin(operator, 3*time.Second) == 0
	})
}

// requestsWithin waits, and returns how many requests the operator has made meanwhile. Watches are not counted.
func requestsWithin(operator *bed.Operator, period time.Duration) float64 {
	before := requests(operator, "count", "")
	time.Sleep(period)
	return requests(operator, "count", "") - before
}
