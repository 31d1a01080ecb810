package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	bed "echelon.dev/echelon/test/testbed"
)

func TestZonesFollowAReferenceAndTheOperatorThenMakesNoRequests(t *testing.T) {
	n := namespace(t)
	ref := n.Template("db", 1)
	zones := n.Group("db", 1, bed.Mirror(ref))
	operator := n.Start("-reconcile.interval=1h")
	for _, replicas := range []int{3, 0, 2} {
		ref.Scale(replicas)
		bed.Await(t, "the zones follow", zones.At(replicas))
		bed.Await(t, "the status comes back", ref.Shows(replicas))
	}
	zones[0].AwaitEvent(reason.ScaledDown, "from 3 to 0", "ReplicaTemplate/db")
	zones.Settled()
	requireSilence(t, operator)
}

// requireSilence waits for a gap in the operator's requests that is longer than any of its short timers.
func requireSilence(t *testing.T, operator *bed.Operator) {
	t.Helper()
	count, since := 0, time.Now()
	bed.Await(t, "the operator makes no request for 6 s", func() bool {
		if now := len(operator.Requests(nil)); now != count {
			count, since = now, time.Now()
		}
		return time.Since(since) > 6*time.Second
	})
}

func TestEveryShapeOfReferenceIsMirrored(t *testing.T) {
	n := namespace(t)
	n.Start()
	for name, shape := range map[string]func(*bed.Kind){
		"Deep":   func(k *bed.Kind) { k.SpecPath, k.StatusPath = "spec.pool.size", "status.pool.members" },
		"Flat":   func(k *bed.Kind) { k.NoStatusSubresource = true },
		"Global": func(k *bed.Kind) { k.ClusterScoped = true },
	} {
		kind := n.Kind(name)
		shape(&kind)
		ref := n.Reference(kind, "db")
		zone := bed.Zones{n.Zone(strings.ToLower(name), "a", 1, bed.Mirror(ref))}
		zone[0].AwaitEvent(reason.ReferenceUnreadable, name, "install its CRD")
		n.Install(kind)
		ref.Create(3)
		bed.Await(t, name+" is mirrored once its CRD exists", zone.At(3))
		bed.Await(t, name+" shows the status", ref.Shows(3))
	}
}

func TestAMissingReferenceIsNeverReadAsZero(t *testing.T) {
	n := namespace(t)
	kind := n.Kind("Pool")
	n.Install(kind)
	ref := n.Reference(kind, "db").Create(2)
	zone := bed.Zones{n.Zone("db", "a", 1, bed.Mirror(ref))}
	n.Start()
	bed.Await(t, "the zone follows", zone.At(2))

	require.NoError(t, ref.Patch(bed.Nested("spec.replicas", nil)))
	zone[0].AwaitEvent(reason.ReferenceUnreadable, "check that its replicas are set")
	n.Kubectl("delete", "crd", kind.Resource.GroupResource().String())
	bed.Hold(t, 2*time.Second, "the zone keeps its replicas", zone.At(2))

	kind.SpecPath, kind.StatusPath = "spec.size", "status.size"
	n.Install(kind)
	ref = n.Reference(kind, "db").Create(3)
	bed.Await(t, "the zone follows the new kind", zone.At(3))
	bed.Await(t, "the status goes to the new path", ref.Shows(3))
}

func TestTheStatusOfABuiltInKindIsLeftAlone(t *testing.T) {
	n := namespace(t)
	n.Kubectl("create", "deployment", "web", "--image=web:v1", "--replicas=2")
	deployments := appsv1.SchemeGroupVersion.WithResource("deployments")
	web := n.Reference(bed.Kind{Name: " deployment ", Resource: deployments}, "web")
	noLabels := func(s *appsv1.StatefulSet) { s.Labels = nil }
	zone := bed.Zones{n.Zone("cache", "a", 1, bed.Mirror(web), bed.Annotation(settings.KeyForce, " 4 "), noLabels)}
	operator := n.Start()
	bed.Await(t, "the forced count applies", zone.At(4))
	zone[0].Annotate(settings.KeyForce, nil)
	bed.Await(t, "the Deployment's count applies", zone.At(2))
	require.Empty(t, operator.Requests(func(r bed.Request) bool {
		return r.Writes() && strings.Contains(r.Path, "/deployments")
	}))
}

func TestWriteBackYieldsToAnotherController(t *testing.T) {
	n := namespace(t)
	ref := n.Template("db", 2)
	zone := n.Zone("db", "a", 2, bed.Mirror(ref))
	n.Start()
	for range 3 {
		bed.Await(t, "the status is written", ref.Shows(2))
		require.NoError(t, ref.Patch(bed.Nested("status.replicas", 7), "status"))
	}
	zone.AwaitEvent(reason.WriteBackFailed, "another controller", settings.KeyWriteBack)
	require.True(t, ref.Shows(7)())
	ref.Scale(3)
	bed.Await(t, "a new count is written", ref.Shows(3))
}

func TestEachInvalidSettingIsNamedAndStopsOnlyItsZone(t *testing.T) {
	n := namespace(t)
	ref := n.Template("db", 2)
	mirror := bed.Mirror(ref)
	mistakes := map[string]struct {
		options []bed.Option
		code    reason.Code
		says    []string
	}{
		"kind": {
			[]bed.Option{mirror, bed.Annotation(settings.KeyMirrorKind, "ReplicaTemplat")},
			reason.ReferenceUnreadable,
			[]string{settings.KeyMirrorKind, `"ReplicaTemplat"`, "did you mean ReplicaTemplate?"},
		},
		"group": {
			[]bed.Option{mirror, bed.Annotation(settings.KeyMirrorAPIVersion, "v1")},
			reason.ReferenceUnreadable, []string{"rollout-operator.grafana.com/v1"},
		},
		"name": {
			[]bed.Option{mirror, bed.Annotation(settings.KeyMirrorName, "bd")},
			reason.ReferenceUnreadable, []string{settings.KeyMirrorName, `"bd"`, "create the ReplicaTemplate"},
		},
		"duration": {
			[]bed.Option{mirror, bed.Delay("soon")},
			reason.InvalidSetting, []string{settings.KeyDelay, `"soon"`, "90s"},
		},
		"url": {
			[]bed.Option{mirror, bed.Delay("1h"), bed.Annotation(settings.KeyDelayURL, "pod/drain")},
			reason.InvalidSetting, []string{settings.KeyDelayURL, `"pod/drain"`, "http://"},
		},
		"label": {
			[]bed.Option{mirror, bed.Label(settings.KeyForce, "5")},
			reason.InvalidSetting, []string{settings.KeyForce, "move it to metadata.annotations"},
		},
		"switch": {
			[]bed.Option{mirror, bed.Label(settings.KeyPrepare, "True")},
			reason.InvalidSetting, []string{settings.KeyPrepare, `"True"`, "lower case"},
		},
		"cycle": {
			[]bed.Option{bed.Annotation(settings.KeyLeader, "db-zone-cycle")},
			reason.InvalidSetting, []string{settings.KeyLeader, "cycle"},
		},
	}
	zones := map[string]*bed.Zone{}
	for name, mistake := range mistakes {
		zones[name] = n.Zone("db", name, 1, mistake.options...)
	}
	sound := bed.Zones{n.Zone("db", "sound", 1, mirror)}
	operator := n.Start("-log.format=json")
	bed.Await(t, "the sound zone follows", sound.At(2))
	for name, mistake := range mistakes {
		require.Equal(t, corev1.EventTypeWarning, zones[name].AwaitEvent(mistake.code, mistake.says...).Type, name)
		require.Equal(t, 1, zones[name].Replicas(), name)
	}
	ref.Scale(3)
	sound[0].AwaitEvent(reason.ScaledUp, "from 2 to 3")
	require.Len(t, n.Events(), len(mistakes)+2, "each reason is given once")
	require.Contains(t, operator.Log(), `"reason":"InvalidSetting"`)
}

func TestFollowerZonesKeepThePauseBetweenZonesAcrossARestart(t *testing.T) {
	n := namespace(t)
	const pause = 5 * time.Second
	paced := bed.Label(settings.KeyZonePause, pause.String())
	zones := bed.Zones{
		n.Zone("db", "a", 2, paced),
		n.Zone("db", "b", 2, paced, bed.Annotation(settings.KeyLeader, "db-zone-a"),
			bed.Annotation(settings.KeyAwaitLeader, "true")),
		n.Zone("db", "c", 2, paced, bed.Annotation(settings.KeyLeader, "db-zone-b")),
	}.Settled()
	operator := n.Start()

	n.SetReady(zones[0].Pod(0), false)
	require.NoError(t, zones[0].Scale(3))
	zones[1].AwaitEvent(reason.LeaderNotReady, "db-zone-a")
	require.Equal(t, []int{3, 2, 2}, zones.Replicas())
	n.SetReady(zones[0].Pod(0), true)
	bed.Await(t, "the chain grows", zones.At(3))
	zones.Settled()

	began := time.Now()
	require.NoError(t, zones[0].Scale(1))
	bed.Await(t, "b follows", func() bool { return zones[1].Replicas() == 1 })
	require.GreaterOrEqual(t, time.Since(began), pause)
	operator.Kill()
	operator.Launch()
	bed.Await(t, "c follows", zones.At(1))
	require.GreaterOrEqual(t, time.Since(began), 2*pause)
	require.NotEmpty(t, zones[0].Get().Annotations[settings.KeyLastDownscale])
}

func TestTheExampleScalesWithARealHPA(t *testing.T) {
	n := namespace(t)
	n.SetLoad(400)
	n.Kubectl("apply", "-f", bed.Path("testdata", "examples", "zones.yaml"),
		"-f", bed.Path("testdata", "examples", "hpa.yaml"))
	zones := n.Existing("ingester-zone-a", "ingester-zone-b", "ingester-zone-c")
	ref := n.Reference(bed.ReplicaTemplate, "ingester")
	n.StartGuarding()
	bed.Await(t, "the zones grow with the load", zones.At(4))
	zones.Settled()

	n.SetLoad(300)
	bed.Await(t, "the last pods are draining", n.App.Has(bed.PathDelay, zones[0].Pod(3), zones[1].Pod(3), zones[2].Pod(3)))
	bed.Hold(t, 3*time.Second, "the HPA holds still while the delay runs", func() bool {
		spec, _ := ref.Counts()
		return spec == 3
	})
	bed.Await(t, "the zones shrink", zones.At(3))
	bed.Await(t, "the status comes back", ref.Shows(3))
}
