package simulation

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
)

const (
	// batchSize is the most seeds that one worker process gets.
	batchSize = 5000
	// shortTrace is how many events a failure shows.
	shortTrace = 30
)

// result sums up the histories of some seeds.
type result struct {
	Histories uint64
	Tally     Tally
	Failures  []string

	cpu time.Duration
}

func (r *result) add(other result) {
	r.Histories += other.Histories
	r.cpu += other.cpu
	r.Failures = append(r.Failures, other.Failures...)
	r.Tally.Add(other.Tally)
}

func describe(h History, outcome Outcome, events int) string {
	replay := fmt.Sprintf("make simulate SEED=%d", h.Seed)
	if h.Without != "" {
		replay += " WITHOUT=" + string(h.Without)
	}
	return fmt.Sprintf("seed %d; replay it with: %s\n%s", h.Seed, replay, outcome.Report(events))
}

// runHere plays the seeds of the flags in this process.
func runHere(t *testing.T) result {
	t.Helper()
	r := result{Tally: Tally{}}
	for ; r.Histories < *histories && len(r.Failures) < *failures; r.Histories++ {
		h := History{Seed: *first + r.Histories, Without: Safeguard(*without)}
		outcome := h.Run(t)
		r.Tally.Add(outcome.Tally)
		if outcome.Violation != nil {
			r.Failures = append(r.Failures, describe(h, outcome, shortTrace))
		}
	}
	return r
}

// runInWorkers shares a range of seeds among copies of this program.
func runInWorkers(t *testing.T, from, count uint64) result {
	t.Helper()
	var mu sync.Mutex
	total, told := result{Tally: Tally{}}, time.Now()
	batches, ctx := errgroup.WithContext(t.Context())
	batches.SetLimit(*workers)
	size := min(batchSize, count/uint64(max(*workers, 1))+1)
	for done := uint64(0); done < count; done += size {
		batches.Go(func() error {
			mu.Lock()
			enough := len(total.Failures) >= *failures
			mu.Unlock()
			if enough {
				return nil
			}
			r, err := runWorker(ctx, from+done, min(size, count-done))
			mu.Lock()
			defer mu.Unlock()
			total.add(r)
			if time.Since(told) > time.Minute {
				told = time.Now()
				t.Logf("%d of %d histories, %d failing", total.Histories, count, len(total.Failures))
			}
			return err
		})
	}
	require.NoError(t, batches.Wait())
	return total
}

func runWorker(ctx context.Context, from, count uint64) (r result, err error) {
	//nolint:gosec // this very program
	worker := exec.CommandContext(ctx, os.Args[0], "-test.run=^TestHistories$", "-worker", "-without="+*without,
		"-failures="+strconv.Itoa(*failures),
		"-first="+strconv.FormatUint(from, 10), "-histories="+strconv.FormatUint(count, 10))
	var complaints bytes.Buffer
	worker.Stderr = &complaints
	output, err := worker.Output()
	if err != nil {
		return r, fmt.Errorf("the worker for %d seeds from %d: %w\n%s%s", count, from, err, output, &complaints)
	}
	r.cpu = worker.ProcessState.UserTime() + worker.ProcessState.SystemTime()
	err = json.NewDecoder(bytes.NewReader(output)).Decode(&r)
	return r, err
}
