// Command echelon is the operator.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"k8s.io/klog/v2"

	"echelon.dev/echelon/internal/config"
	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/operator"
	"echelon.dev/echelon/internal/version"
)

func main() { os.Exit(run()) }

func run() int {
	c, err := config.Parse(os.Args[1:], os.Stderr)
	_, misused := errors.AsType[config.UsageError](err)
	switch {
	case errors.Is(err, flag.ErrHelp):
		return 0
	case misused:
		return 2
	case err != nil:
		fmt.Fprintln(os.Stderr, err)
		return 1
	case c.Version:
		fmt.Println(version.Describe("echelon"))
		return 0
	}

	log := newLogger(c.LogFormat, c.LogLevel)
	slog.SetDefault(log)
	// client-go logs every retry, so only its errors are let through.
	klog.SetSlogLogger(slog.New(kube.WithoutCancellations{Handler: newLogger(c.LogFormat, slog.LevelError).Handler()}))

	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	if err := operator.Run(ctx, c, log); err != nil {
		log.Error("the operator cannot run", "err", err)
		return 1
	}
	return 0
}

func newLogger(format string, level slog.Level) *slog.Logger {
	options := &slog.HandlerOptions{Level: level}
	if format == "json" {
		return slog.New(slog.NewJSONHandler(os.Stderr, options))
	}
	return slog.New(slog.NewTextHandler(os.Stderr, options))
}
