package operator

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/telemetry"
)

const (
	watchPods = "/api/v1/namespaces/prod/pods?watch=true"
	getLease  = "/apis/coordination.k8s.io/v1/namespaces/prod/leases/echelon"
)

var errRefused = errors.New("connection refused")

// exchange is a request and how it fares. Without a status, the request fails with err. With one, reading the body
// does, and if err is nil the body stays open.
type exchange struct {
	purpose purpose
	path    string
	status  int
	err     error
}

func (e exchange) run(ctx context.Context, c *contact) {
	server := telemetry.Transport(func(*http.Request) (*http.Response, error) {
		if e.status == 0 {
			return nil, e.err
		}
		return &http.Response{StatusCode: e.status, Body: io.NopCloser(iotest.ErrReader(e.err))}, nil
	})
	request := httptest.NewRequestWithContext(withPurpose(ctx, e.purpose), http.MethodGet, e.path, http.NoBody)
	if reply, err := c.follow(server).RoundTrip(request); err == nil && e.err != nil {
		_, _ = io.Copy(io.Discard, reply.Body)
		_ = reply.Body.Close()
	}
}

func TestWhatCountsAsALossOfContact(t *testing.T) {
	open, ended := exchange{forCache, watchPods, http.StatusOK, nil}, exchange{forCache, watchPods, http.StatusOK, io.EOF}
	refused, forbidden := exchange{forCache, watchPods, 0, errRefused}, exchange{forCache, watchPods, 403, io.EOF}
	hung := exchange{forCache, watchPods, http.StatusOK, errors.New("http2: client connection lost")}
	noLease := exchange{forElection, getLease, 0, context.DeadlineExceeded}
	for name, test := range map[string]struct {
		exchanges         []exchange
		severalNamespaces bool
		want              string
		// silent is how long before the exchanges the loss is dated.
		silent time.Duration
	}{
		"a quiet watch":               {exchanges: []exchange{open}},
		"a watch that starts again":   {exchanges: []exchange{ended, refused, open}},
		"a watch that is refused":     {exchanges: []exchange{ended, refused}, want: "connection refused"},
		"a ping without an answer":    {exchanges: []exchange{hung}, want: "does not answer", silent: silenceLimit},
		"the only namespace denied":   {exchanges: []exchange{forbidden}, want: "HTTP 403"},
		"one of several denied":       {exchanges: []exchange{forbidden}, severalNamespaces: true},
		"a live list that fails":      {exchanges: []exchange{open, {0, "/api/v1/namespaces/prod/pods", 0, errRefused}}},
		"an election that hangs":      {exchanges: []exchange{open, noLease}, want: "does not answer"},
		"an election that is resumed": {exchanges: []exchange{open, noLease, {forElection, getLease, 409, io.EOF}}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c, now := &contact{toleratesForbidden: test.severalNamespaces}, time.Now()
				for _, e := range test.exchanges {
					e.run(t.Context(), c)
				}
				require.Zero(t, c.outage(now.Add(reconnectGrace-time.Second)), "a watch has time to start again")
				lost := c.outage(now.Add(silenceLimit))
				if test.want == "" {
					require.Zero(t, lost)
					return
				}
				require.ErrorContains(t, lost.err, test.want)
				require.Equal(t, test.silent, now.Sub(lost.since))
			})
		})
	}
}
