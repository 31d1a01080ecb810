package guard

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/rolloutgroup"
)

// This file asks the operators of a group's other clusters about their pods, through the ledger.

// unvouched ends a transaction whose decision has to wait for the answers of other clusters.
type unvouched struct {
	topics  []ledger.Topic
	refusal *reason.Reason
}

func (u *unvouched) Error() string { return u.refusal.Message }

func (u *unvouched) isAnsweredIn(l ledger.Ledger) bool {
	return !slices.ContainsFunc(u.topics, func(topic ledger.Topic) bool { return l.Question(topic).Open() })
}

// askToVouch puts a question to each of the clusters, unless one is open already.
func askToVouch(snap *group.Snapshot, clusters []string, now time.Time) *unvouched {
	asked := &unvouched{refusal: reason.New(reason.AwaitingCluster, "", "cluster/"+clusters[0],
		"the operator in cluster %s has yet to confirm that its pods are running", strings.Join(clusters, " and in "))}
	if len(snap.Zones) > 0 {
		asked.refusal.Zone = snap.Zones[0].Name
	}
	for _, cluster := range clusters {
		topic := snap.Topic(cluster, ledger.AboutNodes)
		// A question from a clock that was far ahead would never count as unanswered.
		if q := snap.Ledger.Question(topic); !q.Open() || q.Since.After(now.Add(group.VouchLifetime)) {
			snap.Ledger.Ask(topic, now)
		}
		asked.topics = append(asked.topics, topic)
	}
	return asked
}

// awaitLedger reads a group's ledger until it shows what the caller waits for, and reports whether it did in time.
func (g *Guard) awaitLedger(ctx context.Context, key group.Key, until time.Time, shows func(ledger.Ledger) bool) bool {
	const longestPause = 400 * time.Millisecond
	for pause := 20 * time.Millisecond; time.Now().Before(until); pause = min(2*pause, longestPause) {
		g.pacer().Pause(ctx, pause)
		if g.Reread(ctx, key) != nil {
			return false
		}
		if own, _ := g.Ledgers.Peek(g.LedgerOf(key)); own.Err != nil || shows(own.Ledger) {
			return true
		}
	}
	return false
}

// AskCluster has the operator of another cluster run a check on its pods. The error is as that of a call to one pod.
func (g *Guard) AskCluster(ctx context.Context, snap *group.Snapshot, cluster string, check *rolloutgroup.Check) error {
	topic, began := snap.Topic(cluster, check.Purpose.Name()), time.Now()
	_, err := g.Amend(ctx, snap.Key, func(stored *group.Snapshot, now time.Time) error {
		stored.Ledger.Ask(topic, now)
		return nil
	})
	if err != nil {
		return fmt.Errorf("cluster %s cannot be asked: %w", cluster, err)
	}
	var q ledger.Question
	g.awaitLedger(ctx, snap.Key, time.Now().Add(check.Timeout+group.VouchLifetime), func(l ledger.Ledger) bool {
		q = l.Question(topic)
		return q.AnsweredSince(began, time.Now())
	})
	switch {
	case !q.AnsweredSince(began, time.Now()):
		return fmt.Errorf("the operator in cluster %s does not answer through the ledger", cluster)
	case q.Failed:
		return errors.New(display.Printable(q.Objection))
	case q.Objection != "":
		return notYet(display.Printable(q.Objection))
	}
	return nil
}

// notYet is a "no" from a pod of another cluster.
type notYet string

func (n notYet) Error() string { return string(n) }

func (notYet) Is(target error) bool { return target == podcall.ErrNotYet }
