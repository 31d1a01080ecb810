//go:build cluster

package cluster

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
)

// applyCRDs does what Helm leaves to the user.
func (n *namespace) applyCRDs(r release) {
	n.t.Helper()
	n.run(n.helm("show", "crds", r.chart()), "kubectl", "apply", "--server-side", "--force-conflicts", "--filename=-")
}

// awaitRelease waits until only that release of the operator runs.
func (n *namespace) awaitRelease(r release) {
	n.t.Helper()
	n.release = r
	for _, pod := range n.awaitReplicas() {
		require.Equal(n.t, operatorImage+":"+r.version, pod.Spec.Containers[0].Image)
	}
}

// A delay, a pause between zones and a soak run while the operator is upgraded, and again while it is rolled back.
// Each has to keep its end, and to be served in full.
func TestAnUpgradeAndItsRollbackKeepEveryWait(t *testing.T) {
	const wait = 90 * time.Second
	n := install(t, "upgrade", first)
	n.applyCRDs(first)
	t.Cleanup(func() { n.applyCRDs(tested) })

	delay := n.application("delay", values{Mirror: true, Annotations: delayed(wait)})
	pause := n.application("pause", values{Mirror: true, Labels: map[string]string{settings.KeyZonePause: wait.String()}})
	soak := n.application("soak", values{Replicas: 1})
	delay.setReference(3)
	pause.setReference(2)
	sizes := map[*application]int{delay: 3, pause: 2, soak: 1}
	for app := range sizes {
		app.deploy()
	}
	soak.kubectl("annotate", "statefulset", "soak-zone-a", "soak-zone-b", settings.KeySoak+"="+wait.String())
	for app, size := range sizes {
		app.awaitSize(size)
		app.requireNoWriteHarmed()
	}

	waits := map[*application]reason.Code{
		delay: reason.DownscaleDelayed,
		pause: reason.PauseBetweenZones,
		soak:  reason.Soaking,
	}
	inMidWait := func(change func()) {
		t.Helper()
		ends := map[*application]time.Time{}
		for app, code := range waits {
			n.await(app.group+" has begun a wait", func(c *assert.CollectT) {
				ends[app] = app.reason(c, code).Until
				require.Greater(c, time.Until(ends[app]), wait/2)
			})
		}
		change()
		for app, code := range waits {
			require.WithinDuration(t, ends[app], app.awaitReason(code).Until, 3*time.Second, "the end of %s", code)
		}
	}

	shrunk, rolled := pause.observe(), soak.observe()
	delay.setReference(2)
	pause.setReference(1)
	soak.deployNextVersion()
	inMidWait(func() {
		n.applyCRDs(tested)
		n.helm("upgrade", "echelon", tested.chart(), "--reset-then-reuse-values", "--wait")
		n.awaitRelease(tested)
	})

	delay.awaitSize(2)
	rolled.awaitRemovalIn("zone-b")
	n.await("a second zone has shrunk", func(c *assert.CollectT) { assert.Len(c, shrunk.pods(), 2) })
	delay.setReference(1)
	inMidWait(func() {
		n.helm("rollback", "echelon", "--wait")
		n.awaitRelease(first)
	})

	for app := range sizes {
		app.awaitSize(1)
		app.requireNoWriteHarmed()
	}
	delay.requireDrained(6, wait)
	pause.requireDrained(3, 0)
	downscales, restarts := shrunk.all(), rolled.all()
	require.Len(t, downscales, 3)
	require.Len(t, restarts, 3)
	for i := range 2 {
		// A pod is removed a moment after its zone's count is lowered, and not always the same moment.
		assert.GreaterOrEqual(t, downscales[i+1].at.Sub(downscales[i].at), wait-3*time.Second,
			"the pause after %s", downscales[i].zone)
		assert.GreaterOrEqual(t, restarts[i+1].at.Sub(restarts[i].replaced), wait, "the soak of %s", restarts[i].zone)
	}
}
