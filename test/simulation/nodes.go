package simulation

import (
	"context"
	"strconv"
	"time"

	"echelon.dev/echelon/internal/liveness"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/timing"
	"echelon.dev/echelon/internal/workload"
)

const (
	renewInterval = 10 * time.Second
	// silentAfter is how long after its last renewal a node has to be taken for dead.
	silentAfter = 20 * time.Second
	// probeAnswerAge is how old an answer to a probe may be when a decision begins.
	probeAnswerAge = time.Second
	// clusterAnswerAge is how old another cluster's word on its nodes may be then.
	clusterAnswerAge = 10*time.Second + maxSkew
)

// nodeSettings says by what means the operator can detect a dead node in a scenario.
type nodeSettings struct {
	probes, leases bool
	// firewalled keeps the operator's probes from the pods of the first zone.
	firewalled bool
	// crowded puts all of a zone's pods on one node. Otherwise each has its own.
	crowded bool
}

// node is a machine with its kubelet.
type node struct {
	name string
	// topologyZone is the value of its label for that, or "".
	topologyZone string
	// died is when it lost power, or zero while it runs.
	died    time.Time
	renewed time.Time
	// heard is when a replica last learned of a renewal.
	heard time.Time
	// backlog is what the kubelet has to do when it is back.
	backlog []func()
}

func (w *world) nodeFor(z *zone, ordinal int) *node {
	if w.crowded && ordinal > 0 {
		return z.slots[0].node
	}
	n := &node{name: "node-" + z.name + "-" + strconv.Itoa(ordinal), renewed: w.now}
	w.nodes = append(w.nodes, n)
	return n
}

// onNode does a kubelet's work now, or when its node is back.
func (w *world) onNode(n *node, work func()) {
	if n.died.IsZero() {
		work()
	} else {
		n.backlog = append(n.backlog, work)
	}
}

func (w *world) renewLeases() {
	var renewed []*node
	for _, n := range w.nodes {
		if n.died.IsZero() {
			renewed = append(renewed, n)
		}
	}
	w.renew(renewed...)
	w.after(renewInterval, w.renewLeases)
}

func (w *world) renew(nodes ...*node) {
	at := w.now
	for _, n := range nodes {
		n.renewed = at
	}
	for _, proc := range w.processes {
		proc.watches.leases.send(func() {
			for _, n := range nodes {
				n.heard = w.now
				proc.leases.Put(liveness.Lease{Node: n.name, Renewed: at.Add(-proc.skew)})
			}
		})
	}
}

func (proc *process) listLeases() func() {
	w := proc.w
	if !w.leases {
		return func() {}
	}
	var leases []liveness.Lease
	for _, n := range w.nodes {
		leases = append(leases, liveness.Lease{Node: n.name, Renewed: n.renewed.Add(-proc.skew)})
	}
	return func() {
		for _, n := range w.nodes {
			n.heard = w.now
		}
		proc.leases.Replace(leases)
	}
}

// killNode cuts a node's power. Its pods read Ready until Kubernetes gives the node up, or its kubelet is back.
func (w *world) killNode() {
	n := w.anySlot().node
	if w.nodeDied {
		return
	}
	w.count(n.name, "loses power", "")
	w.nodeDied, n.died = true, w.now
	w.onSlotsOf(n, func(s *slot) {
		if s.pod != nil && s.pod.node != nil {
			s.stopped = s.pod
		}
	})
	w.after(w.between(40*time.Second, 50*time.Second), func() {
		w.onSlotsOf(n, func(s *slot) {
			if !n.died.IsZero() && s.pod != nil && s.pod.ready {
				w.editPod(s, "is marked not Ready", func(p *pod) { p.ready = false })
			}
		})
	})
	w.actLater(pick(w.dice, w.between(5*time.Second, time.Minute), w.between(time.Minute, 3*time.Minute)), func() {
		w.note(n.name, "is back", "")
		if w.leases {
			w.renew(n)
		}
		w.actLater(w.between(0, 3*time.Second), func() { w.startKubelet(n) })
	})
}

func (w *world) startKubelet(n *node) {
	n.died = time.Time{}
	w.onSlotsOf(n, func(s *slot) {
		if s.stopped != nil && s.holds(s.stopped) && s.pod.phase == running {
			w.startApp(s)
			w.editPod(s, "restarts with its node", func(p *pod) {
				p.ready = false
				p.restartFailed(w.now)
			})
			w.recover(s.pod, w.spread(time.Second, 20*time.Second))
		}
		s.stopped = nil
	})
	backlog := n.backlog
	n.backlog = nil
	for _, work := range backlog {
		work()
	}
}

func (w *world) onSlotsOf(n *node, act func(*slot)) {
	for s := range w.slots {
		if s.node == n {
			act(s)
		}
	}
}

// noticeable reports whether a decision had the means to know that a pod which reads Ready is on a dead node.
func (w *world) noticeable(d decision, s *slot) bool {
	n := s.node
	if n.died.IsZero() || s.stopped == nil || !s.holds(s.stopped) {
		return false
	}
	if w.spans() {
		d.began = d.began.Add(-clusterAnswerAge)
	}
	byProbe := w.probes && !s.zone.probesGivenUp && n.died.Add(probeAnswerAge).Before(d.began)
	byLease := w.leases && timing.Latest(n.heard, n.renewed.Add(maxSkew)).Add(silentAfter).Before(d.began)
	return byProbe || byLease
}

// probe carries a replica's readiness probe to a pod.
func (proc *process) probe(ctx context.Context, target *workload.Pod) error {
	w := proc.w
	return proc.ask(ctx, &call{kind: probeCall, verb: "probe", object: target.Name, serve: func(c *call) {
		switch s := w.slotNamed(target.Name); {
		case !s.node.died.IsZero() || (w.firewalled && s.zone.index == 0):
			w.tally["gets no answer to a probe"]++ // it hangs
		case s.pod != nil && s.pod.uid == target.UID && s.pod.ready:
			c.reply(nil)
		default:
			c.reply(errRefused)
		}
	}})
}

func (proc *process) renewal(ctx context.Context, name string) (time.Time, error) {
	if !proc.w.leases {
		return time.Time{}, nil
	}
	return read(ctx, proc, "get lease", name, func() (time.Time, error) {
		for _, n := range proc.w.nodes {
			if n.name == name {
				return n.renewed, nil
			}
		}
		return time.Time{}, errNotFound
	})
}

// giveUpProbes is called when a replica concludes that a zone's probes are blocked.
// A node that was dead from the start of that suspicion must not lead it to that conclusion.
func (proc *process) giveUpProbes(wl *workload.Workload, _ *reason.Reason) {
	w := proc.w
	w.post(message{proc, "blocked", wl.Name, func() {
		w.count(proc.name, "stops waiting for the probes of", wl.Name)
		z := w.zoneNamed(wl.Name)
		z.probesGivenUp = z.probesGivenUp || !w.nodeDied || w.faultRate > 0 || (w.firewalled && z.index == 0)
	}})
}
