package health_test

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/util/cert"

	"echelon.dev/echelon/internal/config"
	"echelon.dev/echelon/internal/health"
	"echelon.dev/echelon/internal/podcall"
)

const secret = "swordfish"

// tlsServer is a server on loopback with a CA of its own.
type tlsServer struct {
	*httptest.Server
	ca          string
	connections atomic.Int32
}

func serveTLS(t *testing.T, handler http.HandlerFunc) *tlsServer {
	t.Helper()
	chain, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	require.NoError(t, err)
	pair, err := tls.X509KeyPair(chain, key)
	require.NoError(t, err)
	s := &tlsServer{Server: httptest.NewUnstartedServer(handler)}
	s.ca = string(chain[strings.LastIndex(string(chain), "-----BEGIN"):])
	s.TLS = &tls.Config{Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12}
	s.Config.ErrorLog = log.New(io.Discard, "", 0)
	s.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			s.connections.Add(1)
		}
	}
	s.StartTLS()
	t.Cleanup(s.Close)
	return s
}

func healthy(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, vector("1")) }

func newFile(t *testing.T, text string) (path string) {
	t.Helper()
	path = filepath.Join(t.TempDir(), "file")
	rewrite(t, path, text)
	return path
}

func rewrite(t *testing.T, path, text string) {
	t.Helper()
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
}

func untraced(next http.RoundTripper) http.RoundTripper { return next }

func connect(t *testing.T, address string, access config.PrometheusAccess) (ask func() error) {
	t.Helper()
	prometheus, err := health.New(address, access, untraced)
	require.NoError(t, err)
	return func() error { return prometheus.Check(t.Context(), query) }
}

func TestHeadersAndTheTokenAreSentAsTheirFilesHaveThemNow(t *testing.T) {
	var sent atomic.Pointer[http.Header]
	server := serveTLS(t, func(w http.ResponseWriter, r *http.Request) {
		sent.Store(&r.Header)
		healthy(w, r)
	})
	token, key := newFile(t, "first\n"), newFile(t, "one")
	ask := connect(t, server.URL, config.PrometheusAccess{
		Headers:     map[string]string{"X-Scope-Orgid": "a|b"},
		HeaderFiles: map[string]string{"X-Api-Key": key},
		TokenFile:   token,
		CAFile:      newFile(t, server.ca),
	})
	require.NoError(t, ask())
	require.Subset(t, *sent.Load(),
		http.Header{"X-Scope-Orgid": {"a|b"}, "X-Api-Key": {"one"}, "Authorization": {"Bearer first"}})

	rewrite(t, token, "second")
	rewrite(t, key, "two")
	runtime.GC()
	require.NoError(t, ask())
	require.Subset(t, *sent.Load(), http.Header{"X-Api-Key": {"two"}, "Authorization": {"Bearer second"}})
	require.EqualValues(t, 1, server.connections.Load(), "the connection is reused")
}

func TestARotatedCAReplacesTheOldOne(t *testing.T) {
	server, other := serveTLS(t, healthy), serveTLS(t, healthy)
	require.ErrorContains(t, connect(t, server.URL, config.PrometheusAccess{})(), "-prometheus.ca-file",
		"the system's roots")

	ca := newFile(t, other.ca)
	ask := connect(t, server.URL, config.PrometheusAccess{CAFile: ca})
	require.ErrorContains(t, ask(), "unknown authority")
	rewrite(t, ca, other.ca+server.ca)
	require.NoError(t, ask())
	rewrite(t, ca, other.ca)
	require.ErrorContains(t, ask(), "unknown authority", "an open connection does not outlive the trust in its CA")
}

func TestHeadersFollowARedirectOnlyOnTheSameServer(t *testing.T) {
	var requestsElsewhere atomic.Int32
	count := func(w http.ResponseWriter, r *http.Request) {
		requestsElsewhere.Add(1)
		healthy(w, r)
	}
	otherTLS, plain := serveTLS(t, count), httptest.NewServer(http.HandlerFunc(count))
	t.Cleanup(plain.Close)
	var location atomic.Value
	server := serveTLS(t, func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path != "/moved":
			http.Redirect(w, r, fmt.Sprint(location.Load(), "/moved?session=", secret), http.StatusTemporaryRedirect)
		case r.Header.Get("Authorization") == "" && r.Header.Get("X-Api-Key") == "":
			w.WriteHeader(http.StatusUnauthorized)
		default:
			healthy(w, r)
		}
	})
	ca := newFile(t, server.ca+otherTLS.ca)
	for name, access := range map[string]config.PrometheusAccess{
		"a token":              {CAFile: ca, TokenFile: newFile(t, "token")},
		"a header":             {CAFile: ca, Headers: map[string]string{"X-Api-Key": "key"}},
		"a header from a file": {CAFile: ca, HeaderFiles: map[string]string{"X-Api-Key": newFile(t, "key")}},
	} {
		ask := connect(t, server.URL, access)
		location.Store(server.URL)
		require.NoError(t, ask(), name)
		withoutTLS := strings.Replace(server.URL, "https", "http", 1)
		for _, elsewhere := range []string{otherTLS.URL, plain.URL, withoutTLS} {
			location.Store(elsewhere)
			err := ask()
			require.ErrorContains(t, err, "redirects to "+elsewhere+",", name)
			require.NotContains(t, err.Error(), secret)
		}
	}
	require.Zero(t, requestsElsewhere.Load())

	location.Store(otherTLS.URL)
	require.NoError(t, connect(t, server.URL, config.PrometheusAccess{CAFile: ca})(), "a query without headers follows")
}

func TestASecretThatTheServerRepeatsIsHidden(t *testing.T) {
	// The secret is longer than a message may be, so it has to be hidden before the message is truncated.
	long := strings.Repeat(secret, 100)
	for name, reply := range map[string]struct {
		status int
		body   string
	}{
		"in an error":  {400, `{"status": "error", "errorType": "bad_data", "error": "%s"}`},
		"in a warning": {200, `{"warnings": ["%s"], ` + vector("1")[1:]},
		"in a label":   {200, result("vector", `[{"metric": {"key": "%s"}, "value": [1, "0"]}]`)},
	} {
		server := serveTLS(t, func(w http.ResponseWriter, r *http.Request) {
			_, credentials, _ := strings.Cut(r.Header.Get("Authorization"), " ")
			w.WriteHeader(reply.status)
			_, _ = fmt.Fprintf(w, reply.body, credentials) //nolint:gosec // no browser reads it
		})
		ca := newFile(t, server.ca)
		for _, access := range []config.PrometheusAccess{
			{CAFile: ca, TokenFile: newFile(t, long)},
			{CAFile: ca, HeaderFiles: map[string]string{"Authorization": newFile(t, "Basic "+long)}},
		} {
			err := connect(t, server.URL, access)()
			require.ErrorContains(t, err, "[hidden]", name)
			require.NotContains(t, err.Error(), secret, name)
		}
	}
}

func TestARefusalNamesTheFlagsToCheck(t *testing.T) {
	for _, status := range []int{http.StatusUnauthorized, http.StatusForbidden} {
		server := serveTLS(t, func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "no org id", status) })
		err := connect(t, server.URL, config.PrometheusAccess{CAFile: newFile(t, server.ca)})()
		require.ErrorContains(t, err, fmt.Sprint(status, "; check the operator's -prometheus.bearer-token-file"))
	}
}

func TestAnUnusableFileFailsTheStartAndLaterTheQuery(t *testing.T) {
	server := serveTLS(t, healthy)
	token, key, ca := newFile(t, ""), newFile(t, ""), newFile(t, "")
	access := config.PrometheusAccess{TokenFile: token, HeaderFiles: map[string]string{"X-Api-Key": key}, CAFile: ca}
	restore := func() {
		rewrite(t, token, "token")
		rewrite(t, key, "key")
		rewrite(t, ca, server.ca)
	}
	restore()
	ask := connect(t, server.URL, access)
	for flag, path := range map[string]string{
		"-prometheus.bearer-token-file": token, "-prometheus.header-file for X-Api-Key": key, "-prometheus.ca-file": ca,
	} {
		for _, corrupt := range []func(){
			func() { rewrite(t, path, " \n") },
			func() { rewrite(t, path, secret+"\nX-Other: 1") },
			func() { require.NoError(t, os.Remove(path)) },
		} {
			corrupt()
			_, atStart := health.New(server.URL, access, untraced)
			for _, err := range []error{atStart, ask()} {
				require.ErrorContains(t, err, flag+": ")
				require.ErrorContains(t, err, path)
				require.NotContains(t, err.Error(), secret)
				require.NotErrorIs(t, err, podcall.ErrNotYet)
			}
			restore()
			require.NoError(t, ask())
		}
	}
}
