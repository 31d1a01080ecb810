package status_test

import (
	"errors"
	"fmt"
	"path"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/status"
	"echelon.dev/echelon/internal/zpdb"
	gt "echelon.dev/echelon/test/grouptest"
	st "echelon.dev/echelon/test/statustest"
)

func brief(g status.Group) string {
	text := string(g.State)
	for _, r := range g.Reasons {
		text += fmt.Sprintf(", %s %s", r.Code, r.Object)
	}
	return text
}

func TestStateAndReasons(t *testing.T) {
	a, b := gt.Zone("a", 2), gt.Zone("b", 2)
	mirroring, shortDeadline := a.Mirroring("db"), a.Annotate(settings.KeyProgressDeadline, "5m")
	soaking := a.Released().Annotate(settings.KeySoak, "1h")
	forbidden := reason.New(reason.ReferenceUnreadable, "a", "ReplicaTemplate/db", "forbidden")
	forbidden.Private = true
	crashed := func(ago time.Duration) gt.PodState {
		last := corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{FinishedAt: metav1.NewTime(gt.Ago(ago))}}
		return func(pod *corev1.Pod) {
			pod.Status.ContainerStatuses = []corev1.ContainerStatus{{RestartCount: 9, LastTerminationState: last}}
		}
	}
	rollingUpdate := b.Edit(func(s *appsv1.StatefulSet) {
		s.Spec.UpdateStrategy.Type = appsv1.RollingUpdateStatefulSetStrategyType
	})
	noted := func(code reason.Code, object string) gt.Part {
		return st.Noted(time.Hour, reason.New(code, "a", object, ""))
	}
	drain := func(left time.Duration) gt.Part {
		return gt.Ledger(func(l *ledger.Ledger) {
			l.Drain = ledger.NodeDrain{Pod: "a-0", Since: gt.Ago(time.Minute), Until: gt.In(left)}
		})
	}
	for name, test := range map[string]struct {
		given   gt.Given
		reading group.Reading
		want    string
	}{
		"nothing to do": {given: gt.Given{a, b}, want: "Settled"},
		"a mistake that blocks nothing": {given: gt.Given{a.MaxUnavailable("x"), b},
			want: "Settled, InvalidSetting rollout-max-unavailable=x"},
		"a pod down": {given: gt.Given{a.Pod(0, gt.NotReady), b}, want: "Degraded, PodsNotReady pod/a-0"},
		"a crash outside a rollout": {given: gt.Given{shortDeadline.Pod(0, gt.Crashing), b},
			want: "Degraded, PodsNotReady pod/a-0"},

		"a restart that is due": {given: gt.Given{a.Released(), b}, want: "Rolling, StepDue pod/a-0"},
		"a template that the StatefulSet controller has not seen": {
			given: gt.Given{a.Unobserved(), b}, want: "Rolling"},
		"the last pod starting": {given: gt.Given{a.Released().Pods(gt.Updated).Pod(1, gt.Starting), b},
			want: "Rolling, PodsNotReady pod/a-1"},
		"the first pod crashing": {given: gt.Given{a.Released().Pod(0, gt.Updated, gt.Crashing), b},
			want: "Blocked, PodFailing pod/a-0"},
		"the last pod crashing": {given: gt.Given{a.Released().Pods(gt.Updated).Pod(1, gt.Crashing), b},
			want: "Blocked, PodFailing pod/a-1"},
		"a paused zone": {given: gt.Given{a.Released().Paused(), b},
			want: "Paused, RolloutPaused " + settings.KeyPaused},
		"a paused zone with nothing to roll out": {given: gt.Given{a.Paused(), b}, want: "Settled"},
		"a second zone down": {given: gt.Given{a.Released(), b.Pod(1, gt.NotReady)},
			want: "Rolling, OtherZoneDown pod/b-1"},
		"a rollout past its deadline": {given: gt.Given{shortDeadline.Released(), b.Pod(1, gt.NotReady)},
			want: "Stalled, Stalled pod/b-1, OtherZoneDown pod/b-1"},
		"moving on around a pod that has long been down": {want: "Rolling, ZoneRecovering pod/a-0", given: gt.Given{
			shortDeadline.Resized(3).MaxUnavailable("2").Released().
				Pod(0, gt.Updated, gt.NotReady).Pod(1, gt.Updated, gt.Starting).Pod(2)}},
		"a paused zone has no deadline": {given: gt.Given{shortDeadline.Released().Paused(),
			st.Noted(time.Hour, reason.New(reason.RolloutPaused, "a", settings.KeyPaused, ""))},
			want: "Paused, RolloutPaused " + settings.KeyPaused},

		"the last pod within minReadySeconds": {
			given: gt.Given{a.Released().MinReady(60).Pods(gt.Updated, gt.ReadyFor(time.Second))},
			want:  "Rolling, ZoneRecovering pod/a-0"},
		"a canary that is Ready between its crashes": {want: "Stalled, Stalled pod/a-0, ZoneRecovering pod/a-0",
			given: gt.Given{a.Released().MinReady(60).Pod(0, gt.Updated, gt.ReadyFor(time.Second), crashed(time.Minute))}},
		"a pod whose crashes are long past": {want: "Rolling, ZoneRecovering pod/a-0",
			given: gt.Given{a.Released().Pod(0, gt.Updated, gt.NotReady, crashed(5*time.Hour))}},
		"an evicted pod that is slow to come back": {want: "Degraded, PodsNotReady pod/a-0",
			given: gt.Given{shortDeadline.Annotate(settings.KeyAfterRestartURL, gt.HookURL).Pod(0, gt.Replaced, gt.NotReady),
				gt.CatchingUp("a-0")}},
		"a bad gate past the deadline": {given: gt.Given{a.Released().Annotate(settings.KeySoak, "30"),
			noted(reason.InvalidSetting, settings.KeySoak+"=30")},
			want: "Stalled, Stalled " + settings.KeySoak + "=30, InvalidSetting " + settings.KeySoak + "=30"},
		"a bad gate with nothing to roll": {given: gt.Given{a.Annotate(settings.KeySoak, "30"),
			noted(reason.InvalidSetting, settings.KeySoak+"=30")},
			want: "Blocked, InvalidSetting " + settings.KeySoak + "=30"},
		"a hook that fails on the last pod": {want: "Stalled, Stalled pod/a-1, HookFailed pod/a-1",
			given: gt.Given{a.Annotate(settings.KeyAfterRestartURL, gt.HookURL).Pod(1, gt.Replaced), gt.CatchingUp("a-1"),
				noted(reason.HookFailed, "pod/a-1")}},
		"a group that only scales": {given: gt.Given{a, rollingUpdate}, want: "Settled, NotOnDelete spec.updateStrategy"},
		"a RollingUpdate zone in a group that has to roll out": {given: gt.Given{a.Released(), rollingUpdate},
			want: "Blocked, NotOnDelete spec.updateStrategy"},
		"a mistyped label on a budget": {given: gt.Given{a, b, gt.ZoneBudget(1),
			gt.Edit(func(snap *group.Snapshot) { snap.Budgets[0].Warnings = []string{"misspelt"} })},
			want: "Settled, InvalidSetting " + zpdb.Kind + " zpdb1"},

		"a soak": {given: gt.Given{soaking.Pods(gt.Updated), b.Released()}, want: "Rolling, Soaking " + settings.KeySoak},
		"the last zone becoming available before its soak": {
			given: gt.Given{soaking.MinReady(60).Pods(gt.Updated, gt.ReadyFor(time.Second))},
			want:  "Rolling, ZoneRecovering pod/a-0"},
		"a paused zone under analysis": {given: gt.Given{soaking.Paused(), b.Released()},
			want: "Paused, RolloutPaused " + settings.KeyPaused},
		"a closed rollout window": {given: gt.Given{shortDeadline.Released().Annotate(settings.KeyWindow, "Sun 09:00-10:00"),
			st.Noted(time.Hour, reason.New(reason.OutsideWindow, "a", settings.KeyWindow, ""))},
			want: "Rolling, OutsideWindow " + settings.KeyWindow},
		"a health query that fails": {given: gt.Given{a.Released().Annotate(settings.KeyHealthQuery, "up"),
			st.Noted(time.Minute, reason.New(reason.Unhealthy, "a", settings.KeyHealthQuery, ""))},
			want: "Blocked, Unhealthy " + settings.KeyHealthQuery},
		"a rollout partition that keeps a pod outdated": {
			given: gt.Given{a.Released().Annotate(settings.KeyPartition, "1").Pod(1, gt.Updated)}, want: "Settled"},
		"a decommission being cancelled": {given: gt.Given{a.Annotate(settings.KeyDecommissionURL, "http://pod/leave"),
			gt.Ledger(func(l *ledger.Ledger) { l.Decommission = ledger.Decommission{Pod: "a-1", Cancelling: true} })},
			want: "Scaling, CancellationRunning pod/a-1"},

		"an upscale that is due": {gt.Given{mirroring}, st.Asks(3), "Scaling, StepDue spec.replicas"},
		"new pods starting":      {gt.Given{a.Pod(1, gt.Starting)}, group.Reading{}, "Scaling, PodsNotReady pod/a-1"},
		"new pods out of order": {gt.Given{a.Resized(4).Pod(2, gt.Starting).Pod(3, gt.Aged(time.Second))}, group.Reading{},
			"Scaling, PodsNotReady pod/a-2"},
		"a gap that a quota left": {gt.Given{a.Resized(4).Pod(3, gt.Aged(time.Second))}, group.Reading{},
			"Scaling, PodsNotReady pod/a-2"},
		"a replacement among old pods": {gt.Given{a.Pod(0, gt.Starting)}, group.Reading{}, "Degraded, PodsNotReady pod/a-0"},
		"old pods leaving":             {gt.Given{a.Resized(1)}, group.Reading{}, "Scaling, PodsNotReady pod/a-1"},
		"a missing reference": {gt.Given{mirroring}, group.Reading{Err: errors.New("absent")},
			"Blocked, ReferenceUnreadable ReplicaTemplate/db"},
		"a reference that has not been read": {gt.Given{mirroring}, group.Reading{}, "Settled"},
		"a private note replaces the planned step": {gt.Given{mirroring, st.Noted(time.Minute, forbidden)}, st.Asks(3),
			"Blocked, ReferenceUnreadable ReplicaTemplate/db"},
		"a public note is dropped once its cause is gone": {given: gt.Given{a,
			st.Noted(time.Hour, reason.New(reason.PodsNotReady, "a", "pod/a-0", ""))}, want: "Settled"},
		"a scale-up past its deadline": {given: gt.Given{shortDeadline.Resized(3),
			st.Noted(time.Hour, reason.New(reason.PodsNotReady, "a", "pod/a-2", ""))},
			want: "Stalled, Stalled pod/a-2, PodsNotReady pod/a-2"},

		"a blocked drain": {given: gt.Given{a, b.Pod(0, gt.NotReady), gt.ZoneBudget(1), drain(time.Second)},
			want: "Degraded, DrainWaiting pod/b-0, PodsNotReady pod/b-0"},
		"a drain that was given up": {given: gt.Given{a, b.Pod(0, gt.NotReady), gt.ZoneBudget(1), drain(0)},
			want: "Degraded, PodsNotReady pod/b-0"},
		"a drain that the budget allows": {given: gt.Given{a, b, gt.ZoneBudget(1), drain(time.Second)}, want: "Settled"},
		"a drain that the budget never allows": {given: gt.Given{a, b, gt.ZoneBudget(0), drain(time.Second)},
			want: "Blocked, BudgetZero " + zpdb.Kind + " zpdb1"},
	} {
		t.Run(name, func(t *testing.T) { require.Equal(t, test.want, brief(st.Assess(test.reading, test.given))) })
	}
}

func TestAClaimThatIsRefusedIsNotSaidToGrow(t *testing.T) {
	about := func(code reason.Code, claim string) *reason.Reason { return reason.New(code, "a", claim, "") }
	refused, other := about(reason.VolumeRefused, "first"), about(reason.VolumesGrowing, "second")
	planned := []*reason.Reason{about(reason.VolumesGrowing, "first"), refused, other}
	reasons, _ := st.Snapshot(group.Reading{}, gt.Zone("a", 2)).Complete(planned, nil, time.Time{}, gt.Now)
	require.Equal(t, []*reason.Reason{refused, other}, reasons)
}

func TestAReasonKeepsItsStartUntilItStalls(t *testing.T) {
	in := st.Snapshot(group.Reading{}, gt.Zone("a", 2).Resized(3))
	reasons, notes := in.Complete(nil, nil, gt.Now, gt.Now)
	require.Equal(t, gt.In(30*time.Minute), in.Build(reasons, gt.Now).StallsAt)
	for age, want := range map[time.Duration]status.State{
		30*time.Minute - time.Second: status.Scaling,
		30 * time.Minute:             status.Stalled,
	} {
		reasons, _ := in.Complete(nil, notes, gt.In(age), gt.In(age))
		require.Equal(t, want, in.State(reasons))
		require.Equal(t, gt.Now, reasons[0].Since)
	}
}

func TestEveryOrdinalIsListed(t *testing.T) {
	zone := st.Assess(group.Reading{}, gt.Zone("a", 5).From(7).Resized(4).Released().
		Missing(8, 10).Pod(9, gt.Updated, gt.Crashing).Pod(11, gt.Terminating)).Zones[0]
	var pods []string
	for _, pod := range zone.Pods {
		pods = append(pods, fmt.Sprintf("%s %s outdated=%t leaving=%t", pod.Name, pod.State, pod.Outdated, pod.Leaving))
	}
	require.Equal(t, []string{
		"a-7 Ready outdated=true leaving=false",
		"a-8 Missing outdated=false leaving=false",
		"a-9 Failing outdated=false leaving=false",
		"a-10 Missing outdated=false leaving=false",
		"a-11 Terminating outdated=true leaving=true",
	}, pods)
	require.Equal(t, []int{4, 1, 1}, []int{zone.Replicas, zone.Ready, zone.Updated})

	runaway := st.Assess(group.Reading{}, gt.Zone("a", 1).Resized(2_000_000_000)).Zones[0]
	require.Len(t, runaway.Pods, settings.MaxReplicas)
}

func TestEverySettingIsShown(t *testing.T) {
	zone := gt.Zone("a", 1).Mirroring("db")
	require.Empty(t, st.Assess(st.Asks(1), zone).Zones[0].Rules)
	var want []string
	for key, value := range map[string]string{
		settings.KeyShare: "2", settings.KeyRatio: "0.5", settings.KeyMinReplicas: "0", settings.KeyMaxReplicas: "9",
		settings.KeyUpStep: "50%", settings.KeyDownStep: "1",
		settings.KeyOwner: "enforce", settings.KeyForce: "1", settings.KeyMaxUnavailable: "5",
		settings.KeyBatches: "1,25%", settings.KeyPartition: "10%", settings.KeyOrder: "-1",
		settings.KeyLast: "role=leader", settings.KeySoak: "1h30m", settings.KeyHealthQuery: "min(up) > 0",
		settings.KeyWindow:           "Mon-Fri 09:00-16:00 Europe/Berlin",
		settings.KeyProgressDeadline: "2h", settings.KeyVerifyPeers: "false",
	} {
		zone = zone.Annotate(key, value)
		want = append(want, path.Base(key)+"="+value)
	}
	for _, key := range []string{
		settings.KeyDecommissionURL, settings.KeyAfterUpscaleURL, settings.KeyBeforeRestartURL, settings.KeyAfterRestartURL,
	} {
		zone = zone.Annotate(key, "http://user:secret@pod:8080/hook?token=secret")
		want = append(want, path.Base(key)+"=/hook")
	}
	zone = zone.Delayed("1d").Paced("12h").Preparing().Label(settings.KeyNoDownscale, "true").Label(settings.KeyNoDelete,
		"true")
	want = append(want, "rollout-delayed-downscale=1d", "min-time-between-zones-downscale=12h",
		"prepare-downscale=true", "no-downscale=true", "no-delete=true")
	require.ElementsMatch(t, want, st.Assess(st.Asks(1), zone).Zones[0].Rules)
}

func TestTheBoardsMetrics(t *testing.T) {
	board, registry := &status.Board{}, prometheus.NewPedanticRegistry()
	registry.MustRegister(board)
	grouped := st.Snapshot(group.Reading{Err: errors.New("absent")},
		gt.Zone("a", 2).Mirroring("db").MaxUnavailable("x").Annotate(settings.KeyWriteBack, "x").Pod(0, gt.NotReady))
	sameName := st.Snapshot(st.Asks(3), gt.Zone("db", 1).Ungrouped().Mirroring("db"))
	for _, in := range []status.Input{grouped, sameName} {
		board.Post(in, in.Explain(gt.Now))
	}
	require.Equal(t, []string{
		`{namespace="prod",rollout_group="db",state="Blocked"} 1`,
		`{namespace="prod",rollout_group="statefulset/db",state="Scaling"} 1`},
		gt.Series(t, registry, "echelon_group_state"))
	require.Equal(t, []string{`{namespace="prod",rollout_group="statefulset/db",statefulset="db"} 3`},
		gt.Series(t, registry, "echelon_zone_desired_replicas"), "unknown is not zero")
	require.Len(t, gt.Series(t, registry, `echelon_zone_reason{namespace="prod",reason="InvalidSetting"`), 1,
		"two mistakes make one series")

	board.Remove(grouped.Snapshot.Key)
	board.Remove(sameName.Snapshot.Key)
	require.Empty(t, gt.Series(t, registry, "echelon_"))
}
