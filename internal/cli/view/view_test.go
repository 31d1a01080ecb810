package view

import (
	"errors"
	"flag"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/status"
	gt "echelon.dev/echelon/test/grouptest"
	st "echelon.dev/echelon/test/statustest"
)

var update = flag.Bool("update", false, "write the golden files")

func requireGolden(t *testing.T, name, text string) {
	t.Helper()
	path := filepath.Join("testdata", name+".golden")
	if *update {
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	}
	want, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, string(want), text, "if the change is meant, run the test with -update")
}

func render(t *testing.T, report status.Report, style Style) string {
	t.Helper()
	var text strings.Builder
	require.NoError(t, Status(&text, report, style))
	return text.String()
}

func reportOf(groups ...status.Group) status.Report { return status.NewReport(groups, gt.Now) }

func TestStatus(t *testing.T) {
	a, b, c := st.Zones("db", 200)
	scattered := b.Released()
	for ordinal := 0; ordinal < 200; ordinal += 10 {
		scattered = scattered.Pod(ordinal, gt.Updated, gt.Starting)
	}
	quota := st.Assess(st.Asks(260), a.Mirroring("db").Resized(260),
		b.Following("db-zone-a").Annotate(settings.KeyAwaitLeader, "true"),
		st.Noted(40*time.Minute, reason.New(reason.PodsNotReady, "db-zone-a", "pod/db-zone-a-200", "")))
	quota.Reasons[0].Event = "FailedCreate at 2026-03-04T11:58:00Z: exceeded quota: small"
	partial := reportOf(st.Assess(group.Reading{}, gt.Zone("cache", 1).Ungrouped().Mirroring("db")))
	partial.Warnings = []string{"You lack a right."}
	canary := func(z gt.ZoneBuilder) gt.ZoneBuilder {
		return z.Released().MaxUnavailable("50").Annotate(settings.KeyBatches, "1,25%").Annotate(settings.KeySoak, "1h").
			Annotate(settings.KeyHealthQuery, "min(up{job=\"db\"})")
	}
	soaking := st.Assess(group.Reading{}, canary(a).Pods(gt.Updated), canary(b),
		canary(c).Annotate(settings.KeyPartition, "10%"), gt.ZoneBudget(50),
		gt.Edit(func(snap *group.Snapshot) {
			snap.Budgets[0].GuardsDeletes = true
			snap.Ledger.Promotion = ledger.Promotion{By: "on-call", At: gt.Ago(time.Hour), Gate: reason.Unhealthy,
				Zone: "db-zone-a"}
			snap.Ledger.Edit("db-zone-a", func(r *ledger.Record) {
				r.Release = ledger.Release{Workload: snap.Zones[0].UID, Stable: gt.Old, Revision: gt.New,
					HealthySince: gt.Ago(45 * time.Minute)}
			})
		}))
	for name, report := range map[string]status.Report{
		"several": st.Report(),
		"soaking": reportOf(soaking),
		"kept": reportOf(st.Assess(group.Reading{},
			st.Span(a.Released().Annotate(settings.KeyPartition, "150"), 150, 200, gt.Updated))),
		"held": reportOf(
			st.Assess(st.Asks(0), a.Mirroring("db").Annotate(settings.KeyMinReplicas, "200"),
				b.Annotate(settings.KeyForce, "200").Annotate(settings.KeyDecommissionURL, gt.HookURL))),
		"faulty": reportOf(st.Assess(group.Reading{}, a.Released()),
			st.Assess(group.Reading{}, gt.Zone("typo", 1).Label(settings.KeyGroup, "typo").MaxUnavailable("x"))),
		"empty":         reportOf(),
		"rolloutgroups": reportOf(st.Quorum(), st.WithoutZones()),
		"partial":       partial,
		"stalled":       reportOf(quota),
		"large": reportOf(st.Assess(group.Reading{},
			a.Released().Pods(gt.Updated), scattered.Pod(190, gt.Crashing), c.Released().Paused(), gt.ZoneBudget(50))),
		"alike": reportOf(st.Assess(group.Reading{Err: errors.New("it does not exist")},
			a.Mirroring("db"), b.Mirroring("db"), c.Mirroring("db"))),
	} {
		t.Run(name, func(t *testing.T) {
			plain := render(t, report, Style{Width: 100})
			requireGolden(t, name, plain)
			coloured := render(t, report, Style{Width: 100, Colour: true})
			require.Equal(t, plain, regexp.MustCompile("\x1b\\[[0-9]+m").ReplaceAllString(coloured, ""),
				"colour adds nothing else")
		})
	}
}

func TestAPausedZoneThatScalesDoesNotReadAsAPausedScaling(t *testing.T) {
	report := reportOf(st.Assess(group.Reading{Known: true, Replicas: 5}, gt.Zone("a", 2).Mirroring("db").Paused()))
	require.Contains(t, render(t, report, Style{Width: 120}), "2 → 5, rollout paused\n")
}

func TestControlCharactersAreEscaped(t *testing.T) {
	const hostile = "\x1b]0;x\a\r\n\u009b\u202e"
	report := reportOf(status.Group{Namespace: hostile, Name: hostile, Cause: hostile, Budgets: []string{hostile},
		Last:         ledger.Operation{Summary: hostile},
		Promotion:    ledger.Promotion{By: hostile, At: gt.Now, Gate: hostile, Zone: hostile},
		RolloutGroup: &status.RolloutGroup{TopologyKey: hostile, Leaders: []string{hostile}},
		Reasons:      []status.Reason{{Code: hostile, Zone: hostile, Message: hostile, Event: hostile + "!", Next: hostile}},
		Zones: []status.Zone{{Name: hostile, Reference: hostile, Rules: []string{hostile},
			Pods: []status.Pod{{Name: hostile, Detail: hostile, TopologyZone: hostile}}}}})
	report.Warnings = []string{hostile}
	var verdicts strings.Builder
	require.NoError(t, Verdicts(&verdicts,
		Evictions{Pods: []Eviction{{Namespace: hostile, Pod: hostile, Reason: hostile}}}, Style{}))
	for _, text := range []string{render(t, report, Style{}), Progress(report.Groups[0]), verdicts.String()} {
		require.False(t, strings.ContainsAny(text, "\x1b\a\r\u009b\u202e"), "%q", text)
		require.Contains(t, text, `\x1b]0;x\a\r\n\u009b\u202e`)
	}
}

func TestVerdicts(t *testing.T) {
	var text strings.Builder
	require.NoError(t, Verdicts(&text, Evictions{Pods: []Eviction{
		{Namespace: "prod", Pod: "db-9", Verdict: Allowed, Reason: "there is room"},
		{Namespace: "prod", Pod: "db-10", Verdict: InTurn, Reason: "one at a time"},
		{Namespace: "staging", Pod: "db-0", Verdict: Refused, Reason: "another is being evicted", Until: gt.Now},
	}}, Style{}))
	requireGolden(t, "verdicts", text.String())
}
