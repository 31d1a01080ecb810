package status

import (
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"echelon.dev/echelon/internal/workload"
)

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("echelon_"+name, help, append([]string{"namespace", "rollout_group"}, labels...), nil)
}

var (
	groupState  = describe("group_state", "1 for the state that a group is in.", "state")
	zoneReason  = describe("zone_reason", "1 for each reason that stands against a zone.", "statefulset", "reason")
	zoneDesired = describe("zone_desired_replicas", "The count that a zone should have. Absent while unknown.",
		"statefulset")
	zoneReplicas = describe("zone_replicas", "A zone's spec.replicas.", "statefulset")
	zoneReady    = describe("zone_ready_replicas", "A zone's pods that are Ready and not terminating.", "statefulset")
	zoneUpdated  = describe("zone_updated_replicas", "A zone's pods on its newest revision.", "statefulset")
)

var groupMetrics = []*prometheus.Desc{
	groupState, zoneReason, zoneDesired, zoneReplicas, zoneReady, zoneUpdated, zoneClaims, zoneGrownClaims,
}

// Describe implements prometheus.Collector.
func (*Board) Describe(descriptions chan<- *prometheus.Desc) {
	for _, d := range groupMetrics {
		descriptions <- d
	}
}

// Collect implements prometheus.Collector. It sends the series of each metric together.
func (b *Board) Collect(metrics chan<- prometheus.Metric) {
	groups := b.Report(time.Now()).Groups
	for _, wanted := range groupMetrics {
		for _, g := range groups {
			g.collect(wanted, metrics)
		}
	}
}

// collect sends the group's series of one metric.
func (g Group) collect(wanted *prometheus.Desc, metrics chan<- prometheus.Metric) {
	name := g.Name
	if g.Ungrouped {
		name = workload.Object(name) // A group's label cannot hold a slash, so no series collides.
	}
	gauge := func(d *prometheus.Desc, value int, labels ...string) {
		if d == wanted {
			metrics <- prometheus.MustNewConstMetric(d, prometheus.GaugeValue, float64(value),
				slices.Concat([]string{g.Namespace, name}, labels)...)
		}
	}
	gauge(groupState, 1, string(g.State))
	for i, r := range g.Reasons {
		sameSeries := func(other Reason) bool { return other.Zone == r.Zone && other.Code == r.Code }
		if !slices.ContainsFunc(g.Reasons[:i], sameSeries) {
			gauge(zoneReason, 1, r.Zone, string(r.Code))
		}
	}
	for _, z := range g.Zones {
		if z.Cluster != "" {
			continue // Its own operator exports it, so that a sum over the clusters counts it once.
		}
		if z.Desired != nil {
			gauge(zoneDesired, *z.Desired, z.Name)
		}
		gauge(zoneReplicas, z.Replicas, z.Name)
		gauge(zoneReady, z.Ready, z.Name)
		gauge(zoneUpdated, z.Updated, z.Name)
		for _, v := range z.Volumes {
			gauge(zoneClaims, v.Claims, z.Name, v.Template)
			gauge(zoneGrownClaims, v.Grown, z.Name, v.Template)
		}
	}
}
