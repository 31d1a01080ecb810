package operator

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/status"
)

func (o *operator) serveReport(w http.ResponseWriter, _ *http.Request) {
	report := o.report()
	if o.DryRun {
		report.Warnings = append(report.Warnings,
			"The operator runs with -dry-run: it takes none of the steps that are due.")
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	_ = json.NewEncoder(w).Encode(report)
}

// report returns the status of every group, and says how old the knowledge behind it is.
func (o *operator) report() status.Report {
	now := time.Now()
	lost := o.contact.outage(now)
	if !o.hasReadCluster() {
		warning := "The operator has not read the cluster yet."
		if lost.err != nil {
			warning += fmt.Sprintf(" It has no contact with the API server: %v.", lost.err)
		}
		return status.NewReport(nil, now).AsOf(time.Time{}, warning)
	}
	report := o.controller.Report()
	if lost.err == nil {
		return report
	}
	return report.AsOf(lost.since, fmt.Sprintf("The operator has had no contact with the API server since %s: %v.",
		display.Time(lost.since), lost.err))
}

func (o *operator) hasReadCluster() bool {
	select {
	case <-o.synced:
		return true
	default:
		return false
	}
}

func (o *operator) exportContact() {
	promauto.With(o.registry).NewGaugeFunc(prometheus.GaugeOpts{
		Name: "echelon_api_server_contact_lost",
		Help: "1 while this replica is cut off from the API server.",
	}, func() float64 {
		if o.contact.outage(time.Now()).err != nil {
			return 1
		}
		return 0
	})
	promauto.With(o.registry).NewGaugeFunc(prometheus.GaugeOpts{
		Name: "echelon_cluster_observed_timestamp_seconds",
		Help: "Up to when this replica has followed the cluster. 0 until it has read it.",
	}, func() float64 {
		if !o.hasReadCluster() {
			return 0
		}
		if lost := o.contact.outage(time.Now()); lost.err != nil {
			return float64(lost.since.Unix())
		}
		return float64(time.Now().Unix())
	})
}

// logContact logs when contact with the API server is lost, every minute while it is, and when it is back.
func (o *operator) logContact(ctx context.Context) {
	var since, loggedAt time.Time
	for ; ctx.Err() == nil; kube.Sleep(ctx, time.Second, nil) {
		switch lost := o.contact.outage(time.Now()); {
		case lost.err != nil && time.Since(loggedAt) >= time.Minute:
			since, loggedAt = lost.since, time.Now()
			o.log.Warn("no contact with the API server; the status and the groups' metrics are out of date",
				"since", display.Time(since), "has_read_cluster", o.hasReadCluster(), "err", lost.err)
		case lost.err == nil && !since.IsZero():
			o.log.Info("contact with the API server is back", "after", time.Since(since).Round(time.Second).String())
			since, loggedAt = time.Time{}, time.Time{}
		}
	}
}
