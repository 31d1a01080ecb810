package podclient

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/telemetry"
	gt "echelon.dev/echelon/test/grouptest"
)

const (
	address = "http://pod:8080/prepare"
	podHost = "a-2.db.prod.svc.cluster.local."
	timeout = 5 * time.Second
)

var (
	set            = gt.Zone("a", 3).Build().Workload
	postThenDelete = []string{"POST http://" + podHost + ":8080/prepare", "DELETE http://" + podHost + ":8080/prepare"}
)

// fakePod answers a client's requests in memory, whatever host they name.
func fakePod(handler http.HandlerFunc) (client *Client, requests *[]string) {
	requests = &[]string{}
	return clientOver(func(r *http.Request) (*http.Response, error) {
		*requests = append(*requests, r.Method+" "+r.URL.String())
		reply := httptest.NewRecorder()
		handler(reply, r)
		return reply.Result(), nil
	}), requests
}

func clientOver(transport telemetry.Transport) *Client {
	return New(transport, "cluster.local.", timeout)
}

func answering(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

func TestOnlyTheHostOfAnAddressIsReplaced(t *testing.T) {
	for address, want := range map[string]string{
		"http://pod:8080/prepare":           "http://" + podHost + ":8080/prepare",
		"https://pod/a%2Fb?unregister=true": "https://" + podHost + "/a%2Fb?unregister=true",
		"http://other.example:80/x":         "http://" + podHost + ":80/x",
		"http://[::1]:9000/x":               "http://" + podHost + ":9000/x",
		"http://:8080":                      "http://" + podHost + ":8080",
		"http:///other.example/x":           "http://" + podHost + "/other.example/x",
	} {
		t.Run(address, func(t *testing.T) {
			client, requests := fakePod(answering(http.StatusOK, ""))
			require.NoError(t, client.Prepare(t.Context(), set, 2, address))
			require.Equal(t, []string{"POST " + want}, *requests)
		})
	}
}

func TestNothingIsSentWithoutAValidAddress(t *testing.T) {
	for name, tc := range map[string]struct{ service, address, want string }{
		"an address that does not parse": {"db", "http://pod:port/", "is not an HTTP URL"},
		"an address without slashes":     {"db", "pod:8080/prepare", "is not an HTTP URL"},
		"a service name with a path":     {"other.example/", address, "spec.serviceName"},
		"a service name with a user":     {"x@other.example", address, "spec.serviceName"},
		"a service name with a fragment": {"other.example#", address, "spec.serviceName"},
	} {
		t.Run(name, func(t *testing.T) {
			client, requests := fakePod(answering(http.StatusOK, ""))
			odd := *set
			odd.Service = tc.service
			require.ErrorContains(t, client.Prepare(t.Context(), &odd, 2, tc.address), tc.want)
			require.Empty(t, *requests)
		})
	}
}

func TestARequestNamesItsNamespaceAndHasNoBody(t *testing.T) {
	var got *http.Request
	client, _ := fakePod(func(_ http.ResponseWriter, r *http.Request) { got = r })
	require.NoError(t, client.Prepare(t.Context(), set, 2, address))
	require.Equal(t, http.Header{"X-Cluster": {"prod"}, "Content-Type": {"application/json"}}, got.Header)
	require.Zero(t, got.ContentLength)
}

func TestWhichStatusCountsAsDone(t *testing.T) {
	for status, want := range map[int]struct{ prepared, cancelled bool }{
		200: {true, true}, 202: {true, true}, 204: {true, true},
		304: {}, 400: {}, 500: {}, 503: {},
		404: {cancelled: true}, 405: {}, 409: {}, 501: {},
	} {
		t.Run(http.StatusText(status), func(t *testing.T) {
			client, requests := fakePod(answering(status, ""))
			require.Equal(t, want.prepared, client.Prepare(t.Context(), set, 2, address) == nil)
			require.Equal(t, want.cancelled, client.Cancel(t.Context(), set, 2, address) == nil)
			require.Equal(t, postThenDelete, *requests, "no call is retried")
		})
	}
}

func TestWhatAHooksStatusMeans(t *testing.T) {
	const yes, notYet, fault = "yes", "not yet", "fault"
	meaning := func(err error) string {
		switch {
		case err == nil:
			return yes
		case errors.Is(err, podcall.ErrNotYet):
			return notYet
		}
		return fault
	}
	for status, want := range map[int]struct{ asked, cancelled string }{
		200: {yes, yes}, 202: {notYet, notYet}, 201: {fault, fault}, 500: {fault, fault}, 405: {fault, fault},
		204: {yes, yes}, 404: {fault, yes},
		409: {notYet, fault}, 429: {notYet, fault}, 503: {notYet, fault},
	} {
		t.Run(http.StatusText(status), func(t *testing.T) {
			client, requests := fakePod(answering(status, ""))
			require.Equal(t, want.asked, meaning(client.Ask(t.Context(), set, 2, address, false)))
			require.Equal(t, want.cancelled, meaning(client.Ask(t.Context(), set, 2, address, true)))
			require.Equal(t, postThenDelete, *requests)
		})
	}
}

func TestAFailureQuotesThePodBrieflyAndHidesThePassword(t *testing.T) {
	client, _ := fakePod(answering(http.StatusServiceUnavailable, "ring\nnot ready"+strings.Repeat("!", MaxReply)))
	err := client.Prepare(t.Context(), set, 2, "http://admin:"+"swordfish@pod:8080/prepare")
	require.ErrorContains(t, err, podHost+`:8080/prepare: status 503: "ring\nnot ready!`)
	require.NotContains(t, err.Error(), "swordfish")
	require.Less(t, len(err.Error()), 300)
}

func TestDelayReturnsThePodsOwnTimestamp(t *testing.T) {
	client, _ := fakePod(answering(http.StatusOK, `{"timestamp": 1700000000}`))
	since, err := client.Delay(t.Context(), set, 2, address)
	require.NoError(t, err)
	require.Equal(t, time.Unix(1700000000, 0), since)

	client, _ = fakePod(answering(http.StatusConflict, `{"timestamp": 1700000000}`))
	since, err = client.Delay(t.Context(), set, 2, address)
	require.ErrorContains(t, err, "status 409")
	require.Zero(t, since)
}

func TestRedirects(t *testing.T) {
	for name, tc := range map[string]struct {
		status   int
		location string
		requests int
		want     string
	}{
		"a redirect to another path is followed": {
			307, "/final", 2, ""},
		"a redirect to another port is followed": {
			308, "http://" + strings.ToUpper(podHost) + ":9090/final", 2, ""},
		"a redirect to another pod is refused": {
			307, "http://a-1.db.prod.svc.cluster.local.:8080/final", 1, "only on the same pod"},
		"a redirect to a longer host name is refused": {
			307, "http://" + podHost + "example/final", 1, "only on the same pod"},
		"a redirect that would become a GET is refused": {
			302, "/final", 1, "into a GET"},
		"a redirect loop ends": {
			307, "/prepare", 6, "more than 5 times"},
	} {
		t.Run(name, func(t *testing.T) {
			client, requests := fakePod(func(w http.ResponseWriter, r *http.Request) {
				if r.URL.Path != "/final" {
					http.Redirect(w, r, tc.location, tc.status)
				}
			})
			if err := client.Prepare(t.Context(), set, 2, address); tc.want == "" {
				require.NoError(t, err)
			} else {
				require.ErrorContains(t, err, tc.want)
			}
			require.Len(t, *requests, tc.requests)
		})
	}
}

func silent(r *http.Request) (*http.Response, error) {
	<-r.Context().Done()
	return nil, r.Context().Err()
}

func stalling(r *http.Request) (*http.Response, error) {
	body, sender := io.Pipe()
	context.AfterFunc(r.Context(), func() { sender.CloseWithError(r.Context().Err()) })
	return &http.Response{StatusCode: http.StatusOK, Body: body}, nil
}

func TestASlowPodCostsOneTimeout(t *testing.T) {
	for name, transport := range map[string]telemetry.Transport{
		"the pod never answers":      silent,
		"the pod's reply never ends": stalling,
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				began := time.Now()
				_, err := clientOver(transport).Delay(t.Context(), set, 2, address)
				require.ErrorIs(t, err, podcall.ErrNoAnswer)
				require.ErrorContains(t, err, "-pods.client-timeout is 5s")
				require.Equal(t, timeout, time.Since(began))
			})
		})
	}
}

func TestACallThatItsCallerCutsShortDoesNotBlameTheFlag(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		err := clientOver(silent).Prepare(ctx, set, 2, address)
		require.ErrorIs(t, err, podcall.ErrNoAnswer, "the pod may still act on it")
		require.NotContains(t, err.Error(), "-pods.client-timeout")
	})
}

func TestARefusedConnectionIsAnAnswer(t *testing.T) {
	refused := errors.New("connection refused")
	err := clientOver(func(*http.Request) (*http.Response, error) {
		return nil, refused
	}).Prepare(t.Context(), set, 2, address)
	require.EqualError(t, err, "POST http://"+podHost+":8080/prepare: connection refused")
	require.NotErrorIs(t, err, podcall.ErrNoAnswer)
}
