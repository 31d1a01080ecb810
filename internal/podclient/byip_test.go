package podclient

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"net/url"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/telemetry"
	"echelon.dev/echelon/internal/workload"
	gt "echelon.dev/echelon/test/grouptest"
)

func noSuchHost(*http.Request) (*http.Response, error) { return nil, errors.New("no such host") }

func replying(status int) telemetry.Transport {
	return func(*http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: status, Body: http.NoBody}, nil
	}
}

// onLoopback is a-2 in those states, with a loopback address unless they take it away.
func onLoopback(states ...gt.PodState) *workload.Pod {
	withIP := func(pod *corev1.Pod) { pod.Status.PodIP = "127.0.0.1" }
	return gt.Zone("a", 3).Pod(2, withIP).Pod(2, states...).Build().Pod(2)
}

func locating(pod *workload.Pod, err error) Locate {
	return func(context.Context, *workload.Workload, int) (*workload.Pod, time.Time, error) {
		return pod, gt.Now, err
	}
}

func TestAPodThatIsNotReadyIsCalledAtItsIPUnderItsName(t *testing.T) {
	hosts := make(chan string, 1)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { hosts <- r.Host }))
	defer server.Close()
	listening, err := url.Parse(server.URL)
	require.NoError(t, err)
	pod := onLoopback(gt.NotReady)
	pod.IP = listening.Hostname()

	client := clientOver(noSuchHost).AlsoByIP(locating(pod, nil), isLost, DirectTransport())
	require.NoError(t, client.Prepare(t.Context(), set, 2, "http://pod:"+listening.Port()+"/prepare"))
	require.Equal(t, podHost+":"+listening.Port(), <-hosts)
}

func TestWhenAPodIsCalledAtItsIPAndWhenItIsOutOfReach(t *testing.T) {
	const done, failed, outOfReach = "done", "failed", "out of reach"
	onALostNode := func(pod *corev1.Pod) {
		pod.Status.Conditions = append(pod.Status.Conditions,
			corev1.PodCondition{Type: corev1.ContainersReady, Status: corev1.ConditionTrue})
	}
	unready, ok := locating(onLoopback(gt.NotReady), nil), replying(http.StatusOK)
	for name, tc := range map[string]struct {
		locate Locate
		// byIP is nil if the pod must not be called there.
		byName, byIP telemetry.Transport
		want         string
	}{
		"it answers by name":          {unready, ok, nil, done},
		"it refuses by name":          {unready, replying(http.StatusServiceUnavailable), nil, failed},
		"it answers at its IP":        {unready, noSuchHost, ok, done},
		"a proxy answers 502 for it":  {unready, replying(http.StatusBadGateway), ok, done},
		"a proxy answers 504 for it":  {unready, replying(http.StatusGatewayTimeout), ok, done},
		"it refuses at its IP":        {unready, noSuchHost, replying(http.StatusInternalServerError), failed},
		"it answers at neither":       {unready, noSuchHost, noSuchHost, outOfReach},
		"it is missing":               {locating(nil, nil), noSuchHost, nil, outOfReach},
		"it has no IP":                {locating(onLoopback(gt.Pending), nil), noSuchHost, nil, outOfReach},
		"it is Ready":                 {locating(onLoopback(), nil), noSuchHost, nil, failed},
		"it cannot be read":           {locating(nil, gt.ErrBroken), noSuchHost, nil, failed},
		"it is terminating":           {locating(onLoopback(gt.Overdue(0)), nil), noSuchHost, nil, failed},
		"it has finished":             {locating(onLoopback(gt.Finished), nil), noSuchHost, nil, failed},
		"its node is lost":            {locating(onLoopback(gt.NotReady, onALostNode), nil), noSuchHost, nil, failed},
		"it runs, and the time is up": {unready, silent, nil, failed},
		"it crashes, and time is up":  {locating(onLoopback(gt.Crashing), nil), silent, nil, outOfReach},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				direct := telemetry.Transport(func(r *http.Request) (*http.Response, error) {
					require.NotNil(t, tc.byIP, "the pod is called at its IP")
					return tc.byIP(r)
				})
				err := clientOver(tc.byName).AlsoByIP(tc.locate, isLost, direct).Prepare(t.Context(), set, 2, address)
				unreachable, is := errors.AsType[*podcall.Unreachable](err)
				require.Equal(t, tc.want == done, err == nil, err)
				require.Equal(t, tc.want == outOfReach, is, err)
				require.True(t, !is || unreachable.OldestVolume.Equal(gt.Now))
			})
		})
	}
}

func TestOnlyAnUndoThatIsNotSupportedIsFinal(t *testing.T) {
	for status, final := range map[int]bool{405: true, 501: true, 409: false, 503: false} {
		err := clientOver(replying(status)).Cancel(t.Context(), set, 2, address)
		require.Error(t, err)
		require.Equal(t, final, errors.Is(err, podcall.ErrCannotUndo), status)

		request := podcall.Request{URL: address}.Cancellation("")
		over, again := gt.Call(podcall.Call{}, request, time.Time{}, err, gt.Now).Next(request, gt.Now, gt.Now)
		require.Equal(t, final, over, status)
		require.Equal(t, !final, again.Equal(gt.In(time.Second)), status)
	}
}

func isLost(node string) bool { return node == "lost" }

func TestAPodThatWasNotReadyBeforeItsNodeWasLostIsNotCalledAtItsIP(t *testing.T) {
	for node, wantCalls := range map[string]int{"alive": 1, "lost": 0} {
		calls := 0
		direct := telemetry.Transport(func(*http.Request) (*http.Response, error) {
			calls++
			return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
		})
		pod := &workload.Pod{Node: node, IP: "127.0.0.1", Phase: corev1.PodRunning}
		err := clientOver(noSuchHost).AlsoByIP(locating(pod, nil), isLost, direct).Prepare(t.Context(), set, 2, address)
		require.Equal(t, wantCalls, calls, node)
		require.Equal(t, wantCalls == 0, err != nil, node)
	}
}
