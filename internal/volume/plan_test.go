package volume_test

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/volume"
	"echelon.dev/echelon/internal/workload"
	gt "echelon.dev/echelon/test/grouptest"
)

type (
	claims = []*workload.Volume
	lines  = []string
)

// asking is a zone whose template data has 1Gi, and that asks for 2Gi.
func asking(name string, replicas int) gt.ZoneBuilder {
	return gt.Zone(name, replicas).Template("data", "1Gi").Annotate(settings.KeyVolumeSize, "data=2Gi")
}

var a, b = asking("a", 3), asking("b", 1)

func small(pod string, states ...gt.VolumeState) *workload.Volume {
	return gt.Volume("data-"+pod, "1Gi", states...)
}

func grown(pod string, states ...gt.VolumeState) *workload.Volume {
	return gt.Volume("data-"+pod, "2Gi", states...)
}

func expanding(pod string, states ...gt.VolumeState) *workload.Volume {
	return small(pod, append([]gt.VolumeState{gt.Requesting("2Gi")}, states...)...)
}

func pendingFor(age time.Duration) gt.VolumeState {
	return gt.InCondition(corev1.PersistentVolumeClaimFileSystemResizePending, age)
}

func rollingUpdate(s *appsv1.StatefulSet) {
	s.Spec.UpdateStrategy.Type = appsv1.RollingUpdateStatefulSetStrategyType
}

func input(given gt.Given, volumes claims) volume.Input {
	return volume.Input{Snapshot: given.Snapshot(), Observed: volume.Observed{Volumes: volumes, Known: true}, Now: gt.Now}
}

// describe lists a plan's actions, and then its reasons.
func describe(in volume.Input) (all lines) {
	plan := volume.Next(in)
	for _, growth := range plan.Grow {
		all = append(all, "grow "+growth.Volume.Name+" to "+growth.To.Text)
	}
	for _, z := range in.Snapshot.Zones {
		for _, pod := range z.Pods {
			for _, uid := range plan.Restarts {
				if uid == pod.UID {
					all = append(all, "restart "+pod.Name)
				}
			}
		}
	}
	if plan.Recreate != nil {
		all = append(all, "recreate "+plan.Recreate.Name)
	}
	for _, why := range plan.Reasons {
		all = append(all, gt.Brief(why))
	}
	return all
}

type scenarios map[string]struct {
	given   gt.Given
	volumes claims
	want    lines
}

func (rows scenarios) run(t *testing.T) {
	t.Helper()
	for name, row := range rows {
		t.Run(name, func(t *testing.T) { require.Equal(t, row.want, describe(input(row.given, row.volumes))) })
	}
}

const (
	growing = "VolumesGrowing persistentvolumeclaim/data-"
	pending = "FileSystemResizePending persistentvolumeclaim/data-"
	failure = "VolumeGrowthFailed persistentvolumeclaim/data-"
)

func TestWhichClaimsGrow(t *testing.T) {
	deleted := func(claim *corev1.PersistentVolumeClaim) { claim.DeletionTimestamp = &metav1.Time{Time: gt.Now} }
	twoTemplates := b.Template("wal", "1Gi").Annotate(settings.KeyVolumeSize, "data=2Gi,wal=3Gi")
	scenarios{
		"a zone that asks for no size is left alone": {
			gt.Given{gt.Zone("a", 1).Template("data", "2Gi")}, claims{small("a-0")}, nil},
		"one claim goes first": {
			gt.Given{a, b}, claims{small("b-0"), small("a-1"), small("a-0")},
			lines{"grow data-a-0 to 2Gi", growing + "a-0"}},
		"the first claim is that of a pod that is up": {
			gt.Given{a.Missing(0).Pod(1, gt.Crashing)}, claims{small("a-0"), small("a-1"), small("a-2")},
			lines{"grow data-a-2 to 2Gi", growing + "a-2"}},
		"the others wait for the first claim": {
			gt.Given{a}, claims{small("a-0"), expanding("a-1")}, lines{growing + "a-1"}},
		"the rest of the zone follows, with its retained claims": {
			gt.Given{a, b}, claims{grown("a-0"), small("a-1"), small("a-7"), small("b-0")},
			lines{"grow data-a-1 to 2Gi", "grow data-a-7 to 2Gi", growing + "a-1"}},
		"the next zone waits for the last claim": {
			gt.Given{a, b}, claims{grown("a-0"), expanding("a-1"), small("b-0")}, lines{growing + "a-1"}},
		"the next zone follows": {
			gt.Given{a, b}, claims{grown("a-0"), small("b-0")}, lines{"grow data-b-0 to 2Gi", growing + "b-0"}},
		"zones grow in the order in which they roll": {
			gt.Given{a.Annotate(settings.KeyOrder, "2"), b}, claims{small("a-0"), small("b-0")},
			lines{"grow data-b-0 to 2Gi", growing + "b-0"}},
		"each template has a first claim of its own": {
			gt.Given{twoTemplates},
			claims{grown("b-0"), small("b-1"), gt.Volume("wal-b-0", "1Gi"), gt.Volume("wal-b-1", "1Gi")},
			lines{"grow wal-b-0 to 3Gi", "VolumesGrowing persistentvolumeclaim/wal-b-0"}},
		"a claim that is not bound, or is being deleted, is left out": {
			gt.Given{a}, claims{grown("a-0"), small("a-1", gt.Unbound), small("a-2", deleted)}, nil},
		"claims with similar names are left alone": {
			gt.Given{a}, claims{small("a-a-0"), small("a-01"), small("a"), gt.Volume("old-data-a-0", "1Gi")}, nil},
		"a capacity that the driver has rounded up is enough": {
			gt.Given{a}, claims{gt.Volume("data-a-0", "4Gi", gt.Requesting("2Gi"))}, nil},
		"2G is less than 2Gi": {
			gt.Given{a}, claims{gt.Volume("data-a-0", "2G")}, lines{"grow data-a-0 to 2Gi", growing + "a-0"}},
		"a zone that is being deleted is skipped": {
			gt.Given{a.Deleting(), b}, claims{small("a-0"), grown("b-0")}, nil},
	}.run(t)
}

func TestWhatStopsTheGrowth(t *testing.T) {
	refused := gt.InCondition(corev1.PersistentVolumeClaimControllerResizeError, 0)
	rows := scenarios{
		"a mistake in the annotation holds the later zones too": {
			gt.Given{a.Annotate(settings.KeyVolumeSize, "data=2GB"), b}, claims{small("a-0"), small("b-0")}, nil},
		"an unknown template holds the known one": {
			gt.Given{a.Annotate(settings.KeyVolumeSize, "data=2Gi,wal=2Gi")}, claims{small("a-0")}, nil},
		"a size that every claim has outgrown is refused": {
			gt.Given{a, b}, claims{gt.Volume("data-a-0", "3Gi"), small("b-0")},
			lines{"VolumeCannotShrink persistentvolumeclaim/data-a-0"}},
		"a single larger claim stays as it is": {
			gt.Given{a}, claims{gt.Volume("data-a-0", "3Gi"), small("a-1")}, lines{"grow data-a-1 to 2Gi", growing + "a-1"}},
		"a larger request that is under way is not lowered": {
			gt.Given{a}, claims{small("a-0", gt.Requesting("9Gi"))}, lines{growing + "a-0"}},
		"a larger request that has failed is lowered": {
			gt.Given{a}, claims{small("a-0"), small("a-1", gt.Requesting("9Gi"), refused)},
			lines{"grow data-a-1 to 2Gi", growing + "a-1"}},
	}
	for name, state := range map[string]gt.VolumeState{
		"ControllerResizeError":      refused,
		"NodeResizeError":            gt.InCondition(corev1.PersistentVolumeClaimNodeResizeError, 0),
		"ControllerResizeInfeasible": gt.ResizeStatus(corev1.PersistentVolumeClaimControllerResizeInfeasible),
		"NodeResizeFailed":           gt.ResizeStatus("NodeResizeFailed"),
	} {
		row := rows[name]
		row.given, row.want = gt.Given{a}, lines{failure + "a-1"}
		row.volumes = claims{grown("a-0"), expanding("a-1", state), small("a-2")}
		rows[name] = row
	}
	rows.run(t)
}

func TestNothingGrowsWhileTheClaimsAreUnknown(t *testing.T) {
	in := input(gt.Given{a.Annotate(settings.KeyGrowVolumes, "true")}, claims{small("a-0")})
	in.Known = false
	require.Empty(t, describe(in))
	require.Empty(t, in.Progress(in.Snapshot.Zones[0]))
	in.Err = errors.New("forbidden")
	require.Equal(t, lines{"VolumeRefused persistentvolumeclaims"}, describe(in))
}

func TestAFileSystemThatHasYetToGrow(t *testing.T) {
	overdue := claims{expanding("a-0", pendingFor(time.Hour))}
	waits, restarts := lines{pending + "a-0", growing + "a-0"}, lines{"restart a-0", pending + "a-0", growing + "a-0"}
	mounted := func(claim *corev1.PersistentVolumeClaim) {
		claim.Annotations = map[string]string{settings.KeyMountedBy: string(gt.UID("a-0"))}
	}
	scenarios{
		"the node gets five minutes": {
			gt.Given{a}, claims{expanding("a-0", pendingFor(volume.RestartAfter-time.Second))}, waits},
		"then the pod restarts": {gt.Given{a}, claims{expanding("a-0", pendingFor(volume.RestartAfter))}, restarts},
		"the pod that had the claim restarts, whatever the driver's clock says": {
			gt.Given{a.Pod(0, gt.Aged(time.Minute))}, claims{expanding("a-0", pendingFor(time.Hour), mounted)}, restarts},
		"a new pod that has the claim gets five minutes to mount it": {
			gt.Given{a.Pod(0, gt.Pending, gt.Aged(time.Minute))}, claims{expanding("a-0", pendingFor(time.Hour), mounted)},
			waits},
		"its replacement does not restart": {
			gt.Given{a.Pod(0, gt.Replaced, gt.Aged(time.Minute))}, claims{expanding("a-0", pendingFor(time.Hour), mounted)},
			lines{growing + "a-0"}},
		"a replacement that does not help stops the work": {
			gt.Given{a.Pod(0, gt.Aged(volume.RestartAfter))}, append(claims{grown("a-1"), small("a-2")}, overdue...),
			lines{failure + "a-0", growing + "a-0"}},
		"a claim that no pod mounts is done": {gt.Given{a}, claims{expanding("a-5", pendingFor(0))}, nil},
		"a pod restarts for an earlier size, which holds up the next": {
			gt.Given{a}, claims{expanding("a-0", pendingFor(time.Hour), gt.Allocated("1500Mi"))},
			lines{"restart a-0", pending + "a-0", growing + "a-0"}},
		"a claim that no pod mounts holds nothing up with an earlier size": {
			gt.Given{a, b}, claims{expanding("a-5", pendingFor(time.Hour), gt.Allocated("1500Mi")), small("b-0")},
			lines{"grow data-b-0 to 2Gi", growing + "b-0"}},
		"a claim that has reached only an earlier size does not prove the next": {
			gt.Given{a}, claims{expanding("a-5", pendingFor(time.Hour), gt.Allocated("1500Mi")), small("a-0"), small("a-1")},
			lines{"grow data-a-0 to 2Gi", growing + "a-0"}},
		"a pod that Kubernetes rolls is left to a person":       {gt.Given{a.Edit(rollingUpdate)}, overdue, waits},
		"a pod of a StatefulSet without a group is left to one": {gt.Given{a.Ungrouped()}, overdue, waits},
		"a restart does not move a pod out of a rollout partition": {
			gt.Given{a.Released().Annotate(settings.KeyPartition, "1")}, overdue, waits},
	}.run(t)

	in := input(gt.Given{a}, claims{expanding("a-0", pendingFor(time.Minute))})
	require.Equal(t, gt.In(4*time.Minute), volume.Next(in).Wake)
}

func TestAClaimIsNotDoneWhileItsRestartedPodIsAway(t *testing.T) {
	in := input(gt.Given{a.Missing(0)}, claims{expanding("a-0", pendingFor(time.Hour)), small("a-1")})
	in.RestartDueAt = gt.Ago(time.Second)
	require.Equal(t, lines{growing + "a-0"}, describe(in))
	in.Now = volume.Next(in).Wake
	require.Equal(t, lines{"grow data-a-1 to 2Gi", growing + "a-1"}, describe(in))
}

func TestProgressCountsBoundClaims(t *testing.T) {
	in := input(gt.Given{a}, claims{grown("a-0"), expanding("a-1"), small("a-2", gt.Unbound), small("a-3"), small("b-0")})
	require.Equal(t, []volume.Progress{{Template: "data", Size: "2Gi", Claims: 3, Grown: 1}},
		in.Progress(in.Snapshot.Zones[0]))
}
