package telemetry_test

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/telemetry"
)

func manySeries(counts map[string]int) prometheus.CollectorFunc {
	return func(series chan<- prometheus.Metric) {
		for name, count := range counts {
			d := prometheus.NewDesc(name, "Help.", []string{"n"}, nil)
			for i := range count {
				series <- prometheus.MustNewConstMetric(d, prometheus.GaugeValue, 1, strconv.Itoa(i))
			}
		}
	}
}

// scrape counts the series of each metric.
func scrape(t *testing.T, header http.Header, streamed prometheus.Collector) (map[string]int, error) {
	t.Helper()
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewBuildInfoCollector())
	server := httptest.NewServer(telemetry.ScrapeHandler(registry, streamed))
	defer server.Close()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL, http.NoBody)
	require.NoError(t, err)
	request.Header = header
	reply, err := server.Client().Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = reply.Body.Close() }()
	require.Equal(t, header.Get("Accept-Encoding") == "", reply.Uncompressed)
	counts := map[string]int{}
	for decoder := expfmt.NewDecoder(reply.Body, expfmt.ResponseFormat(reply.Header)); ; {
		var family dto.MetricFamily
		if err := decoder.Decode(&family); errors.Is(err, io.EOF) {
			return counts, nil
		} else if err != nil {
			return nil, err
		}
		counts[family.GetName()] += len(family.GetMetric())
	}
}

func TestAStreamedScrapeHasEverySeriesInEveryFormat(t *testing.T) {
	for name, header := range map[string]http.Header{
		"compressed text": {},
		"plain text":      {"Accept-Encoding": {"identity"}},
		"text 1.0.0":      {"Accept": {"text/plain;version=1.0.0"}},
		"protobuf":        {"Accept": {string(expfmt.NewFormat(expfmt.TypeProtoDelim))}},
	} {
		t.Run(name, func(t *testing.T) {
			counts, err := scrape(t, header, manySeries(map[string]int{"one": 1, "full": 1000, "long": 2500}))
			require.NoError(t, err)
			require.Equal(t, map[string]int{"go_build_info": 1, "one": 1, "full": 1000, "long": 2500}, counts)
		})
	}
}

func TestAScrapeThatFailsHalfwayDoesNotPassForComplete(t *testing.T) {
	invalid := prometheus.NewInvalidMetric(prometheus.NewDesc("bad", "Help.", nil, nil), errors.New("broken"))
	for name, fail := range map[string]prometheus.CollectorFunc{
		"a series is invalid":  func(series chan<- prometheus.Metric) { series <- invalid },
		"the collector panics": func(chan<- prometheus.Metric) { panic("broken") },
	} {
		_, err := scrape(t, http.Header{}, prometheus.CollectorFunc(func(series chan<- prometheus.Metric) {
			manySeries(map[string]int{"long": 2500})(series)
			fail(series)
		}))
		require.Error(t, err, name)
	}
}
