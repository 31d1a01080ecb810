package deadends

import (
	"errors"
	"fmt"
	"strconv"
	"time"

	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/settings"
)

var errRefused = errors.New("connection refused")

// call delivers a request to a pod. For a delay, it returns when that began.
func (w *world) call(request podcall.Request) (since time.Time, err error) {
	set := w.set(request.Zone)
	p := set.pod(request.Ordinal)
	if err = w.reach(set, request.Ordinal); err == nil {
		since, err = w.answer(p, request)
	}
	if w.trace != nil {
		w.log(set.PodName(request.Ordinal), fmt.Sprintf("is called on %s, cancel=%t: %v", request.Key, request.Cancel, err))
	}
	return since, err
}

// reach returns the error that podclient gives for a pod that does not answer, or nil if the pod answers.
func (w *world) reach(set *statefulSet, ordinal int) error {
	unreachable := &podcall.Unreachable{Err: errRefused, OldestVolume: set.ordinals[ordinal].volumeCreated}
	switch p := set.pod(ordinal); {
	case p == nil || p.state == neverStarted:
		return unreachable
	case p.state == lost:
		return podcall.ErrNoAnswer
	case p.terminating():
		return errRefused
	case p.state == ready || p.state == electing || (p.state == notReady && !w.options.on(hung)):
		return nil
	}
	return unreachable
}

func (w *world) answer(p *pod, request podcall.Request) (since time.Time, err error) {
	if request.Check != nil {
		return since, w.answerCheck(p, request.Check)
	}
	begin := func(at *time.Time) {
		if request.Cancel {
			*at = time.Time{}
		} else if at.IsZero() {
			*at = w.now
			w.changes++
		}
	}
	switch request.Key {
	case settings.KeyPrepare:
		p.prepared = !request.Cancel
	case settings.KeyDelayURL:
		begin(&p.delayBegan)
		since = p.delayBegan.Truncate(time.Second)
	case settings.KeyDecommissionURL:
		begin(&p.decommissionBegan)
		if !request.Cancel && !w.waited(p.decommissionBegan) {
			err = podcall.ErrNotYet
		}
	}
	// prepare-downscale only changes how a pod shuts down, and starts no drain.
	told := !p.delayBegan.IsZero() || !p.decommissionBegan.IsZero()
	if draining := told && p.state == ready && w.options.on(unreadyWhenDraining); draining != p.draining {
		p.draining, p.transition = draining, w.now
		w.podChanged(p, "changes its readiness, draining="+strconv.FormatBool(draining))
	}
	return since, err
}

// waited reports whether a delay or a decommission that began at that time is over.
func (w *world) waited(since time.Time) bool { return !since.IsZero() && w.now.Sub(since) >= wait }
