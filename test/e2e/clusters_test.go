package e2e

import (
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"

	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/settings"
	bed "echelon.dev/echelon/test/testbed"
)

// connected returns namespaces of the shared control plane that play clusters. Their contexts map the namespaces.
func connected(t *testing.T, count int) bed.Clusters {
	t.Helper()
	namespaces := []*bed.Namespace{namespace(t)}
	for len(namespaces) < count {
		namespaces = append(namespaces, plane.Namespace(t))
	}
	return bed.Connect(namespaces...)
}

// slowToStart keeps a pod down for long enough that an overlap with another zone would be seen.
func slowToStart(s *appsv1.StatefulSet) { s.Spec.Template.Annotations[bed.AnnotationStartup] = "1s" }

// pluginIn runs kubectl echelon in one cluster, with its operator's way to the others. It repeats the command until
// its output matches, since a busy machine can make a cluster seem out of reach for a moment.
func pluginIn(c *bed.Cluster, pattern string, args ...string) {
	c.T.Helper()
	for deadline := time.Now().Add(2 * bed.Patience); ; time.Sleep(500 * time.Millisecond) {
		run := startPlugin(c.Namespace, append(args, "--peers="+c.Peers)...)
		run.exit()
		text := run.out.String() + run.err.String()
		if regexp.MustCompile(pattern).MatchString(text) {
			c.T.Logf("%s:\n%s", args[0], text)
			return
		}
		require.True(c.T, time.Now().Before(deadline), "%v does not print %s:\n%s", args, pattern, text)
	}
}

func awaitPage(c *bed.Cluster, parts ...string) {
	c.T.Helper()
	for deadline := time.Now().Add(bed.Patience); ; time.Sleep(200 * time.Millisecond) {
		_, page := c.Operator.Get("/status.json")
		if !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(page, part) }) {
			return
		}
		require.True(c.T, time.Now().Before(deadline), "the page of %s lacks one of %q:\n%s", c.Called, parts, page)
	}
}

// keepEvicting keeps asking for the eviction of a pod, as kubectl drain does. The condition holds once it was admitted.
func keepEvicting(c *bed.Cluster, pod string) (done func() bool) {
	var admitted atomic.Bool
	go func() {
		for c.T.Context().Err() == nil && c.Evict(pod) != nil {
			time.Sleep(time.Second)
		}
		admitted.Store(true)
	}()
	return admitted.Load
}

// afterAHold is how long a step may take that has to wait for a new ledger to admit anything.
const afterAHold = ledger.ClaimLifetime + 2*bed.Patience

func TestAGroupOverThreeClustersOutlivesItsFirst(t *testing.T) {
	second, third := bed.StartPlane(t), bed.StartPlane(t)
	second.Binary, third.Binary = plane.Binary, plane.Binary
	first := namespace(t)
	clusters := bed.Connect(first, second.NamedNamespace(t, first.Name), third.NamedNamespace(t, first.Name))
	east, west, north := clusters[0], clusters[1], clusters[2]
	zones := clusters.Group("db", 2, slowToStart)
	for _, c := range clusters {
		require.NoError(t, c.Budget("db", bed.JSON{"maxUnavailable": 1}))
	}
	clusters.Start()
	zones.ListedIn("db")
	overlaps := zones.WatchOverlaps()

	t.Log("a rollout and a drain in each cluster go on through a partition and a killed operator")
	north.Operator.Kill()
	zones[:2].Deploy("app:v2")
	awaitPage(east, `"code":"ClusterSilent"`, "cluster north has no operator that answers")
	require.Empty(t, overlaps.Order(), "no pod goes down while nobody vouches for those in the north")
	north.Operator.Launch()
	north.Operator.AwaitReady()
	zones[2:].Deploy("app:v2")
	var drains []func() bool
	for i, c := range clusters {
		drains = append(drains, keepEvicting(c, zones[i].Pod(0)))
	}
	bed.Await(t, "a pod goes down", func() bool { return len(overlaps.Order()) > 0 })
	east.To["west"].Cut()
	awaitRefusedEviction(east.Namespace, zones[0].Pod(1), "cluster west does not answer")
	west.To["east"].Cut()
	awaitRefusedEviction(west.Namespace, zones[1].Pod(1), "cluster east does not answer")
	east.To["west"].Mend()
	west.To["east"].Mend()
	bed.AwaitFor(t, 2*afterAHold, "the rollout and the drains complete", func() bool {
		return zones.On("app:v2")() && drains[0]() && drains[1]() && drains[2]()
	})
	pluginIn(north, `(?s)db  Settled.*east:db-zone-a .*west:db-zone-a .*─ db-zone-a .*ledger is in east`, "status", "db")

	t.Log("the first cluster is lost, while its operator and a drain there carry on")
	reconnect := east.Isolate()
	awaitRefusedEviction(east.Namespace, zones[0].Pod(1), "does not answer")
	drainInEast := keepEvicting(east, zones[0].Pod(1))
	zones.Deploy("app:v3")
	pluginIn(west, "run kubectl echelon declare-lost east first", "forget", "cluster/east")
	pluginIn(west, `(?s)in cluster west (now has|has no).*in cluster north (now has|has no)`, "declare-lost", "east")
	require.Equal(t, "west,north,east", zones[2].Get().Annotations[settings.KeyClusters])
	awaitPage(north, `"code":"LedgerMoved"`, `"name":"east:db-zone-a","cluster":"east","unseen":true`)
	pluginIn(north, "cluster/east no longer counts", "forget", "cluster/east")
	awaitPage(west, `"forgottenClusters":["east"]`)
	bed.AwaitFor(t, afterAHold, "the other clusters roll", zones[1:].On("app:v3"))
	require.False(t, drainInEast())
	require.Equal(t, map[string]int{"app:v2": 2}, zones[0].Images(), "the former ledger admits nothing")

	t.Log("the cluster returns")
	reconnect()
	awaitPage(east, `"code":"ClustersDisagree"`)
	zones[0].Annotate(settings.KeyClusters, "west,north,east")
	bed.AwaitFor(t, afterAHold, "it catches up", func() bool { return zones.On("app:v3")() && drainInEast() })
	for _, c := range clusters {
		awaitPage(c, `"state":"Settled"`, `"clusters":["west","north","east"]`)
	}
	require.Empty(t, overlaps.Found())

	t.Log("an overlap would have been seen")
	east.SetReady(zones[0].Pod(0), false)
	north.SetReady(zones[2].Pod(0), false)
	bed.Await(t, "the two pods are found", func() bool { return len(overlaps.Found()) > 0 })
}

func TestClustersRollInTheOrderOfTheirList(t *testing.T) {
	clusters := connected(t, 2)
	slices.Reverse(clusters)
	west, east := clusters[0], clusters[1]
	zones := clusters.Group("db", 2, slowToStart, bed.Annotation(settings.KeySoak, "1h"))
	clusters.Start()
	zones.ListedIn("db")
	overlaps := zones.WatchOverlaps()

	pluginIn(east, `(?s)statefulset/db-zone-a (is )?paused.*statefulset/west:db-zone-a (is )?paused`, "pause", "db")
	zones.Deploy("app:v2")
	awaitPage(west, `"state":"Paused"`)
	zones[0].Annotate(settings.KeyPaused, nil)
	zones[1].Annotate(settings.KeyPaused, nil)
	awaitPage(east, `"code":"Soaking","zone":"west:db-zone-a"`)
	require.Equal(t, map[string]int{"app:v1": 2}, zones[1].Images(), "the soak holds the next cluster")

	pluginIn(east, "statefulset/west:db-zone-a passed the gate Soaking", "promote", "db")
	bed.Await(t, "the second cluster rolls", zones.On("app:v2"))
	require.Equal(t, []int{0, 1}, overlaps.Order())
	require.Empty(t, overlaps.Found())

	pluginIn(east, "statefulset/west:db-zone-a (goes back|stays)", "undo", "db")
	for _, z := range zones {
		require.Equal(t, "app:v1", z.Get().Spec.Template.Spec.Containers[0].Image)
	}
}

func TestSharesAddUpOverClusters(t *testing.T) {
	clusters := connected(t, 3)
	west, north := clusters[1], clusters[2]
	ref := west.Template("db", 3)
	zones := clusters.Group("db", 1, bed.Mirror(ref), bed.Annotation(settings.KeyMirrorCluster, "west"),
		bed.Annotation(settings.KeyShare, "1"), bed.Prepare("1h"))
	require.NoError(t, west.Budget("db", bed.JSON{"maxUnavailable": 1}))
	clusters.Start()
	zones.ListedIn("db")

	ref.Scale(7)
	bed.Await(t, "the first of equal shares gets the odd replica", zones.At(3, 2, 2))
	bed.Await(t, "the status has the sum", ref.Shows(7))
	writesStatus := func(r bed.Request) bool { return r.Writes() && strings.Contains(r.Path, "replicatemplates") }
	require.Empty(t, west.Operator.Requests(writesStatus), "only the first cluster writes the status")
	require.False(t, slices.ContainsFunc(north.To["west"].Requests(), writesStatus))

	t.Log("while a cluster is out of reach, the others grow by their recorded shares")
	reconnect := north.Isolate()
	awaitRefusedEviction(west.Namespace, zones[1].Pod(0), "cluster north does not answer")
	ref.Scale(9)
	bed.Await(t, "they grow", zones.At(3, 3, 2))
	reconnect()
	bed.Await(t, "it follows", zones.At(3))
	bed.Await(t, "the status has the sum", ref.Shows(9))

	t.Log("the pause between zones holds in the other clusters")
	zones.Settled()
	ref.Scale(6)
	shrunk := func() (count int) {
		for _, replicas := range zones.Replicas() {
			count += 3 - replicas
		}
		return count
	}
	bed.Await(t, "one zone shrinks", func() bool { return shrunk() > 0 })
	for i, c := range clusters {
		if zones[i].Replicas() == 3 {
			awaitPage(c, `"code":"PauseBetweenZones","zone":"db-zone-a"`)
		}
	}
	require.Equal(t, 1, shrunk())

	t.Log("a reference has one name in its own cluster, and no count while that cluster hangs")
	_, page := west.Operator.Get("/status.json")
	require.NotContains(t, page, `"reference":"ReplicaTemplate/west:db"`)
	clusters[0].To["west"].Cut()
	require.NoError(t, clusters[0].Budget("db", bed.JSON{"maxUnavailable": 1}))
	awaitRefusedEviction(clusters[0].Namespace, zones[0].Pod(0), "cluster west does not answer")
	awaitPage(clusters[0], "cannot mirror ReplicaTemplate/west:db: cluster west does not answer")

	for _, c := range clusters {
		for _, wire := range c.To {
			for _, r := range wire.Requests() {
				require.False(t, r.Writes() && !writesStatus(r) && !strings.Contains(r.Path, "/configmaps"),
					"the operator of %s has sent %s %s to another cluster", c.Called, r.Method, r.Path)
			}
		}
	}
}

func TestAnotherClustersOperatorVouchesForItsPods(t *testing.T) {
	clusters := connected(t, 2)
	east, west := clusters[0], clusters[1]
	node := west.Node("a")
	node.KeepLease()
	zones := bed.Zones{
		east.Zone("db", "a", 2, clusters.List), west.Zone("db", "a", 2, clusters.List, node.Probed),
	}.Settled()
	for _, c := range clusters {
		require.NoError(t, c.Budget("db", bed.JSON{"maxUnavailable": 1}))
	}

	t.Log("a cluster without an operator counts as down")
	clusters[:1].Start()
	awaitRefusedEviction(east.Namespace, zones[0].Pod(0), "cluster west has no operator that has listed db-zone-a")

	t.Log("its operator finds a node that has died")
	node.Die()
	clusters[1:].Start()
	zones.Deploy("app:v2")
	awaitPage(east, "pod west:db-zone-a-", "on node west:"+node.Name)
	require.Equal(t, map[string]int{"app:v1": 2}, zones[0].Images())
	node.Return()
	bed.Await(t, "the rollout completes", zones.On("app:v2"))

	t.Log("credentials that rotate are picked up")
	wire := east.To["west"]
	tokens := []string{wire.Token()}
	wire.Revoke()
	awaitRefusedEviction(east.Namespace, zones[0].Pod(0), "cluster west does not accept the credentials")
	east.WritePeers()
	bed.Await(t, "a pod is evicted", keepEvicting(east, zones[0].Pod(0)))
	for _, token := range append(tokens, wire.Token()) {
		require.NotContains(t, east.Operator.Log(), token)
	}
}

func TestAQuorumAndItsChecksSpanClusters(t *testing.T) {
	clusters := connected(t, 3)
	east, west := clusters[0], clusters[1]
	var members []*bed.Members
	var zones bed.Zones
	for _, c := range clusters {
		m := c.Members("kv", 1, slowToStart)
		members, zones = append(members, m), append(zones, m.Zone)
		c.RolloutGroup("kv").Create(`{quorum: true, defaults: {annotations: {echelon.dev/clusters: "east,west,north"}},
			checks: {safeToStop: {from: Peers, http: {port: admin, path: /healthy}}}}`)
	}
	zones.Settled()
	clusters.Start()
	west.RolloutGroup("kv").AwaitReady()
	overlaps := zones.WatchOverlaps()

	members[2].Refuse("/healthy", 0)
	zones.Deploy("app:v2")
	awaitPage(east, "waits for the pods in cluster north to say that it is safe to stop: pod kv-zone-a-0", "503",
		`"quorum":{"voters":3,`)
	require.Empty(t, overlaps.Order())
	members[2].Handle("/healthy", nil)
	evicted := keepEvicting(west, zones[1].Pod(0))
	bed.AwaitFor(t, afterAHold, "the rollout and the drain complete", func() bool {
		return zones.On("app:v2")() && evicted()
	})
	require.Empty(t, overlaps.Found())

	t.Log("a cluster that counts in another way counts as down")
	require.NoError(t, west.RolloutGroup("kv").Patch(bed.Nested("spec.quorum", false)))
	awaitRefusedEviction(east.Namespace, zones[0].Pod(0), "cluster west differs from this cluster in spec.quorum")
}

func TestAPodThatCannotRunIsReplacedWithoutTheFirstCluster(t *testing.T) {
	clusters := connected(t, 2)
	east, west := clusters[0], clusters[1]
	zones := bed.Zones{
		east.Zone("db", "a", 1, clusters.List), west.Zone("db", "a", 1, clusters.List, bed.Image(bed.ImageCrashing)),
	}
	local := west.Group("local", 1)
	clusters.Start()
	zones.ListedIn("db")

	east.Isolate()
	zones[1:].Deploy("app:v2")
	local.Deploy("app:v2")
	bed.Await(t, "the pod is replaced", zones[1:].On("app:v2"))
	bed.Await(t, "a group within the cluster rolls", local.On("app:v2"))
	awaitPage(west, `"code":"ClusterUnreachable"`)
}
