// Package operator wires the parts together, and starts and stops them in order.
package operator

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/wait"

	"echelon.dev/echelon/internal/config"
	"echelon.dev/echelon/internal/election"
	"echelon.dev/echelon/internal/page"
	"echelon.dev/echelon/internal/server"
	"echelon.dev/echelon/internal/telemetry"
	"echelon.dev/echelon/internal/version"
)

// flushTimeout is how long the operator waits for Events and spans to be sent when it stops.
const flushTimeout = 3 * time.Second

// operator is one process.
type operator struct {
	*config.Config
	log      *slog.Logger
	registry *prometheus.Registry
	tracing  *telemetry.Tracing
	contact  contact
	parts

	synced chan struct{}
	ready  atomic.Bool
}

// Run runs the operator until the context ends, and then waits for running work to finish.
func Run(stop context.Context, c *config.Config, log *slog.Logger) (err error) {
	o := &operator{Config: c, log: log, registry: prometheus.NewRegistry(), synced: make(chan struct{})}
	o.registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	promauto.With(o.registry).NewGauge(prometheus.GaugeOpts{
		Name:        "echelon_build_info",
		Help:        "1, with the version as a label.",
		ConstLabels: prometheus.Labels{"version": version.Number()},
	}).Set(1)
	o.contact.toleratesForbidden = len(c.Kubernetes.Namespaces) > 1
	o.exportContact()
	if o.tracing, err = telemetry.StartTracing(stop); err != nil {
		return err
	}

	// Caches and servers outlive the controller, whose last writes pass through the webhooks.
	base, end := context.WithCancel(context.WithoutCancel(stop))
	defer end()
	services, lifetime := errgroup.WithContext(base)
	if err := o.assemble(lifetime); err != nil {
		return err
	}
	working, stopWorking := context.WithCancel(stop)
	defer stopWorking()
	defer context.AfterFunc(lifetime, stopWorking)()

	log.Info("starting", "version", version.Number(), "namespaces", c.Kubernetes.Namespaces, "dry_run", c.DryRun)
	if err = o.serve(working, lifetime, services); err == nil {
		o.work(working)
	}
	flushing, cancel := context.WithTimeout(base, flushTimeout)
	defer cancel()
	o.events.Flush(flushing)
	_ = o.tracing.Stop(flushing) // the exporter reports its own failures
	end()
	o.references.Wait()
	if failure := services.Wait(); failure != nil || stop.Err() != nil {
		return failure
	}
	return err
}

func (o *operator) serve(startup, lifetime context.Context, services *errgroup.Group) error {
	routers := server.NewRouters(o.log, o.registry, o.tracing, o.Validation, o.Kubernetes.Home)
	listen := func(number int, port server.Port) (err error) {
		address := net.JoinHostPort(o.Address, strconv.Itoa(number))
		port.Listener, err = new(net.ListenConfig).Listen(startup, "tcp", address)
		if err == nil {
			port.Log = o.log
			services.Go(func() error { return port.Serve(lifetime) })
		}
		return err
	}
	if err := listen(o.Port, server.Port{Handler: routers.Router(o.plainRoutes()...)}); err != nil {
		return err
	}
	services.Go(func() error {
		o.logContact(lifetime)
		return nil
	})
	readingLeases, leasesRead := context.WithCancel(lifetime)
	services.Go(func() error {
		defer leasesRead()
		o.nodes.Watch(lifetime, o.leases, o.cluster.Permissions, leasesRead)
		return nil
	})
	go paceCollections(lifetime, o.synced)
	services.Go(func() error {
		o.cluster.Watch(withPurpose(lifetime, forCache), o.Kubernetes.Namespaces, o.references, o.registry, func() {
			<-readingLeases.Done()
			close(o.synced)
		})
		return nil
	})
	if !o.TLS.Enabled {
		return nil
	}
	tls, err := o.certificates(startup, lifetime)
	if err != nil {
		return err
	}
	handler := routers.Router(o.admissionRoutes()...)
	return listen(o.TLS.Port, server.Port{Handler: handler, TLS: tls, Timeout: o.TLS.Timeout})
}

func (o *operator) plainRoutes() []server.Route {
	metrics := telemetry.ScrapeHandler(o.registry, o.controller.Metrics, o.controller.Board())
	return append(server.Operations(metrics, o.ready.Load),
		server.Route{Path: "/", Handler: page.Handler()},
		server.Route{Path: "/status.json", Handler: http.HandlerFunc(o.serveReport)},
		server.Route{Path: "/status", Handler: page.Handler()},
		server.Route{Path: "/status/*", Handler: page.Handler()})
}

func (o *operator) work(ctx context.Context) {
	select {
	case <-ctx.Done():
		return
	case <-o.synced:
	}
	reconciling, stopReconciling := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	defer running.Wait()
	defer stopReconciling()
	running.Go(func() { o.controller.Run(reconciling) })
	running.Go(func() { o.becomeReady(ctx) })

	elected := promauto.With(o.registry).NewGauge(prometheus.GaugeOpts{
		Name: "echelon_leader",
		Help: "1 on the replica that scales and rolls.",
	})
	lead := func(ctx context.Context) {
		elected.Set(1)
		defer elected.Set(0)
		o.controller.Lead(ctx)
	}
	if o.LeaderElect && !o.DryRun {
		election.Election{
			Leases: o.leases, Namespace: o.Kubernetes.Home, Permissions: o.cluster.Permissions, Log: o.log, Lead: lead,
		}.Run(withPurpose(ctx, forElection))
	} else {
		lead(ctx)
	}
	o.log.Info("stopping")
}

// firstReconcilesTimeout bounds the wait for the first reconciles, because their writes may need this replica's own
// webhooks, which get no requests until it is ready.
const firstReconcilesTimeout = 5 * time.Second

// maxAwaitedGroups is about as many groups as can store their ledgers within firstReconcilesTimeout.
const maxAwaitedGroups = 200

// becomeReady marks the replica as ready. A single replica first waits for the zones to be listed in the ledgers,
// so that they are protected by the time that an installation returns. It does not if there are too many for that.
func (o *operator) becomeReady(ctx context.Context) {
	if !o.LeaderElect && len(o.cluster.Keys()) <= maxAwaitedGroups {
		started := func(context.Context) (bool, error) { return o.controller.Started(), nil }
		_ = wait.PollUntilContextTimeout(ctx, 10*time.Millisecond, firstReconcilesTimeout, true, started)
	}
	o.ready.Store(true)
	o.log.Info("ready")
}

// podTransport honours the proxy environment variables. It keeps no connection open, because a pod is seldom called
// and its name passes to its replacement.
func podTransport() http.RoundTripper {
	return &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true, MaxResponseHeaderBytes: 64 << 10}
}
