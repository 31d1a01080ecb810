package cli

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/transport/spdy"
	"k8s.io/streaming/pkg/httpstream"

	"echelon.dev/echelon/internal/check"
)

// dialThroughAPI connects to a port of a pod through pods/portforward. It opens no local port.
func (s *session) dialThroughAPI(ctx context.Context, pod check.Pod, port int) (net.Conn, error) {
	transport, upgrader, err := spdy.RoundTripperFor(s.config)
	if err != nil {
		return nil, err
	}
	address := s.core.RESTClient().Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).
		SubResource("portforward").URL()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address.String(), http.NoBody)
	if err != nil {
		return nil, err
	}
	tunnel, _, err := spdy.NegotiateStreaming(upgrader, &http.Client{Transport: transport}, request,
		portforward.PortForwardProtocolV1Name)
	// The client passes on only the text of a refused upgrade.
	if err != nil && strings.Contains(err.Error(), "is forbidden") {
		return nil, errForbidden("create on pods/portforward; if you can reach the pods' IPs, give --direct")
	}
	if err != nil {
		return nil, fmt.Errorf("forwarding the port: %w", err)
	}
	data, err := openStreams(tunnel, port)
	if err != nil {
		_ = tunnel.Close()
		return nil, fmt.Errorf("forwarding the port: %w", err)
	}
	// A pipe gives the stream the deadlines of a net.Conn. The tunnel ends when either side has closed.
	near, far := net.Pipe()
	go func() {
		_, _ = io.Copy(data, far)
		_ = tunnel.Close()
	}()
	go func() {
		_, _ = io.Copy(far, data)
		_ = far.Close()
	}()
	return near, nil
}

// openStreams opens the pair of streams that the kubelet expects, and returns the one for data.
func openStreams(tunnel httpstream.Connection, port int) (httpstream.Stream, error) {
	open := func(streamType string) (httpstream.Stream, error) {
		headers := http.Header{}
		headers.Set(corev1.StreamType, streamType)
		headers.Set(corev1.PortHeader, strconv.Itoa(port))
		headers.Set(corev1.PortForwardRequestIDHeader, "0")
		return tunnel.CreateStream(headers)
	}
	failures, err := open(corev1.StreamTypeError)
	if err != nil {
		return nil, err
	}
	_ = failures.Close() // This ends only the half that nobody writes to.
	go func() {
		// The kubelet writes to this stream if it cannot connect, and may leave the other one open.
		if n, _ := io.Copy(io.Discard, failures); n > 0 {
			_ = tunnel.Close()
		}
	}()
	return open(corev1.StreamTypeData)
}
