package rollout

import (
	"maps"
	"slices"
	"time"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/workload"
)

// This file applies the checks of a RolloutGroup to a rollout.

// answerGrace is how long the answer to a check stays valid after the slowest check may have ended.
const answerGrace = 3 * time.Second

func (pl *planner) questions() *budget.Questions {
	return budget.NewQuestions(pl.Snapshot, pl.Calls, answerGrace, pl.Now)
}

// askCaughtUp runs the check caughtUp on each pod that has come up since it last passed, and records the answers.
func (pl *planner) askCaughtUp() {
	var questions *budget.Questions
	for _, z := range ownZones(pl.Snapshot.Zones) {
		var first *budget.Wait
		answers := map[int]ledger.Checked{}
		for _, pod := range z.WantedPods() {
			if !pod.Up() || !pl.Snapshot.AwaitsCaughtUp(z, pod) {
				continue
			}
			if questions == nil {
				questions = pl.questions()
			}
			wait := questions.CaughtUp(z, pod)
			if wait == nil || !wait.Asking {
				answers[pod.Ordinal] = ledger.CheckedOf(pod, wait == nil)
			}
			first = budget.FirstWait(first, wait)
		}
		pl.recordCaughtUp(z, answers)
		if first != nil {
			pl.blockAtGate(first.Gate, first.Reason, true)
		}
	}
}

// recordCaughtUp also drops the answers that nothing needs any more.
func (pl *planner) recordCaughtUp(z *group.Zone, answers map[int]ledger.Checked) {
	if len(answers)+len(pl.Snapshot.Ledger.Zones[z.Name].CaughtUp) == 0 {
		return
	}
	pl.Snapshot.Ledger.Edit(z.Name, func(rec *ledger.Record) {
		rec.EditCaughtUp(func(stored map[int]ledger.Checked) {
			maps.Copy(stored, answers)
			maps.DeleteFunc(stored, func(ordinal int, _ ledger.Checked) bool {
				return pl.Snapshot.Rules().CaughtUp == nil || !z.Wants(ordinal)
			})
		})
	})
}

// passCaughtUp counts the zone's pods as having caught up, because a person says so.
func (pl *planner) passCaughtUp(z *group.Zone) {
	answers := map[int]ledger.Checked{}
	for _, pod := range z.WantedPods() {
		if pod.Up() {
			answers[pod.Ordinal] = ledger.CheckedOf(pod, true)
		}
	}
	pl.recordCaughtUp(z, answers)
}

// allowedByChecks returns the pods of a wave that the checks allow to restart now. The whole wave is asked before its
// first pod goes, and one "no" holds all of it.
func (pl *planner) allowedByChecks(z *group.Zone, wave []*workload.Pod) []*workload.Pod {
	rules := pl.Snapshot.Rules()
	if len(wave) == 0 || (rules.SafeToStop == nil && rules.IsLeader == nil) {
		return wave
	}
	questions := pl.questions()
	if rules.StepDown != nil && slices.ContainsFunc(wave, pl.Snapshot.Leads) {
		wave = wave[:1] // A leader must not hand over to a pod that is about to go.
	}
	if wait := pl.unlessPromoted(z, questions.AwaitHandOver(z, wave)); wait != nil {
		pl.blockAtGate(wait.Gate, wait.Reason, wait.Asking)
		return nil
	}
	changed, wait := pl.findLeaders(questions, z, wave)
	for _, pod := range wave {
		wait = budget.FirstWait(wait, pl.unlessPromoted(z, questions.SafeToStop(z, pod, wave)))
	}
	if changed {
		// The order of the pods has changed, so the next plan chooses its wave again.
		wait = &budget.Wait{Gate: reason.BeforeRestart, Asking: true, Reason: reason.New(reason.BeforeRestart, z.Name,
			"pod/"+wave[0].Name, "the check isLeader has found a change of leader, and leaders restart last")}
	}
	if leader := wave[0]; wait == nil && pl.Snapshot.Leads(leader) && !pl.promoted(z, reason.SteppingDown) {
		var due bool
		due, wait = questions.StepDown(z, leader)
		if due {
			pl.Wave = append(pl.Wave, group.Disruption{Zone: z, Pod: leader, Action: group.StepDown, Cause: ledger.Restart})
		}
	}
	if wait != nil {
		pl.blockAtGate(wait.Gate, wait.Reason, wait.Asking)
		return nil
	}
	return wave
}

func (pl *planner) unlessPromoted(z *group.Zone, wait *budget.Wait) *budget.Wait {
	if wait != nil && pl.promoted(z, wait.Gate) {
		return nil
	}
	return wait
}
