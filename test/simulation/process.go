package simulation

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"echelon.dev/echelon/internal/cluster"
	"echelon.dev/echelon/internal/controller"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/guard"
	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/ledgerstore"
	"echelon.dev/echelon/internal/liveness"
	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/podclient"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/status"
	"echelon.dev/echelon/internal/timing"
	"echelon.dev/echelon/internal/webhook"
	"echelon.dev/echelon/internal/workload"
	"echelon.dev/echelon/internal/workload/statefulset"
)

const (
	podTimeout = 5 * time.Second
	// maxSkew is how far apart any two clocks may be.
	maxSkew = 3 * time.Second
)

// All histories share these, since nothing reads them.
var (
	silent            = slog.New(slog.DiscardHandler)
	controllerMetrics = controller.NewMetrics(false)
	webhookMetrics    = webhook.NewMetrics(prometheus.NewRegistry())
)

// process is an operator replica, from its start to its crash.
type process struct {
	w    *world
	name string
	site *site
	// skew is how far its clock is ahead. The synctest bubble has one clock, so the timestamps
	// that the replica reads are moved back, and those that it writes forward.
	skew time.Duration

	cache      *cluster.Cache
	controller *controller.Controller
	guard      *guard.Guard
	leases     *liveness.Leases
	routes     map[string]webhook.Decide
	queue      *queue
	references *references
	volumes    *volumeCache
	watches    watches
	// links and follower are set only in a scenario with several clusters.
	links    map[*site]*link
	follower *ledgerFollower

	lifetime context.Context //nolint:containedctx // bounds the reviews that it is asked for
	stop     context.CancelFunc
	killed   <-chan struct{}
	parked   atomic.Int32 // goroutines that wait for the scheduler

	dead    bool
	thaw    time.Time
	resign  context.CancelFunc // set from the start of a term until its work is finished
	lookups []time.Time        // when it asked for lists of pods
	// audited is how long the trace was when its report was last checked.
	audited int
}

// start adds a replica, wired as internal/operator does it, with its caches just filled.
func (w *world) start(s *site) {
	if w.now.Before(s.downUntil) {
		w.after(s.downUntil.Sub(w.now), func() { w.start(s) })
		return
	}
	w.started++
	proc := &process{w: w, site: s, name: cmp.Or(s.name, "operator") + "-" + strconv.Itoa(w.started)}
	if w.skewed {
		proc.skew = w.slowestClock + time.Duration(w.number(0, int(maxSkew/time.Second)))*time.Second
	}
	lifetime, stop := context.WithCancel(context.Background())
	proc.lifetime, proc.stop, proc.killed = lifetime, stop, lifetime.Done()
	proc.assemble()
	w.processes = append(w.processes, proc)
	w.noteDetail(proc.name, "starts", "", "with its clock ahead by "+proc.skew.String())
	proc.watch()
	go proc.controller.Run(lifetime)
	w.elect(s)
}

func (proc *process) assemble() {
	w := proc.w
	proc.queue, proc.references = newQueue(proc), newReferences(proc)
	proc.cache = cluster.NewCache(proc.queue.Add)
	sets := statefulset.Adapter{API: appsClient{proc: proc}}
	c := &cluster.Cluster{
		Cache: proc.cache, Workloads: sets, Templates: sets, Core: coreClient{proc: proc},
		Dynamic:     groupClient{proc: proc},
		Permissions: kube.NewPermissions(accessClient{proc: proc}, silent), Log: silent,
	}
	if w.mixed() {
		proc.addOtherKinds(c)
	}
	configMaps := func(string) ledgerstore.ConfigMaps { return configMapClient{proc, proc.site} }
	proc.leases = liveness.NewLeases(proc.cache.WakeNodes)
	pods := podclient.New(podTransport{proc}, "cluster.local", podTimeout).
		AlsoByIP(c.Locate, proc.leases.Silent, podTransport{proc})

	ledgers := ledgerstore.NewStore(configMaps, c.Permissions, w.replicas == 1)
	ledgers.Restores = true
	calls := podcall.Engine{Pods: pods, Health: monitoring{proc}, Checks: checkClient{proc}}
	monitor := &liveness.Monitor{
		Leases: proc.leases, Probe: proc.probe, Renewal: proc.renewal,
		Changed: proc.queue.Add, Announce: proc.giveUpProbes,
		Go: func(work func(context.Context)) { proc.spawn(func() { work(proc.lifetime) }) },
	}
	g := &guard.Guard{
		Cluster: c, Writer: c, Ledgers: ledgers, Calls: calls, Liveness: monitor, Changed: proc.queue.Add,
		Pacer: &pacer{proc: proc}, Go: monitor.Go,
	}
	proc.guard = g
	var followLedger func(group.Key, ledgerstore.ID)
	if w.spans() {
		proc.joinClusters(c, ledgers)
		followLedger = proc.follower.follow
	}
	if w.tracker {
		g.Tracker = ledgerstore.NewTracker(configMaps, c.Permissions, trackerName)
	}
	var writer controller.Cluster = c
	switch w.without {
	case OutdatedPods:
		writer = readyOnAnyRevision{c}
	case LiveConfirmation:
		g.Cluster = unconfirmed{c}
	case Undo:
		g.Calls.Pods = neverUndone{pods}
	case SharedLedger:
		proc.keepOwnLedgers()
	case ZoneList:
		g.Cluster = unlisted{c}
	case LivenessCheck:
		g.Liveness = nil
	case TemplateMetadata:
		c.Templates = withoutMetadata{sets}
	}

	proc.volumes = &volumeCache{
		Volumes: &cluster.Volumes{Cluster: c}, proc: proc,
		followers: map[group.Key]bool{}, claims: map[string]*workload.Volume{},
	}
	var copies controller.Copies
	if w.volumes { // The search for copies would add requests to the histories of the other families.
		copies = &cluster.Copies{Cluster: c, Adapter: sets, Signer: trustingSigner{}}
	}

	synced := make(chan struct{})
	close(synced)
	proc.routes = (&webhook.Webhooks{
		Cluster: c, Parents: parents{}, References: proc.references, Guard: g, Copies: copies,
		Metrics: webhookMetrics, Log: silent,
		Namespaces: []string{namespace}, Synced: synced,
	}).Routes()
	proc.controller = controller.New(controller.Options{
		Queue: proc.queue, Cluster: writer, References: proc.references, Calls: calls, Guard: g,
		Volumes: proc.volumes, Copies: copies, FollowLedger: followLedger,
		Reporter: status.NewReporter(silent, noEvents{}), Metrics: controllerMetrics, Log: silent,
		CountVerdict: webhookMetrics.Count, Replicated: w.replicas > 1,
		ReadyTimePatchTimeout: 5 * time.Second, Go: proc.spawn,
	})
}

// spawn starts a reconcile's background work when the scheduler says so, or at the replica's death so that it can end.
func (proc *process) spawn(work func()) {
	begin := make(chan struct{})
	proc.w.post(message{proc, "spawn", "", func() { proc.after(proc.w.instant(), func() { close(begin) }) }})
	go func() {
		_ = proc.await(proc.lifetime, begin)
		work()
	}()
}

type noEvents struct{}

func (noEvents) Emit(*workload.Workload, *reason.Reason) {}

func (proc *process) frozen() bool { return proc.w.now.Before(proc.thaw) }

// whenRunning does something in the replica: now, when it thaws, or never if it is dead.
func (proc *process) whenRunning(run func()) {
	switch {
	case proc.dead:
	case proc.frozen():
		proc.after(proc.thaw.Sub(proc.w.now)+proc.w.moment(), run)
	default:
		run()
	}
}

func (proc *process) after(d time.Duration, run func()) {
	proc.w.after(d, func() { proc.whenRunning(run) })
}

// kill fails the replica's calls, and sends no more. Those on their way may still land.
func (w *world) kill(proc *process) {
	proc.dead = true
	proc.stop()
	if proc.resign != nil {
		proc.resign()
	}
	w.processes = slices.DeleteFunc(w.processes, func(other *process) bool { return other == proc })
}

func (w *world) crash(proc *process) {
	if proc.dead {
		return
	}
	w.count(proc.name, "crashes", "")
	w.kill(proc)
	w.after(w.spread(time.Second, 20*time.Second), func() { w.start(proc.site) })
	if w.replicas == 1 {
		proc.site.elected = nil
	} else {
		w.after(w.between(time.Second, leaseDuration), func() { w.depose(proc) })
	}
}

func (w *world) freeze(proc *process) {
	length := w.spread(maxSendFreeze, 2*time.Minute)
	proc.thaw = timing.Latest(proc.thaw, w.now.Add(length))
	w.count(proc.name, "freezes", "for "+length.Round(time.Millisecond).String())
	if length > leaseDuration && w.replicas > 1 {
		w.after(leaseDuration, func() { w.depose(proc) })
	}
}
