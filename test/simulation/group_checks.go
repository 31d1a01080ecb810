package simulation

import (
	"context"
	"errors"
	"fmt"
	"time"

	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/rolloutgroup"
	"echelon.dev/echelon/internal/workload"
)

var errCheckFails = errors.New("gets status 500")

// checkOutage is a stretch of time in which the checks fail or hang, on one pod or on all.
type checkOutage struct {
	until time.Time
	only  *slot
	hangs bool
}

// checkClient carries a replica's checks to the pods.
type checkClient struct{ proc *process }

func (c checkClient) Run(ctx context.Context, wl *workload.Workload, r podcall.Request) error {
	ctx, cancel := context.WithTimeout(ctx, r.Check.Timeout)
	defer cancel()
	w, name := c.proc.w, wl.PodName(r.Ordinal)
	err := c.proc.ask(ctx, &call{kind: podCall, verb: r.Check.Purpose.Name(), object: name, serve: func(c *call) {
		w.serveCheck(w.slotNamed(name), r, c)
	}})
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("the check got %w", podcall.ErrNoAnswer)
	}
	return err
}

func (w *world) serveCheck(s *slot, r podcall.Request, c *call) {
	if s.pod == nil || s.pod.address() != r.Target.IP || s.pod.phase != running || s.pod.statuses[appContainer].stopped {
		c.reply(errRefused)
		return
	}
	if r.Check.Purpose == rolloutgroup.StepDown {
		w.checkStepDown(s)
	}
	outage := w.checkOutage
	affected := w.now.Before(outage.until) && (outage.only == nil || outage.only == s)
	switch {
	case !s.node.died.IsZero() || (affected && outage.hangs):
		w.count(c.from.name, "has a check hang:", c.verb+" "+s.name)
	case affected:
		w.count(c.from.name, "has a check fail:", c.verb+" "+s.name)
		c.reply(errCheckFails)
	default:
		err, verdict := w.answerCheck(s, r.Check.Purpose), "yes"
		if err != nil {
			verdict = "no"
		}
		w.count(c.from.name, "gets a "+verdict+" to "+c.verb+" from", s.name)
		if w.slowChecks {
			w.after(w.between(2*time.Second, checkTimeout*9/10), func() { c.reply(err) })
		} else {
			c.reply(err)
		}
	}
}

func (w *world) answerCheck(s *slot, purpose rolloutgroup.Purpose) error {
	switch purpose {
	case rolloutgroup.CaughtUp:
		// A peer is not told which pod the question is about, so it answers for all that are Ready.
		lagging := w.slotsWhere(func(other *slot) bool {
			return other.behind && (other == s || (w.caughtUp == peers && other.pod.up() && other.wanted()))
		})
		if len(lagging) > 0 {
			return podcall.ErrNotYet
		}
	case rolloutgroup.SafeToStop:
		if w.now.Before(s.busyUntil) || (s.pod.image().unhealthy() && w.safeToStop == itself) {
			return podcall.ErrNotYet
		}
		s.saidSafe = w.now
	case rolloutgroup.IsLeader:
		if w.leader != s {
			s.saidFollower = w.now
			return podcall.ErrNotLeader
		}
	case rolloutgroup.StepDown:
		w.handOver(s)
	}
	return nil
}

// handOver moves the leadership away after a while. During the faults, a leader may agree and then do nothing.
func (w *world) handOver(s *slot) {
	if w.faulty() && w.chance(20) {
		return
	}
	w.after(w.spread(10*time.Millisecond, 10*time.Second), func() {
		if w.leader == s {
			w.moveLeader()
		}
	})
}
