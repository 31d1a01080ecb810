//go:build cluster

package cluster

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"echelon.dev/echelon/internal/settings"
)

// awaitRevision waits until the group has settled on its newest template, and returns its pods by name.
func (a *application) awaitRevision(size int, has func(corev1.Container) bool) map[string]corev1.Pod {
	a.t.Helper()
	a.await("every pod has the new template", func(c *assert.CollectT) {
		for _, pod := range a.pods(c, "rollout-group="+a.group) {
			require.True(c, has(pod.Spec.Containers[0]), pod.Name)
		}
	})
	a.awaitSize(size)
	pods := map[string]corev1.Pod{}
	for _, pod := range a.pods(a.t, "rollout-group="+a.group) {
		pods[pod.Name] = pod
	}
	return pods
}

func TestPodsAreUpdatedInPlace(t *testing.T) {
	t.Parallel()
	const size = 3
	store := install(t, "in-place", tested, "updateInPlace=true").startStore(size, values{
		Memory: "64Mi", Annotations: map[string]string{settings.KeyInPlace: "resources,images"},
	})
	removed := store.observe()

	store.values.Memory = "96Mi"
	store.deploy()
	resized := store.awaitRevision(size, func(c corev1.Container) bool {
		return c.Resources.Limits.Memory().String() == "96Mi"
	})
	require.Len(t, resized, 9)
	for name, pod := range resized {
		require.Zero(t, pod.Status.ContainerStatuses[0].RestartCount, "the restarts of %s", name)
		require.Equal(t, strconv.Itoa(96<<20), strings.TrimSpace(store.kubectl("exec", name, "--", "/app", "memory-limit")),
			"the limit in the cgroup of %s", name)
	}

	store.values.Tag = "2"
	store.deploy()
	type outage struct {
		pod      corev1.Pod
		from, to time.Time
	}
	var outages []outage
	hasNewImage := func(c corev1.Container) bool { return strings.HasSuffix(c.Image, ":2") }
	for name, pod := range store.awaitRevision(size, hasNewImage) {
		container := pod.Status.ContainerStatuses[0]
		require.Equal(t, resized[name].UID, pod.UID)
		require.EqualValues(t, 1, container.RestartCount, "the restarts of %s", name)
		outages = append(outages,
			outage{pod, container.LastTerminationState.Terminated.FinishedAt.Time, container.State.Running.StartedAt.Time})
	}
	for _, one := range outages {
		down := 0
		for _, other := range outages {
			if !other.from.After(one.from) && other.to.After(one.from) {
				down++
				require.Equal(t, one.pod.Spec.NodeName, other.pod.Spec.NodeName, "%s stopped while %s was down",
					one.pod.Name, other.pod.Name)
			}
		}
		require.LessOrEqual(t, down, 2, "the pods that were down when %s stopped", one.pod.Name)
	}
	require.Empty(t, removed.pods())
	store.requireNoWriteHarmed()

	store.deployNextVersion()
	store.awaitSize(size)
	require.Len(t, removed.pods(), 9)
	removed.requireOneZoneAtATime()
	store.requireNoWriteHarmed()
}
