package health

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"

	"k8s.io/client-go/transport"
	"k8s.io/client-go/util/cert"

	"echelon.dev/echelon/internal/config"
	"echelon.dev/echelon/internal/display"
)

// credentials holds what the files contained when a query began. They are read for each query, so that a rotation
// takes effect.
type credentials struct {
	header http.Header
	// secrets are the values that came from files.
	secrets []string
	// transport trusts the CAs.
	transport http.RoundTripper
}

func readCredentials(access config.PrometheusAccess) (*credentials, error) {
	creds := &credentials{header: http.Header{}}
	for name, value := range access.Headers {
		creds.header.Set(name, value)
	}
	for name, path := range access.HeaderFiles {
		if err := creds.readHeader(name, "", path); err != nil {
			return nil, fmt.Errorf("-prometheus.header-file for %s: %w", name, err)
		}
	}
	if access.TokenFile != "" {
		if err := creds.readHeader("Authorization", "Bearer ", access.TokenFile); err != nil {
			return nil, fmt.Errorf("-prometheus.bearer-token-file: %w", err)
		}
	}
	// One secret may contain another, and must then be hidden first.
	slices.SortFunc(creds.secrets, func(a, b string) int { return cmp.Compare(len(b), len(a)) })

	var err error
	creds.transport, err = transportFor(access.CAFile)
	if err != nil {
		return nil, fmt.Errorf("-prometheus.ca-file: %w", err)
	}
	return creds, nil
}

func (creds *credentials) readHeader(name, prefix, path string) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	value := strings.TrimSpace(string(data))
	if !config.IsHeaderValue(value) {
		return fmt.Errorf("%s must hold one line of text, and is empty or holds more", path)
	}
	creds.header.Set(name, prefix+value)
	creds.secrets = append(creds.secrets, value)
	// A server may quote the credentials without their scheme, such as Basic.
	if _, withoutScheme, found := strings.Cut(value, " "); found {
		creds.secrets = append(creds.secrets, withoutScheme)
	}
	return nil
}

// transportFor returns a transport that trusts the CAs in a file, or the system's CAs if no file is given.
// client-go caches one transport for each file content, so connections are reused until the file changes.
func transportFor(caFile string) (http.RoundTripper, error) {
	if caFile == "" {
		return http.DefaultTransport, nil
	}
	data, err := os.ReadFile(caFile)
	if err != nil {
		return nil, err
	}
	if _, err := cert.ParseCertsPEM(data); err != nil {
		return nil, fmt.Errorf("%s must hold PEM certificates: %w", caFile, err)
	}
	return transport.New(&transport.Config{TLS: transport.TLSConfig{CAData: data}})
}

// printable makes text from the server safe to show in a reason. It hides the secrets, because a server may repeat
// the token that it refuses.
func (creds *credentials) printable(text string) string {
	for _, secret := range creds.secrets {
		text = strings.ReplaceAll(text, secret, "[hidden]")
	}
	return display.Printable(text)
}

// withHeaders adds headers to the requests for one server. If it has headers, it refuses requests for any other
// server.
type withHeaders struct {
	server *url.URL
	header http.Header
	next   http.RoundTripper
}

func (w withHeaders) RoundTrip(request *http.Request) (*http.Response, error) {
	if len(w.header) == 0 {
		return w.next.RoundTrip(request)
	}
	if to := request.URL; to.Scheme != w.server.Scheme || !strings.EqualFold(to.Host, w.server.Host) {
		if request.Body != nil {
			_ = request.Body.Close()
		}
		return nil, redirectError(to.Scheme + "://" + to.Host)
	}
	request = request.Clone(request.Context())
	maps.Copy(request.Header, w.header)
	return w.next.RoundTrip(request)
}

// redirectError is the scheme and the host that a redirect leads to. The rest of that URL may hold a secret.
type redirectError string

func (r redirectError) Error() string { return string(r) }
