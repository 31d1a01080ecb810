package settings_test

import (
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"

	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
	gt "echelon.dev/echelon/test/grouptest"
)

var (
	plain     = gt.Zone("a", 3)
	mirroring = plain.Mirroring("fleet")
)

func settingsOf(z gt.ZoneBuilder) settings.Settings { return z.Build().Settings }

func TestTheDefaultSettings(t *testing.T) {
	s := settings.Parse(nil, nil)
	want := settings.Settings{MaxUnavailable: settings.Amount{Value: 1}, WriteBack: true,
		ProgressDeadline: 30 * time.Minute}
	require.Equal(t, want, s)
	require.False(t, s.Configured())
}

// The keys are spelt out, since they are public.
func TestEachKeyChangesItsOwnSetting(t *testing.T) {
	type S = settings.Settings
	const rollout, mirror = "grafana.com/rollout-", "grafana.com/rollout-mirror-replicas-from-resource-"
	pods := func(n int) settings.Amount { return settings.Amount{Value: n} }
	percent := func(n int) settings.Amount { return settings.Amount{Value: n, Percent: true} }
	for _, tc := range []struct {
		base       gt.ZoneBuilder
		key, value string
		change     func(*S)
	}{
		{plain, "rollout-max-unavailable", "50", func(s *S) { s.MaxUnavailable, s.MaxUnavailableSet = pods(50), true }},
		{plain, "rollout-max-unavailable", "100%", func(s *S) { s.MaxUnavailable, s.MaxUnavailableSet = percent(100), true }},
		{plain, rollout + "paused", "true", func(s *S) { s.Paused = true }},
		{plain, rollout + "paused", "False", func(*S) {}},
		{plain, rollout + "paused", "", func(*S) {}},
		{plain, rollout + "downscale-leader", "b", func(s *S) { s.Leader = "b" }},
		{plain.Following("b"), rollout + "upscale-only-when-leader-ready", "true", func(s *S) { s.AwaitLeader = true }},
		{plain.Following("b"), rollout + "force-replicas", "0", func(s *S) { s.Force = new(0) }},
		{plain, "grafana.com/last-downscale", "2026-03-04T12:00:00Z", func(s *S) { s.LastDownscale = gt.Now }},
		{mirroring, mirror + "name", "other", func(s *S) { s.Mirror.Name = "other" }},
		{mirroring, mirror + "kind", "Deployment", func(s *S) { s.Mirror.Kind = "Deployment" }},
		{mirroring, mirror + "api-version", "apps/v9", func(s *S) { s.Mirror.Group = "apps" }},
		{mirroring, mirror + "api-version", "v1", func(s *S) { s.Mirror.Group = "" }},
		{mirroring, mirror + "api-version", "", func(s *S) { s.Mirror.Group = "" }},
		{mirroring, mirror + "write-back", "T", func(*S) {}},
		{mirroring, mirror + "write-back", "0", func(s *S) { s.WriteBack = false }},
		{mirroring.Delayed("1m"), rollout + "delayed-downscale", "1d12h", func(s *S) { s.Delay = 36 * time.Hour }},
		{mirroring.Delayed("1m"), rollout + "delayed-downscale", "1.5h", func(s *S) { s.Delay = 90 * time.Minute }},
		{mirroring.Delayed("1m"), rollout + "delayed-downscale", "0", func(s *S) { s.Delay, s.DelayURL = 0, "" }},
		{
			mirroring.Delayed("1m"),
			rollout + "prepare-delayed-downscale-url",
			"https://pod/x?y=1",
			func(s *S) { s.DelayURL = "https://pod/x?y=1" },
		},
		{
			plain.Preparing(),
			"grafana.com/prepare-downscale-http-path",
			"ingester/shutdown?flush=1",
			func(s *S) { s.PrepareURL = "http://pod:8080/ingester/shutdown?flush=1" },
		},
		{
			plain.Preparing(),
			"grafana.com/prepare-downscale-http-port",
			"80",
			func(s *S) { s.PrepareURL = "http://pod:80/prepare" },
		},

		{mirroring, "echelon.dev/mirror-share", "2", func(s *S) { s.Share = 2 * settings.One }},
		{mirroring, "echelon.dev/mirror-ratio", ".25", func(s *S) { s.Ratio = settings.One / 4 }},
		{mirroring, "echelon.dev/min-replicas", "0", func(s *S) { s.Min = new(0) }},
		{plain.Following("b"), "echelon.dev/max-replicas", "9", func(s *S) { s.Max = new(9) }},
		{mirroring, "echelon.dev/max-upscale-step", "200%", func(s *S) { s.UpStep = percent(200) }},
		{mirroring, "echelon.dev/max-downscale-step", "2", func(s *S) { s.DownStep = pods(2) }},
		{mirroring, "echelon.dev/replicas-owner", "warn", func(s *S) { s.ReplicasPolicy = settings.Warn }},
		{mirroring, "echelon.dev/replicas-owner", "Enforce", func(s *S) { s.ReplicasPolicy = settings.Enforce }},
		{plain, "echelon.dev/decommission-url", gt.HookURL, func(s *S) { s.DecommissionURL = gt.HookURL }},
		{plain, "echelon.dev/after-upscale-url", gt.HookURL, func(s *S) { s.AfterUpscaleURL = gt.HookURL }},
		{
			plain,
			"echelon.dev/rollout-batches",
			"1, 25%,100%",
			func(s *S) { s.Batches = []settings.Amount{pods(1), percent(25), percent(100)} },
		},
		{plain, "echelon.dev/rollout-partition", "50%", func(s *S) { s.RolloutPartition = percent(50) }},
		{plain, "echelon.dev/rollout-partition", "0", func(*S) {}},
		{plain, "echelon.dev/rollout-order", "-1", func(s *S) { s.Order = -1 }},
		{plain, "echelon.dev/zone-soak", "1d", func(s *S) { s.Soak = 24 * time.Hour }},
		{plain, "echelon.dev/health-query", `up{job="db"}`, func(s *S) { s.HealthQuery = `up{job="db"}` }},
		{plain, "echelon.dev/before-restart-url", gt.HookURL, func(s *S) { s.BeforeRestartURL = gt.HookURL }},
		{plain, "echelon.dev/after-restart-url", gt.HookURL, func(s *S) { s.AfterRestartURL = gt.HookURL }},
		{plain, "echelon.dev/progress-deadline", "2h", func(s *S) { s.ProgressDeadline = 2 * time.Hour }},
		{
			plain,
			"echelon.dev/promote",
			settings.Promote{By: "on call", At: gt.In(1)}.String(),
			func(s *S) { s.Promote = settings.Promote{By: "on call", At: gt.In(1)} },
		},
	} {
		t.Run(tc.key+"="+tc.value, func(t *testing.T) {
			want := settingsOf(tc.base)
			tc.change(&want)
			require.Equal(t, want, settingsOf(tc.base.Annotate(tc.key, tc.value)))
			require.Equal(t, want, settingsOf(tc.base.Annotate(tc.key, " "+tc.value+"\n")), "spaces make no difference")
			require.Empty(t, want.Problems)
		})
	}
}

func TestSettingsAreReadFromLabels(t *testing.T) {
	s := settings.Parse(map[string]string{
		"rollout-group": "ingester",
		"grafana.com/min-time-between-zones-downscale": "12h",
		"grafana.com/prepare-downscale":                "true",
		"grafana.com/no-downscale":                     "true",
		"echelon.dev/no-delete":                        "true",
	}, map[string]string{
		"grafana.com/prepare-downscale-http-path": "prepare",
		"grafana.com/prepare-downscale-http-port": "80",
	})
	require.Empty(t, s.Problems)
	require.Equal(t, "ingester", s.Group)
	require.Equal(t, 12*time.Hour, s.ZonePause)
	require.True(t, s.Prepare)
	require.True(t, s.NoDownscale)
}

func TestTheLetterCaseOfAKindMakesNoDifference(t *testing.T) {
	lower := settingsOf(mirroring.Annotate(settings.KeyMirrorKind, "replicatemplate"))
	require.Equal(t, settingsOf(mirroring).Mirror.Canonical(), lower.Mirror.Canonical())
}

const (
	nothing   = settings.BlocksNothing
	scaling   = settings.BlocksScaling
	downscale = settings.BlocksDownscale
	rollout   = settings.BlocksRollout
	waves     = settings.BlocksWaves
)

func requireOneProblem(t *testing.T, z gt.ZoneBuilder, key string, blocks settings.Effect, phrases ...string) {
	t.Helper()
	s := settingsOf(z)
	require.Len(t, s.Problems, 1, "one mistake makes one message")
	require.Equal(t, key, s.Problems[0].Key)
	require.Equal(t, blocks, s.Problems[0].Blocks)
	for _, phrase := range phrases {
		require.Contains(t, s.Problems[0].Message, phrase)
	}
	require.Equal(t, blocks == nothing, s.ProblemWith(key).Reason("a").Advisory)
	require.True(t, s.Configured())
}

var badValues = []struct {
	base   gt.ZoneBuilder
	key    string
	blocks settings.Effect
	values []string
}{
	{plain, settings.KeyMaxUnavailable, nothing, []string{"0", "-1", "0%", "101%", "1.5", "all", "99999999999"}},
	{plain, settings.KeyPaused, rollout, []string{"True", "yes", "1"}},
	{plain.Following("b"), settings.KeyAwaitLeader, scaling, []string{"TRUE"}},
	{plain, settings.KeyLastDownscale, nothing, []string{"yesterday", "2026-03-04"}},
	{mirroring, settings.KeyForce, scaling, []string{"-1", "three", "10001"}},
	{mirroring, settings.KeyMirrorName, scaling, []string{"prod/fleet", ".."}},
	{mirroring, settings.KeyMirrorKind, scaling, []string{"deployments.apps", "Replica Template"}},
	{mirroring, settings.KeyMirrorAPIVersion, scaling, []string{"apps/v1/deployments"}},
	{mirroring, settings.KeyWriteBack, nothing, []string{"yes"}},
	{mirroring.Delayed("1m"), settings.KeyDelay, scaling, []string{"10", "-1m", "1 hour", "999999y"}},
	{
		mirroring.Delayed("1m"),
		settings.KeyDelayURL,
		scaling,
		[]string{"/prepare", "pod:80/prepare", "ftp://pod", "http://pod:99999", "http://pod:http"},
	},
	{plain.Preparing(), settings.KeyPreparePort, downscale, []string{"0", "65536", "http"}},
	{plain.Preparing(), settings.KeyPreparePath, downscale, []string{"%zz"}},

	{mirroring, settings.KeyShare, scaling, []string{"0", "-1", "50%", "1/3", ".", "1001"}},
	{mirroring, settings.KeyRatio, scaling, []string{"0.0", "0,5", "1e3", "NaN"}},
	{mirroring, settings.KeyMinReplicas, scaling, []string{"-1", "10%"}},
	{mirroring.Annotate(settings.KeyMaxReplicas, "4"), settings.KeyMinReplicas, scaling, []string{"5"}},
	{mirroring, settings.KeyMaxReplicas, scaling, []string{"many"}},
	{mirroring, settings.KeyUpStep, scaling, []string{"0", "0%"}},
	{mirroring, settings.KeyDownStep, scaling, []string{"0", "101%"}},
	{mirroring, settings.KeyOwner, nothing, []string{"true"}},
	{mirroring, settings.KeyDecommissionURL, scaling, []string{"decommission"}},
	{mirroring, settings.KeyAfterUpscaleURL, scaling, []string{"cleanup"}},
	{plain, settings.KeyBatches, waves, []string{"0", "1,,2", "1 2", "1,200%", ",", strings.Repeat("1,", 100) + "1"}},
	{plain, settings.KeyPartition, waves, []string{"-1", "101%"}},
	{plain, settings.KeyOrder, waves, []string{"first", "1.5"}},
	{plain, settings.KeyLast, waves, []string{"role in leader", "=leader"}},
	{plain, settings.KeySoak, waves, []string{"10"}},
	{plain, settings.KeyBeforeRestartURL, waves, []string{"/safe"}},
	{plain, settings.KeyAfterRestartURL, waves, []string{"/synced"}},
	{plain, settings.KeyWindow, waves, []string{
		"weekdays", "Mon 09:00-16:00; Fri 09:00-12:00 Asia/Tokyo", "Mon-Fri", "9-16", "Mon-Fry 09:00-16:00",
		"09:00-09:00", "09:60-10:00", "24:00-01:00", "09:00-24:01", "09:00-16:00 Europe/Bonn", "09:00-16:00 Local",
		"09:00-16:00;never",
	}},
	{plain, settings.KeyPromote, nothing, []string{"true"}},
	{plain, settings.KeyProgressDeadline, nothing, []string{"0", "never"}},
}

func TestABadValueIsNamedWithItsKeyAndAFix(t *testing.T) {
	for _, tc := range badValues {
		for _, value := range tc.values {
			t.Run(tc.key+"="+value, func(t *testing.T) {
				requireOneProblem(t, tc.base.Annotate(tc.key, value), tc.key, tc.blocks, tc.key+`: "`+value+`"`, "; ")
			})
		}
	}
}

func TestAHugeValueMakesAShortMessage(t *testing.T) {
	keys := []string{settings.KeyDelayURL, settings.KeyHealthQuery, settings.KeyLast, settings.KeyWindow,
		settings.KeyBatches}
	for _, key := range keys {
		s := settingsOf(mirroring.Delayed("1m").Annotate(key, "http://pod/"+strings.Repeat("é", 100_000)))
		require.Less(t, len(s.ProblemWith(key).Message), 1024, key)
		require.True(t, utf8.ValidString(s.ProblemWith(key).Value), key)
	}
}

func TestABadValueFallsBackToTheSafeChoice(t *testing.T) {
	require.Equal(t, settings.Amount{Value: 1}, settingsOf(plain.MaxUnavailable("all")).MaxUnavailable)
	require.False(t, settingsOf(mirroring.Annotate(settings.KeyWriteBack, "yes")).WriteBack)
	require.False(t, settingsOf(mirroring.Label(settings.KeyWriteBack, "false")).WriteBack)
	require.Equal(t, settings.Enforce, settingsOf(mirroring.Annotate(settings.KeyOwner, "strict")).ReplicasPolicy)
	require.Zero(t, settingsOf(mirroring.Annotate(settings.KeyMirrorAPIVersion, "a/b/c")).Mirror)
	for value, guards := range map[string]bool{
		"true": true, "True": true, "please": true, "": false, "false": false, "No": false,
	} {
		require.Equal(t, guards, settings.Guards(" "+value), value)
	}
}

func TestSettingsThatAreMisplacedMisspeltOrInConflict(t *testing.T) {
	serviceless := func(s *appsv1.StatefulSet) { s.Spec.ServiceName = "" }
	for name, tc := range map[string]struct {
		zone   gt.ZoneBuilder
		key    string
		blocks settings.Effect
		says   string
	}{
		"a label given as an annotation": {
			plain.Annotate(settings.KeyNoDownscale, "true"),
			settings.KeyNoDownscale,
			scaling | downscale,
			"move it to metadata.labels",
		},
		"an annotation given as a label": {
			plain.Label(settings.KeyPaused, "true"), settings.KeyPaused, rollout, "move it to metadata.annotations",
		},
		"the group as an annotation": {
			plain.Ungrouped().Annotate(settings.KeyGroup, "db"), settings.KeyGroup, scaling, "move it to metadata.labels",
		},
		"a guard in capitals": {
			plain.Label(settings.KeyPrepare, "True"), settings.KeyPrepare, scaling | downscale, `write "true" in lower case`,
		},
		"a pause between zones without a unit": {plain.Paced("12"), settings.KeyZonePause, scaling, "is not a duration"},
		"a key with a letter missing": {
			plain.Annotate("grafana.com/rollout-pause", "true"),
			settings.KeyPaused,
			rollout,
			"did you mean the annotation " + settings.KeyPaused,
		},
		"a typo in the prefix": {plain.Annotate("echelon.de/zone-soak", "1h"), settings.KeySoak, waves, "did you mean"},
		"an Echelon key under rollout-operator's prefix": {
			plain.Annotate("grafana.com/zone-soak", "1h"), settings.KeySoak, waves, "did you mean",
		},
		"a prefix on a key that has none": {
			plain.Annotate("grafana.com/rollout-max-unavailable", "2"), settings.KeyMaxUnavailable, nothing, "did you mean",
		},
		"an unprefixed key that may be another program's": {
			mirroring.Annotate("min-replicas", "2"), settings.KeyMinReplicas, nothing, "did you mean",
		},
		"a key of a later release": {
			plain.Annotate("echelon.dev/telepathy", "on"), "echelon.dev/telepathy", nothing, "does not know",
		},
		"a later rollout-operator's key": {
			plain.Label("grafana.com/rollout-telepathy", "on"), "grafana.com/rollout-telepathy", nothing, "has no effect",
		},
		"the pause between zones as an annotation": {
			plain.Annotate(settings.KeyZonePause, "12h"), settings.KeyZonePause, scaling, "move it to metadata.labels",
		},
		"a label that belongs on a budget": {
			plain.Label(settings.KeyGuardDeletes, "true"),
			settings.KeyGuardDeletes,
			nothing,
			"move it to the ZoneAwarePodDisruptionBudget",
		},

		"a reference without a kind": {
			mirroring.Annotate(settings.KeyMirrorKind, ""), settings.KeyMirrorKind, scaling, "is missing",
		},
		"a reference without a name": {
			mirroring.Annotate(settings.KeyMirrorName, ""), settings.KeyMirrorName, scaling, "is missing",
		},
		"a reference and a leader zone": {mirroring.Following("b"), settings.KeyLeader, scaling, "keep one of the two"},
		"a delay without its URL": {
			mirroring.Annotate(settings.KeyDelay, "1h"), settings.KeyDelayURL, downscale, "set both or neither",
		},
		"a URL without its delay": {
			mirroring.Annotate(settings.KeyDelayURL, gt.DelayURL), settings.KeyDelay, downscale, "set both or neither",
		},
		"half a delay, and no mirror": {
			plain.Annotate(settings.KeyDelay, "1h"), settings.KeyDelayURL, nothing, "set both or neither",
		},
		"a delay on a follower": {plain.Following("b").Delayed("1h"), settings.KeyDelay, nothing, "has no effect"},
		"preparation without a path": {
			plain.Preparing().Annotate(settings.KeyPreparePath, ""), settings.KeyPreparePath, downscale, "is missing",
		},
		"preparation without a port": {
			plain.Preparing().Annotate(settings.KeyPreparePort, ""), settings.KeyPreparePort, downscale, "is missing",
		},
		"the preparation port given as a label": {
			plain.Preparing().Annotate(settings.KeyPreparePort, "").Label(settings.KeyPreparePort, "80"),
			settings.KeyPreparePort,
			downscale,
			"move it",
		},
		"a forced count on an unmanaged zone": {
			plain.Annotate(settings.KeyForce, "1"), settings.KeyForce, nothing, "has no effect",
		},
		"a share on a follower zone": {
			plain.Following("b").Annotate(settings.KeyShare, "1"), settings.KeyShare, nothing, "has no effect",
		},
		"a minimum on an unmanaged zone": {
			plain.Annotate(settings.KeyMinReplicas, "1"), settings.KeyMinReplicas, nothing, "has no effect",
		},
		"a gate without a group": {
			plain.Ungrouped().Annotate(settings.KeySoak, "1h"), settings.KeySoak, nothing, "add the label rollout-group",
		},

		"a delay without a Service": {
			mirroring.Delayed("1h").Edit(serviceless), settings.KeyDelayURL, scaling, "spec.serviceName is empty",
		},
		"preparation without a Service": {
			plain.Preparing().Edit(serviceless), settings.KeyPrepare, downscale, "spec.serviceName is empty",
		},
		"a hook without a Service": {
			plain.Annotate(settings.KeyBeforeRestartURL, gt.HookURL).Edit(serviceless),
			settings.KeyBeforeRestartURL,
			waves,
			"spec.serviceName is empty",
		},
	} {
		t.Run(name, func(t *testing.T) { requireOneProblem(t, tc.zone, tc.key, tc.blocks, tc.says) })
	}
}

func TestOtherPeoplesKeysAreLeftAlone(t *testing.T) {
	for _, key := range []string{"name", "zone", "group", "rollout", "app.kubernetes.io/name", "example.com/rollout-group",
		"autoscaling.knative.dev/min-replicas", "grafana.com/dashboards", "argoproj.io/rollout-paused"} {
		require.Empty(t, settingsOf(plain.Ungrouped().Label(key, "true").Annotate(key, "true")).Problems, key)
	}
	require.Empty(t, settingsOf(plain.Annotate(settings.KeyGroup, "db")).Problems,
		"a copy beside the real setting is harmless")
}

func FuzzSettings(f *testing.F) {
	for _, tc := range badValues {
		f.Add(tc.key, tc.values[0], false)
	}
	f.Add(settings.KeyWindow, "Fri-Mon,Wed 22:00-06:00 Europe/Berlin; 12:00-13:00", false)
	f.Add(settings.KeyBatches, "1,25%,100%", false)
	f.Add(settings.KeyLast, "role in (leader),!spare", false)
	f.Add(settings.KeyZonePause, "12h", true)
	f.Add("echelon.dev/\x1b[2J", "\x00", true)
	base := mirroring.Delayed("1m").Preparing()
	f.Fuzz(func(t *testing.T, key, value string, asLabel bool) {
		object := base.Annotate(key, value).StatefulSet()
		if asLabel {
			object = base.Label(key, value).StatefulSet()
		}
		w := workload.FromStatefulSet(object)
		require.True(t, w.SameSpec(workload.FromStatefulSet(object)), "or every downscale would seem overtaken by a change")
		for _, problem := range w.Problems {
			require.True(t, utf8.ValidString(problem.Message))
			require.False(t, strings.ContainsFunc(problem.Message, unicode.IsControl), problem.Message)
			require.Less(t, len(problem.Message), 4096)
		}
		for _, amount := range append(w.Batches, w.MaxUnavailable) {
			require.Positive(t, amount.Of(1))
		}
		require.GreaterOrEqual(t, min(w.Delay, w.ZonePause, w.Soak, w.ProgressDeadline-1), time.Duration(0))
		require.Equal(t, w.Delay > 0, w.DelayURL != "")
		require.True(t, !w.Prepare || w.PrepareURL != "" || w.BlockingProblem(downscale) != nil,
			"no pod leaves unprepared")
		require.True(t, w.Windows.Contains(gt.Now) || w.Windows.Contains(w.Windows.Opens(gt.Now)), "every window opens")
	})
}

func TestABadURLIsShownWithoutItsQuery(t *testing.T) {
	for _, key := range []string{settings.KeyBeforeRestartURL, "echelon.dev/before-restart-ulr"} {
		problem := settingsOf(plain.Annotate(key, "ftp://pod/stop?token=secret")).Problems[0]
		require.Contains(t, problem.Message, "ftp://pod/stop?...")
		require.NotContains(t, problem.Message+problem.Value, "secret")
	}
}

func TestAPercentageIsRoundedDownButNotToZero(t *testing.T) {
	for replicas, want := range map[int]int{0: 1, 3: 1, 7: 1, 8: 2, 11: 2, 100: 25} {
		require.Equal(t, want, settings.Amount{Value: 25, Percent: true}.Of(replicas), replicas)
	}
}

func TestWhichZonesEchelonScalesOrGuards(t *testing.T) {
	for name, tc := range map[string]struct {
		zone            gt.ZoneBuilder
		scaled, guarded bool
	}{
		"a zone that only rolls":        {plain, false, false},
		"a zone that mirrors":           {mirroring, true, true},
		"a follower zone":               {plain.Following("b"), true, true},
		"a mirror without a kind":       {mirroring.Annotate(settings.KeyMirrorKind, ""), true, true},
		"a zone with prepare-downscale": {plain.Preparing(), false, true},
		"a zone with no-downscale":      {plain.Label(settings.KeyNoDownscale, "true"), false, true},
		"a guard in capitals":           {plain.Label(settings.KeyNoDownscale, "True"), false, true},
		"a guard that is off":           {plain.Label(settings.KeyNoDownscale, "false"), false, false},
		"a decommission URL":            {plain.Annotate(settings.KeyDecommissionURL, gt.HookURL), false, true},
		"a mistyped decommission URL":   {plain.Annotate(settings.KeyDecommissionURL, "oops"), false, true},
	} {
		t.Run(name, func(t *testing.T) {
			z := tc.zone.Build()
			require.Equal(t, tc.scaled, z.MeantToBeManaged())
			require.Equal(t, tc.guarded, z.ScaledOrGuarded())
		})
	}
}
