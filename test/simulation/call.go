package simulation

import (
	"context"
	"errors"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

const (
	// requestLimit is how long after it was sent a request may take effect. Later, it never does.
	requestLimit = 34 * time.Second
	// maxPause is the longest freeze between a replica's last look at its clock and the sending of a request.
	maxSendFreeze = 2 * time.Second
)

var (
	// errReset avoids the usual words, after which client-go would repeat a read without the scheduler.
	errReset   = errors.New("the connection is lost")
	errTimeout = apierrors.NewTimeoutError("the request did not complete in time", 0)
)

type callKind int

const (
	apiRead callKind = iota
	apiWrite
	podCall
	probeCall
)

// call is a request that has left a replica. Its goroutine is parked until the reply.
type call struct {
	from         *process
	to           *site
	kind         callKind
	verb, object string
	// serve runs on the scheduler. It has to lead to reply, now or later.
	serve func(*call)

	sent     time.Time
	fault    fault
	answered bool
	err      error
	done     chan struct{}
}

// fault is what goes wrong with one call.
type fault string

const (
	noFault       fault = ""
	refused       fault = "is refused a request:"
	slowRequest   fault = "has a request stall:"
	slowReply     fault = "has a reply stall:"
	lostReply     fault = "loses a reply:"
	freezeOnSend  fault = "freezes as it sends:"
	earlyError    fault = "gets an error for a write that goes on:"
	crashBefore   fault = "crashes before:"
	crashInFlight fault = "crashes during:"
	crashAfter    fault = "crashes after:"
)

var faultsOf = map[callKind][]fault{
	apiRead: {refused, refused, slowRequest, slowReply, slowReply, freezeOnSend},
	apiWrite: {
		refused, slowRequest, slowRequest, slowReply, slowReply, lostReply, earlyError, earlyError,
		freezeOnSend, crashBefore, crashInFlight, crashAfter,
	},
	podCall: {
		refused, refused, slowRequest, slowRequest, slowRequest, slowReply, lostReply, lostReply,
		freezeOnSend, crashInFlight, crashAfter,
	},
	probeCall: {refused, slowRequest, slowReply, freezeOnSend},
}

// ask sends a call, and parks the calling goroutine until the reply.
// What serve has stored may be read only if the error is nil.
func (proc *process) ask(ctx context.Context, c *call) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	c.from, c.to, c.done = proc, proc.addressee(ctx), make(chan struct{})
	proc.w.post(message{proc, c.verb, c.to.qualify(c.object), func() {
		proc.whenRunning(func() {
			if ctx.Err() == nil {
				proc.w.send(c)
			}
		})
	}})
	if err := proc.await(ctx, c.done); err != nil {
		return err
	}
	return c.err
}

// await parks the calling goroutine until the scheduler closes a channel.
func (proc *process) await(ctx context.Context, done <-chan struct{}) error {
	proc.parked.Add(1)
	defer proc.parked.Add(-1)
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-proc.killed:
		return errReset
	}
}

// read asks the API server for what one function returns.
func read[T any](ctx context.Context, proc *process, verb, object string, serve func() (T, error)) (T, error) {
	return request(ctx, proc, apiRead, verb, object, func(*call) (T, error) { return serve() })
}

func request[T any](
	ctx context.Context, proc *process, kind callKind, verb, object string, serve func(*call) (T, error),
) (none T, err error) {
	var result T
	if err := proc.ask(ctx, &call{kind: kind, verb: verb, object: object, serve: func(c *call) {
		var err error
		result, err = serve(c)
		c.reply(err)
	}}); err != nil {
		return none, err
	}
	return result, nil
}

func (w *world) send(c *call) {
	proc := c.from
	c.sent = w.now
	rate := w.faultRate
	if c.kind == apiWrite {
		rate *= 2
		// The bad neighbour's fault never stops, so its retries never do, and they do not count as writes.
		if !strings.HasPrefix(c.object, neighbour) && !strings.HasSuffix(c.object, neighbour) {
			w.lastWrite = w.now
		}
	}
	if w.faulty() && w.chance(rate) {
		c.fault = pick(w.dice, faultsOf[c.kind]...)
		w.count(proc.name, string(c.fault), c.verb+" "+c.to.qualify(c.object))
	}
	w.maybeOvertake(c)
	way := w.moment()
	switch c.fault {
	case refused:
		w.after(way, func() { c.deliver(errReset) })
		return
	case crashBefore:
		w.crash(proc)
		return
	case crashInFlight:
		w.crash(proc)
		way = w.stall()
	case earlyError:
		w.after(way, func() { c.deliver(errTimeout) })
		way = w.stall()
	case slowRequest:
		way = w.stall()
	case freezeOnSend:
		pause := w.between(0, maxSendFreeze)
		w.freeze(proc)
		c.sent, way = c.sent.Add(pause), pause+pick(w.dice, way, w.stall())
	}
	w.after(way, func() {
		switch cut := w.cutBetween(proc.site, c.to); {
		case cut == refusing:
			c.deliver(errReset)
		case cut == dropping || w.expired(c.sent):
			c.reply(errTimeout)
		default:
			c.serve(c)
		}
	})
}

func (w *world) expired(sent time.Time) bool { return w.now.Sub(sent) > requestLimit }

// reply sends the outcome on its way back.
func (c *call) reply(err error) {
	w := c.from.w
	switch {
	case w.cutBetween(c.from.site, c.to) != "":
		w.tally["gets no reply across a partition"]++
		w.after(w.stall(), func() { c.deliver(errReset) })
	case c.fault == crashAfter:
		w.crash(c.from)
	case c.fault == lostReply:
		c.deliver(errReset)
	case c.fault == slowReply:
		w.after(w.stall(), func() { c.deliver(err) })
	case w.faulty() && w.chance(20):
		w.after(w.moment(), func() { c.deliver(err) })
	default:
		c.deliver(err)
	}
}

func (c *call) deliver(err error) {
	c.from.whenRunning(func() {
		if c.answered {
			return
		}
		c.answered, c.err = true, err
		close(c.done)
		if c.object == trackerName && (apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err)) {
			c.from.w.coverJitter()
		}
	})
}
