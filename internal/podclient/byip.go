package podclient

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"time"

	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/workload"
)

// A pod that is not Ready has no DNS name, unless its Service sets publishNotReadyAddresses. That includes a pod that
// fails its readiness probe just because it is draining. So such a pod is also called at its IP.

// Locate reads a pod that is not Ready from the API server, and finds how old its volumes are. The pod is nil if it is
// missing. oldestVolume is as in podcall.Unreachable.
type Locate func(ctx context.Context, w *workload.Workload, ordinal int) (pod *workload.Pod, oldestVolume time.Time,
	err error)

// AlsoByIP makes the client call a pod at its IP if it is not Ready and does not answer by name. The transport has to
// connect as DirectTransport does. nodeSilent reports whether a node is lost.
func (c *Client) AlsoByIP(locate Locate, nodeSilent func(node string) bool, transport http.RoundTripper) *Client {
	c.nodeSilent = nodeSilent
	c.locate, c.direct = locate, &http.Client{Transport: transport, CheckRedirect: stayOnPod}
	return c
}

type ipKey struct{}

// DirectTransport uses no proxy, and keeps no connection open.
func DirectTransport() http.RoundTripper {
	return &http.Transport{DialContext: dialPod, DisableKeepAlives: true, MaxResponseHeaderBytes: MaxReply}
}

// dialPod connects to the IP of the pod that is being called, at the port of the address. The request keeps the pod's
// name, for its Host header and for the check of a certificate.
func dialPod(ctx context.Context, network, address string) (net.Conn, error) {
	ip, _ := ctx.Value(ipKey{}).(string)
	_, port, err := net.SplitHostPort(address)
	if err != nil || ip == "" {
		return nil, fmt.Errorf("%s has no IP", address)
	}
	return new(net.Dialer).DialContext(ctx, network, net.JoinHostPort(ip, port))
}

// tryByIP continues a call that got no answer by name, within the same time limit. It returns the error of the last
// attempt, and an Unreachable if it is certain that the pod answers at neither address.
func (c *Client) tryByIP(
	ctx, limited context.Context, w *workload.Workload, ordinal int,
	send func(context.Context, *http.Client) (bool, error), byName error,
) (*podcall.Unreachable, error) {
	pod, oldestVolume, err := c.locate(ctx, w, ordinal)
	unreachable := &podcall.Unreachable{OldestVolume: oldestVolume}
	switch {
	case err != nil || (pod != nil && pod.Ready):
		return nil, byName
	case pod == nil || pod.IP == "":
		return unreachable, byName
	case limited.Err() != nil && pod.CannotRecover():
		return unreachable, byName
	case pod.Terminating || pod.Finished() || pod.ContainersReady || c.nodeSilent(pod.Node) || limited.Err() != nil:
		// Unless a kubelet reports that the pod runs and is not Ready, its IP may have passed to another pod.
		return nil, byName
	}
	answered, err := send(context.WithValue(limited, ipKey{}, pod.IP), c.direct)
	if answered {
		return nil, err
	}
	return unreachable, err
}
