package lint

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const (
	overTwo     = `echelon.dev/clusters: "east,west", `
	mirrorsWest = mirrors + `echelon.dev/mirror-cluster: west, `
	shares      = `echelon.dev/mirror-share: "1", `
	asEast      = "-cluster.name=east, -cluster.peers=/peers"
	asWest      = "-cluster.name=west, -cluster.peers=/peers"
)

var spanningZone = zone{annotations: overTwo}.String()

// inGroup moves a zone and its pods to another group.
func (z zone) inGroup(name string) string {
	return strings.ReplaceAll(z.String(), "rollout-group: db", "rollout-group: "+name)
}

func TestMistakesInTheListOfClusters(t *testing.T) {
	cache := func(annotations string) string { return zone{name: "cache", annotations: annotations}.inGroup("cache") }
	tiered := func(manifest string) string {
		return strings.ReplaceAll(manifest, "rollout-group:", "tier: data, rollout-group:")
	}
	overGroups := strings.Replace(zoneBudget("all", ""), "rollout-group: db", "tier: data", 1)
	cases{
		"one list, written in two ways": {
			list{spanningZone, zone{name: "db-b", annotations: `echelon.dev/clusters: "east, west"`}.String()}, nil},
		"another order": {list{spanningZone, zone{name: "db-b", annotations: `echelon.dev/clusters: "west,east"`}.String()},
			list{`error clusters StatefulSet/db-b: this cluster has "west,east" .* of db-b, and "east,west" on another zone`}},
		"a zone without the list": {list{zoneA, zone{name: "db-b", annotations: overTwo}.String()},
			list{`error clusters StatefulSet/db-a: this cluster has "" .* of db-a, and "east,west" on another zone`}},
		"a list that does not parse is left to the settings": {
			list{spanningZone, zone{name: "db-b", annotations: `echelon.dev/clusters: "East"`}.String()}, nil},

		"an operator that takes part": {list{spanningZone, installation(asWest, "")}, nil},
		"an operator without either flag": {list{spanningZone, installation("", "")}, list{
			`error clusters StatefulSet/db-a: for the operator, Deployment/op, .*give the operator -cluster.name`,
			`error clusters StatefulSet/db-a: .*has no -cluster.peers, so the other clusters count as down`}},
		"a name that is not in the list": {list{spanningZone, installation("-cluster.name=north, -cluster.peers=/p", "")},
			list{`error clusters .*cluster north is not among "east,west"`}},
		"a list of one needs no peers": {
			list{zone{annotations: "echelon.dev/clusters: east"}.String(), installation("-cluster.name=east", "")}, nil},

		"a reference elsewhere, without either flag": {list{zone{annotations: mirrorsWest}.String(), installation("", "")},
			list{`error clusters .*mirror-cluster: .*neither -cluster.name nor -cluster.peers`}},
		"a reference elsewhere, without peers": {
			list{zone{annotations: mirrorsWest}.String(), installation("-cluster.name=east", "")},
			list{`error clusters .*has no -cluster.peers, so it cannot read ReplicaTemplate/west:db`}},
		"a reference in the cluster itself": {
			list{zone{annotations: mirrorsWest}.String(), installation("-cluster.name=west", "")}, nil},

		"shares with one list": {
			list{zone{annotations: mirrorsWest + shares + overTwo}.String(), cache(mirrorsWest + shares + overTwo)}, nil},
		"shares with different lists": {
			list{zone{annotations: mirrorsWest + shares + overTwo}.String(), cache(mirrorsWest + shares)},
			list{`error clusters StatefulSet/db-a: .*it has "east,west" and cache has "", although both mirror`}},
		"one reference under two names": {
			list{zone{annotations: mirrorsWest + overTwo}.String(), cache(mirrors), installation(asWest, "")},
			list{`warning clusters StatefulSet/db-a: .*although both mirror`}},
		"two references of one name": {
			list{zone{annotations: mirrorsWest + overTwo}.String(), cache(mirrors), installation(asEast, "")}, nil},

		"a budget over groups": {list{tiered(spanningZone), tiered(cache("")), overGroups},
			list{`warning clusters ZoneAwarePodDisruptionBudget/all: it selects several groups, and group db spans clusters`}},
		"a budget over groups within the cluster": {list{tiered(zoneA), tiered(cache("")), overGroups}, nil},
	}.run(t, CheckClusters)
}

func TestAGroupThatSpansClustersIsJudgedByWhatOneClusterShows(t *testing.T) {
	operator := func(flags string) string { return installation(flags, "") }
	follows := func(leader string) string {
		return zone{name: "db-b", annotations: overTwo + `grafana.com/rollout-downscale-leader: "` + leader + `"`}.String()
	}
	const inEvery = `defaults: {annotations: {` + overTwo + `}}`
	foreign := object("v1", "ConfigMap", "echelon-db", "data: {a: b}")
	remote := zone{annotations: mirrorsWest + overTwo}.String()
	for name, test := range map[string]struct{ manifests, want list }{
		"a budget with one zone here": {list{spanningZone, zoneBudget("db", "")}, nil},
		"a budget of zero": {list{spanningZone, zoneBudget("db", "maxUnavailable: 0")},
			list{`warning budget .*allows no eviction`}},
		"a budget with one zone in the only cluster": {
			list{zone{annotations: "echelon.dev/clusters: east"}.String(), zoneBudget("db", ""),
				operator("-cluster.name=east, -dry-run")},
			list{`budget .*selects 1 StatefulSet and needs two`}},

		"a quorum with one pod here": {
			list{stockWith("replicas: 3", "replicas: 1"), rolloutGroup("kv", "quorum: true, "+inEvery)}, nil},
		"a RolloutGroup whose defaults name the reference's cluster": {
			list{stockWith("replicas: 3, ", ""), rolloutGroup("kv", "defaults: {annotations: {"+mirrorsWest+overTwo+"}}")}, nil},

		"a leader zone in another cluster":        {list{spanningZone, follows("west:db-a"), operator(asEast)}, nil},
		"a leader zone, and no name for this one": {list{spanningZone, follows("east:db-z")}, nil},
		"a leader zone under this cluster's name": {list{spanningZone, follows("east:db-a"), operator(asEast)}, nil},
		"a leader zone that this cluster lacks": {list{spanningZone, follows("east:db-z"), operator(asEast)},
			list{`error leader`}},
		"a leader zone in a cluster not on a list": {list{spanningZone, follows("north:db-a")}, list{`error leader`}},

		"a reference in another cluster":        {list{remote, operator(asEast)}, nil},
		"a reference, and no name for this one": {list{remote}, nil},
		"a reference that this cluster lacks": {list{remote, operator(asWest)}, list{
			`warning reference .*ReplicaTemplate/db .*is not among these manifests`,
			`error rights .*/scale`, `warning rights .*/status`}},

		"the ledger's name in another cluster": {list{spanningZone, foreign, operator(asWest)}, nil},
		"the ledger's name in the first":       {list{spanningZone, foreign, operator(asEast)}, list{`error ledger`}},
	} {
		t.Run(name, func(t *testing.T) {
			requireMatching(t, test.want, run(t, strings.Join(append(test.manifests, service), "\n---\n")))
		})
	}
}

func TestTheOperatorHasToWatchASharedLedger(t *testing.T) {
	withRules := func(flags, rules string) string {
		const narrow = `{apiGroups: ["", apps], resources: [pods, statefulsets, statefulsets/status], verbs: ["*"]},
  {apiGroups: [""], resources: [configmaps], verbs: [get, create, update]}`
		const wide = `{apiGroups: ["", apps], resources: ["*"], verbs: ["*"]}`
		manifests := installation(flags, rules)
		require.Contains(t, manifests, wide)
		return strings.Replace(manifests, wide, narrow, 1)
	}
	const byName = `{apiGroups: [""], resources: [configmaps], resourceNames: [echelon-db], verbs: [list, watch]}`
	cases{
		"in the first cluster": {list{spanningZone, withRules(asEast, "")},
			list{`error rights .*lacks list, watch on configmaps`}},
		"in another": {list{spanningZone, withRules(asWest, "")},
			list{`warning rights .*lacks list, watch on configmaps`}},
		"by its name":    {list{spanningZone, withRules(asEast, byName)}, nil},
		"without a list": {list{zoneA, withRules(asEast, "")}, nil},
	}.run(t, CheckPermissions)
}
