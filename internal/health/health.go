// Package health asks Prometheus whether a zone is healthy.
package health

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/api"
	promv1 "github.com/prometheus/client_golang/api/prometheus/v1"
	"github.com/prometheus/common/model"

	"echelon.dev/echelon/internal/config"
	"echelon.dev/echelon/internal/podcall"
)

const (
	// Timeout bounds one query.
	Timeout = 10 * time.Second
	// MaxReply is the largest result that is read.
	MaxReply = 4 << 20
)

// Prometheus runs health queries.
type Prometheus struct {
	server *url.URL
	access config.PrometheusAccess
	wrap   func(http.RoundTripper) http.RoundTripper
	// latest keeps the last query's transport alive, and with it the connections. client-go's cache holds only weak
	// references.
	latest atomic.Pointer[credentials]
}

// New takes the values of the -prometheus flags, and fails if a file that they name is unusable. If the address is
// empty, every query fails and says so. The function wrap is applied to the transport, for tracing.
func New(
	address string, access config.PrometheusAccess, wrap func(http.RoundTripper) http.RoundTripper,
) (*Prometheus, error) {
	if address == "" {
		return &Prometheus{}, nil
	}
	server, err := url.Parse(address)
	if err != nil {
		return nil, errors.New("-prometheus.url: it is not a URL") // The parser's error would repeat the password.
	}
	if _, err := readCredentials(access); err != nil {
		return nil, err
	}
	return &Prometheus{server: server, access: access, wrap: wrap}, nil
}

// strictTransport asks for a complete result, and limits the size of the reply.
type strictTransport struct{ next http.RoundTripper }

func (t strictTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	// Thanos would otherwise answer from the stores that it can reach. Other servers ignore the parameter.
	request = request.Clone(request.Context())
	query := request.URL.Query()
	query.Set("partial_response", "false")
	request.URL.RawQuery = query.Encode()
	reply, err := t.next.RoundTrip(request)
	if err == nil {
		reply.Body = http.MaxBytesReader(nil, reply.Body, MaxReply)
	}
	return reply, err
}

// Check returns nil if the query has at least one sample and all are non-zero. Any other result of the query is a
// podcall.ErrNotYet.
func (prom *Prometheus) Check(ctx context.Context, query string) error {
	if prom.server == nil {
		return errors.New("the operator has no Prometheus to ask; set its flag -prometheus.url")
	}
	creds, err := readCredentials(prom.access)
	if err != nil {
		return fmt.Errorf("the operator cannot use its flag %w", err)
	}
	prom.latest.Store(creds)
	transport := withHeaders{server: prom.server, header: creds.header, next: strictTransport{prom.wrap(creds.transport)}}
	client, err := api.NewClient(api.Config{Address: prom.server.String(), RoundTripper: transport})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	result, warnings, _, err := promv1.NewAPI(client).Query(ctx, query, time.Time{})
	_, tooLarge := errors.AsType[*http.MaxBytesError](err)
	elsewhere, redirected := errors.AsType[redirectError](err)
	switch {
	case tooLarge:
		return fmt.Errorf("its result is larger than %d MiB; aggregate it, as with min()", MaxReply>>20)
	case redirected:
		return fmt.Errorf("the server redirects to %s, where the operator does not send its headers; correct -prometheus.url",
			creds.printable(string(elsewhere)))
	case err != nil && ctx.Err() != nil:
		return fmt.Errorf("no answer came from Prometheus within %s", Timeout)
	case err != nil:
		return fmt.Errorf("asking Prometheus failed: %s%s", creds.printable(err.Error()), suggestFix(err))
	case len(warnings) > 0:
		return fmt.Errorf("its result may be partial, as Prometheus warns: %s", creds.printable(warnings[0]))
	}
	return checkResult(result, creds.printable)
}

// suggestFix names the flags to check, for the failures that a flag can fix.
func suggestFix(err error) string {
	if _, untrusted := errors.AsType[x509.UnknownAuthorityError](err); untrusted {
		return "; give the operator the server's CA with -prometheus.ca-file"
	}
	// The client reports the status only as text.
	refusal, refused := errors.AsType[*promv1.Error](err)
	if refused && (refusal.Msg == "client error: 401" || refusal.Msg == "client error: 403") {
		return "; check the operator's -prometheus.bearer-token-file and its headers, such as X-Scope-OrgID " +
			"(in the chart, prometheus.secret and prometheus.headers)"
	}
	return ""
}

// unhealthy is the error for a query that was answered and did not pass. Every other error means that there was no
// usable answer.
type unhealthy string

func (u unhealthy) Error() string { return string(u) }

func (unhealthy) Unwrap() error { return podcall.ErrNotYet }

// ErrNoSample is the podcall.ErrNotYet of a query whose result is empty.
var ErrNoSample error = unhealthy("it returns no sample")

func checkResult(result model.Value, printable func(string) string) error {
	samples, isVector := result.(model.Vector)
	if scalar, isScalar := result.(*model.Scalar); isScalar {
		samples = model.Vector{{Value: scalar.Value}}
	} else if !isVector {
		return errors.New("its result is neither an instant vector nor a scalar; reduce a range, as with min_over_time()")
	}
	if len(samples) == 0 {
		return ErrNoSample
	}
	for _, sample := range samples {
		if sample.Value == 0 || math.IsNaN(float64(sample.Value)) {
			return unhealthy(fmt.Sprintf("it returns %s for %s", sample.Value, printable(sample.Metric.String())))
		}
	}
	return nil
}
