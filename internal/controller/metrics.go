package controller

import (
	"maps"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"echelon.dev/echelon/internal/group"
)

// Metrics count the reconciles of each rollout group. They are a collector of their own, because client_golang's
// vectors take ten times the memory for each group.
type Metrics struct {
	byNamespace                               bool
	reconciles, failures, duration, succeeded *prometheus.Desc

	mu     sync.Mutex
	groups map[group.Key]reconcileCounts
}

// durationBuckets are those of prometheus.DefBuckets.
var durationBuckets = [...]float64{.005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10}

type reconcileCounts struct {
	total, failed uint64
	took          time.Duration
	// within counts the reconciles that took no longer than each of the durationBuckets.
	within [len(durationBuckets)]uint64
	// succeeded is in seconds since 1970, or zero.
	succeeded float64
}

// NewMetrics makes the metrics. They get a namespace label only when several namespaces are served.
func NewMetrics(byNamespace bool) *Metrics {
	m := &Metrics{byNamespace: byNamespace, groups: map[group.Key]reconcileCounts{}}
	describe := func(name, help string) *prometheus.Desc {
		return prometheus.NewDesc(name, help, m.labels(group.Key{Name: "rollout_group", Namespace: "namespace"}), nil)
	}
	m.reconciles = describe("rollout_operator_group_reconciles_total", "Reconciles of a rollout group.")
	m.failures = describe("rollout_operator_group_reconciles_failed_total", "Reconciles of a rollout group that failed.")
	m.duration = describe("rollout_operator_group_reconcile_duration_seconds",
		"How long a reconcile of a rollout group takes.")
	m.succeeded = describe("rollout_operator_last_successful_group_reconcile_timestamp_seconds",
		"When a reconcile of a rollout group last succeeded.")
	return m
}

func (m *Metrics) labels(key group.Key) []string {
	if m.byNamespace {
		return []string{key.Name, key.Namespace}
	}
	return []string{key.Name}
}

func (m *Metrics) observe(key group.Key, took time.Duration, failed bool) {
	if key.Ungrouped {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	counts := m.groups[key]
	counts.total++
	counts.took += took
	for i, limit := range durationBuckets {
		if took.Seconds() <= limit {
			counts.within[i]++
		}
	}
	if failed {
		counts.failed++
	} else {
		counts.succeeded = float64(time.Now().UnixNano()) / float64(time.Second)
	}
	m.groups[key] = counts
}

func (m *Metrics) forget(key group.Key) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.groups, key)
}

// Describe implements prometheus.Collector.
func (m *Metrics) Describe(descriptions chan<- *prometheus.Desc) {
	for _, d := range []*prometheus.Desc{m.reconciles, m.failures, m.duration, m.succeeded} {
		descriptions <- d
	}
}

// Collect implements prometheus.Collector. It sends the series of each metric together.
func (m *Metrics) Collect(metrics chan<- prometheus.Metric) {
	m.mu.Lock()
	groups := maps.Clone(m.groups)
	m.mu.Unlock()
	each := func(d *prometheus.Desc, kind prometheus.ValueType, value func(reconcileCounts) float64) {
		for key, counts := range groups {
			metrics <- prometheus.MustNewConstMetric(d, kind, value(counts), m.labels(key)...)
		}
	}
	each(m.reconciles, prometheus.CounterValue, func(c reconcileCounts) float64 { return float64(c.total) })
	each(m.failures, prometheus.CounterValue, func(c reconcileCounts) float64 { return float64(c.failed) })
	each(m.succeeded, prometheus.GaugeValue, func(c reconcileCounts) float64 { return c.succeeded })
	for key, counts := range groups {
		buckets := map[float64]uint64{}
		for i, limit := range durationBuckets {
			buckets[limit] = counts.within[i]
		}
		metrics <- prometheus.MustNewConstHistogram(m.duration, counts.total, counts.took.Seconds(), buckets,
			m.labels(key)...)
	}
}
