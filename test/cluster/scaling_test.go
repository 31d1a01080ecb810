//go:build cluster

package cluster

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/reason"
)

// startStore starts zones that mirror a reference, from a manifest without replicas.
func (n *namespace) startStore(size int, v values) *application {
	n.t.Helper()
	v.Mirror = true
	store := n.application("store", v)
	store.setReference(size)
	store.deploy()
	store.awaitSize(size)
	store.requireNoWriteHarmed()
	return store
}

const metricsAPI = "v1beta1.external.metrics.k8s.io"

// autoscale aims an HPA at the reference. It asks for one pod in each zone for every 100 of the load.
func (a *application) autoscale() {
	a.t.Helper()
	a.t.Cleanup(func() { a.kubectl("delete", "apiservice", metricsAPI) })
	a.apply(fmt.Sprintf(`
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: %[1]s}
spec: {group: external.metrics.k8s.io, version: v1beta1, groupPriorityMinimum: 100, versionPriority: 100,
  insecureSkipTLSVerify: true, service: {namespace: %[2]s, name: %[3]s-client, port: 8443}}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: %[3]s}
spec:
  scaleTargetRef: {apiVersion: rollout-operator.grafana.com/v1, kind: ReplicaTemplate, name: %[3]s}
  maxReplicas: 5
  metrics: [{type: External, external: {metric: {name: load}, target: {type: AverageValue, averageValue: "100"}}}]
  behavior: {scaleDown: {stabilizationWindowSeconds: 0}}`, metricsAPI, a.name, a.group))
}

func (a *application) setLoad(load int) {
	a.askClient(a.t, http.MethodPost, fmt.Sprint("load/", load))
}

func TestAnHPAScalesTheZonesWithADelay(t *testing.T) {
	t.Parallel()
	const delay = time.Minute
	store := install(t, "autoscaling", tested).startStore(1, values{Annotations: delayed(delay)})
	store.autoscale()
	store.setLoad(300)
	store.awaitSize(3)
	store.requireNoWriteHarmed()

	// A dip that is shorter than the delay removes nothing.
	removed := store.observe()
	store.setLoad(100)
	store.awaitReason(reason.DownscaleDelayed)
	store.setLoad(300)
	store.awaitSize(3)
	require.Empty(t, removed.pods())

	store.setLoad(200)
	store.awaitSize(2)
	assert.ElementsMatch(t, []string{"store-zone-a-2", "store-zone-b-2", "store-zone-c-2"}, removed.pods())
	store.requireDrained(3, delay)
	store.requireNoWriteHarmed()
	store.await("the reference's status follows", func(c *assert.CollectT) {
		written, err := store.try("", "kubectl", "get", "replicatemplate", "store", "--output=jsonpath={.status.replicas}")
		require.NoError(c, err)
		assert.Equal(c, "2", written)
	})
}

func TestZonesAreRecreatedAroundTheirPods(t *testing.T) {
	t.Parallel()
	const delay = 45 * time.Second
	store := install(t, "recreation", tested).startStore(3, values{Annotations: delayed(delay)})
	recreate := func() {
		store.kubectl("delete", "statefulsets", "--selector=rollout-group=store", "--cascade=orphan")
		store.deploy()
	}

	removed := store.observe()
	recreate()
	store.awaitSize(3)
	removed.requireNone(5 * time.Second)

	// A delay that is running carries on in the new StatefulSets.
	store.setReference(2)
	store.awaitReason(reason.DownscaleDelayed)
	recreate()
	store.awaitSize(2)
	assert.ElementsMatch(t, []string{"store-zone-a-2", "store-zone-b-2", "store-zone-c-2"}, removed.pods())
	store.requireDrained(3, delay)
	store.requireNoWriteHarmed()
}
