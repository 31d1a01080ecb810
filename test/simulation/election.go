package simulation

import (
	"context"
	"slices"
	"time"
)

const (
	leaseDuration = 15 * time.Second
	// renewDeadline is how long a running replica may lead on after it has lost the lease.
	renewDeadline = 10 * time.Second
)

// elect gives a free lease to a replica that can take it.
func (w *world) elect(s *site) {
	if s.elected != nil {
		return
	}
	able := slices.DeleteFunc(w.processesIn(s), func(proc *process) bool {
		return proc.resign != nil || proc.frozen()
	})
	if len(able) == 0 {
		w.after(2*time.Second, func() { w.elect(s) })
		return
	}
	proc := pick(w.dice, able...)
	term, resign := context.WithCancel(context.Background())
	s.elected, proc.resign = proc, resign
	w.note(proc.name, "leads", "")
	go func() {
		proc.controller.Lead(term)
		w.post(message{proc, "resigned", "", func() { proc.resign = nil }})
	}()
}

// depose takes the lease away. There is no fencing, so two replicas lead until this one notices.
func (w *world) depose(proc *process) {
	if proc.site.elected != proc {
		return
	}
	w.count(proc.name, "loses the lease", "")
	proc.site.elected = nil
	w.elect(proc.site)
	proc.whenRunning(func() {
		proc.after(w.between(0, renewDeadline), func() {
			w.note(proc.name, "stops leading", "")
			proc.resign()
		})
	})
}

// leadersAreIdle reports whether every cluster has an elected replica, with nothing to do.
func (w *world) leadersAreIdle() bool {
	return !slices.ContainsFunc(w.sites, func(s *site) bool { return s.elected == nil || !s.elected.idle() })
}
