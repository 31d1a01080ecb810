package status

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/panics"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/workload"
)

// Board holds the outcome of each group's last reconcile, and builds a report from them only on request.
// It is also the Prometheus collector of the groups' metrics. The zero value is ready to use.
type Board struct {
	mu      sync.Mutex
	entries map[group.Key]boardEntry
}

type boardEntry struct {
	Input
	reasons []*reason.Reason
}

// Post replaces a group's entry.
func (b *Board) Post(in Input, reasons []*reason.Reason) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.entries == nil {
		b.entries = map[group.Key]boardEntry{}
	}
	b.entries[in.Snapshot.Key] = boardEntry{in, reasons}
}

// Remove drops a group's entry.
func (b *Board) Remove(key group.Key) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.entries, key)
}

// Report returns a report on every group that was posted.
func (b *Board) Report(now time.Time) Report {
	b.mu.Lock()
	entries := make([]boardEntry, 0, len(b.entries))
	for _, entry := range b.entries {
		entries = append(entries, entry)
	}
	b.mu.Unlock()
	var groups []Group
	for _, entry := range entries {
		// A panic on one group must not break the status page and the metrics of the other groups.
		_ = panics.Catch(func() error {
			groups = append(groups, entry.Build(entry.reasons, now))
			return nil
		})
	}
	return NewReport(groups, now)
}

// NewReport returns a report with the groups sorted by namespace and name.
func NewReport(groups []Group, now time.Time) Report {
	groups = append([]Group{}, groups...)
	slices.SortFunc(groups, func(a, b Group) int {
		return cmp.Or(compareNames(a.Namespace, b.Namespace), compareNames(a.Name, b.Name),
			slices.CompareFunc(a.Zones, b.Zones, func(a, b Zone) int { return cmp.Compare(a.Name, b.Name) }))
	})
	return Report{Time: now, ObservedAt: now, Groups: groups}
}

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

// Describe implements prometheus.Collector.
func (*Board) Describe(descriptions chan<- *prometheus.Desc) {
	for _, d := range []*prometheus.Desc{
		groupState, zoneReason, zoneDesired, zoneReplicas, zoneReady, zoneUpdated, zoneClaims, zoneGrownClaims,
	} {
		descriptions <- d
	}
}

// Collect implements prometheus.Collector.
func (b *Board) Collect(metrics chan<- prometheus.Metric) {
	for _, g := range b.Report(time.Now()).Groups {
		name := g.Name
		if g.Ungrouped {
			name = workload.Object(name) // A group's label cannot hold a slash, so no series collides.
		}
		gauge := func(d *prometheus.Desc, value int, labels ...string) {
			metrics <- prometheus.MustNewConstMetric(d, prometheus.GaugeValue, float64(value),
				append([]string{g.Namespace, name}, labels...)...)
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
}
