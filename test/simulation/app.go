package simulation

import (
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"
)

const (
	podURL = "http://pod"

	preparePath       = "/prepare"
	delayPath         = "/delay"
	decommissionPath  = "/decommission"
	cleanupPath       = "/cleanup"
	beforeRestartPath = "/stop"
	afterRestartPath  = "/caught-up"
)

var errRefused = errors.New("connection refused")

// app is what the application in a slot knows. It is lost with the volume, when the slot is scaled away.
type app struct {
	// delayedByFormerLeader means that its delay was started by a replica that had died or lost the lease.
	delayedByFormerLeader bool
	// dataSince is when it was first Ready, or zero.
	dataSince time.Time
	// forgot is when a restart last made it lose the fields below.
	forgot time.Time

	prepared         bool
	delayedSince     time.Time
	handOff, cleanup hookWork
	// These are lost with the pod.
	stop, catchUp hookWork
}

func (w *world) startApp(s *slot) {
	if w.forgetful {
		s.app = app{dataSince: s.app.dataSince, forgot: w.now, stop: s.app.stop, catchUp: s.app.catchUp}
	}
}

// podTransport carries a replica's HTTP calls to pods.
type podTransport struct{ proc *process }

func (t podTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	proc, w := t.proc, t.proc.w
	name, _, _ := strings.Cut(r.URL.Host, ".")
	var answer reply
	serve := func(c *call) {
		switch s := w.slotNamed(name); {
		case s.zone.bad || !s.node.died.IsZero(): // it hangs
		case s.pod == nil || s.pod.phase != running || s.pod.statuses[appContainer].stopped || s.pod.created.After(c.sent):
			c.reply(errRefused)
		default:
			answer = w.serveApp(s, c)
			c.reply(nil)
		}
	}
	verb := r.Method + " " + r.URL.Path
	if err := proc.ask(r.Context(), &call{kind: podCall, verb: verb, object: name, serve: serve}); err != nil {
		return nil, err
	}
	return &http.Response{StatusCode: answer.status, Body: io.NopCloser(strings.NewReader(answer.body))}, nil
}

type reply struct {
	status int
	body   string
}

func (w *world) serveApp(s *slot, c *call) reply {
	a, caller, answer := &s.app, c.from.name, reply{status: http.StatusOK}
	switch c.verb {
	case "POST " + preparePath:
		w.count(caller, "prepares", s.name)
		a.prepared = true
		w.maybeCancelDownscale(s, 5)
	case "DELETE " + preparePath:
		w.count(caller, "undoes the preparation of", s.name)
		a.prepared = false
	case "POST " + delayPath:
		if a.delayedSince.IsZero() {
			w.count(caller, "starts the delay of", s.name)
			a.delayedSince, a.delayedByFormerLeader = w.now, c.from != c.from.site.elected
			if w.drainsUnready && s.pod.up() {
				w.tally["turns unready as it drains"]++
				w.editPod(s, "turns unready as it drains", func(p *pod) { p.ready = false })
			}
		} else {
			w.note(caller, "asks for the delay of", s.name)
			w.maybeCancelDownscale(s, 5)
		}
		answer.body = `{"timestamp":` + strconv.FormatInt(seenBy(c.from.skew, a.delayedSince).Unix(), 10) + `}`
	case "DELETE " + delayPath:
		if !a.delayedSince.IsZero() {
			w.tally["cancels the delay of"]++
			w.noteDetail(caller, "cancels the delay of", s.name, "(sent at "+w.formatTime(c.sent)+")")
			if w.drainsUnready && !s.pod.ready {
				w.recover(s.pod, w.spread(time.Second, 10*time.Second))
			}
		}
		a.delayedSince = time.Time{}
	default:
		answer.status = w.serveHook(s, c)
	}
	return answer
}
