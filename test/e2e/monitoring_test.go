package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/test/surface"
	bed "echelon.dev/echelon/test/testbed"
)

type ruleFile struct {
	Groups []ruleGroup `json:"groups"`
}

type ruleGroup struct {
	Name  string      `json:"name"`
	Rules []alertRule `json:"rules"`
}

type alertRule struct {
	Alert       string            `json:"alert"`
	Expr        string            `json:"expr"`
	Annotations map[string]string `json:"annotations,omitempty"`
}

func shippedAlerts(t *testing.T) (file ruleFile) {
	t.Helper()
	require.NoError(t, yaml.Unmarshal([]byte(projectFile(t, "deploy", "chart", "files", "alerts.yaml")), &file))
	require.NotEmpty(t, file.Groups[0].Rules)
	return file
}

// dashboardQueries returns the PromQL of the panels and the variables, as Grafana would send it.
func dashboardQueries(t *testing.T) (queries []alertRule) {
	t.Helper()
	var dashboard struct {
		Panels []struct {
			Title   string
			Targets []struct{ Expr string }
		}
		Templating struct {
			List []struct{ Name, Type, Query string }
		}
	}
	require.NoError(t, json.Unmarshal([]byte(projectFile(t, "deploy", "chart", "files", "dashboard.json")), &dashboard))
	variables := []string{"$__rate_interval", "2m"}
	add := func(expr string) {
		expr = strings.NewReplacer(variables...).Replace(expr)
		require.NotContains(t, expr, "$", "a variable that the dashboard lacks")
		queries = append(queries, alertRule{Alert: "Dashboard", Expr: expr})
	}
	for _, v := range dashboard.Templating.List {
		variables = append(variables, "$"+v.Name, ".*")
		if v.Type == "query" {
			add(regexp.MustCompile(`^label_values\((.*), (\w+)\)$`).ReplaceAllString(v.Query, "count by ($2) ($1)"))
		}
	}
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			add(target.Expr)
		}
	}
	require.NotEmpty(t, queries)
	return queries
}

func TestEveryAlertHasAPassingCaseAndARunbook(t *testing.T) {
	t.Parallel()
	runIn(t, bed.Path("deploy"), bed.Tool(t, "promtool"), "test", "rules", "alerts.test.yaml")
	for _, rule := range shippedAlerts(t).Groups[0].Rules {
		require.Regexp(t, `alertname: `+rule.Alert+`\s+eval_time: \w+\s+exp_alerts:`,
			projectFile(t, "deploy", "alerts.test.yaml"))
		require.Equal(t, "docs/monitoring.md#"+strings.ToLower(rule.Alert), rule.Annotations["runbook"])
		require.Contains(t, projectFile(t, "docs", "monitoring.md"), "\n### "+rule.Alert+"\n")
	}
}

func TestTheDashboardsQueriesParse(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	rules := manifest(t, ruleFile{[]ruleGroup{{"dashboard", dashboardQueries(t)}}})
	require.NoError(t, os.WriteFile(filepath.Join(dir, "rules.yaml"), []byte(rules), 0o600))
	runIn(t, dir, bed.Tool(t, "promtool"), "check", "rules", "--lint=none", "rules.yaml")
}

var (
	promGrouping = regexp.MustCompile(`\b(?:by|on) \(([^)]*)\)`)
	promName     = regexp.MustCompile(`\b([a-z_]\w*)(\(|\{[^}]*\})?`)
	promLabel    = regexp.MustCompile(`(\w+)(?:=|!=|=~|!~)"`)
	promSample   = regexp.MustCompile(`(?m)^(\w+)(\{.*\})? `)
)

// labelsIn returns the label names in the braces of a selector or a sample.
func labelsIn(braces string) (names []string) {
	for _, match := range promLabel.FindAllStringSubmatch(braces, -1) {
		names = append(names, match[1])
	}
	return names
}

// requireAnswerable checks the metrics that a query names, and the labels that it selects and groups by.
func requireAnswerable(t *testing.T, exported map[string][]string, query string) {
	t.Helper()
	var available []string
	for _, match := range promName.FindAllStringSubmatch(promGrouping.ReplaceAllString(query, "()"), -1) {
		name, after := match[1], match[2]
		if after == "(" || slices.Contains([]string{"or", "unless", "sum", "min", "max", "count"}, name) {
			continue
		}
		require.NotEmpty(t, exported[name], "%s is not exported: %s", name, query)
		require.Subset(t, exported[name], labelsIn(after), query)
		available = append(available, exported[name]...)
	}
	require.NotEmpty(t, available, query)
	for _, match := range promGrouping.FindAllStringSubmatch(query, -1) {
		require.Subset(t, available, strings.Split(match[1], ", "), query)
	}
}

// metricsOn lists the operator's own metrics with their types, and each of their labels.
func metricsOn(page string) (names []string) {
	typeLines := regexp.MustCompile(`(?m)^# TYPE (((?:echelon|rollout_operator|kube)_\w+) \w+)\n(.*)`)
	for _, metric := range typeLines.FindAllStringSubmatch(page, -1) {
		names = append(names, metric[1])
		for _, label := range labelsIn(metric[3]) {
			names = append(names, metric[2]+"{"+label+"}")
		}
	}
	return names
}

func TestEveryQueriedMetricIsExportedAndEveryExportedOneDocumented(t *testing.T) {
	n := namespace(t)
	zones := n.Group("db", 2, bed.Mirror(n.Template("db", 1)), bed.Delay("1h"))
	n.Zone("disks", "a", 0, n.Driver().Template("data", bed.Online)).Annotate(settings.KeyVolumeSize, "data=2Gi")
	operator := n.StartGuarding("-kubernetes.namespace=" + n.Name + "," + plane.Namespace(t).Name)
	require.NoError(t, n.Evict(zones[0].Pod(0), "All"))
	bed.Await(t, "a wait and a growth are exported", func() bool {
		_, page := operator.Get("/metrics")
		return strings.Contains(page, `reason="DownscaleDelayed"`) && strings.Contains(page, `template="data"`)
	})
	_, page := operator.Get("/metrics")
	documented := regexp.MustCompile("`\\w+`").FindAllString(projectFile(t, "docs", "monitoring.md"), -1)
	typeLines := regexp.MustCompile(`(?m)^# TYPE ((?:echelon|rollout_operator|kube)_\w+)`)
	for _, match := range typeLines.FindAllStringSubmatch(page, -1) {
		require.Contains(t, documented, "`"+match[1]+"`", "docs/monitoring.md lacks a metric")
	}
	surface.Pin(t, "metrics", metricsOn(page))

	// The API server's counters appear once it has failed to call the chart's webhooks.
	stopped := plane.Namespace(t)
	zone := stopped.Zone("db", "a", 1)
	installChart(stopped, bed.Chart(), "")
	awaitRefusal(stopped, callFailed, "scale", "statefulset", zone.Name, "--replicas=0")
	require.NoError(t, zone.Scale(2, "scale"))
	for line := range strings.Lines(n.Kubectl("get", "--raw=/metrics")) {
		if strings.Contains(line, "."+stopped.Name+`.echelon.dev"`) {
			page += line
		}
	}
	require.Contains(t, page, `error_type="calling_webhook_error"`)

	exported := map[string][]string{}
	for _, match := range promSample.FindAllStringSubmatch(page, -1) {
		exported[match[1]] = append(labelsIn(match[2]), "job")
	}
	for _, query := range append(dashboardQueries(t), shippedAlerts(t).Groups[0].Rules...) {
		requireAnswerable(t, exported, query.Expr)
	}
}
