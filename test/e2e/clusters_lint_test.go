package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/settings"
	bed "echelon.dev/echelon/test/testbed"
)

// onlyTheTestbedsFindings matches an output of lint with nothing but the warnings that every zone of the testbed gets.
const onlyTheTestbedsFindings = `^(.*warning: .*\[(rights|service|webhook)\]\n)*0 errors`

func TestLintChecksTheOtherClustersOfAGroup(t *testing.T) {
	clusters := connected(t, 2)
	east, west := clusters[0], clusters[1]
	zones := clusters.Group("db", 1)
	require.NoError(t, east.Budget("db", bed.JSON{"maxUnavailable": 1}))
	lint := func(c *bed.Cluster, pattern string) {
		t.Helper()
		pluginIn(c, pattern, "lint")
	}
	lint(east, `warning: .*this one seems to be "[^"]*", which is not in the annotation .*\[peer\]`)
	pluginIn(east, `warning: .*ConfigMap echelon-db in cluster east, does not exist.*\[ledger\]`,
		"lint", "--peer-contexts=east=testbed")

	t.Log("a cluster without Echelon, and without the budget")
	clusters[:1].Start()
	lint(east, `error: StatefulSet/db-zone-a: .*cluster west has no operator that has listed db-zone-a.*\[peer\]`)
	lint(east, `error: ZoneAwarePodDisruptionBudget/db: cluster west has no budget that selects west:db-zone-a.*\[peer\]`)

	t.Log("nothing is wrong")
	require.NoError(t, west.Budget("db", bed.JSON{"maxUnavailable": 1}))
	clusters[1:].Start()
	for _, c := range clusters {
		lint(c, onlyTheTestbedsFindings)
	}

	t.Log("a cluster that forbids, or does not answer")
	west.To["east"].ActAs("nobody")
	lint(west, `(?s)warning: [^\n]*not checked, because for you cluster east refuses: [^\n]*\[peer\].*`+
		`warning: [^\n]*its ledger, ConfigMap echelon-db, [^\n]*\[ledger\].*0 errors`)
	west.To["east"].ActAs("")
	east.To["west"].Cut()
	lint(east, `warning: .*not checked, because for you cluster west does not answer.*\[peer\]`)
	east.To["west"].Mend()

	t.Log("a cluster on another list")
	zones[1].Annotate(settings.KeyClusters, "east,west,north")
	lint(east, `error: .*cluster west has "east,west,north" in the annotation .*\[peer\]`)
	lint(west, `warning: .*cluster north has no context "north" in your kubeconfig.*\[peer\]`)
	zones[1].Annotate(settings.KeyClusters, "east,west")

	t.Log("a ledger in an unknown format")
	east.Kubectl("patch", "configmap", "echelon-db", `--patch={"data": {"ledger.json": "{\"version\": 99}"}}`)
	lint(west, `error: .*in cluster east, the ledger, ConfigMap echelon-db, cannot be used.*\[ledger\]`)
}

func TestLintLooksForAReferenceInItsOwnCluster(t *testing.T) {
	clusters := connected(t, 2)
	east, west := clusters[0], clusters[1]
	ref := west.Reference(bed.ReplicaTemplate, "db")
	east.Zone("db", "a", 1, bed.Mirror(ref), bed.Annotation(settings.KeyMirrorCluster, "west"))

	pluginIn(east, `error: StatefulSet/db-zone-a: in cluster west, .*create the ReplicaTemplate.*\[reference\]`, "lint")
	ref.Create(1)
	pluginIn(east, onlyTheTestbedsFindings, "lint")
	east.To["west"].ActAs("nobody")
	pluginIn(east, `warning: .*ReplicaTemplate/west:db was not checked, because you lack get on .* there`, "lint")
	east.To["west"].Cut()
	pluginIn(east, `warning: .*west:db was not checked, because for you cluster west does not answer`, "lint")
}
