package simulation

import (
	"context"
	"flag"
	"log/slog"
	"os"
	"runtime"
	"runtime/debug"
	"sync"
	"testing"
)

var (
	first     = flag.Uint64("first", 1, "the first seed")
	histories = flag.Uint64("histories", zoneHistories, "how many seeds to run")
	without   = flag.String("without", "", "a safeguard to take away")
	failures  = flag.Int("failures", 3, "how many failing histories end the run")
	workers   = flag.Int("workers", runtime.GOMAXPROCS(0), "how many processes share the seeds")
	asWorker  = flag.Bool("worker", false, "run the seeds here, and print the result as JSON")
)

func TestMain(m *testing.M) {
	// A history runs one goroutine at a time, so a second thread would only add to the cost of each switch.
	runtime.GOMAXPROCS(1)
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(800)
	}
	holdDeepStacks()
	slog.SetDefault(slog.New(failOnError{slog.DiscardHandler}))
	// The traceback of a panic names its seed.
	_ = os.Setenv("GODEBUG", os.Getenv("GODEBUG")+",tracebacklabels=1")
	os.Exit(m.Run())
}

// failOnError ends the run when the operator logs a panic that it has recovered from.
type failOnError struct{ slog.Handler }

func (failOnError) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelError }
func (failOnError) Handle(_ context.Context, r slog.Record) error    { panic(r.Message) }

// holdDeepStacks parks goroutines with deep stacks. The runtime gives a new goroutine
// a stack of the average size, and growing small ones takes a sixth of a history's time.
func holdDeepStacks() {
	var parked sync.WaitGroup
	for i := range 200 {
		parked.Add(1)
		go func() {
			var frame [24 << 10]byte
			frame[i] = 1
			parked.Done()
			<-make(chan struct{})
			runtime.KeepAlive(&frame)
		}()
	}
	parked.Wait()
	runtime.GC()
}
