package liveness

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	grpchealth "google.golang.org/grpc/health/grpc_health_v1"

	"echelon.dev/echelon/internal/workload"
)

// probeTransport uses no proxy. It is called directly as a RoundTripper, so it follows no redirect.
var probeTransport = &http.Transport{
	//nolint:gosec // the kubelet does not check the certificate either
	TLSClientConfig:        &tls.Config{InsecureSkipVerify: true},
	DisableKeepAlives:      true,
	DisableCompression:     true,
	MaxResponseHeaderBytes: 64 << 10,
}

// Probe repeats a pod's readiness probe at the pod's IP, until the context ends.
func Probe(ctx context.Context, pod *workload.Pod) error {
	probe, _ := pod.Probe()
	address := net.JoinHostPort(pod.IP, strconv.Itoa(probe.Port))
	switch probe.Protocol {
	case workload.TCP:
		connection, err := new(net.Dialer).DialContext(ctx, "tcp", address)
		if err != nil {
			return err
		}
		return connection.Close()
	case workload.GRPC:
		return probeGRPC(ctx, address, probe.Path)
	case workload.HTTP, workload.HTTPS:
		return probeHTTP(ctx, address, probe)
	}
	return errors.New("it has no probe that can be repeated")
}

func probeHTTP(ctx context.Context, address string, probe workload.Probe) error {
	target := url.URL{Scheme: string(probe.Protocol), Host: address, Path: probe.Path}
	if parsed, err := url.Parse(probe.Path); err == nil {
		target.Path, target.RawPath, target.RawQuery = parsed.Path, parsed.RawPath, parsed.RawQuery
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), http.NoBody)
	if err != nil {
		return err
	}
	for line := range strings.Lines(probe.Headers) {
		name, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ":")
		request.Header.Add(name, value)
	}
	request.Host = request.Header.Get("Host")
	reply, err := probeTransport.RoundTrip(request)
	if err != nil {
		return err
	}
	_ = reply.Body.Close()
	if reply.StatusCode < http.StatusOK || reply.StatusCode >= http.StatusBadRequest {
		return fmt.Errorf("status %d", reply.StatusCode)
	}
	return nil
}

func probeGRPC(ctx context.Context, address, service string) error {
	connection, err := grpc.NewClient("passthrough:///"+address,
		grpc.WithNoProxy(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	defer func() { _ = connection.Close() }()
	reply, err := grpchealth.NewHealthClient(connection).Check(ctx, &grpchealth.HealthCheckRequest{Service: service})
	if err == nil && reply.GetStatus() != grpchealth.HealthCheckResponse_SERVING {
		err = fmt.Errorf("status %s", reply.GetStatus())
	}
	return err
}
