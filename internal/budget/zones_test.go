package budget_test

import (
	"echelon.dev/echelon/internal/settings"
	gt "echelon.dev/echelon/test/grouptest"
)

var a, b, c = gt.Zone("a", 3), gt.Zone("b", 3), gt.Zone("c", 3)

// foreign is a zone of another group, which the same budgets select.
var foreign = gt.Zone("x", 3).Label(settings.KeyGroup, "other")
