package budget_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/ledgersync"
	"echelon.dev/echelon/internal/settings"
	gt "echelon.dev/echelon/test/grouptest"
)

var orphans = c.Pods(gt.Orphaned)

func TestEvictionsWhileAZoneIsAbsent(t *testing.T) {
	one, byPartition := gt.ZoneBudget(1), gt.PartitionBudget(1)
	const absent = "429 denied: ZoneAbsent pod/"
	evictions{
		"a deleted zone without pods is down":        {gt.Given{a, b, c.Vanished(0), one}, absent + "c-0"},
		"a deleted zone's orphans that are up serve": {gt.Given{a, b, orphans.Deleted(0), one}, allowed},
		"a deleted zone counts against its size":     {gt.Given{a, b, orphans.Missing(2).Deleted(0), one}, absent + "c-2"},
		"a deleted zone's orphan is not Ready": {
			gt.Given{a, b, orphans.Pod(1, gt.NotReady).Deleted(0), one}, absent + "c-1",
		},
		"Ready pods that await garbage collection are down": {gt.Given{a, b, c.Deleted(0), one}, absent + "c-0"},
		"a zone in a foreground deletion is down": {
			gt.Given{a, b.Deleting(), one}, "429 denied: OtherZoneDown pod/b-0",
		},
		"a forgotten zone blocks nothing": {gt.Given{a, b, c.Vanished(0), gt.Forgotten("c"), one}, allowed},
		"a deleted zone outside the budget is ignored": {
			gt.Given{a, b, c.Label("app", "cache").Vanished(0), one}, allowed,
		},
		"a deleted zone counts as the budget's second zone": {gt.Given{a, orphans.Deleted(0), one}, allowed},
		"a relabelled zone with a missing pod is down": {
			gt.Given{a, b, c.Missing(1).Relabelled(0), one}, absent + "c-1",
		},
		"a deleted zone's copy of the partition counts": {gt.Given{a, b, c.Vanished(0), byPartition}, absent + "c-0"},
		"a deleted zone lacks only other partitions": {
			gt.Given{a, b, orphans.Missing(1).Deleted(0), byPartition}, allowed,
		},
		"a Pending pod goes beside a deleted zone": {
			gt.Given{a.Pod(0, gt.Pending), b, c.Vanished(0), one}, "200 pod-not-ready, claimed",
		},
	}.run(t)
}

func TestDownscalesWhileAZoneIsAbsent(t *testing.T) {
	shrunk := c.Paced("1h").Downscaled(10 * time.Minute)
	emptied := gt.Zone("c", 0).Paced("1h")
	const pause = "PauseBetweenZones statefulset/c"
	for name, tc := range map[string]struct {
		departed gt.Part
		want     string
	}{
		"a deleted zone without pods blocks a downscale": {c.Vanished(0), "ZoneAbsent pod/c-0"},
		"orphans that are up allow a downscale":          {orphans.Deleted(0), ""},
		"a deleted zone's pause applies":                 {shrunk.Pods(gt.Orphaned).Deleted(0), pause},
		"a forgotten zone's pause applies":               {gt.Given{shrunk.Vanished(0), gt.Forgotten("c")}, pause},
		"a relabelled zone's pause applies":              {shrunk.Relabelled(time.Minute), pause},
		"the pause of a zone deleted at 0 applies":       {emptied.Downscaled(time.Minute).Vanished(0), pause},
		"an unobserved write that emptied a zone starts a pause": {
			gt.Given{emptied.Vanished(0), gt.Intended("c", 3, 0, time.Minute)}, pause,
		},
		"a pause that is over blocks nothing": {emptied.Downscaled(time.Hour).Vanished(0), ""},
	} {
		t.Run(name, func(t *testing.T) {
			snap := gt.Given{a.Preparing(), tc.departed}.Snapshot()
			ledgersync.Prune(snap, gt.Now)
			_, refusal := budget.MayScaleDown(snap, snap.Zone("a"), budget.Downscale{To: 2}, gt.Now)
			require.Equal(t, tc.want, gt.Brief(refusal))
		})
	}
}

func TestAnOrphanThatIsDeletedHasToCatchUp(t *testing.T) {
	snap := gt.Given{a, orphans.Annotate(settings.KeyAfterRestartURL, gt.HookURL).Deleted(0)}.Snapshot()
	_, pod := snap.FindRelevant("c-0")
	claim(snap, pod.Name)
	require.Equal(t, []ledger.CatchUp{{Pod: "c-0", Replaces: pod.UID}}, snap.Ledger.CatchUps)
}
