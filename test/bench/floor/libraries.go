package main

import (
	"net/http"
	"net/http/pprof"
	"runtime"

	promv1 "github.com/prometheus/client_golang/api/prometheus/v1"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/contrib/exporters/autoexport"
	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/contrib/propagators/autoprop"
	"go.opentelemetry.io/otel/exporters/jaeger" //nolint:staticcheck // the operator links it too
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"google.golang.org/grpc"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/tools/remotecommand"
)

// linkLibraries calls nothing. It keeps the linker from dropping the libraries that the operator's features need,
// because most of a small process's resident memory is its own file.
func linkLibraries() {
	runtime.KeepAlive([]any{
		http.ListenAndServeTLS, pprof.Index, promhttp.Handler, promv1.NewAPI,
		autoexport.NewSpanExporter, otelhttp.NewHandler, autoprop.NewTextMapPropagator, jaeger.New, sdk.NewTracerProvider,
		grpc.NewClient, leaderelection.RunOrDie, record.NewBroadcaster, remotecommand.NewSPDYExecutor,
	})
}
