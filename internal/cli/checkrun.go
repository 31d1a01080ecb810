package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/util/workqueue"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/cli/view"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/rolloutgroup"
	"echelon.dev/echelon/internal/status"
	"echelon.dev/echelon/internal/workload"
)

type zonePod struct {
	zone *group.Zone
	*workload.Pod
}

// podsToAsk returns the pods that are up, and the names of the others.
func podsToAsk(snap *group.Snapshot) (up []zonePod, down []string) {
	for _, z := range snap.Numbered().Zones {
		for _, ordinal := range z.EveryOrdinal() {
			if pod := z.Pod(ordinal); pod != nil && pod.Up() {
				up = append(up, zonePod{z, pod})
			} else {
				down = append(down, z.PodName(ordinal))
			}
		}
	}
	return up, down
}

// checkRun holds the outcome of each check on each pod that is up.
type checkRun struct {
	snap     *group.Snapshot
	pods     []zonePod
	outcomes map[podcall.Hook]error
}

// runChecks runs one check at a time, so that no pod has several commands running at once. It changes the snapshot's
// copy of the ledger.
func runChecks(ctx context.Context, snap *group.Snapshot, client podcall.Checks) view.Checks {
	result := view.Checks{Namespace: snap.Namespace, Group: snap.Name, Answer: view.Yes}
	run, rules := checkRun{snap: snap, outcomes: map[podcall.Hook]error{}}, snap.Rules()
	run.pods, result.NotAsked = podsToAsk(snap)
	for _, c := range readOnlyChecks(rules) {
		errs := make([]error, len(run.pods))
		workqueue.ParallelizeUntil(ctx, parallelRequests, len(errs), func(i int) {
			pod := run.pods[i]
			errs[i] = client.Run(ctx, pod.zone.Workload, podcall.CheckOn(c, snap, pod.zone, pod.Pod))
		})
		for i, pod := range run.pods {
			run.outcomes[podcall.CheckOn(c, snap, pod.zone, pod.Pod).Hook] = errs[i]
		}
	}
	if rules.CaughtUp != nil {
		run.recordCaughtUp()
	}
	for _, c := range readOnlyChecks(rules) {
		described := run.describe(c)
		result.Checks = append(result.Checks, described)
		if answer := overallAnswer(c, described); answer != view.Yes && result.Answer != view.Failed {
			result.Answer = answer
		}
	}
	return result
}

// recordCaughtUp lets the present answers decide which peers count as up, and not those that the operator last got.
func (run checkRun) recordCaughtUp() {
	for _, pod := range run.pods {
		passed := run.wait(run.snap.Rules().CaughtUp, pod) == nil
		run.snap.Ledger.Edit(pod.zone.Name, func(rec *ledger.Record) {
			rec.EditCaughtUp(func(answers map[int]ledger.Checked) { answers[pod.Ordinal] = ledger.CheckedOf(pod.Pod, passed) })
		})
	}
}

// wait applies the operator's rule for safeToStop or caughtUp to a pod. Each call that the rule asks for is answered
// from the outcomes.
func (run checkRun) wait(c *rolloutgroup.Check, pod zonePod) *budget.Wait {
	now, calls := time.Now(), podcall.Calls{}
	for {
		scheduler := podcall.NewScheduler(calls, now)
		questions := budget.NewQuestions(run.snap, scheduler, 0, now)
		var wait *budget.Wait
		if c.Purpose == rolloutgroup.CaughtUp {
			wait = questions.CaughtUp(pod.zone, pod.Pod)
		} else {
			wait = questions.SafeToStop(pod.zone, pod.Pod, []*workload.Pod{pod.Pod})
		}
		known := len(calls)
		for _, request := range scheduler.Due {
			if outcome, asked := run.outcomes[request.Hook]; asked {
				calls[request.Hook] = podcall.Call{}.Begin(request, now).End(time.Time{}, outcome, now)
			}
		}
		if len(calls) == known {
			return wait
		}
	}
}

func (run checkRun) describe(c *rolloutgroup.Check) view.CheckResult {
	result := view.CheckResult{Check: status.CheckOf(c)}
	for _, pod := range run.pods {
		err := run.outcomes[podcall.CheckOn(c, run.snap, pod.zone, pod.Pod).Hook]
		answer := view.PodAnswer{Pod: pod.Name, Answer: view.Yes}
		if err != nil {
			answer.Answer, answer.Cause = view.No, err.Error()
		}
		if (podcall.Call{Err: err}).Errored() {
			answer.Answer = view.Failed
		}
		result.Answers = append(result.Answers, answer)
		if !c.FromPeers {
			continue
		}
		answer = view.PodAnswer{Pod: pod.Name, Answer: view.Yes}
		if wait := run.wait(c, pod); wait != nil {
			answer.Answer, answer.Cause = view.No, wait.Message
		}
		result.ByPeers = append(result.ByPeers, answer)
	}
	if c.Purpose == rolloutgroup.IsLeader {
		result.Note = noteOnLeaders(result.Answers)
	}
	return result
}

func podsThatSay(answer view.Answer, answers []view.PodAnswer) (pods []string) {
	for _, a := range answers {
		if a.Answer == answer {
			pods = append(pods, a.Pod)
		}
	}
	return pods
}

func noteOnLeaders(answers []view.PodAnswer) string {
	switch leaders := podsThatSay(view.Yes, answers); {
	case len(leaders) > 1:
		return fmt.Sprintf("Several pods lead: %s. All of them restart last. Unless the application has a leader "+
			"for each shard, the check passes on followers too.", strings.Join(leaders, ", "))
	case len(leaders) == 0 && len(podsThatSay(view.Failed, answers)) == 0:
		return "No pod leads. Either the application has no leader now, or the check does not recognize one."
	}
	return ""
}

func overallAnswer(c *rolloutgroup.Check, result view.CheckResult) view.Answer {
	refusing := podsThatSay(view.No, slices.Concat(result.Answers, result.ByPeers))
	switch {
	case len(podsThatSay(view.Failed, result.Answers)) > 0:
		return view.Failed
	case c.Purpose == rolloutgroup.IsLeader && len(podsThatSay(view.Yes, result.Answers)) == 0:
		return view.No
	case c.Purpose != rolloutgroup.IsLeader && len(refusing) > 0:
		return view.No
	}
	return view.Yes
}
