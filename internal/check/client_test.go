package check

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/util/cert"

	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/rolloutgroup"
	gt "echelon.dev/echelon/test/grouptest"
)

// private stands for everything that must not show in an error.
const private = "s3cr3t"

// run runs the one check of a spec on the pod a-0, whose every port leads to the address.
func run(t *testing.T, c *Client, address, check string) error {
	t.Helper()
	snap := gt.Given{gt.Zone("a", 1).Spread("x"), gt.RolloutGroup(gt.Topology, gt.Checks(check))}.Snapshot()
	require.NoError(t, snap.Rules().Err)
	z, pod := snap.Find("a-0")
	request := podcall.CheckOn(snap.Rules().Checks()[0], snap, z, pod)
	request.Target.IP = "127.0.0.1"
	c.Dial = func(ctx context.Context, _ Pod, _ int) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", address)
	}
	if c.Approved == nil {
		c.Approved = func(context.Context, string, *rolloutgroup.Check) error { return nil }
	}
	err := c.Run(t.Context(), z.Workload, request)
	require.NotContains(t, fmt.Sprint(err), private)
	return err
}

func outcome(err error) string {
	switch {
	case err == nil:
		return "yes"
	case errors.Is(err, podcall.ErrNotYet), errors.Is(err, podcall.ErrNotLeader):
		return "no"
	}
	return "error: " + err.Error()
}

func TestWhatAReplyMeans(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/followed":
			t.Error("a redirect was followed")
		case "/hang":
			<-r.Context().Done()
		case "/large":
			_, _ = io.WriteString(w, strings.Repeat(private, MaxReply))
		case "/garbage":
			conn, _, _ := http.NewResponseController(w).Hijack()
			_, _ = io.WriteString(conn, private+"\r\n\r\n")
			_ = conn.Close()
		default:
			status, _ := strconv.Atoi(r.URL.Query().Get("status"))
			w.Header().Set("Location", "/followed")
			w.WriteHeader(status)
			_, _ = io.WriteString(w, "role=leader "+private)
		}
	}))
	defer server.Close()
	get := func(purpose, path, rest string) string {
		return purpose + ": {http: {port: 80, path: '" + path + "'}, " + rest + "}"
	}
	for check, want := range map[string]string{
		get("caughtUp", "/?status=204", ""):                              "^yes",
		get("caughtUp", "/?status=503", ""):                              "^no",
		get("caughtUp", "/?status=429", "expect: {status: [200, 429]}"):  "^yes",
		get("caughtUp", "/?status=200", "expect: {body: role=leader}"):   "^yes",
		get("caughtUp", "/?status=200", "expect: {body: role=follower}"): "^no",
		get("caughtUp", "/?status=307", ""):                              "^error.*status 307",
		get("isLeader", "/?status=503", ""):                              "^no",
		get("isLeader", "/?status=401", ""):                              "^error.*status 401",
		get("isLeader", "/?status=503", "expect: {body: role=leader}"):   "^error.*status 503",
		get("caughtUp", "/large", ""):                                    "^yes",
		get("caughtUp", "/large", "expect: {body: s}"):                   "^error.*more than 1 MiB",
		get("caughtUp", "/garbage", ""):                                  "^error.*not HTTP",
		get("caughtUp", "/hang", "timeout: 1s"):                          "^error.*no answer within its timeout of 1s",
		"caughtUp: {http: {port: 80, scheme: HTTPS}}":                    "^error.*not TLS",
		"caughtUp: {http: {port: admin}}":                                "^error.*no port named admin",
	} {
		require.Regexp(t, want, outcome(run(t, &Client{}, server.Listener.Addr().String(), check)), check)
	}
}

func withSecret(data map[string]string) *Client {
	return &Client{ClusterDomain: "cluster.local.", Secret: func(context.Context, string, string) (map[string][]byte,
		error) {
		bytes := map[string][]byte{}
		for key, value := range data {
			bytes[key] = []byte(value)
		}
		return bytes, nil
	}}
}

func TestARequestCarriesItsFieldsAndItsCredentials(t *testing.T) {
	requests := make(chan string, 1)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		requests <- strings.Join([]string{r.Method, r.Host, r.RequestURI, string(body), r.Header.Get("Authorization")}, " ")
	}))
	defer server.Close()
	const check = "caughtUp: {http: {port: 80, method: put, path: '/a?b=c', body: d, headers: {host: e}, secretName: s}}"
	address := server.Listener.Addr().String()

	require.NoError(t, run(t, withSecret(map[string]string{"token": "f\n"}), address, check))
	require.Equal(t, "PUT e /a?b=c d Bearer f", <-requests)
	require.NoError(t, run(t, withSecret(map[string]string{"username": "u", "password": "p\n"}), address, check))
	require.Equal(t, "PUT e /a?b=c d Basic dTpw", <-requests)

	for _, key := range []string{"passwd", "ca.crt", "tls.key"} {
		require.ErrorContains(t, run(t, withSecret(map[string]string{key: private}), address, check), "cannot use Secret s")
	}
	unapproved := &Client{Approved: func(context.Context, string, *rolloutgroup.Check) error { return gt.ErrBroken }}
	require.ErrorIs(t, run(t, unapproved, address, check), gt.ErrBroken)
	require.ErrorIs(t, run(t, unapproved, address, "caughtUp: {exec: {command: [a]}}"), gt.ErrBroken)
	require.Empty(t, requests)
}

func TestACertificateHasToComeFromTheSecretsCAAndNameThePod(t *testing.T) {
	issue := func(name string) (certificate, key string) {
		certPEM, keyPEM, err := cert.GenerateSelfSignedCertKey(name, nil, nil)
		require.NoError(t, err)
		return string(certPEM), string(keyPEM)
	}
	stranger, strangersKey := issue("a-0.db.prod.svc")
	for name, trusted := range map[string]bool{"a-0.db": true, "*.db.prod.svc.cluster.local": true,
		"a-1.db.prod.svc": false} {
		certificate, key := issue(name)
		pair, err := tls.X509KeyPair([]byte(certificate), []byte(key))
		require.NoError(t, err)
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
		server.TLS = &tls.Config{Certificates: []tls.Certificate{pair}, ClientAuth: tls.RequireAnyClientCert}
		server.StartTLS()
		ask := func(ca string) error {
			c := withSecret(map[string]string{"ca.crt": ca, "tls.crt": stranger, "tls.key": strangersKey})
			return run(t, c, server.Listener.Addr().String(), "caughtUp: {http: {port: 80, scheme: HTTPS, secretName: s}}")
		}
		require.Equal(t, trusted, ask(certificate) == nil, name)
		require.ErrorIs(t, ask(stranger), errUntrusted, name)
		require.NoError(t, ask(""), "without a CA, nothing is verified")
		server.Close()
	}
}

func TestWhatACommandsExitMeans(t *testing.T) {
	for _, tc := range []struct {
		check, stdout string
		code          int
		want          string
	}{
		{"caughtUp: {exec: {command: [a]}}", private, 0, "^yes"},
		{"caughtUp: {exec: {command: [a]}}", private, 1, "^no"},
		{"caughtUp: {exec: {command: [a]}, expect: {status: 1}}", "", 1, "^yes"},
		{"isLeader: {exec: {command: [a]}}", "", 127, "^error.*exits with 127"},
		{"isLeader: {exec: {command: [a]}, expect: {body: master}}", private, 0, "^no"},
		{"isLeader: {exec: {command: [a]}, expect: {body: master}}", private, 1, "^error"},
		{"caughtUp: {exec: {command: [a]}}", strings.Repeat(private, MaxReply), 0, "^error.*more than 1 MiB"},
	} {
		c := &Client{Exec: func(_ context.Context, _ Pod, _ []string, stdout io.Writer) (int, error) {
			_, err := io.WriteString(stdout, tc.stdout)
			return tc.code, err
		}}
		require.Regexp(t, tc.want, outcome(run(t, c, "", tc.check)), tc.check)
	}
}

type prometheusFunc func(query string) error

func (f prometheusFunc) Check(_ context.Context, query string) error { return f(query) }

func TestAQueryIsAboutOnePodAndShowsNoSample(t *testing.T) {
	c := &Client{Prometheus: prometheusFunc(func(query string) error {
		require.Equal(t, `up{pod="a-0",zone="x",namespace="prod"}`, query)
		return fmt.Errorf("%w: %s", podcall.ErrNotYet, private)
	})}
	require.ErrorIs(t, run(t, c, "", `isLeader: {query: 'up{pod=$pod,zone="$zone",namespace=${namespace}}'}`),
		podcall.ErrNotLeader)
}

func TestAVariableStaysTextInAQuery(t *testing.T) {
	for query, want := range map[string]string{
		`a{b=$pod}`:            `a{b="x\"'y"}`,
		`a{b=~"$pod.*\"$pod"}`: `a{b=~"x\"\x27y.*\"x\"\x27y"}`,
		`a{b='$pod'}`:          `a{b='x\"\x27y'}`,
		`f(a, "$1", "$pods")`:  `f(a, "$1", "$pods")`,
		"# it's $pod\n$pod":    "# it's $pod\n\"x\\\"'y\"",
	} {
		require.Equal(t, want, expand(query, func(string) string { return `x"'y` }), query)
	}
}

func TestNoCheckGoesToAnAddressThatNoPodHas(t *testing.T) {
	ended, cancel := context.WithCancel(t.Context())
	cancel() // Nothing is sent, whatever DialIP makes of the address.
	for _, ip := range []string{"", "0.0.0.0", "fe80::1", "localhost"} {
		_, err := DialIP(ended, Pod{IP: ip}, 80)
		require.ErrorContains(t, err, "no usable IP", ip)
	}
}
