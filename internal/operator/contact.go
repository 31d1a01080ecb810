package operator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	utilnet "k8s.io/apimachinery/pkg/util/net"

	"echelon.dev/echelon/internal/telemetry"
)

// reconnectGrace is how long a watch may take to start again. It outlasts the longest backoff of kube.Watch.
const reconnectGrace = 8 * time.Second

var errNoAnswer = errors.New("it does not answer")

// contact tells whether the operator still hears from the API server. It makes no request of its own, and only
// follows those that fill the cache and those of the election.
type contact struct {
	// toleratesForbidden is set if there are several namespaces, since one may have been deleted along with its Role.
	toleratesForbidden bool

	mu sync.Mutex
	// watches holds the watches of StatefulSets and pods, by their path.
	watches map[string]*watchState
	// electionWaitsSince is when the election sent the first request that has had no answer, or zero.
	electionWaitsSince time.Time
}

type watchState struct {
	open bool
	// While the watch is not open, closedAt is since when, and currentAt is up to when it has missed no event.
	closedAt, currentAt time.Time
	err                 error
}

// outage describes a loss of contact. Its zero value means that there is none.
type outage struct {
	since time.Time
	err   error
}

type purposeKey struct{}

// purpose says why the requests of a context are made.
type purpose int

const (
	forCache purpose = iota + 1
	forElection
)

func withPurpose(ctx context.Context, p purpose) context.Context {
	return context.WithValue(ctx, purposeKey{}, p)
}

// follow returns a transport that records how the requests with a purpose fare.
func (c *contact) follow(next http.RoundTripper) http.RoundTripper {
	return telemetry.Transport(func(request *http.Request) (*http.Response, error) {
		p, _ := request.Context().Value(purposeKey{}).(purpose)
		if p == 0 {
			return next.RoundTrip(request)
		}
		switch resource := telemetry.ParseAPIPath(request.URL.Path).Resource; {
		case p == forCache && (resource == "statefulsets" || resource == "pods"):
			return c.followWatch(next, request)
		case p == forElection && resource == "leases":
			return c.followElection(next, request)
		}
		return next.RoundTrip(request)
	})
}

// followWatch sends a watch, or the list before one. A path has only one of these at a time.
func (c *contact) followWatch(next http.RoundTripper, request *http.Request) (*http.Response, error) {
	path := request.URL.Path
	state := c.stateOf(path)
	reply, err := next.RoundTrip(request)
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case err != nil:
		state.err = err
	case reply.StatusCode == http.StatusForbidden && c.toleratesForbidden:
		delete(c.watches, path)
	case reply.StatusCode != http.StatusOK:
		state.err = fmt.Errorf("GET %s got HTTP %d", path, reply.StatusCode)
	case request.URL.Query().Has("watch"):
		*state = watchState{open: true}
		reply.Body = &watchBody{ReadCloser: reply.Body, ended: func(err error) { c.watchEnded(state, err) }}
	default:
		*state = watchState{closedAt: time.Now(), currentAt: time.Now()}
	}
	return reply, err
}

func (c *contact) stateOf(path string) *watchState {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.watches == nil {
		c.watches = map[string]*watchState{}
	}
	if c.watches[path] == nil {
		c.watches[path] = &watchState{closedAt: time.Now(), currentAt: time.Now()}
	}
	return c.watches[path]
}

func (c *contact) watchEnded(state *watchState, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	*state = watchState{closedAt: time.Now(), currentAt: time.Now()}
	if utilnet.IsHTTP2ConnectionLost(err) || utilnet.IsTimeout(err) {
		state.currentAt = state.closedAt.Add(-silenceLimit)
	}
}

// followElection notices a proxy that hangs while it keeps the connections open, which no keep-alive can.
func (c *contact) followElection(next http.RoundTripper, request *http.Request) (*http.Response, error) {
	c.mu.Lock()
	c.electionWaitsSince = cmp.Or(c.electionWaitsSince, time.Now())
	c.mu.Unlock()
	reply, err := next.RoundTrip(request)
	if err == nil {
		c.mu.Lock()
		c.electionWaitsSince = time.Time{}
		c.mu.Unlock()
	}
	return reply, err
}

// outage returns the loss of contact that has lasted longest.
func (c *contact) outage(now time.Time) (longest outage) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, state := range c.watches {
		lost := !state.open && now.Sub(state.closedAt) >= reconnectGrace
		if lost && (longest.err == nil || state.currentAt.Before(longest.since)) {
			longest = outage{state.currentAt, cmp.Or(state.err, errNoAnswer)}
		}
	}
	if since := c.electionWaitsSince; longest.err == nil && !since.IsZero() && now.Sub(since) >= silenceLimit {
		return outage{since, errNoAnswer}
	}
	return longest
}

// watchBody reports once that a watch has ended, with the error if a read failed.
type watchBody struct {
	io.ReadCloser
	once  sync.Once
	ended func(error)
}

func (b *watchBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil {
		b.once.Do(func() { b.ended(err) })
	}
	return n, err
}

func (b *watchBody) Close() error {
	b.once.Do(func() { b.ended(nil) })
	return b.ReadCloser.Close()
}
