package controller

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/client-go/util/workqueue"

	"echelon.dev/echelon/internal/group"
)

// Queue holds the groups that need a reconcile.
type Queue = workqueue.TypedRateLimitingInterface[group.Key]

// NewQueue makes a Queue. It is made before the Controller, because the Controller's dependencies also add to it.
func NewQueue(registerer prometheus.Registerer) Queue {
	return workqueue.NewTypedRateLimitingQueueWithConfig(NewBackoff(), workqueue.TypedRateLimitingQueueConfig[group.Key]{
		Name: "groups", MetricsProvider: queueMetrics{promauto.With(registerer)},
	})
}

// NewBackoff returns the rule for when a group is reconciled again after a failure.
func NewBackoff() workqueue.TypedRateLimiter[group.Key] {
	return workqueue.NewTypedItemExponentialFailureRateLimiter[group.Key](time.Second, maxBackoff)
}

// queueMetrics gives the queue's metrics the names that they have in every Kubernetes controller.
type queueMetrics struct{ promauto.Factory }

func queueOpts(queue, name, help string) prometheus.Opts {
	return prometheus.Opts{Name: "workqueue_" + name, Help: help, ConstLabels: prometheus.Labels{"name": queue}}
}

func (m queueMetrics) gauge(queue, name, help string) prometheus.Gauge {
	return m.NewGauge(prometheus.GaugeOpts(queueOpts(queue, name, help)))
}

func (m queueMetrics) counter(queue, name, help string) prometheus.Counter {
	return m.NewCounter(prometheus.CounterOpts(queueOpts(queue, name, help)))
}

func (m queueMetrics) histogram(queue, name, help string) prometheus.Histogram {
	return m.NewHistogram(prometheus.HistogramOpts{
		Name: "workqueue_" + name, Help: help, ConstLabels: prometheus.Labels{"name": queue},
	})
}

func (m queueMetrics) NewDepthMetric(queue string) workqueue.GaugeMetric {
	return m.gauge(queue, "depth", "Groups that wait for a reconcile.")
}

func (m queueMetrics) NewAddsMetric(queue string) workqueue.CounterMetric {
	return m.counter(queue, "adds_total", "Times that a group was queued.")
}

func (m queueMetrics) NewLatencyMetric(queue string) workqueue.HistogramMetric {
	return m.histogram(queue, "queue_duration_seconds", "How long a group waits for its reconcile.")
}

func (m queueMetrics) NewWorkDurationMetric(queue string) workqueue.HistogramMetric {
	return m.histogram(queue, "work_duration_seconds", "How long a reconcile takes.")
}

func (m queueMetrics) NewUnfinishedWorkSecondsMetric(queue string) workqueue.SettableGaugeMetric {
	return m.gauge(queue, "unfinished_work_seconds", "How long the running reconciles have taken so far, in all.")
}

func (m queueMetrics) NewLongestRunningProcessorSecondsMetric(queue string) workqueue.SettableGaugeMetric {
	return m.gauge(queue, "longest_running_processor_seconds", "How long the oldest running reconcile has taken so far.")
}

func (m queueMetrics) NewRetriesMetric(queue string) workqueue.CounterMetric {
	return m.counter(queue, "retries_total", "Times that a group was queued for later, after a failure or on a timer.")
}
