//go:build cluster

package cluster

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"echelon.dev/echelon/test/cluster/app/verdict"
	"echelon.dev/echelon/test/testbed"
)

const (
	stockChart   = "testdata/stock"
	stockMembers = 3
)

// loadStockImage puts ZooKeeper and Valkey on the nodes. The image is large, so only their tests load it.
var loadStockImage = sync.OnceValues(func() ([]byte, error) {
	return exec.Command(*script, "load", filepath.Join(*work, "stock.tar"), "localhost/stock").CombinedOutput()
})

// stock is three members of a stock system in one StatefulSet, with its recipe and its client.
// It has the application's ways to deploy and to ask the client, but no StatefulSet for each zone.
type stock struct{ *application }

// startStock deploys a system and its recipe. The settings are for Echelon's chart.
func startStock(t *testing.T, system string, settings ...string) stock {
	t.Helper()
	if system != "etcd" {
		output, err := loadStockImage()
		require.NoError(t, err, "%s", output)
	}
	n := install(t, "stock-"+system, tested, settings...)
	s := stock{&application{namespace: n, chart: stockChart, group: system}}
	t.Cleanup(s.describeMembers)
	s.kubectl("apply", "--filename=../../recipes/"+system+".yaml")
	s.deploy()
	s.await("the members have started", s.requirePodsUpdated)
	return s
}

func (s stock) selector() string          { return "app.kubernetes.io/name=" + s.group }
func (s stock) member(ordinal int) string { return fmt.Sprint(s.group, "-", ordinal) }

// observe leaves out pods that have no node, which never ran. kubectl drain evicts by name, so when the rollout
// has replaced a pod between two of its tries, it evicts the replacement that waits for the node.
func (s stock) observe() *observer {
	s.t.Helper()
	return s.observePods(metav1.ListOptions{LabelSelector: s.selector(), FieldSelector: "spec.nodeName!="})
}

func (s stock) describeMembers() {
	if !s.t.Failed() {
		return
	}
	for _, args := range [][]string{
		{"get", "rolloutgroup", s.group, "--output=yaml"},
		{"logs", "--selector=" + s.selector(), "--prefix", "--tail=20"},
	} {
		output, err := s.try("", "kubectl", args...)
		s.t.Logf("kubectl %v: %v\n%s", args, err, output)
	}
}

func (s stock) pod(t require.TestingT, name string) *corev1.Pod {
	pod, err := kube.CoreV1().Pods(s.name).Get(s.t.Context(), name, metav1.GetOptions{})
	require.NoError(t, err)
	return pod
}

// exec runs a command in a pod.
func (s stock) exec(pod string, command ...string) {
	s.t.Helper()
	s.kubectl(append([]string{"exec", pod, "--"}, command...)...)
}

func (s stock) requirePodsUpdated(c *assert.CollectT) {
	pods := s.pods(c, s.selector())
	require.Len(c, pods, stockMembers)
	for _, pod := range pods {
		require.True(c, testbed.Serving(&pod), "%s is Ready", pod.Name)
		require.Equal(c, strconv.Itoa(s.values.Version), pod.Annotations["version"], "the version of %s", pod.Name)
	}
}

// members is what the client sees.
func (s stock) members(t require.TestingT) (members verdict.Members) {
	require.NoError(t, json.Unmarshal(s.askClient(t, http.MethodGet, "members"), &members))
	return members
}

// awaitLeader waits until every member serves, and returns the one that leads.
func (s stock) awaitLeader() (leader string) {
	s.t.Helper()
	s.await("every member serves", func(c *assert.CollectT) {
		members := s.members(c)
		require.Empty(c, members.NotServing)
		require.Len(c, members.Leaders, 1)
		leader = members.Leaders[0]
	})
	return leader
}

// restartLeadersUntil restarts whichever member leads, until an election picks the given one.
func (s stock) restartLeadersUntil(wanted string) {
	s.t.Helper()
	for range 10 {
		leader := s.awaitLeader()
		if leader == wanted {
			return
		}
		s.kubectl("delete", "pod", leader)
	}
	require.FailNow(s.t, "ten elections did not pick "+wanted)
}

// rolloutGroup is the part of that object which Flux and kubectl wait read.
type rolloutGroup struct {
	Metadata metav1.ObjectMeta
	Status   struct {
		ObservedGeneration int64
		Conditions         []metav1.Condition
	}
}

func (s stock) getRolloutGroups() *rest.Request {
	return kube.CoreV1().RESTClient().Get().AbsPath("/apis/echelon.dev/v1/namespaces", s.name, "rolloutgroups")
}

// conditions returns those of the RolloutGroup, once they describe its present spec.
func (s stock) conditions(t require.TestingT) []metav1.Condition {
	body, err := s.getRolloutGroups().Suffix(s.group).DoRaw(s.t.Context())
	require.NoError(t, err)
	var group rolloutGroup
	require.NoError(t, json.Unmarshal(body, &group))
	require.Equal(t, group.Metadata.Generation, group.Status.ObservedGeneration)
	return group.Status.Conditions
}

// watchForStalls returns a function that ends the watch, and gives the message of each status that was Stalled.
func (s stock) watchForStalls() func() []string {
	s.t.Helper()
	request := s.getRolloutGroups().Param("watch", "true").Param("resourceVersion", "0")
	stream, err := request.Stream(s.t.Context())
	require.NoError(s.t, err)
	var stalls []string
	ended := make(chan error, 1)
	go func() {
		events := json.NewDecoder(stream)
		for {
			var event struct{ Object rolloutGroup }
			if err := events.Decode(&event); err != nil {
				ended <- err
				return
			}
			if conditions := event.Object.Status.Conditions; meta.IsStatusConditionTrue(conditions, "Stalled") {
				stalls = append(stalls, meta.FindStatusCondition(conditions, "Stalled").Message)
			}
		}
	}()
	return func() []string {
		select {
		case err := <-ended:
			require.NoError(s.t, err, "the watch has ended, so it may have missed a stall")
		default:
		}
		_ = stream.Close()
		<-ended
		return stalls
	}
}

func (s stock) requireCondition(t require.TestingT, name string, want bool) {
	conditions := s.conditions(t)
	require.Equal(t, want, meta.IsStatusConditionTrue(conditions, name), "%s, among %+v", name, conditions)
}

// awaitReady waits until every pod is on the deployed version and serves, and the RolloutGroup says so.
func (s stock) awaitReady() {
	s.t.Helper()
	s.await(s.group+" is Ready", func(c *assert.CollectT) {
		s.requirePodsUpdated(c)
		require.Empty(c, s.members(c).NotServing)
		s.requireCondition(c, "Ready", true)
		s.requireCondition(c, "Stalled", false)
	})
}

// requireUnharmed checks that a majority was up all along, and that every write was accepted and kept.
func (s stock) requireUnharmed() {
	s.t.Helper()
	require.Empty(s.t, s.members(s.t).MajorityLost)
	s.requireNoWriteHarmed()
}

// followLog returns a function that waits for the pod's container to end, and gives what it has logged from now on.
func (s stock) followLog(pod string) func() string {
	s.t.Helper()
	earlier := s.kubectl("logs", pod)
	stream, err := kube.CoreV1().Pods(s.name).GetLogs(pod, &corev1.PodLogOptions{Follow: true}).Stream(s.t.Context())
	require.NoError(s.t, err)
	return func() string {
		defer func() { _ = stream.Close() }()
		text, err := io.ReadAll(stream)
		require.NoError(s.t, err)
		return strings.TrimPrefix(string(text), earlier)
	}
}
