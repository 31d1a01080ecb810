package guard

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/workload"
)

// Admissions that wait for a group's ledger share a transaction. The one that gets the lock decides on all that are
// waiting at that moment, one after the other, so that each counts the claims of those before it. The others find
// their answer when their own turn comes. If the transaction fails they find none, and the next one tries.

type (
	zoneFinder   func(snap *group.Snapshot, podName string) (*group.Zone, error)
	evictionRule func(*group.Snapshot, *group.Zone, *workload.Pod, time.Time) budget.Verdict
)

// admission is someone else's eviction or delete of one pod.
type admission struct {
	podName string
	find    zoneFinder
	rule    evictionRule
	dryRun  bool
}

// answer is the decision on an admission. If it has a claim, it holds only once that is stored.
type answer struct {
	verdict budget.Verdict
	// checks is the round of checks, if the verdict comes from one.
	checks *round
	claim  claim
	// withoutLedger repeats the decision for the case that the claim cannot be stored.
	withoutLedger func(err error) budget.Verdict
}

// ticket is an admission's place in the line.
type ticket struct {
	admission
	answer *answer // guarded by the line's mutex
}

// line holds the admissions of each group that have no answer yet, in their order of arrival.
type line struct {
	mu      sync.Mutex
	waiting map[group.Key][]*ticket
}

// join puts an admission in the line. A dry run stays out of it, since it must not be counted by the others.
func (l *line) join(key group.Key, a admission) *ticket {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.waiting == nil {
		l.waiting = map[group.Key][]*ticket{}
	}
	t := &ticket{admission: a}
	if !a.dryRun {
		l.waiting[key] = append(l.waiting[key], t)
	}
	return t
}

// batch returns the tickets to decide on in the turn of one, which comes first. It is empty if that has an answer.
// From then on that ticket is in no other batch: if its transaction fails it is refused, and must not be claimed later.
func (l *line) batch(key group.Key, own *ticket) []*ticket {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case own.answer != nil:
		return nil
	case own.dryRun:
		return []*ticket{own}
	}
	l.waiting[key] = slices.DeleteFunc(l.waiting[key], func(t *ticket) bool { return t == own || t.answer != nil })
	return append([]*ticket{own}, l.waiting[key]...)
}

func (l *line) deliver(batch []*ticket, answers []*answer) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for i, t := range batch {
		t.answer = answers[i]
	}
}

// leave takes a ticket out of the line, and returns its answer or nil.
func (l *line) leave(key group.Key, own *ticket) *answer {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waiting[key] = slices.DeleteFunc(l.waiting[key], func(t *ticket) bool { return t == own })
	if len(l.waiting[key]) == 0 {
		delete(l.waiting, key)
	}
	return own.answer
}

// admit claims a pod if the rule and the group's checks allow someone else to take it down. It waits a little for the
// checks' answers, and decides again on them. refuse may end it early with a decided error, and is optional.
func (g *Guard) admit(ctx context.Context, key group.Key, a admission, refuse func() error) budget.Verdict {
	for until := checkWaitEnd(ctx); ; {
		given := g.awaitTurn(ctx, key, a, refuse)
		checks := given.checks
		if checks == nil {
			return given.verdict
		}
		if checks.wait != nil {
			g.start(checks, checks.stepDown && ledger.CheckAge(g.sendTime(ctx, key, given.claim)) == nil)
		}
		if checks.wait == nil || !checks.wait.Asking {
			checks.useAnswers()
			return given.verdict
		}
		if !g.awaitAnswers(ctx, checks, until) {
			return given.verdict
		}
	}
}

var (
	errAnswered       = errors.New("another transaction has decided on it")
	errNothingToClaim = errors.New("no pod has to be claimed")
)

// awaitTurn returns the answer to an admission, from a transaction of its own or from an earlier one.
func (g *Guard) awaitTurn(ctx context.Context, key group.Key, a admission, refuse func() error) *answer {
	own := g.line.join(key, a)
	defer g.line.leave(key, own) // in case of a panic
	var batch []*ticket
	var answers []*answer
	var reused bool
	_, err := g.Transact(ctx, Transaction{
		Key: key, DryRun: a.dryRun, alreadyStored: &reused,
		// This runs before the group is listed, so no admission is decided on what was read before it arrived.
		Precheck: func() error {
			batch = g.line.batch(key, own)
			switch {
			case len(batch) == 0:
				return errAnswered
			case refuse != nil:
				return refuse()
			}
			return nil
		},
		Decide: func(snap *group.Snapshot, now time.Time) (err error) {
			answers, reused, err = g.decideInTurn(snap, batch, now)
			return err
		},
		ended: func(err error) {
			if err == nil || errors.Is(err, errNothingToClaim) {
				g.line.deliver(batch, answers)
			}
		},
	})
	if given := g.line.leave(key, own); given != nil {
		return given
	}
	refusal, explained := errors.AsType[*reason.Reason](err)
	switch early, found := errors.AsType[decided](err); {
	case found:
		return &answer{verdict: early.Verdict}
	case len(answers) > 0 && len(answers[0].claim.wave) == 0:
		return answers[0] // Only the others depended on what has failed.
	case IsRefusal(err) && len(answers) > 0:
		return &answer{verdict: answers[0].withoutLedger(err)}
	case IsRefusal(err):
		return &answer{verdict: budget.Undecided(budget.DenyIfFrozen(&group.Snapshot{LedgerErr: err}, ""))}
	case explained:
		return &answer{verdict: budget.RetryLater(refusal)}
	}
	return &answer{verdict: budget.Unchecked(a.podName, err)}
}

// decideInTurn answers each admission, and claims its pod before it goes on to the next. reused means that the stored
// ledgers have all those claims already.
func (g *Guard) decideInTurn(
	snap *group.Snapshot, batch []*ticket, now time.Time,
) (answers []*answer, reused bool, err error) {
	reused, err = true, errNothingToClaim
	for _, t := range batch {
		given, wave := g.decideOn(snap, t.admission, now)
		if len(wave) > 0 {
			given.claim = g.claimWave(snap, wave, now)
			reused, err = reused && given.claim.reused, nil
		}
		answers = append(answers, given)
	}
	return answers, reused, err
}

// decideOn returns the answer to one admission, and what has to be claimed for it.
func (g *Guard) decideOn(snap *group.Snapshot, a admission, now time.Time) (*answer, []group.Disruption) {
	z, err := a.find(snap, a.podName)
	if early, found := errors.AsType[decided](err); found {
		return &answer{verdict: early.Verdict}, nil
	} else if err != nil {
		return &answer{verdict: budget.Unchecked(a.podName, err)}, nil
	}
	pod := z.PodNamed(a.podName)
	if pod == nil {
		return &answer{verdict: budget.NotFound}, nil
	}
	given := &answer{verdict: a.rule(snap, z, pod, now)}
	if !given.verdict.Claim {
		return given, nil
	}
	unclaimed := *snap
	given.withoutLedger = func(err error) budget.Verdict {
		unclaimed.LedgerErr = err
		return a.rule(&unclaimed, z, pod, now)
	}
	given.checks = g.askChecks(&unclaimed, z, pod, a.dryRun, now)
	if given.checks == nil || given.checks.wait == nil {
		return given, budget.Admitted(z, pod)
	}
	given.verdict = given.checks.refusal()
	if !given.checks.stepDown {
		return given, nil
	}
	return given, []group.Disruption{{Zone: z, Pod: pod, Action: group.StepDown, Cause: ledger.HandOver}}
}
