package check

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"echelon.dev/echelon/internal/rolloutgroup"
	"echelon.dev/echelon/internal/version"
)

// DialIP connects to the pod's IP, through no proxy.
func DialIP(ctx context.Context, pod Pod, port int) (net.Conn, error) {
	// No pod has a link-local address, and a cloud's metadata service has one.
	if ip, err := netip.ParseAddr(pod.IP); err != nil || ip.IsLinkLocalUnicast() || ip.IsUnspecified() {
		return nil, errors.New("the pod has no usable IP")
	}
	return new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(pod.IP, strconv.Itoa(port)))
}

// brokenStatuses do not answer the question. Redirects are among them too.
var brokenStatuses = []int{
	http.StatusBadRequest, http.StatusUnauthorized, http.StatusForbidden, http.StatusMethodNotAllowed,
	http.StatusInternalServerError, http.StatusBadGateway, http.StatusGatewayTimeout,
}

// dialError is a failure to connect. Unlike the other errors of a request, it cannot quote the pod.
type dialError struct{ error }

func (c *Client) request(ctx context.Context, pod Pod, port int, check *rolloutgroup.Check) (reply, error) {
	spec := check.HTTP
	if port == 0 {
		return reply{}, fmt.Errorf("finds no port named %s in the pod", spec.Port.StrVal)
	}
	address := spec.Scheme + "://" + net.JoinHostPort(cmp.Or(pod.IP, pod.Name), strconv.Itoa(port)) + spec.Path
	request, err := http.NewRequestWithContext(ctx, spec.Method, address, strings.NewReader(spec.Body))
	if err != nil {
		return reply{}, errors.New("has a path that makes no URL")
	}
	request.Header.Set("User-Agent", "echelon/"+version.Number())
	for name, value := range spec.Headers {
		request.Header.Set(name, strings.TrimSpace(value))
	}
	request.Host = request.Header.Get("Host")
	transport := &http.Transport{DisableKeepAlives: true, MaxResponseHeaderBytes: 64 << 10}
	transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
		conn, err := c.Dial(ctx, pod, port)
		if err != nil {
			return nil, dialError{err}
		}
		return conn, nil
	}
	transport.TLSClientConfig, err = c.authenticate(ctx, pod, spec.SecretName, request)
	if err != nil {
		return reply{}, err
	}
	response, err := transport.RoundTrip(request) // Unlike a Client, it follows no redirect.
	if err != nil {
		return reply{}, describe(err)
	}
	defer func() { _ = response.Body.Close() }()
	status := response.StatusCode
	answer := reply{status: status, broken: status/100 == 3 || slices.Contains(brokenStatuses, status)}
	if check.Body == nil || !check.ExpectsStatus(status) {
		return answer, nil
	}
	answer.body, err = io.ReadAll(io.LimitReader(response.Body, MaxReply+1))
	if err != nil {
		return reply{}, describe(err)
	}
	if len(answer.body) > MaxReply {
		return reply{}, errTooLarge
	}
	return answer, nil
}

// describe replaces the error of a request, since net/http quotes a reply that it cannot parse.
func describe(err error) error {
	dial, notConnected := errors.AsType[dialError](err)
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	operation, _ := errors.AsType[*net.OpError](err)
	switch {
	case notConnected:
		return fmt.Errorf("cannot connect: %w", dial.error)
	case errors.Is(err, errUntrusted):
		return errUntrusted
	case notTLS:
		return errors.New("gets a reply that is not TLS; check its scheme and port")
	case operation != nil && operation.Op == "remote error":
		return errors.New("is refused in the TLS handshake; check tls.crt and tls.key in its Secret")
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, syscall.ECONNRESET):
		return errors.New("loses its connection before the reply is complete; check its scheme and port")
	}
	return errors.New("gets a reply that is not HTTP; check its scheme and port")
}
