package settings

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"echelon.dev/echelon/internal/display"
)

const (
	maxBatches     = 100
	maxQueryLength = 8 << 10
	maxSelector    = 1024
)

// Pacing is the settings that slow a rollout down. The zero value sets no gate.
type Pacing struct {
	Batches          []Amount
	RolloutPartition Amount
	Order            int
	Last             labels.Selector // nil if no pod goes last

	Soak        time.Duration
	HealthQuery string
	Windows     Windows

	BeforeRestartURL, AfterRestartURL string

	Promote Promote
}

// HasAnalysis reports whether a new revision has to pass a soak or a health query in the zone before the next zone
// gets it.
func (pacing *Pacing) HasAnalysis() bool { return pacing.Soak > 0 || pacing.HealthQuery != "" }

// Promote is a person's request to pass the gate at which the rollout waits.
type Promote struct {
	By string
	At time.Time
}

// String is the value of the annotation.
func (promote Promote) String() string {
	return promote.At.UTC().Format(time.RFC3339Nano) + " " + promote.By
}

func (r *reader) pacing() Pacing {
	pacing := Pacing{
		Batches:          parse(r, KeyBatches, nil, parseBatches),
		RolloutPartition: parse(r, KeyPartition, Amount{}, amountIn(0, 100)),
		Order:            parse(r, KeyOrder, 0, parseOrder),
		Last:             parse(r, KeyLast, nil, upTo(maxSelector, parseSelector)),
		Soak:             parse(r, KeySoak, 0, parseDuration),
		HealthQuery:      parse(r, KeyHealthQuery, "", parseQuery),
		Windows:          parse(r, KeyWindow, nil, upTo(maxWindowLength, parseWindows)),
		BeforeRestartURL: parse(r, KeyBeforeRestartURL, "", parseURL),
		AfterRestartURL:  parse(r, KeyAfterRestartURL, "", parseURL),
		Promote:          parse(r, KeyPromote, Promote{}, parsePromote),
	}
	blocksPartition := func(problem Problem) bool { return problem.Key == KeyPartition && problem.Blocks != BlocksNothing }
	if slices.ContainsFunc(r.problems, blocksPartition) {
		pacing.RolloutPartition = Amount{Value: 100, Percent: true} // the user may have meant to protect any pod
	}
	return pacing
}

// checkPacing reports rollout settings on a StatefulSet that has no group, and so is never rolled out.
func (r *reader) checkPacing(s *Settings) {
	if s.Group == "" && !r.broken(KeyGroup) {
		r.rejectUnused("has no effect, because only a group is rolled; add the label "+KeyGroup+", or remove it",
			KeyBatches, KeyPartition, KeyOrder, KeyLast, KeySoak, KeyHealthQuery, KeyWindow, KeyBeforeRestartURL, KeyInPlace)
	}
}

func parseBatches(text string) (batches []Amount, err error) {
	const example = "write sizes between commas, such as 1,25%,100%"
	if strings.Count(text, ",") >= maxBatches {
		return nil, fmt.Errorf("has more than %d sizes; the last one repeats, so list fewer", maxBatches)
	}
	for size := range strings.SplitSeq(strings.Trim(text, "[], "), ",") {
		batch, err := amountIn(1, 100)(strings.TrimSpace(size))
		if err != nil {
			return nil, fmt.Errorf("has the size %q, which is not a number from 1 and no percentage from 1%% to 100%%; %s",
				display.Truncate(strings.TrimSpace(size)), example)
		}
		batches = append(batches, batch)
	}
	return batches, nil
}

func parseOrder(text string) (int, error) {
	n, err := strconv.ParseInt(text, 10, 32)
	if err != nil {
		return 0, errors.New(
			"is not a whole number; write one such as 1, where lower numbers roll first and a zone without one has 0")
	}
	return int(n), nil
}

func parseSelector(text string) (labels.Selector, error) {
	selector, err := labels.Parse(text)
	if err != nil {
		return nil, errors.New("is not a label selector; write one as for kubectl get -l, such as role=leader")
	}
	return selector, nil
}

// parseQuery leaves checking the syntax to Prometheus. An error from Prometheus blocks the rollout.
func parseQuery(text string) (string, error) {
	if len(text) > maxQueryLength {
		return "", fmt.Errorf("is longer than %d KiB; query a recording rule instead", maxQueryLength>>10)
	}
	return text, nil
}

func parsePromote(text string) (Promote, error) {
	timestamp, by, _ := strings.Cut(text, " ")
	at, err := time.Parse(time.RFC3339Nano, timestamp)
	if err != nil {
		return Promote{}, errors.New("is not a timestamp followed by a name; run kubectl echelon promote, which writes it")
	}
	return Promote{By: display.Printable(strings.TrimSpace(by)), At: at.UTC()}, nil
}
