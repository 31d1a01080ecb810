package e2e

import (
	"io"
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"echelon.dev/echelon/internal/reason"
	bed "echelon.dev/echelon/test/testbed"
)

const quorumWithLeader = `
quorum: true
checks:
  safeToStop: {http: {port: admin, path: /safe}}
  isLeader: {http: {port: admin, path: /role}, expect: {body: "(?m)^role: leader$"}}
  stepDown: {http: {port: admin, path: /step-down, method: POST}}`

// safeToStop is the spec of a quorum with that one check.
func safeToStop(check string) string { return "{quorum: true, checks: {safeToStop: " + check + "}}" }

func TestChecksDecideWhenAPodMayGo(t *testing.T) {
	n := namespace(t)
	runChart(t, n, "rolloutGroups: {exec: true}")
	inParallel(t, n, map[string]func(*bed.Namespace){
		"safeToStop holds a restart and an eviction": safeToStopHolds,
		"safeToStop can ask the peers":               safeToStopAsksThePeers,
		"caughtUp holds the next pod":                caughtUpHoldsTheNextPod,
		"a leader steps down and restarts last":      aLeaderRestartsLast,
		"a leader steps down before its eviction":    aLeaderStepsDownBeforeItsEviction,
		"a slow check has a drain ask again":         aSlowCheckHasADrainAskAgain,
		"commands can answer":                        commandsAnswerChecks,
	})
}

func safeToStopHolds(n *bed.Namespace) {
	t := n.T
	m := n.Members("safe", 3)
	group := n.RolloutGroup("safe").Create(safeToStop(`{expect: {status: 202}, http: {port: ` + m.Port +
		`, path: /safe, method: POST, headers: {X-Caller: echelon}, body: "may I?"}}`))
	group.AwaitReady()
	requireHeld(t, m, group, reason.BeforeRestart, "the check safeToStop")
	awaitRefusedEviction(n, m.Pod(0), "safeToStop")

	m.Handle("/safe", func(_ int, w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		assert.Equal(t, []string{"POST", "echelon", "may I?"}, []string{r.Method, r.Header.Get("X-Caller"), string(body)})
		w.WriteHeader(http.StatusAccepted)
	})
	bed.Await(t, "the rollout completes", m.Zones().On("app:v2"))
	require.Len(t, m.Asked("/safe"), 3)
}

func safeToStopAsksThePeers(n *bed.Namespace) {
	t := n.T
	m := n.Members("peers", 3)
	m.Refuse("/safe", 2)
	n.RolloutGroup("peers").Create(safeToStop(`{http: {port: admin, path: /safe}, from: Peers}`)).AwaitReady()
	awaitRefusedEviction(n, m.Pod(0), m.Pod(2))
	awaitEviction(n, m.Pod(2)) // Its own answer does not count.
	require.Len(t, m.Asked("/safe"), 3)
}

func caughtUpHoldsTheNextPod(n *bed.Namespace) {
	t := n.T
	m := n.Members("behind", 3)
	group := n.RolloutGroup("behind").Create(quorumWithCaughtUp)
	group.AwaitReady()
	observer := m.Zones().Observe()

	t.Logf("a pod that went down without Echelon has to catch up too")
	m.Refuse("/caught-up", 1)
	n.Kubectl("delete", "pod", m.Pod(1), "--wait=false")
	group.AwaitCause("the check caughtUp", m.Pod(1))
	m.Zones().Settled()
	awaitRefusedEviction(n, m.Pod(0), m.Pod(1))
	m.Refuse("/caught-up")
	group.AwaitReady()

	m.Refuse("/caught-up", 0)
	m.Zones().Deploy("app:v2")
	group.AwaitCause("the check caughtUp", m.Pod(0))
	m.AwaitEvent(reason.AfterRestart)
	bed.Hold(t, briefly, "the rollout waits for its first pod", observer.Lost(2))
	m.Refuse("/caught-up")
	bed.Await(t, "the rollout completes", m.Zones().On("app:v2"))
}

func aLeaderRestartsLast(n *bed.Namespace) {
	t := n.T
	m := n.Members("led", 3)
	m.Lead(0)
	m.Handle("/step-down", nil) // It accepts the request, and goes on leading.
	group := n.RolloutGroup("led").Create(quorumWithLeader)
	group.AwaitReady()
	observer := m.Zones().Observe()
	m.Zones().Deploy("app:v2")
	m.AwaitEvent(reason.SteppingDown, m.Pod(0))
	bed.Await(t, "it is asked to step down", func() bool { return len(m.Calls("/step-down")) > 0 })
	require.Equal(t, 2, m.Images()["app:v2"])
	bed.Hold(t, briefly, "it stays while it leads", observer.Lost(2))

	m.Lead(1)
	bed.Await(t, "the rollout completes", m.Zones().On("app:v2"))
	require.Equal(t, []string{m.Pod(1), m.Pod(2), m.Pod(0)}, observer.Damage().Order)
	require.Equal(t, []string{m.Pod(0)}, m.Asked("/step-down"))
}

func aLeaderStepsDownBeforeItsEviction(n *bed.Namespace) {
	t := n.T
	m := n.Members("evicted", 3)
	leader := m.Lead(1)
	n.RolloutGroup("evicted").Create(quorumWithLeader).AwaitReady()
	neverAsked := func(dryRun ...string) func() bool {
		return func() bool {
			err := n.Evict(m.Pod(1), dryRun...)
			require.True(t, apierrors.IsTooManyRequests(err) || (err == nil && dryRun != nil), "%v", err)
			return len(m.Calls("/step-down")) == 0
		}
	}
	m.Refuse("/safe", 1)
	bed.Hold(t, briefly, "a leader that is not safe to stop is left to lead", neverAsked())
	m.Refuse("/safe")
	awaitEviction(n, m.Pod(1), metav1.DryRunAll)
	bed.Hold(t, briefly, "a dry run leaves it to lead", neverAsked(metav1.DryRunAll))

	awaitEviction(n, m.Pod(1))
	require.Equal(t, 0, leader())
	require.Equal(t, []string{m.Pod(1)}, m.Asked("/step-down"))
}

func aSlowCheckHasADrainAskAgain(n *bed.Namespace) {
	t := n.T
	m := n.Members("slow", 3)
	answer := make(chan struct{})
	var abandoned atomic.Bool
	m.Handle("/safe", func(_ int, _ http.ResponseWriter, r *http.Request) {
		select {
		case <-answer:
		case <-r.Context().Done():
			abandoned.Store(true)
		}
	})
	n.RolloutGroup("slow").Create(safeToStop(`{http: {port: admin, path: /safe}, timeout: 30s}`)).AwaitReady()

	err := n.Evict(m.Pod(0))
	require.True(t, apierrors.IsTooManyRequests(err), "the webhook answers in time, and the drain retries: %v", err)
	require.ErrorContains(t, err, "again")
	bed.Await(t, "the pod is asked", func() bool { return len(m.Calls("/safe")) > 0 })
	close(answer)
	awaitEviction(n, m.Pod(0))
	require.False(t, abandoned.Load(), "the check outlives the review that started it")
}

func commandsAnswerChecks(n *bed.Namespace) {
	t := n.T
	m := n.Members("exec", 3)
	n.ServeExec(m)
	leader := m.Lead(0)
	m.Refuse("/safe", 0, 1, 2)
	group := n.RolloutGroup("exec").Create(`
quorum: true
checks:
  safeToStop: {exec: {container: app, command: [/safe, "two words", $HOME]}}
  isLeader: {exec: {container: app, command: [/role]}, expect: {body: leader}}
  stepDown: {exec: {container: app, command: [/step-down]}}`)
	group.AwaitReady()
	requireHeld(t, m, group, reason.BeforeRestart, "the check safeToStop")
	require.Equal(t, http.Header{"Container": {"app"}, "Argument": {"two words", "$HOME"}}, m.Calls("/safe")[0].Header)

	observer := m.Zones().Observe()
	m.Refuse("/safe")
	bed.Await(t, "the rollout completes", m.Zones().On("app:v2"))
	require.Equal(t, []string{m.Pod(1), m.Pod(2), m.Pod(0)}, observer.Damage().Order)
	require.Equal(t, 1, leader())
}

func TestAQueryCanAnswerACheck(t *testing.T) {
	n := namespace(t)
	m := n.Members("db", 3)
	group := n.RolloutGroup("db").Create(`{quorum: true, checks: {caughtUp: {query: 'app_healthy{pod=$pod}'}}}`)
	n.Start("-prometheus.url=" + n.StartPrometheus().URL)
	group.AwaitReady()

	// Prometheus may still have the sample of a pod's predecessor, so the bad pod is one with a new name.
	m.Annotate("grafana.com/rollout-paused", "true")
	m.Zones().Deploy(bed.ImageErroring)
	require.NoError(t, m.Scale(4))
	m.Zones().Settled()
	m.Annotate("grafana.com/rollout-paused", nil)
	group.AwaitCause("the check caughtUp", m.Pod(3))
	bed.Hold(t, briefly, "the others keep the old image", func() bool { return m.Images()["app:v1"] == 3 })
}

func TestShadowModeNeverAsksALeaderToStepDown(t *testing.T) {
	n := namespace(t)
	m := n.Members("db", 3)
	leader := m.Lead(2)
	m.Zones().Settled().Deploy("app:v2")
	bed.Await(t, "the StatefulSet has a new revision", func() bool { return m.Get().Status.UpdatedReplicas == 0 })
	n.Kubectl("delete", "pod", m.Pod(0), m.Pod(1), "--wait=false")
	bed.Await(t, "only the leader is outdated", func() bool { return m.Images()["app:v2"] == 2 })
	n.RolloutGroup("db").Create(quorumWithLeader)

	operator := n.StartGuarding("-dry-run")
	operator.AwaitLog("object=pod/" + m.Pod(2))
	bed.Hold(t, briefly, "it goes on leading", func() bool { return leader() == 2 })
	require.NoError(t, n.Evict(m.Pod(2)))
	bed.Await(t, "it is replaced", m.Zones().On("app:v2"))
	require.Empty(t, m.Calls("/step-down"))
	require.Empty(t, operator.Requests(bed.Request.Writes))
}
