package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"echelon.dev/echelon/internal/cli"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
	bed "echelon.dev/echelon/test/testbed"
)

// send gives a manifest to a kubectl command.
func send(t *testing.T, n *bed.Namespace, sts *appsv1.StatefulSet, command ...string) (string, error) {
	t.Helper()
	return n.TryKubectl(manifest(t, sts), append(command, "-f", "-")...)
}

// awaitRefusedEviction waits until a dry run is refused with the text, in a way that a drain retries.
func awaitRefusedEviction(n *bed.Namespace, pod, text string) {
	n.T.Helper()
	for deadline := time.Now().Add(bed.Patience); ; time.Sleep(200 * time.Millisecond) {
		err := n.Evict(pod, metav1.DryRunAll)
		if apierrors.IsTooManyRequests(err) && strings.Contains(err.Error(), text) {
			return
		}
		require.True(n.T, time.Now().Before(deadline), "the eviction of %s is not refused with %q: %v", pod, text, err)
	}
}

func TestZonesRecreatedWithoutReplicasKeepTheirPods(t *testing.T) {
	n := namespace(t)
	ref := n.Template("db", 3)
	options := []bed.Option{bed.Mirror(ref), bed.Delay("1d"), bed.Prepare("1h")}
	zones := n.Group("db", 3, options...)
	operator, observer := n.StartGuarding(), zones.Observe()
	zones.ListedIn("db")
	for _, z := range zones {
		z.Orphan()
	}
	operator.Restart()

	for zone, command := range map[string][]string{"a": {"create"}, "b": {"apply"}, "c": {"apply", "--server-side"}} {
		out, err := send(t, n, n.Manifest("db", zone, 0, append(options, bed.NoReplicas)...), command...)
		require.NoError(t, err)
		require.Contains(t, out, "Warning: Echelon creates db-zone-"+zone+" with 3 replicas in place of 1")
	}
	zones.Settled().ListedIn("db")
	require.Equal(t, []int{3, 3, 3}, zones.Replicas())
	require.Empty(t, observer.Damage().Order)
	require.Empty(t, n.App.Prepared(bed.PathShutdown))
	awaitStatus(n, "db", `/db  Settled  9 pods Ready in 3 zones`)
}

func TestARecreatedZoneKeepsEveryOrdinalOrIsRefused(t *testing.T) {
	n := namespace(t)
	guarded := bed.Label(settings.KeyNoDownscale, "true")
	zones := bed.Zones{n.Zone("db", "a", 3, guarded)}.Settled()
	n.StartGuarding()
	zones.ListedIn("db")
	zones[0].Orphan()
	n.Kubectl("delete", "pod", zones[0].Pod(2))

	_, err := send(t, n, n.Manifest("db", "a", 3, guarded, bed.Start(1)), "create")
	require.ErrorContains(t, err,
		"it would adopt pod db-zone-a-0 and remove it unprepared, as spec.ordinals.start is 1; set that to 0")

	out, err := send(t, n, n.Manifest("db", "a", 4, guarded), "create", "--dry-run=server")
	require.NoError(t, err)
	require.NotContains(t, out, "Warning", "a count that keeps every pod is left alone")

	out, err = send(t, n, n.Manifest("db", "a", 0, guarded), "create")
	require.NoError(t, err)
	require.Contains(t, out, "with 3 replicas in place of 0", "only the ledger knows of the third ordinal")
	require.Equal(t, []int{3}, zones.Settled().Replicas())
}

func TestAManifestWithoutReplicasLosesNoPod(t *testing.T) {
	n := namespace(t)
	mirror, guarded := bed.Mirror(n.Template("db", 3)), bed.Label(settings.KeyNoDownscale, "true")
	n.StartGuarding()
	serverSide := []string{"apply", "--server-side"}
	for name, scenario := range map[string]struct {
		before, after []bed.Option
		command       []string
		refused       bool
	}{
		"replace":     {before: []bed.Option{mirror}, after: []bed.Option{mirror}, command: []string{"replace"}},
		"server-side": {before: []bed.Option{mirror}, after: []bed.Option{mirror}, command: serverSide},
		"hand-over":   {after: []bed.Option{mirror}, command: serverSide},
		"guarded": {
			before: []bed.Option{guarded}, after: []bed.Option{guarded}, command: []string{"replace"}, refused: true,
		},
	} {
		_, err := send(t, n, n.Manifest(name, "a", 3, scenario.before...), serverSide...)
		require.NoError(t, err, name)
		zones := n.Existing(name + "-zone-a").Settled()
		zones.ListedIn(name)
		observer, generation := zones.Observe(), zones[0].Get().Generation

		out, err := send(t, n, n.Manifest(name, "a", 0, append(scenario.after, bed.NoReplicas)...), scenario.command...)
		if scenario.refused {
			require.ErrorContains(t, err, "from 3 to 1 replicas is not allowed", name)
		} else {
			require.NoError(t, err, name)
			require.Contains(t, out, "Warning: Echelon keeps "+zones[0].Name+" at 3 replicas", name)
		}
		require.Equal(t, generation, zones[0].Get().Generation, "%s: the spec never changed", name)
		zones.ListedIn(name)
		require.Empty(t, observer.Damage().Order, name)
	}
}

func TestMovingTheFirstOrdinalIsJudgedByThePodsThatItRemoves(t *testing.T) {
	n := namespace(t)
	guarded := n.Zone("guarded", "a", 2, bed.Label(settings.KeyNoDownscale, "true"), bed.Start(1))
	delayed := n.Zone("delayed", "a", 2, bed.Mirror(n.Template("delayed", 2)), bed.Delay("1d"))
	prepared := n.Group("prepared", 2, bed.Prepare("1h"))
	observer := bed.Zones{guarded, delayed}.Settled().Observe()
	n.StartGuarding()
	move := func(z *bed.Zone, start, replicas int) error {
		return z.Patch(bed.JSON{"spec": bed.JSON{"replicas": replicas, "ordinals": bed.JSON{"start": start}}})
	}

	require.ErrorContains(t, move(guarded, 2, 5), "spec.ordinals.start moved from 1 to 2")
	require.ErrorContains(t, move(guarded, 0, 2), "remove the label", "the highest pod would leave")
	require.NoError(t, move(guarded, 0, 3), "every pod stays")

	out := n.Kubectl("patch", "statefulset", delayed.Name, `-p={"spec": {"replicas": 3, "ordinals": {"start": 1}}}`)
	require.Contains(t, out,
		"Warning: Echelon keeps delayed-zone-a at 2 replicas: going to 3 from the ordinal 1 would skip its delay")
	kept := workload.FromStatefulSet(delayed.Get())
	require.Equal(t, [2]int{0, 2}, [2]int{kept.Start, kept.Replicas})

	require.NoError(t, move(prepared[0], 1, 2))
	require.Equal(t, []string{prepared[0].Pod(0)}, n.App.Prepared(bed.PathShutdown))
	bed.Await(t, "it counts as a downscale", func() bool {
		return prepared[0].Get().Annotations[settings.KeyLastDownscale] != ""
	})
	prepared.Settled()
	require.ErrorContains(t, move(prepared[1], 1, 2), settings.KeyZonePause+"=1h")
	require.Equal(t, []string{prepared[0].Pod(0)}, n.App.Prepared(bed.PathShutdown))
	require.Empty(t, observer.Damage().Order)
}

func TestADeletedZoneHoldsItsGroupUntilItIsForgotten(t *testing.T) {
	n := namespace(t)
	zones := n.Group("db", 1)
	require.NoError(t, n.Budget("db", bed.JSON{}))
	operator := n.StartGuarding()
	zones.ListedIn("db")
	rest, absent := zones[:2], zones[2]
	observer := rest.Observe()

	absent.Delete()
	rest.Deploy("app:v2")
	held := func() {
		awaitRefusedEviction(n, rest[0].Pod(0), "StatefulSet db-zone-c is deleted")
		bed.Hold(t, 2*time.Second, "no pod restarts", observer.Lost(0))
	}
	held()
	rest[0].AwaitEvent(reason.ZoneAbsent, "kubectl echelon forget zone/db-zone-c")
	operator.Restart()
	held()
	awaitStatus(n, "db", `/db  Blocked\n  Why +.*StatefulSet db-zone-c is deleted`, `ZoneAbsent`)
	require.Contains(t, plugin(n, cli.ExitNo, "can-evict", rest[0].Pod(0)), "db-zone-c is deleted")
	require.Contains(t, plugin(n, cli.ExitNo, "restart", rest[0].Pod(0), "--timeout=1ms"), "db-zone-c is deleted")

	require.Contains(t, plugin(n, cli.ExitYes, "forget", "zone/db-zone-c"),
		"zone/db-zone-c no longer counts in the group db")
	bed.Await(t, "the rollout completes", rest.On("app:v2"))
	requireWithin(t, observer, 1)
	bed.Await(t, "an eviction is admitted", func() bool { return n.Evict(rest[0].Pod(0), metav1.DryRunAll) == nil })
	awaitStatus(n, "db", `/db  Settled  2 pods Ready in 2 zones`)
}

func TestAZoneDeletedWhileTheOperatorIsDownCountsUntilItReturns(t *testing.T) {
	n := namespace(t)
	zones := n.Group("db", 1)
	operator := n.Start()
	zones.ListedIn("db")
	operator.Kill()
	zones[0].Delete()
	zones[1:].Deploy("app:v2")
	observer := zones.Observe()
	operator.Launch()
	zones.AwaitEvent(reason.ZoneAbsent, "pod db-zone-a-0 is missing")
	require.Empty(t, observer.Damage().Order)

	n.Zone("db", "a", 1, bed.Image("app:v2"))
	bed.Await(t, "the rollout completes", zones.On("app:v2"))
	requireWithin(t, observer, 1)
}

func TestAGroupThatWasUninstalledCanReturnWithFewerZones(t *testing.T) {
	n := namespace(t)
	zones := n.Group("db", 1, slowShutdown(2*time.Second))
	n.Start()
	zones.ListedIn("db")
	n.Kubectl("delete", "statefulsets", "--all")
	bed.Await(t, "the ledger lists no zone", func() bool { return !strings.Contains(storedLedger(n), "members") })

	fewer := bed.Zones{n.Zone("db", "a", 1), n.Zone("db", "b", 1)}.Settled()
	fewer.Deploy("app:v2")
	bed.Await(t, "the rollout completes", fewer.On("app:v2"))
}

func TestForgetTakesOnlyADepartedZone(t *testing.T) {
	n := namespace(t)
	zones := n.Group("db", 1)
	n.Start()
	zones.ListedIn("db")
	zones[2].Delete()
	awaitStatus(n, "db", `ZoneAbsent`)

	require.Contains(t, plugin(n, cli.ExitNo, "forget", "zone/db-zone-a"), "StatefulSet db-zone-a exists")
	require.Contains(t, plugin(n, cli.ExitError, "forget", "zone/db-zone-d"),
		`no absent zone "db-zone-d" counts in namespace `+n.Name+"; these do: db-zone-c")
	require.Contains(t, plugin(n, cli.ExitError, "forget", "zone/db-zone-c", "zone/db-zone-d"), "db-zone-d")
	require.Contains(t, plugin(n, cli.ExitError, "forget", "group/db"), "forget takes only zones")
	require.Contains(t, plugin(n, cli.ExitError, "forget"), "zone/NAME")

	as := "--as=system:serviceaccount:" + n.Name + ":viewer"
	grantAccount(n, "viewer", "get,list pods,statefulsets,zoneawarepoddisruptionbudgets")
	require.Contains(t, plugin(n, cli.ExitError, "forget", "zone/db-zone-c", as), "configmaps")
	grantAccount(n, "viewer", "get,list configmaps")
	require.Contains(t, plugin(n, cli.ExitError, "forget", "zone/db-zone-c", as), "configmaps")

	require.Contains(t, plugin(n, cli.ExitYes, "forget", "zone/db-zone-c"), "no longer counts",
		"no refusal has forgotten it")
	require.Contains(t, plugin(n, cli.ExitError, "forget", "zone/db-zone-c"), "no absent zone")
}

func TestThePauseBetweenZonesSurvivesRecreationAndAGroupRename(t *testing.T) {
	n := namespace(t)
	zones := n.Group("db", 2, bed.Prepare("1h"))
	operator := n.StartGuarding()
	paused := func(when string) {
		require.ErrorContains(t, zones[1].Scale(1), settings.KeyZonePause+"=1h", when)
	}
	require.NoError(t, zones[0].Scale(1))
	published := func() string { return zones[0].Get().Annotations[settings.KeyLastDownscale] }
	bed.Await(t, "the downscale is published", func() bool { return published() != "" })
	began := published()
	zones.Settled()

	zones[0].Orphan()
	paused("while the zone is absent")
	plugin(n, cli.ExitYes, "forget", "zone/db-zone-a")
	operator.Restart()
	paused("after it is forgotten")

	n.Zone("db", "a", 1, bed.Prepare("1h"))
	paused("after it is recreated")
	bed.Await(t, "the new StatefulSet shows the downscale", func() bool { return published() == began })

	zones.Settled().ListedIn("db")
	zones[1].Relabel("store")
	zones[1:2].ListedIn("store")
	bed.Await(t, "the new group has stopped waiting for the other zones", func() bool {
		err := zones[1].Scale(1)
		require.Error(t, err)
		return strings.Contains(err.Error(), settings.KeyZonePause+"=1h")
	})
	require.Equal(t, []string{zones[0].Pod(1)}, n.App.Prepared(bed.PathShutdown))
}

func TestTheSoakOfAZoneOutlastsItsStatefulSet(t *testing.T) {
	t.Parallel()
	soak := bed.Annotation(settings.KeySoak, "1h")
	for name, next := range map[string]func(*bed.Namespace){
		"absent": func(*bed.Namespace) {},
		"in another group": func(n *bed.Namespace) {
			moved := n.Zone("db", "a", 1, soak, bed.Image("app:v2"), bed.Label(settings.KeyGroup, "store"))
			bed.Zones{moved}.Settled().ListedIn("store")
		},
		"forgotten": func(n *bed.Namespace) { plugin(n, cli.ExitYes, "forget", "zone/db-zone-a") },
		"recreated": func(n *bed.Namespace) {
			bed.Zones{n.Zone("db", "a", 1, soak, bed.Image("app:v2"))}.Settled().ListedIn("db")
		},
	} {
		t.Run(name, func(t *testing.T) {
			n := namespace(t)
			zones := bed.Zones{n.Zone("db", "a", 1, soak), n.Zone("db", "b", 1)}.Settled()
			operator, observer := n.Start(), zones[1:].Observe()
			zones.Deploy("app:v2")
			zones[0].AwaitEvent(reason.Soaking)
			awaitStatus(n, "db", `Ends +\S+ in (5\d|60)m`)
			zones[0].Orphan()
			next(n)
			operator.Restart()
			awaitStatus(n, "db", `Soaking`, `soaks? on revision`)
			bed.Hold(t, 2*time.Second, "the next zone waits", observer.Lost(0))
			plugin(n, cli.ExitYes, "promote", "db")
			bed.Await(t, "it follows a promotion", zones[1:].On("app:v2"))
		})
	}
}

func TestRenamingAGroupInMidRolloutTakesNoSecondZoneDown(t *testing.T) {
	t.Parallel()
	for name, order := range map[string][3]int{"the failing zone first": {0, 1, 2}, "the failing zone last": {2, 1, 0}} {
		t.Run(name, func(t *testing.T) {
			n := namespace(t)
			zones := n.Group("db", 1)
			n.Start()
			observer := zones.Observe()
			zones.Deploy(bed.ImageCrashing)
			zones.AwaitEvent(reason.PodFailing, zones[0].Pod(0))

			zones[order[0]].Relabel("store")
			bed.Zones{zones[order[0]]}.ListedIn("store")
			bed.Hold(t, 13*time.Second, "neither group restarts a pod, also after the 10 s of ZoneJoined", observer.Lost(1))
			zones[order[1]].Relabel("store")
			zones[order[2]].Relabel("store")
			zones.ListedIn("store")
			zones.Deploy("app:v2")
			bed.Await(t, "a fix rolls out", zones.On("app:v2"))
			requireWithin(t, observer, 1)
			awaitStatus(n, "store", `/store  Settled  3 pods Ready in 3 zones`)
		})
	}
}

func TestAGroupRenamedWhileTheOperatorIsDownCancelsItsPreparations(t *testing.T) {
	n := namespace(t)
	ref, hook := n.Template("db", 1), n.App.Hook("/decommission")
	ring := n.Group("ring", 2, bed.Mirror(ref), bed.Annotation(settings.KeyDecommissionURL, hook.URL))
	delayed := n.Group("db", 2, bed.Mirror(ref), bed.Delay("1d"))
	operator := n.Start()
	bed.Await(t, "a pod hands its data off", hook.Busy(ring[0].Pod(1)))
	bed.Await(t, "pods wait out their delay",
		n.App.Has(bed.PathDelay, delayed[0].Pod(1), delayed[1].Pod(1), delayed[2].Pod(1)))
	ring.ListedIn("ring")
	delayed.ListedIn("db")

	operator.Kill()
	for i := range 3 {
		ring[i].Relabel("new-ring")
		delayed[i].Relabel("new-db")
	}
	// Only the former ledger still knows that this zone's pod was prepared.
	require.NoError(t, delayed[2].Patch(bed.JSON{"metadata": bed.JSON{
		"labels":      bed.JSON{settings.KeyGroup: nil},
		"annotations": bed.JSON{settings.KeyDelay: nil, settings.KeyDelayURL: nil}}}))
	ref.Scale(2)
	operator.Launch()
	bed.Await(t, "the decommission is called off", hook.Busy())
	bed.Await(t, "the delays are called off", n.App.Has(bed.PathDelay))
	require.Equal(t, []int{2, 2, 2, 2, 2, 2}, append(ring, delayed...).Replicas())
}

func TestAGroupRenamedWhileTheOperatorIsDownFinishesItsDownscale(t *testing.T) {
	n := namespace(t)
	ref, hook := n.Template("db", 1), n.App.Hook("/decommission")
	zones := n.Group("db", 2, bed.Mirror(ref), bed.Annotation(settings.KeyDecommissionURL, hook.URL))
	operator, observer := n.Start(), zones.Observe()
	bed.Await(t, "a pod hands its data off", hook.Busy(zones[0].Pod(1)))
	zones.ListedIn("db")
	operator.Kill()
	for _, z := range zones {
		z.Relabel("store")
	}
	operator.Launch()
	zones.ListedIn("store")
	for i, z := range zones {
		bed.Await(t, "only "+z.Pod(1)+" is at work", hook.Busy(z.Pod(1)))
		bed.Hold(t, time.Second, "it stays until it is done", observer.Lost(i))
		hook.Finish(z.Pod(1))
	}
	bed.Await(t, "the zones have shrunk", zones.At(1))
}

func TestTheLastCopyOfADataPartitionRestartsOnlyAfterAPromotion(t *testing.T) {
	n := namespace(t)
	zones := bed.Zones{n.Zone("db", "a", 3), n.Zone("db", "b", 1)}.Settled()
	require.NoError(t, n.Budget("db", bed.JSON{"podNamePartitionRegex": `db-zone-.-(\d+)`}))
	n.StartGuarding()
	observer := zones.Observe()
	awaitRefusedEviction(n, zones[0].Pod(1), "pod db-zone-a-1 is the last copy of partition 1")
	require.NoError(t, n.Evict(zones[0].Pod(0), metav1.DryRunAll))

	zones.Deploy("app:v2")
	for restarted := 1; restarted <= 2; restarted++ {
		bed.Await(t, "a wave has restarted", func() bool { return zones[0].Images()["app:v2"] == restarted })
		awaitStatus(n, "db", `is the last copy of partition`, `LastCopy`, `kubectl echelon promote`)
		bed.Hold(t, time.Second, "no other last copy restarts", observer.Lost(restarted))
		plugin(n, cli.ExitYes, "promote", "db")
	}
	bed.Await(t, "the rollout completes", zones.On("app:v2"))
	require.Equal(t, zones[0].Pod(0), observer.Damage().Order[0])
	requireWithin(t, observer, 1)
}

func TestARolloutSkipsALastCopyThatIsToLeave(t *testing.T) {
	n := namespace(t)
	ref := n.Template("db", 1)
	zones := bed.Zones{n.Zone("db", "a", 2, bed.Mirror(ref), bed.Delay("1d")), n.Zone("db", "b", 1)}.Settled()
	require.NoError(t, n.Budget("db", bed.JSON{"podNamePartitionRegex": `db-zone-.-(\d+)`}))
	n.Start()
	observer := zones.Observe()
	zones.Deploy("app:v2")
	bed.Await(t, "the next zone rolls", zones[1:].On("app:v2"))
	require.Equal(t, []string{zones[0].Pod(0), zones[1].Pod(0)}, observer.Damage().Order)

	ref.Scale(2)
	zones[0].AwaitEvent(reason.LastCopy, zones[0].Pod(1))
	require.Equal(t, map[string]int{"app:v1": 1, "app:v2": 1}, zones[0].Images())
}

// recreateInAnotherGroup recreates a zone in another group while one of its pods is being
// decommissioned, and requires that the pod is put back in service.
func recreateInAnotherGroup(n *bed.Namespace, meanwhile func(*bed.Operator)) {
	n.T.Helper()
	ref, hook := n.Template("db", 1), n.App.Hook("/decommission")
	options := []bed.Option{bed.Mirror(ref), bed.Annotation(settings.KeyDecommissionURL, hook.URL)}
	zones := bed.Zones{n.Zone("db", "a", 2, options...), n.Zone("db", "b", 1)}.Settled()
	operator := n.StartGuarding()
	bed.Await(n.T, "a pod hands its data off", hook.Busy(zones[0].Pod(1)))
	zones.ListedIn("db")

	zones[0].Orphan()
	meanwhile(operator)
	ref.Scale(2)
	n.Zone("db", "a", 2, append(options, bed.Label(settings.KeyGroup, "store"))...)
	bed.Await(n.T, "the decommission is called off", hook.Busy())
}

func TestAZoneRecreatedInAnotherGroupCancelsItsDecommission(t *testing.T) {
	recreateInAnotherGroup(namespace(t), func(*bed.Operator) {})
}

func TestAZoneRecreatedInAnotherGroupAfterARestartCancelsItsDecommission(t *testing.T) {
	recreateInAnotherGroup(namespace(t), (*bed.Operator).Restart)
}
