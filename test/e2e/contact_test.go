package e2e

import (
	"io"
	"net"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/status"
	bed "echelon.dev/echelon/test/testbed"
)

// relay passes TCP connections on to the API server, so that TLS and HTTP/2 run from end to end.
type relay struct {
	t       *testing.T
	address string
	// hangs makes the relay drop every byte while it keeps the connections open.
	hangs atomic.Bool
	// stop closes the port and every connection.
	stop func()
}

func (r *relay) start() {
	target, err := url.Parse(plane.Config.Host)
	require.NoError(r.t, err)
	listener, err := new(net.ListenConfig).Listen(r.t.Context(), "tcp", r.address)
	require.NoError(r.t, err)
	var accepting sync.WaitGroup
	accepting.Go(func() {
		var connections []net.Conn
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			connections = append(connections, client)
			if server, err := new(net.Dialer).DialContext(r.t.Context(), "tcp", target.Host); err == nil {
				go r.copy(server, client)
				go r.copy(client, server)
			}
		}
		for _, connection := range connections {
			_ = connection.Close()
		}
	})
	r.stop = func() {
		_ = listener.Close()
		accepting.Wait()
	}
	r.t.Cleanup(r.stop)
}

func (r *relay) copy(to io.WriteCloser, from io.Reader) {
	defer func() { _ = to.Close() }()
	for buffer := make([]byte, 32<<10); ; {
		n, err := from.Read(buffer)
		if !r.hangs.Load() {
			_, _ = to.Write(buffer[:n])
		}
		if err != nil {
			return
		}
	}
}

func TestAnOperatorSaysWhenItIsCutOffFromTheAPIServer(t *testing.T) {
	const promised, lostMetric = 30 * time.Second, "echelon_api_server_contact_lost"
	n := namespace(t)
	n.Group("db", 1)
	link := &relay{t: t, address: "127.0.0.1:" + bed.FreePort(t)}
	operator := n.Run(bed.Launch{Direct: true, Flags: []string{"-kubernetes.api-url=https://" + link.address}})
	report := func() status.Report {
		_, served := operator.Get("/status.json")
		return decodeReport(t, served)
	}
	outages := 0
	awaitLost := func() status.Report {
		outages++
		bed.AwaitFor(t, promised, "the log and the metric say that contact is lost", func() bool {
			return operator.Metric(lostMetric) == 1 && strings.Count(operator.Log(), "no contact with") >= outages
		})
		stale := report()
		require.True(t, stale.Stale)
		require.Contains(t, stale.Warnings[0], "no contact with the API server")
		return stale
	}
	awaitBack := func() {
		bed.Await(t, "contact is back", func() bool {
			current := report()
			return !current.Stale && len(current.Groups) == 1 && strings.Count(operator.Log(), "is back") == outages
		})
		require.Zero(t, operator.Metric(lostMetric))
	}

	operator.AwaitLog("starting")
	unread := awaitLost()
	require.Zero(t, unread.ObservedAt)
	require.Regexp(t, "has not read the cluster yet.*connection refused", unread.Warnings[0])
	require.Zero(t, operator.Metric("echelon_cluster_observed_timestamp_seconds"))
	link.start()
	awaitBack()
	_, page := operator.Get("/")
	require.Contains(t, page, "<title>Echelon")
	bed.Hold(t, promised, "a quiet cluster is no loss of contact", func() bool { return !report().Stale })

	for _, fault := range []struct {
		name       string
		begin, end func()
	}{
		{"the connection hangs", func() { link.hangs.Store(true) }, func() { link.hangs.Store(false) }},
		{"connections are refused", func() { link.stop() }, link.start},
	} {
		began := time.Now()
		fault.begin()
		stale := awaitLost()
		t.Logf("%s: reported after %s: %s", fault.name, time.Since(began), stale.Warnings[0])
		require.WithinDuration(t, began, stale.ObservedAt, 7*time.Second, fault.name)
		require.Len(t, stale.Groups, 1, "the last knowledge is still shown")
		fault.end()
		awaitBack()
	}
}
