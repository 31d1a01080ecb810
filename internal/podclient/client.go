// Package podclient makes the HTTP calls that prepare pods for removal, put them back in service, and call their
// restart, decommission and cleanup hooks.
package podclient

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/workload"
)

const (
	// MaxReply is the largest reply that is read.
	MaxReply = 64 << 10
	// maxSkew is how far a pod's timestamp may lie in the future.
	maxSkew      = time.Hour
	maxRedirects = 5
)

// Client calls pods by their DNS names, and pods that are not Ready also at their IP.
type Client struct {
	http    *http.Client
	domain  string
	timeout time.Duration
	// The last three fields are for pods that cannot be reached by name. They are nil unless AlsoByIP was called.
	locate     Locate
	nodeSilent func(node string) bool
	direct     *http.Client
}

// New makes a Client. The timeout covers one call, its reply included.
func New(transport http.RoundTripper, clusterDomain string, timeout time.Duration) *Client {
	return &Client{
		http:    &http.Client{Transport: transport, CheckRedirect: stayOnPod},
		domain:  clusterDomain,
		timeout: timeout,
	}
}

// stayOnPod allows redirects only within the same pod. It also refuses a redirect that turns the request into a
// GET, because the 200 for that GET would look like success.
func stayOnPod(next *http.Request, via []*http.Request) error {
	switch first := via[0]; {
	case !strings.EqualFold(next.URL.Hostname(), first.URL.Hostname()):
		return fmt.Errorf("redirected to %q, and redirects are followed only on the same pod",
			display.Truncate(next.URL.Host))
	case next.Method != first.Method:
		return fmt.Errorf("redirected with status %d, which would turn the %s into a GET; use the final URL",
			next.Response.StatusCode, first.Method)
	case len(via) > maxRedirects:
		return fmt.Errorf("redirected more than %d times", maxRedirects)
	}
	return nil
}

// Delay starts or continues a pod's delay, and returns when that began.
func (c *Client) Delay(
	ctx context.Context, w *workload.Workload, ordinal int, address string,
) (since time.Time, err error) {
	err = c.call(ctx, http.MethodPost, w, ordinal, address, func(reply *http.Response) error {
		if err := checkStatus(reply); err != nil {
			return err
		}
		since, err = parseTimestamp(reply.Body, time.Now())
		return err
	})
	return since, err
}

// Prepare tells a pod that it is about to be removed.
func (c *Client) Prepare(ctx context.Context, w *workload.Workload, ordinal int, address string) error {
	return c.call(ctx, http.MethodPost, w, ordinal, address, checkStatus)
}

// Cancel undoes Delay or Prepare. A 404 means that there is nothing to undo. A 405 or a 501 gives a
// podcall.ErrCannotUndo, since asking again cannot help. Any other failure, such as a 409, may pass.
func (c *Client) Cancel(ctx context.Context, w *workload.Workload, ordinal int, address string) error {
	return c.call(ctx, http.MethodDelete, w, ordinal, address, func(reply *http.Response) error {
		switch reply.StatusCode {
		case http.StatusNotFound:
			return nil
		case http.StatusMethodNotAllowed, http.StatusNotImplemented:
			return fmt.Errorf("%w, %w", podcall.ErrCannotUndo, statusError(reply))
		}
		return checkStatus(reply)
	})
}

// Ask calls a hook on a pod, or cancels it. Only 200 and 204 count as a yes to a POST, since a wrong yes can lose data.
// A status that means "try later" gives a podcall.ErrNotYet.
func (c *Client) Ask(ctx context.Context, w *workload.Workload, ordinal int, address string, cancel bool) error {
	method, yes := http.MethodPost, []int{http.StatusOK, http.StatusNoContent}
	if cancel {
		method, yes = http.MethodDelete, []int{http.StatusOK, http.StatusNoContent, http.StatusNotFound}
	}
	return c.call(ctx, method, w, ordinal, address, func(reply *http.Response) error {
		switch status := reply.StatusCode; {
		case slices.Contains(yes, status):
			return nil
		case status == http.StatusAccepted, !cancel && slices.Contains(tryLaterStatuses, status):
			return fmt.Errorf("%w, %w", podcall.ErrNotYet, statusError(reply))
		case status/100 == 2:
			return fmt.Errorf("%w; want 200 or 204 for done or 202 for not yet", statusError(reply))
		}
		return statusError(reply)
	})
}

var tryLaterStatuses = []int{
	http.StatusConflict,
	http.StatusLocked,
	http.StatusTooEarly,
	http.StatusTooManyRequests,
	http.StatusServiceUnavailable,
}

func (c *Client) call(
	ctx context.Context, method string, w *workload.Workload, ordinal int, address string, read func(*http.Response) error,
) error {
	target, err := c.podURL(w, ordinal, address)
	if err != nil {
		return err
	}
	limited, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	send := func(ctx context.Context, client *http.Client) (answered bool, err error) {
		return c.send(ctx, client, method, target, w.Namespace, read)
	}
	answered, err := send(limited, c.http)
	var unreachable *podcall.Unreachable
	if !answered && c.locate != nil {
		unreachable, err = c.tryByIP(ctx, limited, w, ordinal, send, err)
	}
	transportErr, noReply := errors.AsType[*url.Error](err)
	if noReply {
		err = transportErr.Err
	}
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		err = fmt.Errorf("%w in the time that was left", podcall.ErrNoAnswer)
	case limited.Err() != nil:
		err = fmt.Errorf("%w in time (-pods.client-timeout is %s)", podcall.ErrNoAnswer, c.timeout)
	case !noReply:
		err = replyError{err}
	}
	// The error reaches the status page, and the rest of the URL can hold a secret.
	shown := url.URL{Scheme: target.Scheme, Host: target.Host, Path: target.Path}
	err = fmt.Errorf("%s %s: %w", method, display.Printable(shown.String()), err)
	if unreachable != nil {
		unreachable.Err = err
		return unreachable
	}
	return err
}

// replyError marks an error as a podcall.ErrReplied, and leaves its text as it is.
type replyError struct{ error }

func (r replyError) Unwrap() []error { return []error{r.error, podcall.ErrReplied} }

// send makes one request, and reports whether the answer came from the pod. A 502 or a 504 comes from a proxy.
func (c *Client) send(
	ctx context.Context, client *http.Client, method string, target *url.URL, namespace string,
	read func(*http.Response) error,
) (answered bool, err error) {
	request, err := http.NewRequestWithContext(ctx, method, target.String(), http.NoBody)
	if err != nil {
		return true, err
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("X-Cluster", namespace)
	reply, err := client.Do(request)
	if err != nil {
		return reply != nil, err // There is a reply if a redirect was refused.
	}
	defer func() { _ = reply.Body.Close() }()
	return reply.StatusCode != http.StatusBadGateway && reply.StatusCode != http.StatusGatewayTimeout, read(reply)
}

// podURL returns the URL to call. It keeps the address's scheme, port, path and query. The host is always the
// pod's, so that no annotation can send a request elsewhere.
func (c *Client) podURL(w *workload.Workload, ordinal int, address string) (*url.URL, error) {
	target, err := url.Parse(address)
	if err != nil || target.Opaque != "" {
		return nil, fmt.Errorf("%q is not an HTTP URL", display.Truncate(address))
	}
	host := w.Host(ordinal, c.domain)
	if port := target.Port(); port != "" {
		host = net.JoinHostPort(host, port)
	}
	target.Host = host
	if sent, err := url.Parse(target.String()); err != nil || sent.Host != host {
		return nil, fmt.Errorf("spec.serviceName %q makes no host name", display.Truncate(w.Service))
	}
	return target, nil
}

func checkStatus(reply *http.Response) error {
	if reply.StatusCode/100 == 2 {
		return nil
	}
	return statusError(reply)
}

func statusError(reply *http.Response) error {
	const excerpt = 120
	body, _ := io.ReadAll(io.LimitReader(reply.Body, excerpt))
	if text := strings.TrimSpace(string(body)); text != "" {
		return fmt.Errorf("status %d: %q", reply.StatusCode, text)
	}
	return fmt.Errorf("status %d", reply.StatusCode)
}

func parseTimestamp(reply io.Reader, now time.Time) (time.Time, error) {
	const want = `want {"timestamp": <Unix seconds>}`
	body, err := io.ReadAll(io.LimitReader(reply, MaxReply+1))
	if err != nil {
		return time.Time{}, err
	}
	if len(body) > MaxReply {
		return time.Time{}, fmt.Errorf("the reply is larger than %d KiB; %s", MaxReply>>10, want)
	}
	var parsed struct {
		Timestamp int64 `json:"timestamp"`
	}
	if json.Unmarshal(body, &parsed) != nil || parsed.Timestamp <= 0 {
		return time.Time{}, fmt.Errorf("the reply %q has no timestamp; %s", body[:min(len(body), 80)], want)
	}
	if parsed.Timestamp > now.Add(maxSkew).Unix() {
		return time.Time{}, fmt.Errorf("the timestamp %d lies in the future; %s, not milliseconds", parsed.Timestamp, want)
	}
	return time.Unix(parsed.Timestamp, 0), nil
}
