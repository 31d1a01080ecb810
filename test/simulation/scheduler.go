package simulation

import (
	"cmp"
	"slices"
	"sort"
	"sync"
	"testing/synctest"
	"time"
)

// maxSteps ends a history in which the operator spins.
const maxSteps = 100_000

// jitterCover outlasts the random wait of the zone tracker after a conflict.
// Nothing else happens meanwhile, so the length of that wait does not affect the history.
const jitterCover = 20 * time.Millisecond

// scheduler orders what happens next by virtual time.
type scheduler struct {
	began, now time.Time
	steps      int
	agenda     []task // the next is last
	alarm      *time.Timer

	mu     sync.Mutex
	inbox  []message
	posted chan struct{}
}

type task struct {
	at  time.Duration // since the history began
	run func()
}

// message is something that an operator's goroutine asks of the world.
// The messages of one step are sorted by their description, so it does not matter which goroutine ran first.
type message struct {
	from         *process
	verb, object string
	open         func()
}

func (w *world) startClock() {
	time.Sleep(w.startsAfter)
	w.began, w.now = time.Now(), time.Now()
	w.alarm, w.posted = time.NewTimer(time.Hour), make(chan struct{}, 1)
}

// post is the one method that the operator's goroutines may call.
func (s *scheduler) post(l message) {
	s.mu.Lock()
	s.inbox = append(s.inbox, l)
	s.mu.Unlock()
	select {
	case s.posted <- struct{}{}:
	default:
	}
}

func (s *scheduler) after(d time.Duration, run func()) {
	at := s.now.Sub(s.began) + d
	i := sort.Search(len(s.agenda), func(i int) bool { return s.agenda[i].at <= at })
	s.agenda = slices.Insert(s.agenda, i, task{at, run})
}

// step lets the operator run until it blocks, and then does the next thing or moves the clock to it.
func (w *world) step() {
	w.steps++
	synctest.Wait()
	if w.openInbox() {
		return
	}
	wait := briefSilence
	if last := len(w.agenda) - 1; last >= 0 {
		next := w.agenda[last]
		wait = next.at - w.now.Sub(w.began)
		if wait <= 0 {
			w.agenda = w.agenda[:last]
			next.run()
			return
		}
	}
	if wait >= idleThreshold {
		for _, s := range w.sites {
			w.checkReasons(s)
		}
	}
	w.alarm.Reset(wait)
	select {
	case <-w.alarm.C:
	case <-w.posted: // one of the operator's own timers came first
	}
	w.now = time.Now()
}

func (s *scheduler) openInbox() bool {
	s.mu.Lock()
	messages := s.inbox
	s.inbox = nil
	s.mu.Unlock()
	if len(messages) == 0 {
		return false
	}
	select {
	case <-s.posted:
	default:
	}
	slices.SortStableFunc(messages, func(a, b message) int {
		return cmp.Or(cmp.Compare(a.from.name, b.from.name), cmp.Compare(a.verb, b.verb), cmp.Compare(a.object, b.object))
	})
	for _, l := range messages {
		if !l.from.dead {
			l.open()
		}
	}
	return true
}

func (s *scheduler) coverJitter() {
	time.Sleep(jitterCover)
	s.now = time.Now()
}
