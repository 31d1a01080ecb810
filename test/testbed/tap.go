package testbed

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"
)

// Tap stands between an operator and the API server. It gives the operator its
// identity, records its requests and makes them fail on demand.
type Tap struct {
	URL string

	frozen sync.RWMutex

	mu       sync.Mutex
	requests []Request
	fault    func(Request) Fault
}

// Request is one request to the API server. Status is 0 until it is answered.
type Request struct {
	Method, Path string
	Watch        bool
	DryRun       bool
	Status       int
}

// Writes reports whether the request would store something.
func (r Request) Writes() bool {
	return r.Method != http.MethodGet && !strings.HasSuffix(r.Path, "subjectaccessreviews")
}

// Fault says what a Tap does with a request.
type Fault int

// The faults.
const (
	Deliver Fault = iota
	// Refuse answers 500 without asking the API server.
	Refuse
	// LoseReply answers 500 after the API server has acted.
	LoseReply
)

func (plane *Plane) newTap(t T, identity rest.ImpersonationConfig) *Tap {
	config := rest.CopyConfig(plane.Config)
	config.Impersonate = identity
	transport, err := rest.TransportFor(config)
	require.NoError(t, err)
	// An exec upgrades its connection, which HTTP/2 cannot do.
	config.NextProtos = []string{"http/1.1"}
	upgradable, err := rest.TransportFor(config)
	require.NoError(t, err)
	target, err := url.Parse(config.Host)
	require.NoError(t, err)
	tap := &Tap{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		query := r.URL.Query()
		request := Request{Method: r.Method, Path: r.URL.Path, Watch: query.Has("watch"), DryRun: query.Has("dryRun")}
		index, fault := tap.record(request)
		proxy := &httputil.ReverseProxy{Transport: transport, FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0),
			Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(target) },
			ModifyResponse: func(reply *http.Response) error {
				tap.answered(index, reply.StatusCode)
				if request.Watch {
					reply.Body = freezable{reply.Body, &tap.frozen}
				}
				return nil
			}}
		if r.Header.Get("Upgrade") != "" {
			proxy.Transport = upgradable
		}
		switch fault {
		case Deliver:
			proxy.ServeHTTP(w, r)
			return
		case LoseReply:
			proxy.ServeHTTP(httptest.NewRecorder(), r)
		case Refuse:
		}
		http.Error(w, "a fault injected by the test", http.StatusInternalServerError)
	}))
	t.Cleanup(func() { _ = server.Config.Close() })
	tap.URL = server.URL
	return tap
}

func (t *Tap) record(request Request) (int, Fault) {
	t.mu.Lock()
	t.requests = append(t.requests, request)
	index, fault := len(t.requests)-1, t.fault
	t.mu.Unlock()
	if fault == nil || request.Watch {
		return index, Deliver
	}
	return index, fault(request)
}

func (t *Tap) answered(index, status int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.requests[index].Status = status
}

// Inject sets the function that chooses a Fault for every later request except watches; nil removes it.
func (t *Tap) Inject(fault func(Request) Fault) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.fault = fault
}

// Requests lists the requests so far that match; nil matches all.
func (t *Tap) Requests(match func(Request) bool) []Request {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(t.requests), func(r Request) bool { return match != nil && !match(r) })
}

// FreezeWatches holds every watch event back, so that the operator's caches go stale.
func (t *Tap) FreezeWatches() (thaw func()) {
	t.frozen.Lock()
	return sync.OnceFunc(t.frozen.Unlock)
}

type freezable struct {
	io.ReadCloser
	frozen *sync.RWMutex
}

func (f freezable) Read(p []byte) (int, error) {
	n, err := f.ReadCloser.Read(p)
	f.frozen.RLock()
	defer f.frozen.RUnlock()
	return n, err
}
