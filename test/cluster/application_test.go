//go:build cluster

package cluster

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/status"
	"echelon.dev/echelon/test/cluster/app/verdict"
	"echelon.dev/echelon/test/testbed"
)

const applicationChart = "testdata/application"

// values are those of the charts in testdata.
type values struct {
	System          string            `json:"system,omitempty"`
	Replicas        int               `json:"replicas,omitempty"`
	Mirror          bool              `json:"mirror,omitempty"`
	Version         int               `json:"version"`
	Memory          string            `json:"memory,omitempty"`
	Tag             string            `json:"tag,omitempty"`
	Broken          bool              `json:"broken,omitempty"`
	Isolated        bool              `json:"isolated,omitempty"`
	MinReadySeconds int               `json:"minReadySeconds,omitempty"`
	Labels          map[string]string `json:"labels,omitempty"`
	Annotations     map[string]string `json:"annotations,omitempty"`
}

// delayed returns the annotations of a delayed downscale.
func delayed(delay time.Duration) map[string]string {
	return map[string]string{settings.KeyDelay: delay.String(), settings.KeyDelayURL: "http://pod:8080/drain"}
}

// application is a group of three zones, with its client.
type application struct {
	*namespace
	chart  string
	group  string
	values values
}

func (n *namespace) application(name string, v values) *application {
	v.Annotations = maps.Clone(v.Annotations)
	return &application{namespace: n, chart: applicationChart, group: name, values: v}
}

func (a *application) zone(zone string) string { return a.group + "-" + zone }

func (a *application) valuesFile() string {
	text, err := json.Marshal(a.values)
	require.NoError(a.t, err)
	return string(text)
}

func (a *application) manifest() string {
	a.t.Helper()
	return a.run(a.valuesFile(), "helm", "template", a.group, a.chart, "--values=-")
}

func (a *application) deploy() {
	a.t.Helper()
	a.apply(a.manifest())
}

func (a *application) deployNextVersion() {
	a.t.Helper()
	a.values.Version++
	a.deploy()
}

// setReference creates or scales the ReplicaTemplate that the zones mirror.
func (a *application) setReference(replicas int) {
	a.t.Helper()
	a.apply(fmt.Sprintf(`{"apiVersion": "rollout-operator.grafana.com/v1", "kind": "ReplicaTemplate",
		"metadata": {"name": %q}, "spec": {"replicas": %d, "labelSelector": "name=%s"}}`,
		a.group, replicas, a.zone("zone-a")))
}

// replicas returns spec.replicas of each zone.
func (a *application) replicas(t require.TestingT) (counts []int) {
	for _, zone := range zones {
		sts, err := kube.AppsV1().StatefulSets(a.name).Get(a.t.Context(), a.zone(zone), metav1.GetOptions{})
		require.NoError(t, err)
		counts = append(counts, int(*sts.Spec.Replicas))
	}
	return counts
}

func (a *application) awaitReplicaCounts(counts ...int) {
	a.t.Helper()
	a.await(fmt.Sprint(a.group, " has the replicas ", counts), func(c *assert.CollectT) {
		assert.Equal(c, counts, a.replicas(c))
	})
}

// status asks the plugin.
func (a *application) status(t require.TestingT) status.Group {
	output, err := a.try("", a.release.plugin(), "status", "group/"+a.group, "--output=json")
	require.NoError(t, err)
	var report status.Report
	require.NoError(t, json.Unmarshal([]byte(output), &report))
	require.Len(t, report.Groups, 1)
	return report.Groups[0]
}

func (a *application) reason(t require.TestingT, code reason.Code) status.Reason {
	report := a.status(t)
	i := slices.IndexFunc(report.Reasons, func(r status.Reason) bool { return r.Code == code })
	require.NotEqual(t, -1, i, "%s is %s, and not for %s: %s", a.group, report.State, code, report.Cause)
	return report.Reasons[i]
}

func (a *application) awaitReason(code reason.Code) (why status.Reason) {
	a.t.Helper()
	a.await(a.group+" reports "+string(code), func(c *assert.CollectT) { why = a.reason(c, code) })
	return why
}

// awaitSize waits until each zone has that many pods, all Ready and on the deployed version, and the plugin agrees.
func (a *application) awaitSize(size int) {
	a.t.Helper()
	a.await(fmt.Sprintf("%s is settled at %d", a.group, size), func(c *assert.CollectT) {
		require.Equal(c, []int{size, size, size}, a.replicas(c))
		pods := a.pods(c, "rollout-group="+a.group)
		require.Len(c, pods, size*len(zones))
		for _, pod := range pods {
			require.True(c, testbed.Serving(&pod), "%s is Ready", pod.Name)
			require.Equal(c, strconv.Itoa(a.values.Version), pod.Annotations["version"], "the version of %s", pod.Name)
		}
	})
	a.run("", a.release.plugin(), "wait", a.group, "--timeout="+patience.String())
}

// askClient sends a request to the client through the API server.
func (a *application) askClient(t require.TestingT, method, path string) []byte {
	body, err := kube.CoreV1().RESTClient().Verb(method).Namespace(a.name).Resource("services").
		Name(a.group + "-client:http").SubResource("proxy").Suffix(path).DoRaw(a.t.Context())
	require.NoError(t, err, "%s", body)
	return body
}

// verdict waits until the client has made further writes, and returns what it says of all of them.
func (a *application) verdict() (report verdict.Report) {
	a.t.Helper()
	enough := 0
	require.EventuallyWithT(a.t, func(c *assert.CollectT) {
		require.NoError(c, json.Unmarshal(a.askClient(c, http.MethodGet, "report"), &report))
		if enough == 0 {
			enough = report.Acknowledged + 10
		}
		require.GreaterOrEqual(c, report.Acknowledged, enough, "the client keeps writing: %v", report.Failed)
	}, patience, interval)
	return report
}

// requireNoWriteHarmed checks that every write so far was accepted, and that every copy of it can be read.
func (a *application) requireNoWriteHarmed() {
	a.t.Helper()
	report := a.verdict()
	a.t.Logf("%s: %d writes acknowledged, %d failed, %d copies lost",
		a.group, report.Acknowledged, len(report.Failed), len(report.Lost))
	require.Empty(a.t, report.Lost[:min(5, len(report.Lost))], "the first of the lost copies")
	require.Empty(a.t, report.Failed[:min(5, len(report.Failed))], "the first of the failed writes")
}

// requireDrained checks that so many pods have handed their data off, each after the whole delay.
func (a *application) requireDrained(pods int, delay time.Duration) {
	a.t.Helper()
	var handOffs []verdict.HandOff
	require.NoError(a.t, json.Unmarshal(a.askClient(a.t, http.MethodGet, "archive"), &handOffs))
	require.Len(a.t, handOffs, pods)
	for _, handOff := range handOffs {
		assert.GreaterOrEqual(a.t, handOff.Drained, delay, "the time for which %s drained", handOff.Pod)
	}
}
