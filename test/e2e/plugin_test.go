package e2e

import (
	"encoding/json"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	"sigs.k8s.io/yaml"

	"echelon.dev/echelon/internal/cli"
	"echelon.dev/echelon/internal/cli/view"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/status"
	bed "echelon.dev/echelon/test/testbed"
)

func TestKubectlRunsAndCompletesThePlugin(t *testing.T) {
	n := namespace(t)
	n.Group("db", 1)
	binary, dir := plane.Build("kubectl-echelon", "-race"), t.TempDir()
	for _, name := range []string{"kubectl-echelon", "kubectl_complete-echelon"} {
		require.NoError(t, os.Symlink(binary, filepath.Join(dir, name)))
	}
	kubectl := func(args ...string) string {
		cmd := exec.CommandContext(t.Context(), bed.Tool(t, "kubectl"), args...)
		cmd.Env = []string{"PATH=" + dir, "HOME=" + dir, "KUBECONFIG=" + n.Kubeconfig, "GORACE=atexit_sleep_ms=0"}
		return bed.Output(t, cmd)
	}
	text := kubectl("echelon", "status", "-n", n.Name)
	require.Contains(t, text, n.Name+"/db  Settled  3 pods Ready in 3 zones")
	require.NotContains(t, text, "\x1b", "a pipe gets no colour")
	require.Contains(t, kubectl("__complete", "echelon", "pause", "-n", n.Name, "db-"),
		"db-zone-a\ndb-zone-b\ndb-zone-c\n:4")
	require.Contains(t, kubectl("__complete", "echelon", "restart", "-n", n.Name, "db-zone-b-"), "db-zone-b-0\n:4")
}

func TestTheOperatorLinksNothingOfThePlugin(t *testing.T) {
	t.Parallel()
	imports := bed.Output(t, exec.CommandContext(t.Context(), "go", "list", "-deps", "echelon.dev/echelon/cmd/echelon"))
	require.Contains(t, imports, "internal/status")
	for _, name := range []string{"cobra", "cli-runtime", "kustomize", "chromedp", "internal/cli", "internal/lint"} {
		require.NotContains(t, imports, name)
	}
}

func TestStatusAcceptsTheNamesOfGroupsZonesAndPods(t *testing.T) {
	n := namespace(t)
	n.Group("ingester", 1)
	solo := func(s *appsv1.StatefulSet) { delete(s.Labels, settings.KeyGroup) }
	bed.Zones{
		n.Zone("cache", "a", 1, solo, bed.Label(settings.KeyNoDownscale, "true")),
		n.Zone("unrelated", "a", 1, solo),
	}.Settled()

	for _, name := range []string{
		"ingester", "group/ingester", "ingester-zone-b",
		"statefulset.apps/ingester-zone-b", "sts ingester-zone-b", "pod/ingester-zone-c-0",
	} {
		args := append([]string{"status"}, strings.Fields(name)...)
		require.Contains(t, plugin(n, cli.ExitYes, args...), "/ingester  Settled", name)
	}
	require.Contains(t, plugin(n, cli.ExitError, "status", "ingestor"),
		`there is no group or zone "ingestor" in namespace `+n.Name+"; did you mean ingester?")
	require.Contains(t, plugin(n, cli.ExitError, "wait", "ingester", "-n", "default"), "in namespace default")
	require.Contains(t, plugin(n, cli.ExitYes, "status", "-A", "cache-zone-a"),
		n.Name+"/statefulset/cache-zone-a  Settled")
	require.Contains(t, plugin(n, cli.ExitError, "pause", "ingester", "cache-zone-a"), "has no label rollout-group")
	require.NotContains(t, plugin(n, cli.ExitYes, "status", "ingester"), "paused", "one bad name changes nothing")

	var report status.Report
	require.NoError(t, yaml.UnmarshalStrict([]byte(plugin(n, cli.ExitYes, "status", "-o", "yaml")), &report))
	require.Len(t, report.Groups, 2, "a StatefulSet without a setting is left out")
}

func TestAViewerSeesWhatTheirPermissionsAllow(t *testing.T) {
	n := namespace(t)
	zones := n.Group("db", 1, bed.Mirror(n.Template("db", 1)))
	as := "--as=system:serviceaccount:" + n.Name + ":viewer"
	require.Contains(t, plugin(n, cli.ExitError, "status", as), "listing StatefulSets: statefulsets.apps is forbidden")

	grantAccount(n, "viewer", "get,list,delete pods,statefulsets")
	text := plugin(n, cli.ExitYes, "status", as)
	for _, part := range []string{
		"You lack get on replicatemplates/scale",
		"on configmaps, so the ledger is left out",
		"so budgets are left out",
		"3 pods Ready",
	} {
		require.Contains(t, text, part)
	}
	require.Contains(t, plugin(n, cli.ExitError, "wait", "db", as), "cannot tell whether db-zone-a has its count")
	require.Contains(t, plugin(n, cli.ExitError, "can-evict", zones[0].Pod(0), as), "cannot tell")
	uid := n.Pod(zones[0].Pod(0)).UID
	require.Contains(t, plugin(n, cli.ExitError, "restart", zones[0].Pod(0), as), "no pod is restarted without its budget")

	grantAccount(n, "viewer", "get,list configmaps,zoneawarepoddisruptionbudgets")
	require.Contains(t, plugin(n, cli.ExitError, "restart", zones[0].Pod(0), as), "no pod is restarted without its budget",
		"no pod is restarted without a claim")
	require.True(t, bed.Serving(n.Pod(zones[0].Pod(0))))
	require.Equal(t, uid, n.Pod(zones[0].Pod(0)).UID)
}

func TestWatchAndWaitFollowAGroup(t *testing.T) {
	n := namespace(t)
	zones := n.Group("db", 1)
	watch := startPlugin(n, "status", "db", "--watch", "-o", "json")
	shows := func(i *transcript, text string) {
		bed.Await(t, text, func() bool { return strings.Contains(i.String(), text) })
	}
	shows(&watch.out, `"state": "Settled"`)
	zones.Deploy("app:v2")
	shows(&watch.out, `"state": "Rolling"`)
	watch.interrupt()
	for stream := json.NewDecoder(strings.NewReader(watch.ends(t, cli.ExitYes))); stream.More(); {
		require.NoError(t, stream.Decode(new(status.Report)))
	}

	require.Regexp(t, `timed out after 1ms; db is Rolling: .*`, plugin(n, cli.ExitNo, "wait", "db", "--timeout=1ms"))
	wait := startPlugin(n, "wait", "db")
	shows(&wait.err, "db: Rolling, 3/3 ready, 0/3 updated")
	n.Start()
	wait.ends(t, cli.ExitYes)
	require.True(t, zones.On("app:v2")())

	zones.Deploy(bed.ImageCrashing)
	require.Regexp(t, `db is Blocked: .*CrashLoopBackOff`, plugin(n, cli.ExitNo, "wait", "db", "--fail-blocked"))
}

func TestRestartKeepsToTheBudget(t *testing.T) {
	n := namespace(t)
	zones := n.Group("db", 2)
	n.SetReady(zones[2].Pod(0), false)
	refusal := plugin(n, cli.ExitNo, "restart", zones[0].Pod(0), "--timeout=1ms")
	require.Contains(t, refusal, "not restarted: db-zone-a-0 (1 pod to go): one zone may be down at a time")
	n.SetReady(zones[2].Pod(0), true)
	require.Contains(t, plugin(n, cli.ExitError, "restart", zones[0].Pod(0), zones[0].Pod(7)),
		`there is no pod "db-zone-a-7"`)

	// Two people and the operator draw on the budget at once.
	n.Start()
	observer := zones.Observe()
	first := startPlugin(n, "restart", "pod", zones[0].Pod(0), zones[0].Pod(1))
	second := startPlugin(n, "restart", zones[1].Pod(1))
	require.Contains(t, plugin(n, cli.ExitYes, "restart", "db-zone-c"), "statefulset/db-zone-c has a new revision")
	require.Contains(t, first.ends(t, cli.ExitYes), "pod/db-zone-a-0 deleted\npod/db-zone-a-1 deleted\n")
	second.ends(t, cli.ExitYes)
	plugin(n, cli.ExitYes, "wait", "db")
	bed.Await(t, "five pods have restarted", observer.Lost(5))
	require.ElementsMatch(t, []string{"db-zone-a-0", "db-zone-a-1", "db-zone-b-1", "db-zone-c-0", "db-zone-c-1"},
		observer.Damage().Order)
	requireWithin(t, observer, 1)

	require.NoError(t, zones[0].Patch(bed.Nested("spec.updateStrategy.type", "RollingUpdate")))
	require.Contains(t, plugin(n, cli.ExitNo, "restart", "db"), "nothing was restarted")
	require.Empty(t, zones[0].Get().Spec.Template.Annotations)
}

func TestARestartedPodKeepsToItsHooks(t *testing.T) {
	n := namespace(t)
	before, after := n.App.Hook("/safe"), n.App.Hook("/synced")
	zones := n.Group("db", 1,
		bed.Annotation(settings.KeyBeforeRestartURL, before.URL),
		bed.Annotation(settings.KeyAfterRestartURL, after.URL))
	n.Start()
	require.Contains(t, plugin(n, cli.ExitNo, "restart", zones[0].Pod(0)), "--skip-before-restart")

	observer := zones.Observe()
	restart := startPlugin(n, "restart", zones[0].Pod(0), zones[1].Pod(0), "--skip-before-restart")
	bed.Await(t, "the second pod waits for the first to catch up", func() bool {
		return strings.Contains(restart.err.String(), "catching up")
	})
	awaitStatus(n, "db", `Why +pod db-zone-a-0 has yet to say that it has caught up: .*202`,
		`before-restart-url=/safe, after-restart-url=/synced`)
	require.Equal(t, []string{zones[0].Pod(0)}, observer.Damage().Order)
	after.Finish(zones[0].Pod(0))
	restart.ends(t, cli.ExitYes)
}

func TestPromotePassesOneGate(t *testing.T) {
	n := namespace(t)
	zones := bed.Zones{
		n.Zone("db", "a", 1, bed.Annotation(settings.KeySoak, "1h")),
		n.Zone("db", "b", 1, bed.Annotation(settings.KeyBeforeRestartURL, "http://pod:8080/safe")),
	}.Settled()
	n.App.Intercept(bed.Answer("", http.StatusNotFound, ""))
	operator := n.Start()
	require.Contains(t, plugin(n, cli.ExitNo, "promote", "db"), "db is not waiting at a gate; it is Settled")
	zones.Deploy("app:v2")
	awaitStatus(n, "db", `/db  Rolling\n  Why +db-zone-a soaks on revision`, `Ends +\S+ in (59|60)m`,
		`Next +Wait, or run kubectl echelon promote`, `zone-soak=1h`)
	require.Contains(t, plugin(n, cli.ExitNo, "promote", "db-zone-b"), "but db-zone-a is")

	operator.Kill()
	require.Contains(t, plugin(n, cli.ExitNo, "promote", "db", "--timeout=1ms"), "it is withdrawn")
	require.NotContains(t, zones[0].Get().Annotations, settings.KeyPromote)
	operator.Launch()
	require.Equal(t, "statefulset/db-zone-a passed the gate Soaking; recorded for admin\n",
		plugin(n, cli.ExitYes, "promote", "db", "--timeout=90s"))
	awaitStatus(n, "db", `/db  Blocked\n.*404.*\n +HookFailed in db-zone-b`,
		`Gate +admin promoted the rollout past Soaking in db-zone-a`)
	require.Contains(t, plugin(n, cli.ExitYes, "promote", "db"), "statefulset/db-zone-b passed the gate BeforeRestart")
	plugin(n, cli.ExitYes, "wait", "db")
	require.True(t, zones.On("app:v2")())
}

func TestCanEvictAgreesWithTheAPIServer(t *testing.T) {
	n := namespace(t)
	zones, native := n.Group("db", 2), bed.Zones{n.Zone("native", "b", 1), n.Zone("free", "a", 1)}.Settled()
	require.NoError(t, n.Budget("db", bed.JSON{}))
	n.Kubectl("create", "poddisruptionbudget", "native", "--selector=name="+native[0].Name, "--min-available=1")
	n.Kubectl("wait", "--for=jsonpath={.status.currentHealthy}=1", "poddisruptionbudget/native")
	n.StartGuarding()
	verdicts := func(code int, args ...string) map[string]view.Verdict {
		var evictions view.Evictions
		out := plugin(n, code, append([]string{"can-evict", "-o=json"}, args...)...)
		require.NoError(t, json.Unmarshal([]byte(out), &evictions))
		found := map[string]view.Verdict{}
		for _, e := range evictions.Pods {
			if !strings.HasPrefix(e.Pod, "probe-") {
				found[e.Pod] = e.Verdict
				require.Equal(t, e.Verdict == view.Refused, n.Evict(e.Pod, "All") != nil, "the API server on %s", e.Pod)
			}
		}
		return found
	}
	require.Equal(t,
		map[string]view.Verdict{"db-zone-a-0": view.Allowed, "db-zone-a-1": view.InTurn, "free-zone-a-0": view.Allowed},
		verdicts(cli.ExitYes, "node", n.Name+"-a"))
	require.Equal(t, map[string]view.Verdict{"native-zone-b-0": view.Refused}, verdicts(cli.ExitNo, "pod/native-zone-b-0"))
	require.NotContains(t, n.Kubectl("get", "configmaps", "-o=yaml"), "claims", "asking spends nothing")

	n.SetReady(zones[1].Pod(0), false)
	bed.Await(t, "the webhook refuses", func() bool { return n.Evict(zones[0].Pod(0), "All") != nil })
	require.Regexp(t, `^no +\S+/db-zone-a-0 +.*pod db-zone-b-0 is not Ready; try again when that pod no longer counts`,
		plugin(n, cli.ExitNo, "can-evict", zones[0].Pod(0)))
	require.Equal(t, map[string]view.Verdict{"db-zone-b-0": view.Allowed, "db-zone-b-1": view.Refused},
		verdicts(cli.ExitNo, "pod", zones[1].Pod(0), zones[1].Pod(1)))
	require.Contains(t, plugin(n, cli.ExitError, "can-evict", "node/typo"), `nodes "typo" not found`)
}

func TestLintChecksALiveNamespace(t *testing.T) {
	n := namespace(t)
	n.Kubectl("apply", "-f", bed.Path("testdata", "examples", "zones.yaml"),
		"-f", bed.Path("testdata", "examples", "hpa.yaml"))
	require.Contains(t, plugin(n, cli.ExitYes, "lint"), "0 errors and 3 warnings",
		"only that no operator is deployed, and that no webhook takes CREATE or evictions")

	n.Kubectl("delete", "service", "ingester")
	n.Kubectl("patch", "replicatemplate", "ingester", "--type=merge", `--patch={"spec": {"labelSelector": null}}`)
	n.Existing("ingester-zone-b")[0].Annotate(settings.KeyMirrorKind, "ReplicaTemplates")
	text := plugin(n, cli.ExitNo, "lint")
	for _, part := range []string{
		"StatefulSet/ingester-zone-a: spec.serviceName: the Service ingester does not exist",
		"ReplicaTemplate/ingester has no selector",
		"did you mean ReplicaTemplate?",
	} {
		require.Contains(t, text, part)
	}
}
