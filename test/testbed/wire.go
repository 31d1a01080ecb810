package testbed

import (
	"context"
	"crypto/rand"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"
)

// Wire carries one operator's requests to the API server of another cluster. It accepts one token, and can be cut or
// slowed down.
type Wire struct {
	URL string

	mu       sync.Mutex
	token    string
	identity http.RoundTripper
	delay    time.Duration
	// mended is open while the wire is cut.
	mended   chan struct{}
	requests []Request

	to *Namespace
}

func (n *Namespace) newWire() *Wire {
	w := &Wire{token: rand.Text(), mended: make(chan struct{}), to: n}
	close(w.mended)
	w.ActAs("")
	server := httptest.NewUnstartedServer(w)
	server.EnableHTTP2, server.Config.ErrorLog = true, log.New(io.Discard, "", 0)
	server.StartTLS()
	n.T.Cleanup(func() { _ = server.Config.Close() })
	w.URL = server.URL
	return w
}

// ActAs gives the later requests the permissions of a ServiceAccount in the other cluster's namespace, or all for "".
func (w *Wire) ActAs(account string) {
	config := rest.CopyConfig(w.to.Config)
	if account != "" {
		config.Impersonate.UserName = "system:serviceaccount:" + w.to.Name + ":" + account
	}
	transport, err := rest.TransportFor(config)
	require.NoError(w.to.T, err)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.identity = transport
}

// Token returns the token that the wire accepts.
func (w *Wire) Token() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.token
}

// Revoke makes the wire accept only a new token.
func (w *Wire) Revoke() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.token = rand.Text()
}

// Delay makes each request take that much longer, as a round trip over a distance does.
func (w *Wire) Delay(d time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.delay = d
}

// Cut makes requests and watches hang, as they do in a partition, until Mend.
func (w *Wire) Cut() {
	w.mu.Lock()
	defer w.mu.Unlock()
	select {
	case <-w.mended:
		w.mended = make(chan struct{})
	default:
	}
}

// Mend ends a Cut.
func (w *Wire) Mend() {
	w.mu.Lock()
	defer w.mu.Unlock()
	select {
	case <-w.mended:
	default:
		close(w.mended)
	}
}

// Requests lists the requests that have been answered so far.
func (w *Wire) Requests() []Request {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.requests)
}

// cross waits until something has come through, and reports whether its sender still waits for it.
func (w *Wire) cross(ctx context.Context, share float64) bool {
	w.mu.Lock()
	mended, delay := w.mended, w.delay
	w.mu.Unlock()
	select {
	case <-mended:
		time.Sleep(time.Duration(share * float64(delay)))
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

func (w *Wire) ServeHTTP(reply http.ResponseWriter, r *http.Request) {
	request := Request{Method: r.Method, Path: r.URL.Path, Watch: r.URL.Query().Has("watch")}
	if !w.cross(r.Context(), 1) {
		return
	}
	if r.Header.Get("Authorization") != "Bearer "+w.Token() {
		http.Error(reply, "the token is not accepted", http.StatusUnauthorized)
		return
	}
	r.Header.Del("Authorization")
	target, _ := url.Parse(w.to.Config.Host) // The plane's clients have parsed it.
	w.mu.Lock()
	proxy := &httputil.ReverseProxy{Transport: w.identity, FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0)}
	w.mu.Unlock()
	proxy.Rewrite = func(r *httputil.ProxyRequest) { r.SetURL(target) }
	proxy.ModifyResponse = func(answer *http.Response) error {
		if request.Watch {
			answer.Body = wired{answer.Body, func() bool { return w.cross(r.Context(), 0.5) }}
		}
		w.mu.Lock()
		defer w.mu.Unlock()
		request.Status = answer.StatusCode
		w.requests = append(w.requests, request)
		return nil
	}
	proxy.ServeHTTP(reply, r)
}

// wired is the body of a watch, whose events have to cross a wire.
type wired struct {
	io.ReadCloser
	cross func() bool
}

func (w wired) Read(p []byte) (int, error) {
	n, err := w.ReadCloser.Read(p)
	if !w.cross() {
		return 0, io.EOF
	}
	return n, err
}
