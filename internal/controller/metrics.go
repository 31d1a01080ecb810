package controller

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"echelon.dev/echelon/internal/group"
)

// Metrics count the reconciles of each rollout group.
type Metrics struct {
	byNamespace          bool
	reconciles, failures *prometheus.CounterVec
	duration             *prometheus.HistogramVec
	succeeded            *prometheus.GaugeVec
}

// NewMetrics registers the metrics. They get a namespace label only when several namespaces are served.
func NewMetrics(registerer prometheus.Registerer, byNamespace bool) *Metrics {
	labels := []string{"rollout_group"}
	if byNamespace {
		labels = append(labels, "namespace")
	}
	factory := promauto.With(registerer)
	return &Metrics{
		byNamespace: byNamespace,
		reconciles: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "rollout_operator_group_reconciles_total",
			Help: "Reconciles of a rollout group.",
		}, labels),
		failures: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "rollout_operator_group_reconciles_failed_total",
			Help: "Reconciles of a rollout group that failed.",
		}, labels),
		duration: factory.NewHistogramVec(prometheus.HistogramOpts{
			Name: "rollout_operator_group_reconcile_duration_seconds",
			Help: "How long a reconcile of a rollout group takes.",
		}, labels),
		succeeded: factory.NewGaugeVec(prometheus.GaugeOpts{
			Name: "rollout_operator_last_successful_group_reconcile_timestamp_seconds",
			Help: "When a reconcile of a rollout group last succeeded.",
		}, labels),
	}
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
	labels := m.labels(key)
	m.reconciles.WithLabelValues(labels...).Inc()
	m.duration.WithLabelValues(labels...).Observe(took.Seconds())
	// Both series are created whatever the outcome.
	failures, succeeded := m.failures.WithLabelValues(labels...), m.succeeded.WithLabelValues(labels...)
	if failed {
		failures.Inc()
	} else {
		succeeded.SetToCurrentTime()
	}
}

func (m *Metrics) forget(key group.Key) {
	if key.Ungrouped {
		return
	}
	for _, metric := range []*prometheus.MetricVec{
		m.reconciles.MetricVec, m.failures.MetricVec, m.duration.MetricVec, m.succeeded.MetricVec,
	} {
		metric.DeleteLabelValues(m.labels(key)...)
	}
}
