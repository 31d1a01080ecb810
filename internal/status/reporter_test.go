package status_test

import (
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/status"
	"echelon.dev/echelon/internal/workload"
	gt "echelon.dev/echelon/test/grouptest"
)

type emitted []string

func (e *emitted) Emit(_ *workload.Workload, why *reason.Reason) { *e = append(*e, why.Message) }

func TestAReasonIsAnnouncedOnce(t *testing.T) {
	var events emitted
	reporter, g := status.NewReporter(slog.New(slog.DiscardHandler), &events), gt.Given{gt.Zone("a", 1)}.Snapshot()
	failed := func(text string) *reason.Reason {
		return reason.New(reason.PrepareFailed, "a", "pod/a-0", "%s", text)
	}
	for _, step := range []struct {
		at        time.Duration
		reason    *reason.Reason
		announced bool
	}{
		{0, failed("new"), true},
		{time.Second, failed("new"), false},
		{2 * time.Second, failed("reworded"), false},
		{time.Minute, failed("reworded"), true},
		{61 * time.Second, failed("with another end").Ending(gt.In(time.Hour)), true},
		{32 * time.Minute, failed("with another end").Ending(gt.In(time.Hour)), true},
		{33 * time.Minute, reason.New(reason.PodsNotReady, "a", "pod/a-0", "no news"), false},
		{33 * time.Minute, failed("with another end").Ending(gt.In(time.Hour)), true},
	} {
		events = nil
		reporter.Report(g, []*reason.Reason{step.reason, step.reason}, gt.In(step.at))
		if step.announced {
			require.Equal(t, emitted{step.reason.Message}, events, step.at)
		} else {
			require.Empty(t, events, step.at)
		}
	}
}

func TestAZoneThatWaitsForItsTurnSaysSoOnce(t *testing.T) {
	var events emitted
	reporter, g := status.NewReporter(slog.New(slog.DiscardHandler), &events), gt.Given{gt.Zone("a", 1)}.Snapshot()
	report := func(at time.Duration, code reason.Code, zone string) {
		reporter.Report(g, []*reason.Reason{reason.New(code, "a", "statefulset/"+zone, "%s", zone)}, gt.In(at))
	}
	report(0, reason.OtherZoneScalingDown, "b")
	report(time.Minute, reason.OtherZoneScalingDown, "c")
	report(2*time.Minute, reason.PodsNotReady, "c")
	report(3*time.Minute, reason.OtherZoneScalingDown, "d")
	require.Equal(t, emitted{"b"}, events)

	decommission := reason.New(reason.OtherZoneScalingDown, "a", "pod/d-2", "d-2")
	reporter.Report(g, []*reason.Reason{decommission}, gt.In(4*time.Minute))
	report(30*time.Minute, reason.OtherZoneScalingDown, "e")
	reporter.Report(g, nil, gt.In(31*time.Minute))
	report(32*time.Minute, reason.OtherZoneScalingDown, "f")
	require.Equal(t, emitted{"b", "d-2", "e", "f"}, events, "it is said anew for a pod, before it expires, and next time")
}
