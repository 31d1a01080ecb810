package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"echelon.dev/echelon/internal/cli"
	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
	bed "echelon.dev/echelon/test/testbed"
)

// storedLedger returns the ledger of the group db, or "" if there is none.
func storedLedger(n *bed.Namespace) string {
	return n.Kubectl("get", "configmap", "echelon-db", "--ignore-not-found", `-o=jsonpath={.data.ledger\.json}`)
}

// replaceLedger puts a backup in the place of the ledger of the group db. For "" it only deletes the ledger.
func replaceLedger(n *bed.Namespace, backup string) {
	if backup == "" {
		n.Kubectl("delete", "configmap", "echelon-db")
		return
	}
	n.Kubectl("patch", "configmap", "echelon-db", fmt.Sprintf(`-p={"data": {"ledger.json": %q}}`, backup))
}

func TestADecommissionIsCancelledEvenIfTheLedgerIsLost(t *testing.T) {
	t.Parallel()
	for name, scenario := range map[string]struct{ backup, down, replicated bool }{
		"deleted under leader election":       {replicated: true},
		"deleted while the operator runs":     {},
		"deleted while the operator is down":  {down: true},
		"restored while the operator runs":    {backup: true},
		"restored while the operator is down": {backup: true, down: true},
	} {
		t.Run(name, func(t *testing.T) {
			n := namespace(t)
			ref, hook := n.Template("db", 2), n.App.Hook("/decommission")
			zones := n.Group("db", 2, bed.Mirror(ref), bed.Annotation(settings.KeyDecommissionURL, hook.URL))
			operator, observer := n.Start(fmt.Sprint("-leader-elect=", scenario.replicated)), zones.Observe()
			zones.ListedIn("db")
			backup := ""
			if scenario.backup {
				backup = storedLedger(n)
			}
			ref.Scale(1)
			leaving := zones[0].Pod(1)
			bed.Await(t, "a pod hands its data off", hook.Busy(leaving))
			bed.Await(t, "its zone's marker shows that", func() bool {
				return workload.FromStatefulSet(zones[0].Get()).Marker.Decommission == leaving
			})

			if scenario.down {
				operator.Kill()
			}
			replaceLedger(n, backup)
			ref.Scale(2)
			if scenario.down {
				operator.Launch()
			}
			bed.Await(t, "the decommission is called off", hook.Busy())
			if !scenario.down {
				operator.AwaitLog("a ledger was deleted or replaced by an older copy, and is restored")
			}
			if scenario.down || scenario.replicated {
				require.Contains(t, plugin(n, cli.ExitNo, "restart", zones[1].Pod(0), "--timeout=1ms"),
					"a ledger was lost or replaced by an older copy")
			} else {
				require.NotContains(t, storedLedger(n), reason.LedgerRebuilt, "the only replica knows every claim")
			}
			require.Empty(t, observer.Damage().Order)
		})
	}
}

func TestALedgerDeletedWhileTheOperatorIsDownSkipsNoCatchUp(t *testing.T) {
	n := namespace(t)
	after := n.App.Hook("/synced")
	synced := bed.Annotation(settings.KeyAfterRestartURL, after.URL)
	zones := bed.Zones{n.Zone("db", "a", 1, synced), n.Zone("db", "b", 1)}.Settled()
	operator, observer := n.Start(), zones.Observe()
	zones.Deploy("app:v2")
	bed.Await(t, "the first pod catches up", after.Busy(zones[0].Pod(0)))
	bed.Await(t, "its zone's marker shows that", func() bool {
		return workload.FromStatefulSet(zones[0].Get()).Marker.CatchingUp
	})
	operator.Kill()
	replaceLedger(n, "")
	calls, lost := len(n.App.Calls()), time.Now()
	operator.Launch()

	awaitStatus(n, "db", `LedgerRebuilt`)
	bed.Await(t, "the pod is asked again", func() bool { return len(n.App.Calls()) > calls })
	after.Finish(zones[0].Pod(0))
	bed.Await(t, "the next zone restarts", observer.Lost(2))
	require.GreaterOrEqual(t, time.Since(lost), ledger.ClaimLifetime, "the lost ledger may have had claims")
	bed.Await(t, "the rollout completes", zones.On("app:v2"))
	requireWithin(t, observer, 1)
}

func TestARunningOperatorRestoresTheAbsentZoneOfADeletedLedger(t *testing.T) {
	n := namespace(t)
	zones := n.Group("db", 1)
	require.NoError(t, n.Budget("db", bed.JSON{}))
	operator := n.StartGuarding()
	zones.ListedIn("db")
	zones[2].Delete()
	zones[0].AwaitEvent(reason.ZoneAbsent)

	replaceLedger(n, "")
	bed.Await(t, "the ledger is back", func() bool { return strings.Contains(storedLedger(n), zones[2].Name) })
	operator.Restart()
	require.ErrorContains(t, n.Evict(zones[0].Pod(0), metav1.DryRunAll), "StatefulSet db-zone-c is deleted")
}

func TestAnOlderLedgerDoesNotOverwriteANewerLastDownscale(t *testing.T) {
	t.Parallel()
	for name, tracked := range map[string]bool{"annotation": false, "zone tracker": true} {
		t.Run(name, func(t *testing.T) {
			n := namespace(t)
			zones := n.Group("db", 2, bed.Prepare("1h"))
			older, newer := display.Time(time.Now().Add(-2*time.Hour)), display.Time(time.Now())
			// Echelon was killed before it published a downscale, and rollout-operator has made another since.
			n.Kubectl("create", "configmap", "echelon-db",
				`--from-literal=ledger.json={"version": 1, `+
					`"zones": {"db-zone-a": {"lastDownscale": "`+older+`", "unpublished": true}}}`)
			published := func() string { return zones[0].Get().Annotations[settings.KeyLastDownscale] }
			if tracked {
				const tracker = "rollout-operator-zone-tracker"
				n.Kubectl("create", "configmap", tracker, `--from-literal=db-zone-a={"lastDownscaled": "`+newer+`"}`)
				published = func() string { return n.Kubectl("get", "configmap", tracker, "-o=jsonpath={.data.db-zone-a}") }
			} else {
				zones[0].Annotate(settings.KeyLastDownscale, newer)
			}

			n.StartGuarding(fmt.Sprint("-use-zone-tracker=", tracked))
			bed.Await(t, "the ledger has nothing left to publish", func() bool {
				return !strings.Contains(storedLedger(n), "unpublished")
			})
			require.Contains(t, published(), newer)
			require.ErrorContains(t, zones[1].Scale(1), settings.KeyZonePause+"=1h")
		})
	}
}
