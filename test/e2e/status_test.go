package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/cli-runtime/pkg/genericiooptions"

	"echelon.dev/echelon/internal/cli"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/status"
	bed "echelon.dev/echelon/test/testbed"
)

// transcript is output that can be read while it is written.
type transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func (t *transcript) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.Write(p)
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}

// invocation is a run of kubectl echelon.
type invocation struct {
	out, err  transcript
	interrupt context.CancelFunc
	exit      func() int
}

func startPlugin(n *bed.Namespace, args ...string) *invocation {
	ctx, interrupt := context.WithTimeout(n.T.Context(), 2*bed.Patience)
	code := make(chan int, 1)
	i := &invocation{interrupt: interrupt, exit: sync.OnceValue(func() int { return <-code })}
	args = slices.Concat(args[:1], []string{"--kubeconfig=" + n.Kubeconfig, "--namespace=" + n.Name}, args[1:])
	go func() {
		defer interrupt()
		code <- cli.Run(ctx, args, genericiooptions.IOStreams{In: strings.NewReader(""), Out: &i.out, ErrOut: &i.err})
	}()
	return i
}

// ends returns all that was printed.
func (i *invocation) ends(t bed.T, code int) string {
	t.Helper()
	exit := i.exit()
	require.Equal(t, code, exit, "%s%s", &i.out, &i.err)
	return i.out.String() + i.err.String()
}

func plugin(n *bed.Namespace, code int, args ...string) string {
	n.T.Helper()
	return startPlugin(n, args...).ends(n.T, code)
}

// awaitStatus runs status until its text matches every pattern.
func awaitStatus(n *bed.Namespace, name string, patterns ...string) {
	n.T.Helper()
	for deadline := time.Now().Add(bed.Patience); ; time.Sleep(300 * time.Millisecond) {
		text := plugin(n, cli.ExitYes, "status", name)
		unmet := slices.IndexFunc(patterns, func(pattern string) bool {
			return !regexp.MustCompile(pattern).MatchString(text)
		})
		if unmet < 0 {
			n.T.Logf("\n%s", text)
			return
		}
		require.True(n.T, time.Now().Before(deadline), "status does not match %s:\n%s", patterns[unmet], text)
	}
}

func decodeReport(t *testing.T, text string) (report status.Report) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(text), &report), text)
	return report
}

func groupSeries(n *bed.Namespace, metric, name, rest string) string {
	labels := strings.Split(fmt.Sprintf("namespace=%q,rollout_group=%q,%s", n.Name, name, rest), ",")
	slices.Sort(labels)
	return "echelon_" + metric + "{" + strings.Join(labels, ",") + "}"
}

func TestStatusDiagnosesRollouts(t *testing.T) {
	n := namespace(t)
	image, paused, down := n.Group("image", 2), n.Group("paused", 1), n.Group("down", 1)
	operator := n.Start()
	awaitStatus(n, "image", `^\S+/image  Settled  6 pods Ready in 3 zones`)

	image.Deploy(bed.ImageCrashing)
	plugin(n, cli.ExitYes, "pause", "paused-zone-b")
	paused.Deploy("app:v2")
	n.SetReady(down[1].Pod(0), false)
	n.SetReady(down[2].Pod(0), false)
	down[:1].Deploy("app:v2")

	awaitStatus(n, "image",
		`/image  Blocked\n  Why +.*pod image-zone-a-0 is in CrashLoopBackOff \(container \w+\)\n`+
			` +PodFailing in image-zone-a, since 20`,
		`Next +Fix or revert`, `Stalls +in (29|30)m`, `image-zone-a +ready \S+ 1/2 +updated \S+ 1/2`)
	awaitStatus(n, "paused", `/paused  Paused\n  Why +the pods of paused-zone-b stay on their old revision`,
		`Next +Run kubectl echelon resume`,
		`paused-zone-b .* updated \S+ 0/1 +paused`)
	awaitStatus(n, "down",
		`Why +the rollout waits, as one zone may be down at a time, and down-zone-b has 1 pod down: `+
			`pod down-zone-b-0 is not Ready\n +OtherZoneDown in down-zone-a, since 20`,
		`down-zone-c-0 +not Ready`)

	for series, want := range map[string]float64{
		groupSeries(n, "group_state", "image", `state="Blocked"`):                                 1,
		groupSeries(n, "group_state", "image", `state="Settled"`):                                 -1,
		groupSeries(n, "group_state", "paused", `state="Paused"`):                                 1,
		groupSeries(n, "zone_reason", "down", `reason="OtherZoneDown",statefulset="down-zone-a"`): 1,
		groupSeries(n, "zone_desired_replicas", "image", `statefulset="image-zone-a"`):            2,
		groupSeries(n, "zone_replicas", "image", `statefulset="image-zone-a"`):                    2,
		groupSeries(n, "zone_ready_replicas", "image", `statefulset="image-zone-a"`):              1,
		groupSeries(n, "zone_updated_replicas", "image", `statefulset="image-zone-b"`):            0,
	} {
		bed.Await(t, series, func() bool { return operator.Metric(series) == want })
	}
	for path, part := range map[string]string{
		"/status":         "<title>Echelon",
		"/status/":        "<title>Echelon",
		"/status/page.js": "status.json",
	} {
		_, body := operator.Get(path)
		require.Contains(t, body, part)
	}
	_, served := operator.Get("/status.json")
	asked := decodeReport(t, plugin(n, cli.ExitYes, "status", "-o", "json"))
	require.Len(t, asked.Groups, 3)
	for i, g := range decodeReport(t, served).Groups {
		require.Equal(t, g.State, asked.Groups[i].State, "the operator and the CLI agree")
		require.Equal(t, g.Cause, asked.Groups[i].Cause)
		require.Equal(t, g.Zones, asked.Groups[i].Zones)
	}

	plugin(n, cli.ExitYes, "resume", "paused")
	require.Contains(t, plugin(n, cli.ExitYes, "wait", "paused"), "Settled")
	require.True(t, paused.On("app:v2")())
	awaitStatus(n, "paused", `Last +rolled out paused-zone-a, paused-zone-b, paused-zone-c; took`)

	n.Kubectl("delete", "statefulset", "-l", settings.KeyGroup+"=down")
	bed.Await(t, "the series go with the group", func() bool {
		_, metrics := operator.Get("/metrics")
		return !strings.Contains(metrics, `rollout_group="down"`)
	})
}

func TestStatusDiagnosesScaling(t *testing.T) {
	n := namespace(t)
	one := n.Template("one", 1)
	n.Zone("lost", "a", 1, bed.Mirror(n.Reference(bed.ReplicaTemplate, "absent")))
	bed.Zones{
		n.Zone("delay", "a", 3, bed.Mirror(one), bed.Delay("1h")),
		n.Zone("refuse", "a", 2, bed.Mirror(one), bed.Prepare("1s")),
	}.Settled()
	n.App.Intercept(bed.Answer("refuse-", http.StatusServiceUnavailable, "flushing"))
	decommission := bed.Annotation(settings.KeyDecommissionURL, n.App.Hook("/leave").URL)
	bed.Zones{n.Zone("ring", "a", 2, bed.Mirror(one), decommission)}.Settled()
	n.Start()

	awaitStatus(n, "ring", `/ring  Scaling\n  Why +.*pod ring-zone-a-1 is being decommissioned: .*202`,
		`ring-zone-a-1 +being decommissioned, leaving`)
	awaitStatus(n, "lost",
		`/lost  Blocked\n  Why +cannot mirror ReplicaTemplate/absent: .* does not exist; create the ReplicaTemplate`)
	awaitStatus(n, "delay",
		`/delay  Scaling\n  Why +staying at 3 replicas while ReplicaTemplate/one asks for 1: `+
			`pod delay-zone-a-2 waits out its delay of 1h`,
		`Ends +\S+ in (59|60)m, at 20`, `delay-zone-a-1 to delay-zone-a-2 \(2 pods\) +leaving`, `3 → 1`)
	awaitStatus(n, "refuse", `/refuse  Blocked\n  Why +.*pod refuse-zone-a-1 could not be prepared: .*503`,
		`Next +If the pod runs, read its log`)

	n.App.Intercept(nil)
	one.Scale(3)
	plugin(n, cli.ExitYes, "wait", "refuse")
	awaitStatus(n, "delay", `/delay  Settled  3 pods`)
	awaitStatus(n, "ring", `/ring  Settled  3 pods`)
}

func TestStatusDiagnosesAQuotaAndAMissingPermission(t *testing.T) {
	n := namespace(t)
	grantAccount(n, "narrow",
		"get,list,watch,patch,create,update,delete pods,statefulsets,configmaps,zoneawarepoddisruptionbudgets")
	deadline := bed.Annotation(settings.KeyProgressDeadline, "2s")
	zones := bed.Zones{n.Zone("db", "a", 1, bed.Mirror(n.Template("db", 3)), deadline)}.Settled()
	n.Kubectl("create", "quota", "small", "--hard=pods=2")
	operator := n.Run(bed.Launch{Account: "narrow"}).AwaitReady()

	awaitStatus(n, "db", `/db  Blocked\n  Why +cannot mirror ReplicaTemplate/db: .*forbidden to the operator; `+
		`grant it get on replicatemplates/scale`)
	findings := plugin(n, cli.ExitNo, "lint", "--service-account=narrow")
	require.Contains(t, findings,
		"error: ServiceAccount/narrow: the account "+n.Name+":narrow lacks get on replicatemplates/scale")

	grantAccount(n, "narrow", "get,patch replicatemplates/scale,replicatemplates/status")
	operator.Kill() // so as not to wait for its next access review
	operator.Launch()
	bed.Await(t, "the zone grows", zones.At(3))
	awaitStatus(n, "db", `/db  Stalled\n  Why +no progress for over 2s: .*pod db-zone-a-[12] is missing\n`+
		`.*\n  Event +FailedCreate at .*exceeded quota: small`)
	bed.Await(t, "the stall is a metric", func() bool {
		return operator.Metric(groupSeries(n, "group_state", "db", `state="Stalled"`)) == 1
	})
}

func TestStatusDiagnosesABlockedDrain(t *testing.T) {
	n := namespace(t)
	zones := n.Group("db", 1)
	require.NoError(t, n.Budget("db", bed.JSON{}))
	n.StartGuarding()
	// Timestamps have whole seconds, so an earlier failure would pass for a pod that is still starting.
	time.Sleep(time.Until(n.Pod(zones[1].Pod(0)).Status.StartTime.Add(2 * time.Second)))
	n.SetReady(zones[1].Pod(0), false)
	awaitStatus(n, "db", `/db  Degraded\n  Why +db-zone-b has 1 pod down`)

	drained := make(chan error, 1)
	go func() { drained <- drain(n, "a", "--pod-selector="+settings.KeyGroup) }()
	awaitStatus(n, "db", `Why +the eviction of pod db-zone-a-0 keeps being refused: .*pod db-zone-b-0 is not Ready\n`+
		` +DrainWaiting in db-zone-a, since 20`)
	n.SetReady(zones[1].Pod(0), true)
	require.NoError(t, <-drained)
	awaitStatus(n, "db", `/db  Settled  3 pods`)
}

func TestARolloutStallsAtItsDeadlineAndRecovers(t *testing.T) {
	n := namespace(t)
	const deadline = 4 * time.Second
	zones := n.Group("db", 2, bed.Annotation(settings.KeyProgressDeadline, deadline.String()))
	n.Start()
	began := time.Now().Truncate(time.Second)
	zones.Deploy(bed.ImageUnready)

	wait := startPlugin(n, "wait", "db")
	require.Regexp(t, `db is Stalled: no progress for over 4s: .*pod db-zone-a-0 is not Ready\n$`,
		wait.ends(t, cli.ExitNo))
	require.Contains(t, wait.out.String(), "/db  Stalled\n")
	event := zones[0].AwaitEvent(reason.Stalled, "db-zone-a-0")
	require.Equal(t, "Warning", event.Type)
	require.GreaterOrEqual(t, event.FirstTimestamp.Sub(began), deadline)

	zones.Deploy("app:v1")
	require.Contains(t, plugin(n, cli.ExitYes, "wait", "db"), "/db  Settled",
		"the stall that a fix ends does not fail the fix")
}

func TestShadowModeReportsWhatItWouldDoAndChangesNothing(t *testing.T) {
	n := namespace(t)
	ref := n.Template("db", 2)
	growing := n.Zone("grow", "a", 1, bed.Mirror(ref))
	shrinking := n.Zone("shrink", "a", 3, bed.Mirror(ref), bed.Delay("1s"), bed.Prepare("1s"))
	rolling := n.Group("roll", 1)
	require.NoError(t, n.Budget("roll", bed.JSON{"maxUnavailable": 0}))
	bed.Zones{growing, shrinking}.Settled()
	rolling.Deploy("app:v2")
	operator := n.StartGuarding("-dry-run", "-leader-elect")

	for _, line := range []string{
		"grow-zone-a is due to be scaled from 1 to 2",
		"preparing pod shrink-zone-a-2",
		"is due, starting with roll-zone-a-0",
	} {
		operator.AwaitLog(line)
	}
	_, served := operator.Get("/status.json")
	report := decodeReport(t, served)
	require.Contains(t, report.Warnings[0], "-dry-run")
	require.Equal(t, reason.StepDue, report.Groups[0].Reasons[0].Code)
	require.InDelta(t, 2, operator.Metric(groupSeries(n, "zone_desired_replicas", "grow", `statefulset="grow-zone-a"`)), 0)
	awaitStatus(n, "grow", `/grow  Scaling\n  Why +grow-zone-a is due to be scaled`, `Next +.*-dry-run`)

	require.NoError(t, n.Evict(rolling[0].Pod(0)), "a budget of 0 refuses nothing")
	require.NoError(t, shrinking.Scale(1))
	operator.AwaitLog("shrink-zone-a is due to be scaled from 1 to 2")
	require.Empty(t, operator.Requests(bed.Request.Writes))
	require.Empty(t, n.App.Calls())
	require.Equal(t, 1, growing.Replicas())
}
