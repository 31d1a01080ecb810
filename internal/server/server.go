package server

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/http/pprof"
	"time"
)

// shutdownTimeout is how long requests in flight may still take when the operator stops.
const shutdownTimeout = 10 * time.Second

// Port is one listening server.
type Port struct {
	Listener net.Listener
	Handler  http.Handler
	TLS      *tls.Config // nil for plain HTTP
	// Timeout limits reading a request and writing its reply. Zero limits only the header.
	Timeout time.Duration
	Log     *slog.Logger
}

// Serve answers requests until the context ends, and then finishes those in flight.
func (port Port) Serve(ctx context.Context) error {
	server := &http.Server{
		Handler:           port.Handler,
		TLSConfig:         port.TLS,
		ErrorLog:          slog.NewLogLogger(port.Log.Handler(), slog.LevelWarn),
		ReadHeaderTimeout: 10 * time.Second,
		ReadTimeout:       port.Timeout,
		WriteTimeout:      port.Timeout,
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    64 << 10,
	}
	if port.Timeout > 0 {
		server.ReadHeaderTimeout = port.Timeout
	}
	failed := make(chan error, 1)
	go func() {
		if port.TLS != nil {
			failed <- server.ServeTLS(port.Listener, "", "")
		} else {
			failed <- server.Serve(port.Listener)
		}
	}()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownTimeout)
	defer cancel()
	if err := server.Shutdown(ctx); !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return server.Close()
}

// Operations returns the routes for probes, scrapes and profiles.
func Operations(metrics http.Handler, ready func() bool) []Route {
	profiles := http.NewServeMux()
	profiles.HandleFunc("/", pprof.Index)
	profiles.HandleFunc("/debug/pprof/cmdline", pprof.Cmdline)
	profiles.HandleFunc("/debug/pprof/profile", pprof.Profile)
	profiles.HandleFunc("/debug/pprof/symbol", pprof.Symbol)
	profiles.HandleFunc("/debug/pprof/trace", pprof.Trace)
	return []Route{
		{Path: "/metrics", Handler: metrics},
		{Path: "/debug/pprof*", Handler: profiles},
		{Path: "/ready", Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			if !ready() {
				http.Error(w, "not ready: the log says what the operator waits for", http.StatusInternalServerError)
				return
			}
			_, _ = w.Write([]byte("ready\n"))
		})},
	}
}
