package telemetry

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"golang.org/x/sync/errgroup"

	"echelon.dev/echelon/internal/panics"
)

// seriesAtOnce is how many series of a streamed collector are in memory at a time.
const seriesAtOnce = 1000

// ScrapeHandler serves the gatherer's metrics, and then streams those of the collectors. A gatherer holds all its
// series in memory at once, which for ten thousand groups would add a third to the operator's peak. Each collector has
// to send the series of one metric together.
func ScrapeHandler(gatherer prometheus.Gatherer, streamed ...prometheus.Collector) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		families, err := gatherer.Gather()
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		format, body := expfmt.NegotiateAccept(r.Header, expfmt.DefaultAcceptedFormats()...), io.Writer(w)
		w.Header().Set("Content-Type", string(format))
		if strings.Contains(r.Header.Get("Accept-Encoding"), "gzip") {
			w.Header().Set("Content-Encoding", "gzip")
			compressor, _ := gzip.NewWriterLevel(w, gzip.BestSpeed) // The level is valid.
			defer func() { _ = compressor.Close() }()
			body = compressor
		}
		for _, family := range families {
			err = errors.Join(err, expfmt.NewEncoder(body, format).Encode(family))
		}
		for _, collector := range streamed {
			err = errors.Join(err, stream(body, format, collector))
		}
		if err != nil {
			slog.Debug("a scrape was cut short", "err", err)
			panic(http.ErrAbortHandler) // Otherwise the part that was sent would pass for the whole.
		}
	})
}

// stream reads all of the collector's series even after a failure, so that the collector can end.
func stream(w io.Writer, format expfmt.Format, collector prometheus.Collector) (err error) {
	series := make(chan prometheus.Metric, seriesAtOnce)
	var collecting errgroup.Group
	collecting.Go(panics.Catching(func() error {
		defer close(series)
		collector.Collect(series)
		return nil
	}))
	var batch []prometheus.Metric
	continued := false
	flush := func() {
		if err == nil && len(batch) > 0 {
			err = encode(w, format, batch, continued)
		}
		batch = batch[:0]
	}
	for next := range series {
		if sameMetric := len(batch) > 0 && next.Desc() == batch[0].Desc(); !sameMetric || len(batch) == seriesAtOnce {
			flush()
			continued = sameMetric
		}
		batch = append(batch, next)
	}
	flush()
	return errors.Join(err, collecting.Wait())
}

// encode writes series of one metric. continued means that some were written before.
func encode(w io.Writer, format expfmt.Format, batch []prometheus.Metric, continued bool) error {
	// A registry knows the metric's name, help and type, but its checks of each series would double the cost.
	registry := prometheus.NewRegistry()
	registry.MustRegister(prometheus.CollectorFunc(func(series chan<- prometheus.Metric) { series <- batch[0] }))
	families, err := registry.Gather()
	if err != nil {
		return err
	}
	for _, metric := range batch[1:] {
		written := &dto.Metric{}
		if err := metric.Write(written); err != nil {
			return err
		}
		families[0].Metric = append(families[0].Metric, written)
	}
	if continued && format.FormatType() == expfmt.TypeTextPlain {
		// The text format allows the lines with the help and the type only once.
		families[0].Help, w = nil, &withoutFirstLine{Writer: w}
	}
	return expfmt.NewEncoder(w, format).Encode(families[0])
}

type withoutFirstLine struct {
	io.Writer
	skipped bool
}

func (w *withoutFirstLine) Write(text []byte) (int, error) {
	rest := text
	if !w.skipped {
		_, rest, w.skipped = bytes.Cut(text, []byte("\n"))
	}
	_, err := w.Writer.Write(rest)
	return len(text), err
}
