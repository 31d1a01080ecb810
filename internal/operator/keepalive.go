package operator

import (
	"net"
	"os"
	"strconv"
	"time"

	"k8s.io/client-go/rest"
)

const (
	// A connection is probed after it has been idle for probeAfter, and closed if probeTimeout passes with no answer.
	probeAfter   = 5 * time.Second
	probeTimeout = 12 * time.Second
	// silenceLimit is how long a dead connection stays open.
	silenceLimit = probeAfter + probeTimeout
)

// closeSilentConnections makes a watch fail when its connection hangs. It uses HTTP/2 pings, and TCP keep-alive for
// HTTP/1.1. Neither is a request to the API. With client-go's defaults, they take 45 s and several minutes.
func closeSilentConnections(api *rest.Config) error {
	const probes = 3
	dialer := &net.Dialer{Timeout: probeTimeout, KeepAliveConfig: net.KeepAliveConfig{
		Enable: true, Idle: probeAfter, Interval: probeTimeout / probes, Count: probes,
	}}
	api.Dial = dialer.DialContext
	// client-go takes these from the environment only, each time that it builds a transport.
	for name, value := range map[string]time.Duration{
		"HTTP2_READ_IDLE_TIMEOUT_SECONDS": probeAfter, "HTTP2_PING_TIMEOUT_SECONDS": probeTimeout,
	} {
		if os.Getenv(name) != "" {
			continue
		}
		if err := os.Setenv(name, strconv.Itoa(int(value.Seconds()))); err != nil {
			return err
		}
	}
	return nil
}
