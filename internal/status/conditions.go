package status

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/rolloutgroup"
	"echelon.dev/echelon/internal/settings"
)

// stallingCodes are the faults that last until someone changes a manifest. Other faults may pass by themselves, and a
// GitOps tool gives up on a release as soon as it reads Stalled.
var stallingCodes = []reason.Code{
	reason.Stalled, reason.PodFailing, reason.InvalidRolloutGroup, reason.InvalidSetting, reason.InvalidBudget,
	reason.NotOnDelete,
}

// verdict is what the conditions say.
type verdict struct {
	ready, stalled  bool
	reason, message string
}

// ObjectStatus returns the status that the group's RolloutGroup should have. The group may have no zone.
func (in Input) ObjectStatus(reasons []*reason.Reason, now time.Time) rolloutgroup.Status {
	object := in.Snapshot.RolloutGroup
	status := rolloutgroup.Status{ObservedGeneration: object.Generation,
		Conditions: slices.Clone(object.Status.Conditions)}
	var v verdict
	if len(in.Snapshot.Zones) == 0 {
		status.State, status.History, v = string(Blocked), object.Status.History, in.verdictWithoutZones()
	} else {
		g := in.Build(reasons, now)
		status.State, status.History, v = string(g.State), in.history(), in.verdict(g, reasons)
		if v.reason == string(reason.PodFailing) {
			status.State = string(Stalled) // A bad release does not have to reach its progress deadline first.
		}
		status.Ready, status.Updated, status.Replicas = g.Totals()
		for _, z := range g.Zones {
			status.Zones = append(status.Zones, rolloutgroup.ZoneStatus{
				Name: z.Name, Replicas: z.Replicas, Ready: z.Ready, Updated: z.Updated, Revision: z.Revision,
			})
		}
	}
	set := func(kind string, holds bool) {
		condition := metav1.Condition{
			Type: kind, Status: metav1.ConditionFalse, Reason: v.reason, ObservedGeneration: object.Generation,
			LastTransitionTime: metav1.NewTime(now.Truncate(time.Second)),
		}
		if holds {
			condition.Status = metav1.ConditionTrue
		}
		if holds || kind == rolloutgroup.ConditionReady {
			condition.Message = strings.ToValidUTF8(v.message[:min(len(v.message), maxMessage)], "")
		}
		meta.SetStatusCondition(&status.Conditions, condition)
	}
	set(rolloutgroup.ConditionReady, v.ready)
	set(rolloutgroup.ConditionReconciling, !v.ready && !v.stalled)
	set(rolloutgroup.ConditionStalled, v.stalled)
	return status
}

func (in Input) verdict(g Group, reasons []*reason.Reason) verdict {
	for _, code := range stallingCodes {
		if i := slices.IndexFunc(reasons, func(r *reason.Reason) bool { return r.Code == code && !r.Advisory }); i >= 0 {
			return verdict{stalled: true, reason: string(code), message: reasons[i].Message}
		}
	}
	v := verdict{reason: string(g.State), message: g.Cause}
	if g.State == Blocked {
		v.reason = string(g.Reasons[0].Code)
	}
	if g.State != Settled {
		return v
	}
	switch {
	case len(in.Snapshot.Absent) > 0:
		v.reason = string(reason.ZoneAbsent)
	case slices.ContainsFunc(in.Snapshot.Present(), outdated):
		v.reason = "PodsOutdated"
	case slices.ContainsFunc(in.Snapshot.Zones, func(z *group.Zone) bool { return !z.StatusCurrent }):
		v.reason = string(reason.StatusStale) // A paused zone may have a template that no revision shows yet.
	}
	v.ready = v.reason == string(Settled)
	return v
}

func (in Input) verdictWithoutZones() verdict {
	why := in.WithoutZones()
	return verdict{stalled: why.Code.Fault(), reason: string(why.Code), message: why.Message}
}

// WithoutZones explains why a RolloutGroup has no workload.
func (in Input) WithoutZones() *reason.Reason {
	if why := budget.DenyIfFrozen(in.Snapshot, ""); why != nil && why.Code == reason.InvalidRolloutGroup {
		return why
	}
	object := in.Snapshot.RolloutGroup
	message := fmt.Sprintf("no StatefulSet has the label %s=%s", settings.KeyGroup, object.Name)
	if object.Selector != nil {
		message += ", or labels that match " + display.Truncate(object.Selector.String())
	}
	return reason.New(reason.NoWorkloads, "", object.String(), "%s", message)
}

func (in Input) history() (history []rolloutgroup.Operation) {
	for _, op := range in.Snapshot.Ledger.Operations() {
		history = append(history, rolloutgroup.Operation{
			Summary: op.Summary, Began: metav1.NewTime(op.Began), Ended: metav1.NewTime(op.Ended), Revisions: op.Revisions,
		})
	}
	return history
}
