package rollout_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/ledgersync"
	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/rollout"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
	gt "echelon.dev/echelon/test/grouptest"
)

func inPlace(zone gt.ZoneBuilder) gt.ZoneBuilder {
	return zone.Annotate(settings.KeyInPlace, "resources,images")
}

// compared records that every pod of zone a goes that way.
func compared(way ledger.Way) gt.Part {
	return gt.Recorded("a", func(rec *ledger.Record) {
		rec.InPlace = ledger.InPlace{Revision: gt.New, Allowed: settings.InPlaceBoth,
			Ways: map[string]ledger.Way{gt.Old: way, gt.New: {}, "other": way}}
	})
}

// updating puts a pod into a step towards the new revision, which has been sent.
func updating(pod string, states ...func(*workload.Update)) gt.Part {
	return gt.Edit(func(snap *group.Snapshot) {
		_, found := snap.Find(pod)
		found.Update = &workload.Update{Sent: true, ContainersReady: true,
			UpdateRecord: workload.UpdateRecord{Revision: gt.New, Since: gt.Ago(time.Minute), Last: true}}
		for _, apply := range states {
			apply(found.Update)
		}
	})
}

func restarting(u *workload.Update)   { u.Disrupts, u.Restarts = true, map[string]string{"app": "old"} }
func inForce(u *workload.Update)      { u.InForce, u.Started = true, gt.Ago(time.Second) }
func longDeferred(u *workload.Update) { u.DeferredSince = gt.Ago(5 * time.Minute) }
func superseded(u *workload.Update)   { u.Revision = "other" }

func describeWave(wave []group.Disruption) (actions []string) {
	verbs := map[group.Action]string{
		group.Delete: "delete", group.Update: "update", group.Resize: "resize", group.Finish: "finish",
	}
	for _, d := range wave {
		actions = append(actions, verbs[d.Action]+" "+d.Pod.Name)
	}
	return actions
}

func TestTheWayOfAPod(t *testing.T) {
	x, other := inPlace(a), gt.Zone("b", 3)
	resize, disrupt := compared(ledger.Way{}), compared(ledger.Way{Disrupts: true})
	hooked := x.Annotate(settings.KeyBeforeRestartURL, "http://pod:80/stop")
	refused := gt.Recorded("a", func(rec *ledger.Record) {
		rec.InPlace.Refused = map[types.UID]string{gt.UID("a-0"): "of a quota"}
	})
	updateClaim := gt.Ledger(func(l *ledger.Ledger) { l.LimitToUpdate(gt.UID("a-0"), gt.New) })
	for name, tc := range map[string]struct {
		given gt.Given
		want  string
	}{
		"nothing goes before the comparison":      {gt.Given{x}, ""},
		"nor after one with another revision":     {gt.Given{x.Revisions(gt.Old, "newer"), resize}, ""},
		"a pod that is down does not wait for it": {gt.Given{x.Pod(1, gt.Crashing)}, "delete a-1"},
		"another change replaces":                 {gt.Given{x, compared(ledger.Way{Replace: "of args"})}, "delete a-0"},
		"a resize keeps to max-unavailable":       {gt.Given{x.MaxUnavailable("2"), resize}, "resize a-0,resize a-1"},
		"a resize keeps to a window":              {gt.Given{x.Annotate(settings.KeyWindow, "Sun 01:00-02:00"), resize}, ""},
		"a resize keeps to batches": {
			gt.Given{x.MaxUnavailable("3").Annotate(settings.KeyBatches, "1,2"), resize, updating("a-0")}, ""},
		"a resize holds up the next zone": {
			gt.Given{x.Pod(0, gt.Updated).Pod(1, gt.Updated), b, resize, updating("a-2")}, ""},
		"a resize waits for a zone that is down": {gt.Given{x, other.Missing(0), resize}, ""},
		"a resize asks no hook":                  {gt.Given{hooked, resize}, "resize a-0"},
		"a resize may touch a last copy": {
			gt.Given{x, gt.Zone("b", 0), gt.PartitionBudget(1), resize}, "resize a-0"},
		"a restart in place may not":        {gt.Given{x, gt.Zone("b", 0), gt.PartitionBudget(1), disrupt}, ""},
		"a restart in place asks the hook":  {gt.Given{hooked, disrupt}, ""},
		"a restart in place is one pod":     {gt.Given{x, disrupt}, "update a-0"},
		"it holds up the next while Ready":  {gt.Given{x, disrupt, updating("a-0", restarting)}, ""},
		"it is not deleted while it starts": {gt.Given{x.Pod(0, gt.NotReady), disrupt, updating("a-0", restarting)}, ""},
		"nor while it crashes":              {gt.Given{x.Pod(0, gt.Crashing), disrupt, updating("a-0", restarting)}, ""},
		"nor while another zone is down too": {
			gt.Given{x.Pod(0, gt.NotReady), other.Missing(0), disrupt, updating("a-0", restarting)}, ""},
		"a new template replaces a pod that crashes": {
			gt.Given{x.Pod(0, gt.Crashing), disrupt, updating("a-0", restarting, superseded)}, "delete a-0"},
		"and so does a revert": {
			gt.Given{inPlace(gt.Zone("a", 3)).Pod(0, gt.Crashing), updating("a-0", restarting)}, "delete a-0"},
		"a new template waits for a restart": {gt.Given{x, disrupt, updating("a-0", restarting, superseded)}, ""},
		"a new template overtakes a resize": {
			gt.Given{x, resize, updating("a-2", superseded, longDeferred)}, "resize a-2"},
		"a step that was not sent is sent again": {
			gt.Given{x, disrupt, updating("a-2", func(u *workload.Update) { u.Sent = false })}, "update a-2"},
		"also the revert of a resize, which no two revisions show": {
			gt.Given{x.Pods(gt.Updated), resize,
				updating("a-2", func(u *workload.Update) { u.Sent, u.Disrupts = false, true })}, "update a-2"},
		"a deferred resize is given up": {gt.Given{x, resize, updating("a-2", longDeferred)}, "delete a-2"},
		"also one that would restart": {
			gt.Given{x.Annotate(settings.KeyBatches, "1"), disrupt, updating("a-2", restarting, longDeferred)}, "delete a-2"},
		"also while an earlier zone waits to roll": {
			gt.Given{x.Annotate(settings.KeyOrder, "1"), b, disrupt, updating("a-2", restarting, longDeferred)}, "delete a-2"},
		"but within the budget":      {gt.Given{x, other.Missing(0), resize, updating("a-2", longDeferred)}, ""},
		"a refusal replaces the pod": {gt.Given{x, resize, refused}, "delete a-0"},
		"a claimed delete goes on":   {gt.Given{x, resize, gt.Claimed(ledger.Restart, "a-0", 0)}, "delete a-0"},
		"and so is an update":        {gt.Given{x, disrupt, gt.Claimed(ledger.Restart, "a-0", 0), updateClaim}, "update a-0"},
		"a step in force ends":       {gt.Given{x, disrupt, updating("a-0", restarting, inForce)}, "finish a-0"},
		"also in a paused zone that no longer asks for it": {
			gt.Given{a.Paused(), updating("a-0", restarting, inForce)}, "finish a-0"},
		"but not before minReadySeconds": {gt.Given{x.MinReady(5), disrupt, updating("a-0", restarting, inForce)}, ""},
		"nor before the container is Ready": {
			gt.Given{x, disrupt, updating("a-0", restarting, inForce, func(u *workload.Update) { u.ContainersReady = false })},
			""},
	} {
		t.Run(name, func(t *testing.T) {
			plan := rollout.Next(rollout.Input{Snapshot: tc.given.Snapshot(), Now: gt.Now})
			require.Equal(t, tc.want, strings.Join(describeWave(plan.Wave), ","))
			if tc.want == "" {
				require.NotEmpty(t, plan.Reasons, "every wait has a reason")
			}
			for _, d := range plan.Wave {
				require.Equal(t, d.Action == group.Delete, d.NotInPlace != "", "every replacement has a cause")
			}
		})
	}
}

func TestOnlyAnUpdateThatDisruptsHoldsUpAnEviction(t *testing.T) {
	for name, tc := range map[string]struct {
		update gt.Part
		want   string
	}{
		"a resize":  {updating("a-0"), ""},
		"a restart": {updating("a-0", restarting), "OtherZoneDown pod/a-0"},
		"a restart that will never come": {
			updating("a-0", restarting, func(u *workload.Update) { u.Infeasible = true }), ""},
	} {
		t.Run(name, func(t *testing.T) {
			snap := gt.Given{inPlace(a), b, gt.ZoneBudget(1), tc.update}.Snapshot()
			z, pod := snap.Find("b-0")
			require.Equal(t, tc.want, gt.Brief(budget.Evict(snap, z, pod, gt.Now).Refusal))
		})
	}
}

func TestAPeerThatServesDuringItsUpdateHasASayInAnEviction(t *testing.T) {
	for name, tc := range map[string]struct {
		update gt.Part
		asked  bool
	}{
		"a resize":  {updating("a-1"), true},
		"a restart": {updating("a-1", restarting), false},
	} {
		t.Run(name, func(t *testing.T) {
			snap := gt.Given{inPlace(a), gt.RolloutGroup(gt.Checks(gt.SafeByPeers)), tc.update}.Snapshot()
			questions := budget.NewQuestions(snap, podcall.NewScheduler(nil, gt.Now), 0, gt.Now)
			z, peer := snap.Find("a-1")
			require.Equal(t, tc.asked, questions.IsWitness(snap.Rules().SafeToStop, z, peer))
		})
	}
}

func TestAPodThatRestartedInPlaceHasToCatchUp(t *testing.T) {
	zone := inPlace(a).Annotate(settings.KeyAfterRestartURL, "http://pod:80/caught-up")
	snap := gt.Given{zone, compared(ledger.Way{Disrupts: true})}.Snapshot()
	step := func() rollout.Plan {
		ledgersync.Prune(snap, gt.Now)
		plan := rollout.Next(rollout.Input{Snapshot: snap, Now: gt.Now})
		require.NoError(t, plan.Record(snap, gt.Now))
		budget.Claim(snap, plan.Wave, gt.Now)
		return plan
	}
	pod := step().Wave[0].Pod
	require.Equal(t, gt.New, snap.Ledger.Claims[0].Revision)

	pod.Update = &workload.Update{Sent: true, ContainersReady: true, UpdateRecord: workload.UpdateRecord{Revision: gt.New}}
	restarting(pod.Update)
	inForce(pod.Update)
	require.Equal(t, []string{"finish a-0"}, describeWave(step().Wave))

	pod.Update, pod.Revision = nil, gt.New
	plan := step()
	require.Empty(t, snap.Ledger.Claims, "the claim ends with the revision label")
	require.Empty(t, plan.Wave)
	require.Equal(t, "AfterRestart pod/a-0", gt.Brief(plan.Reasons[0]))
}
