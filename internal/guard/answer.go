package guard

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/client-go/util/workqueue"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/panics"
	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/rolloutgroup"
)

// This file answers the questions that the operators of a group's other clusters put in the ledger.

// OpenSubjects returns what other clusters are waiting to be told about. A cluster answers only once it has brought the
// ledger up to date with its own zones, since the others take an answer to mean that too.
func OpenSubjects(snap *group.Snapshot) (subjects []string) {
	if snap.LedgerErr != nil || snap.Moved() != nil || len(snap.MissingRecords()) > 0 {
		return nil
	}
	for _, q := range snap.Ledger.Questions {
		if q.To == snap.Span.Self && q.Open() && !slices.Contains(subjects, q.About) {
			subjects = append(subjects, q.About)
		}
	}
	return subjects
}

// Answer looks at this cluster's pods, and answers every open question on a subject.
func (g *Guard) Answer(ctx context.Context, key group.Key, subject string) error {
	snap := g.Peek(key)
	if !slices.Contains(OpenSubjects(snap), subject) {
		return nil
	}
	find := g.runCheck
	if subject == ledger.AboutNodes {
		find = g.findDeadNodes
	}
	answer, err := find(ctx, snap, subject)
	if err != nil {
		return err
	}
	_, err = g.Amend(ctx, key, func(stored *group.Snapshot, _ time.Time) error {
		for _, q := range snap.Ledger.Questions {
			if q.To == snap.Span.Self && q.About == subject {
				stored.Ledger.Reply(q, answer)
			}
		}
		return nil
	})
	return err
}

func (g *Guard) findDeadNodes(ctx context.Context, snap *group.Snapshot, _ string) (answer ledger.Answer, _ error) {
	snap, err := g.decide(ctx, Transaction{Decide: func(decided *group.Snapshot, _ time.Time) error {
		decided.ReliesOnPods = true
		return nil
	}}, snap)
	for _, pod := range snap.EachPod {
		if node, dead := snap.Liveness.Dead[pod.Node]; dead {
			if answer.Dead == nil {
				answer.Dead = map[string]ledger.DeadNode{}
			}
			answer.Dead[pod.Node] = ledger.DeadNode{Code: node.Code, Evidence: node.Evidence}
		}
	}
	return answer, err
}

// runCheck asks a check of each pod here that would be asked about a pod of this cluster.
func (g *Guard) runCheck(ctx context.Context, snap *group.Snapshot, name string) (ledger.Answer, error) {
	checks := snap.Rules().Checks()
	i := slices.IndexFunc(checks, func(c *rolloutgroup.Check) bool { return c.FromPeers && c.Purpose.Name() == name })
	if i < 0 {
		return ledger.Answer{Failed: true, Objection: fmt.Sprintf("the %s in cluster %s has no check %s from peers",
			rolloutgroup.Kind, snap.Span.Self, display.Truncate(name))}, nil
	}
	check, now := checks[i], time.Now()
	questions := budget.NewQuestions(snap, podcall.NewScheduler(nil, now), 0, now)
	var witnesses []*group.Zone
	var requests []podcall.Request
	for _, z := range slices.DeleteFunc(snap.Numbered().Members(), (*group.Zone).IsRemote) {
		for _, pod := range z.WantedPods() {
			if questions.IsWitness(check, z, pod) {
				witnesses, requests = append(witnesses, z), append(requests, podcall.CheckOn(check, snap, z, pod))
			}
		}
	}
	if len(requests) == 0 {
		return ledger.Answer{Objection: "no pod there is up and has caught up"}, nil
	}

	failures := make([]error, len(requests))
	workqueue.ParallelizeUntil(ctx, podcall.CallsAtOnce, len(requests), func(i int) {
		failures[i] = panics.Catch(func() error {
			_, err := g.Calls.Send(ctx, witnesses[i].Workload, requests[i], time.Now())
			return err
		})
	})
	for i, err := range failures {
		if err != nil {
			return ledger.Answer{
				Objection: fmt.Sprintf("pod %s: %v", witnesses[i].PodName(requests[i].Ordinal), err),
				Failed:    !errors.Is(err, podcall.ErrNotYet),
			}, ctx.Err()
		}
	}
	return ledger.Answer{}, ctx.Err()
}
