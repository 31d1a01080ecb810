package simulation

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"echelon.dev/echelon/internal/podcall"
)

// hookWork is work that a pod begins at the first POST, and answers with 202 until it is done.
type hookWork struct {
	ends time.Time
	// confirmed is when it last answered 200.
	confirmed time.Time
}

func (c *hookWork) begun() bool { return !c.ends.IsZero() }

func (w *world) work(c *hookWork, caller, what string, s *slot) int {
	if !c.begun() {
		c.ends = w.now.Add(sometimes(w.dice, 60, w.spread(time.Second, 15*time.Second)))
	}
	if w.now.Before(c.ends) {
		w.note(caller, "waits for the "+what+" of", s.name)
		return http.StatusAccepted
	}
	w.count(caller, "has the "+what+" confirmed by", s.name)
	c.confirmed = w.now
	return http.StatusOK
}

// serveHook answers on the URLs of the settings under echelon.dev.
func (w *world) serveHook(s *slot, c *call) (status int) {
	a, caller := &s.app, c.from.name
	defer w.observe(s)
	switch c.verb {
	case "POST " + decommissionPath:
		if !a.handOff.begun() {
			w.count(caller, "begins the decommission of", s.name)
			w.checkHandOff(s, c)
			w.maybeCancelDownscale(s, 35)
		}
		return w.work(&a.handOff, caller, "decommission", s)
	case "DELETE " + decommissionPath:
		if a.handOff.begun() {
			w.tally["calls off the decommission of"]++
			w.noteDetail(caller, "calls off the decommission of", s.name, "(sent at "+w.formatTime(c.sent)+")")
		}
		a.handOff = hookWork{}
		return http.StatusOK
	case "POST " + cleanupPath:
		w.checkCleanup(s)
		status = w.work(&a.cleanup, caller, "cleanup", s)
		s.cleaned = s.cleaned || status == http.StatusOK
		return status
	case "POST " + beforeRestartPath:
		status = w.work(&a.stop, caller, "restart", s)
		if status != http.StatusOK && w.faulty() && w.chance(10) {
			w.promote()
		}
		return status
	case "POST " + afterRestartPath:
		status = w.work(&a.catchUp, caller, "catch-up", s)
		if status == http.StatusOK && !s.pod.terminating {
			s.awaited = false
		}
		return status
	}
	return http.StatusNotFound
}

var errUnhealthy = fmt.Errorf("%w: a sample is 0", podcall.ErrNotYet)

// monitoring stands in for Prometheus.
// A zone's query is its name, and fails while it has a Ready pod of an unhealthy revision.
type monitoring struct{ proc *process }

func (m monitoring) Check(ctx context.Context, query string) error {
	ctx, cancel := context.WithTimeout(ctx, podTimeout)
	defer cancel()
	w := m.proc.w
	_, err := read(ctx, m.proc, "query", query, func() (struct{}, error) {
		return struct{}{}, w.query(m.proc, w.zoneNamed(query))
	})
	return err
}

func (w *world) query(proc *process, z *zone) error {
	if w.now.Before(w.unmonitoredUntil) {
		w.count(proc.name, "gets no answer to the health query of", z.name)
		return errRefused
	}
	for _, s := range z.slots {
		if s.pod.up() && s.pod.image().unhealthy() {
			w.count(proc.name, "has the health query fail for", z.name)
			z.wasUnhealthy = true
			return errUnhealthy
		}
	}
	w.count(proc.name, "has the health query pass for", z.name)
	z.healthy = w.now
	return nil
}
