package volume_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"

	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/volume"
	"echelon.dev/echelon/internal/workload"
	gt "echelon.dev/echelon/test/grouptest"
)

func recreating(z gt.ZoneBuilder) gt.ZoneBuilder { return z.Annotate(settings.KeyGrowVolumes, "true") }

const outdated = "TemplateOutdated spec.volumeClaimTemplates"

func TestWhenAZoneIsRecreated(t *testing.T) {
	z, ready := recreating(a), claims{grown("a-0", gt.OwnedFor(time.Hour)), grown("b-0", gt.OwnedFor(0))}
	goes, waits := lines{"recreate a", outdated}, lines{outdated}
	scenarios{
		"never without grow-volumes":   {gt.Given{a}, ready, nil},
		"once the claims have grown":   {gt.Given{z}, ready, goes},
		"one zone at a time":           {gt.Given{z, recreating(b)}, claims{grown("a-0")}, append(goes, outdated)},
		"not for the size it has":      {gt.Given{z.Annotate(settings.KeyVolumeSize, "data=1024Mi")}, ready, nil},
		"not while it has no pod":      {gt.Given{recreating(asking("a", 0))}, ready, waits},
		"not while a pod is missing":   {gt.Given{z.Missing(1)}, ready, waits},
		"not while a pod terminates":   {gt.Given{z.Pod(1, gt.Terminating)}, ready, waits},
		"not while a pod has no owner": {gt.Given{z.Pod(1, gt.Orphaned)}, ready, waits},
		"not during a downscale":       {gt.Given{z.Resized(2)}, ready, waits},
		"not just before a downscale":  {gt.Given{z, gt.Intended("a", 3, 2, 0)}, ready, waits},
		"not during a rollout":         {gt.Given{z.Released()}, ready, waits},
		"not during an eviction":       {gt.Given{z, b, gt.Claimed(ledger.Eviction, "b-0", 0)}, ready, waits},
		"not on a status that lags":    {gt.Given{z.Unobserved()}, ready, waits},
		"not with a corrupt ledger":    {gt.Given{z, gt.Corrupt}, ready, waits},

		"not before every zone has grown": {gt.Given{z, b}, claims{grown("a-0"), expanding("b-0")}, lines{growing + "b-0"}},
		"not while another zone is away":  {gt.Given{z, b.Pods(gt.Orphaned).Deleted(0)}, ready, waits},

		"not before a count that was asked for is in its annotation": {gt.Given{z, gt.Recorded("a", func(rec *ledger.Record) {
			rec.Wish = ledger.Wish{Replicas: 2, At: gt.Now}
		})}, ready, waits},

		"not just after a pod was created":    {gt.Given{z.Pod(1, gt.Aged(time.Second))}, ready, waits},
		"not just after it adopted its pods":  {gt.Given{z.CreatedAgo(time.Second)}, ready, waits},
		"not just after a claim got an owner": {gt.Given{z}, claims{grown("a-0", gt.OwnedFor(time.Second))}, waits},
		"not just after a claim of another template got one": {
			gt.Given{z.Template("wal", "1Gi")}, claims{gt.Volume("wal-a-0", "1Gi", gt.OwnedFor(0))}, waits},
	}.run(t)

	in := input(gt.Given{z}, claims{grown("a-0", gt.OwnedFor(time.Second))})
	in.Now = volume.Next(in).Wake
	require.Equal(t, goes, describe(in), "the plan wakes up when the wait is over")
}

func TestAStoredCopyHoldsTheOtherZonesUntilItsPodsAreGone(t *testing.T) {
	withCopyOfB := func(zone gt.Part) lines {
		in := input(gt.Given{recreating(a), zone}, nil)
		in.Copied = []string{"b"}
		return describe(in)
	}
	require.Equal(t, lines{"TemplateOutdated statefulset/b"}, withCopyOfB(b.Pods(gt.Orphaned).Deleted(0)))
	require.Equal(t, lines{"TemplateOutdated statefulset/b"}, withCopyOfB(b.Recreated()))
	require.Equal(t, lines{"recreate a", "CopyNotRestored configmap/echelon-b.copy", outdated}, withCopyOfB(b.Vanished(0)))
}

func TestTheStepsOfARecreation(t *testing.T) {
	stored := &workload.Copy{UID: b.Build().UID, ResourceVersion: "1", Pods: map[string]types.UID{"b-0": gt.UID("b-0")}}
	same, edited := b.Build().Workload, b.Build().Workload
	edited.ResourceVersion = "2"
	gone := func(states ...gt.PodState) volume.Recreation {
		return volume.Recreation{Copy: stored, Pods: []*workload.Pod{workload.PodOf(b.Pod(0, states...).PodObject(0))}}
	}
	beside := func(w *workload.Workload, due bool) volume.Recreation {
		return volume.Recreation{Copy: stored, Workload: w, Due: due}
	}
	for name, row := range map[string]struct {
		state volume.Recreation
		want  volume.Step
	}{
		"nothing is due":                     {volume.Recreation{Workload: same}, volume.Wait},
		"the copy comes before the delete":   {volume.Recreation{Workload: same, Due: true}, volume.Store},
		"the copied version is deleted":      {beside(same, true), volume.Orphan},
		"an edited workload is copied again": {beside(edited, true), volume.Store},
		"a delete may still take effect":     {beside(same, false), volume.Wait},
		"no delete can take effect any more": {beside(edited, false), volume.Discard},
		"the garbage collector is at work":   {beside(b.Deleting().Build().Workload, false), volume.Wait},
		"a workload exists again":            {beside(b.Recreated().Build().Workload, true), volume.Finish},

		"a recorded pod was left behind":      {gone(gt.Orphaned), volume.Create},
		"the pods go with a cascading delete": {gone(), volume.Abandon},
		"the pod is terminating":              {gone(gt.Orphaned, gt.Terminating), volume.Abandon},
		"the pod is a namesake":               {gone(gt.Orphaned, gt.Replaced), volume.Abandon},
		"no pod is left":                      {volume.Recreation{Copy: stored}, volume.Abandon},
	} {
		require.Equal(t, row.want, row.state.Next(), name)
	}
}
