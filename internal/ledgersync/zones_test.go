package ledgersync_test

import (
	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/settings"
	gt "echelon.dev/echelon/test/grouptest"
)

var a, b, c = gt.Zone("a", 3), gt.Zone("b", 3), gt.Zone("c", 3)

// foreign is a zone of another group, which the same budgets select.
var foreign = gt.Zone("x", 3).Label(settings.KeyGroup, "other")

func evict(snap *group.Snapshot, name string) budget.Verdict {
	z, pod := snap.Find(name)
	return budget.Evict(snap, z, pod, gt.Now)
}
