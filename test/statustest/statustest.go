// Package statustest builds the reports that the text view and the page are tested on.
package statustest

import (
	"time"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/status"
	gt "echelon.dev/echelon/test/grouptest"
)

// Zones makes the zones a, b and c of a group.
func Zones(name string, replicas int, each ...func(gt.ZoneBuilder) gt.ZoneBuilder) (a, b, c gt.ZoneBuilder) {
	zone := func(letter string) gt.ZoneBuilder {
		z := gt.Zone(name+"-zone-"+letter, replicas).Label(settings.KeyGroup, name)
		for _, change := range each {
			z = change(z)
		}
		return z
	}
	return zone("a"), zone("b"), zone("c")
}

// Span changes the pods from the first ordinal up to, but not including, the end.
func Span(z gt.ZoneBuilder, first, end int, states ...gt.PodState) gt.ZoneBuilder {
	for ordinal := first; ordinal < end; ordinal++ {
		z = z.Pod(ordinal, states...)
	}
	return z
}

// Asks is the reading of a reference with that count.
func Asks(replicas int) group.Reading { return group.Reading{Known: true, Replicas: replicas} }

// Noted puts a reason in the ledger, as the operator did that long ago.
func Noted(ago time.Duration, why *reason.Reason) gt.Part {
	why.Since = gt.Ago(ago)
	return gt.Ledger(func(l *ledger.Ledger) { l.Notes = append(l.Notes, *why) })
}

// Snapshot gives every reference the same reading.
func Snapshot(reading group.Reading, parts ...gt.Part) status.Input {
	in := status.Input{Snapshot: gt.Given(parts).Snapshot(), Readings: map[string]group.Reading{}}
	for _, z := range in.Snapshot.Zones {
		if !z.Mirror.IsZero() {
			in.Readings[z.Name] = reading
		}
	}
	return in
}

// Assess reports on such a snapshot.
func Assess(reading group.Reading, parts ...gt.Part) status.Group {
	return Snapshot(reading, parts...).Assess(gt.Now)
}

// Report has a group with a bad release, one in a delayed downscale and a settled one.
func Report() status.Report {
	return status.NewReport([]status.Group{failing(), delayed(), settled()}, gt.Now)
}

// Secret is in each field of the checks of Quorum that no report may show.
const Secret = "s3cret"

// Quorum is a group with a RolloutGroup that uses every field. It is in a rollout, and has been asked to grow.
func Quorum() status.Group {
	zone := gt.Zone("etcd", 5).Released().Spread("abcab").
		Annotate(settings.KeyDesired, "7").Pod(4, gt.Updated, gt.Starting)
	return Assess(group.Reading{}, zone, gt.RolloutGroup(gt.Quorum, gt.Topology, gt.Checks(
		"safeToStop: {http: {port: 80, path: /"+Secret+", headers: {Key: "+Secret+"}, body: "+Secret+"}, from: Peers}",
		"isLeader: {query: "+Secret+"}", "stepDown: {exec: {command: ["+Secret+"]}, expect: {body: "+Secret+"}}")),
		gt.Ledger(func(l *ledger.Ledger) { l.SetLeader(gt.UID("etcd-1"), true) }))
}

// WithoutZones is a RolloutGroup that selects no workload.
func WithoutZones() status.Group {
	return status.Input{Snapshot: &group.Snapshot{
		Key:          group.Key{Namespace: gt.Namespace, Name: "kafka"},
		RolloutGroup: gt.RolloutGroupOf("kafka", gt.Quorum, "selector: {matchLabels: {app: kafka}}"),
	}}.Assess(gt.Now)
}

func failing() status.Group {
	a, b, c := Zones("ingester", 24, func(z gt.ZoneBuilder) gt.ZoneBuilder {
		return z.Mirroring("ingester").Released().
			Annotate(settings.KeyMinReplicas, "12").Annotate(settings.KeyWindow, "Mon-Fri 09:00-16:00 Europe/Berlin")
	})
	return Assess(Asks(24), a.Pods(gt.Updated), Span(b, 0, 9, gt.Updated).Pod(8, gt.Crashing), c)
}

func delayed() status.Group {
	a, b, c := Zones("store-gateway", 12, func(z gt.ZoneBuilder) gt.ZoneBuilder {
		return z.Mirroring("store-gateway").Delayed("1h")
	})
	parts, ends := gt.Given{a, b, c}, gt.In(42*time.Minute)
	for _, z := range parts.Snapshot().Zones {
		recorded := gt.Recorded(z.Name, func(r *ledger.Record) {
			r.Delayed, r.DelayEnds = r.Delayed.With(z.DelayURL, []int{9, 10, 11}), ends
		})
		why := reason.New(reason.DownscaleDelayed, z.Name, "pod/"+z.PodName(11),
			"pod %s waits out its delay of 1h", z.PodName(11))
		parts = append(parts, recorded, Noted(18*time.Minute, why.Ending(ends)))
	}
	return Assess(Asks(9), parts)
}

func settled() status.Group {
	a, b, c := Zones("compactor", 2)
	return Assess(group.Reading{}, a, b, c, gt.Ledger(func(l *ledger.Ledger) {
		l.Last = ledger.Operation{
			Summary: "rolled out compactor-zone-a, compactor-zone-b, compactor-zone-c",
			Began:   gt.Ago(190 * time.Minute),
			Ended:   gt.Ago(3 * time.Hour),
		}
	}))
}
