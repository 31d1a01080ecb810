package rollout_test

import (
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"echelon.dev/echelon/internal/settings"
	gt "echelon.dev/echelon/test/grouptest"
)

func TestAPodRestartsForItsFileSystemAsForARevision(t *testing.T) {
	zone, other := gt.Zone("a", 3), gt.Zone("b", 3)
	for name, tc := range (scenarios{
		"one pod at a time":     {gt.Given{zone, other}, []string{"restart a-1"}},
		"up to max-unavailable": {gt.Given{zone.MaxUnavailable("3"), other}, []string{"restart a-1 a-2"}},
		"within the budget":     {gt.Given{zone.MaxUnavailable("3"), other, gt.ZoneBudget(1)}, []string{"restart a-1"}},
		"not while another zone is down": {
			gt.Given{zone, other.Missing(0)}, []string{"a: OtherZoneDown pod/b-0"}},
		"not while the zone is paused": {
			gt.Given{zone.Paused(), other}, []string{"a: RolloutPaused " + settings.KeyPaused}},
		"also in a zone that is updated in place": {
			gt.Given{zone.Annotate(settings.KeyInPlace, "resources"), other}, []string{"restart a-1"}},
		"only once": {gt.Given{zone.Pods(gt.Replaced), other}, nil},
	}) {
		t.Run(name, func(t *testing.T) {
			o := newOperator(t, tc.given)
			o.in.Remounts = []types.UID{gt.UID("a-1"), gt.UID("a-2")}
			o.expect(0, tc.want...)
		})
	}
}
