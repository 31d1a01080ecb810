// Command app is the program in the pods of the tests on real nodes. Its first argument picks a role.
//
//	store                           a member of a sharded store that has to be drained and prepared before it leaves
//	store-client SERVICE            writes to that store, archives what its members hand off, and feeds an HPA
//	etcd-client URL...              writes to etcd
//	quorum-client SYSTEM ADDRESS... writes to etcd, zookeeper or valkey, and tells of its members at /members
//	memory-limit                    prints the limit of its cgroup
//
// A client serves its verdict on every write at /report.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"
)

const port = ":8080"

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	err := run(ctx, os.Args[1:])
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, args []string) error {
	switch {
	case len(args) == 1 && args[0] == "store":
		return runStore(ctx)
	case len(args) == 2 && args[0] == "store-client":
		return runStoreClient(ctx, args[1])
	case len(args) > 1 && args[0] == "etcd-client":
		return runClient(ctx, etcd(args[1:]), http.NewServeMux())
	case len(args) > 2 && args[0] == "quorum-client":
		return runQuorumClient(ctx, args[1], args[2:])
	case len(args) == 1 && args[0] == "memory-limit":
		return printMemoryLimit()
	}
	return errors.New("usage: app store | store-client SERVICE | etcd-client URL [URL] | quorum-client SYSTEM ADDRESS | " +
		"memory-limit")
}

func printMemoryLimit() error {
	limit, err := os.ReadFile("/sys/fs/cgroup/memory.max")
	if err != nil {
		limit, err = os.ReadFile("/sys/fs/cgroup/memory/memory.limit_in_bytes") // cgroup v1
	}
	if err == nil {
		_, err = os.Stdout.Write(limit)
	}
	return err
}

// serve answers requests until the context ends, and then finishes those in hand.
func serve(ctx context.Context, routes http.Handler) error {
	server := &http.Server{Addr: port, Handler: routes, ReadHeaderTimeout: time.Minute}
	failed := make(chan error, 1)
	go func() { failed <- server.ListenAndServe() }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		return server.Shutdown(context.WithoutCancel(ctx))
	}
}

// statusError is an answer other than 200.
type statusError int

func (e statusError) Error() string { return fmt.Sprint("status ", int(e)) }

// post returns the body of a 200.
func post(ctx context.Context, timeout time.Duration, url, body string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	//nolint:gosec // the chart names the peers
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request) //nolint:gosec // the same
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s: %w", url, statusError(response.StatusCode))
	}
	return io.ReadAll(response.Body)
}

func reply[T any](w http.ResponseWriter, value T) {
	w.Header().Set("Content-Type", "application/json")
	if err := json.NewEncoder(w).Encode(value); err != nil {
		log.Print(err)
	}
}
