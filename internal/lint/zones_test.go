package lint

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAZoneInTheWrongGroup(t *testing.T) {
	third := zone{name: "db-c"}.String()
	relabelled := func(zone, name string, times int) string {
		return strings.Replace(zone, "rollout-group: db", "rollout-group: "+name, times)
	}
	cases{
		"unlike its pods": {list{zoneA, relabelled(zoneB, "bd", 1)},
			list{`error group StatefulSet/db-b: label rollout-group is "bd", but its pods have "db"`}},
		"in a renamed group": {list{relabelled(zoneA, "store", 1)}, list{`warning group StatefulSet/db-a`}},
		"like its pods": {list{zoneA, zoneB, relabelled(third, "dbb", 2)},
			list{`warning group StatefulSet/db-c: .*as db-a, db-b; did you mean db\?`}},
		"a similar group of another application": {
			list{zoneA, zoneB, relabelled(zone{name: "db2-a"}.String(), "db2", 2)}, nil},
	}.run(t, CheckGroup)
}

func TestANameThatIsTooLongForPods(t *testing.T) {
	cases{
		"52 characters": {list{zone{name: strings.Repeat("a", 52)}.String()}, nil},
		"53 characters": {list{zone{name: strings.Repeat("a", 53)}.String()}, list{`error name .*has 53 characters`}},
	}.run(t, CheckName)
}

func TestRolloutLastAlsoOrdersZonesOfOnePod(t *testing.T) {
	const last = "echelon.dev/rollout-last: role=leader"
	require.Empty(t, findingsOf(t, CheckGate,
		list{zone{annotations: last}.String(), zone{name: "db-b", annotations: last}.String()}))
}

func TestABudgetOnAGroupOfOneStatefulSet(t *testing.T) {
	cases{
		"alone": {list{zoneA, zoneBudget("db", "")}, list{`warning budget ZoneAwarePodDisruptionBudget/db: `}},
		"beside another group": {list{zoneA, strings.ReplaceAll(zoneB, "group: db", "group: web"), zoneBudget("db", "")},
			list{`error budget ZoneAwarePodDisruptionBudget/db: `}},
	}.run(t, CheckBudget)
}

func TestNoDeleteOnAClaimThatADownscaleDeletes(t *testing.T) {
	const guarded = `, labels: {echelon.dev/no-delete: "true"}`
	set := func(policy, metadata string) string {
		return zone{spec: "persistentVolumeClaimRetentionPolicy: {whenScaled: " + policy + "}, " +
			"volumeClaimTemplates: [{metadata: {name: data" + metadata + "}}]"}.String()
	}
	claim := func(name string) string { return object("v1", "PersistentVolumeClaim", name+guarded, "") }
	cases{
		"on the template": {list{set("Delete", guarded)}, list{`warning volume-claim .*claim template data has`}},
		"on a claim": {list{set("Delete", ""), claim("data-db-a-2")},
			list{`warning volume-claim StatefulSet/db-a: .*PersistentVolumeClaim data-db-a-2\.`}},
		"on the claim of another zone": {list{set("Delete", ""), claim("data-db-a-b-2")}, nil},
		"on claims that are retained":  {list{set("Retain", guarded), claim("data-db-a-2")}, nil},
	}.run(t, CheckClaim)
}

func TestSettingsThatRolloutOperatorWouldNotKeep(t *testing.T) {
	delayed := func(delay string) list {
		return list{zone{annotations: mirrors + `grafana.com/rollout-prepare-delayed-downscale-url: "http://pod/x", ` +
			"grafana.com/rollout-delayed-downscale: " + delay}.String()}
	}
	paused := func(pause string, more ...string) list {
		z := zone{labels: "grafana.com/min-time-between-zones-downscale: " + pause, annotations: mirrors}
		return append(more, z.String(), zone{name: "db-b", annotations: mirrors}.String())
	}
	migrated := strings.Replace(installation("", ""), "{name: op}", "{name: rollout-operator}", 1)
	cases{
		"a delay with a fraction":             {delayed("1.5h"), list{`warning switch-back .*even up; write 1h30m$`}},
		"a delay in days":                     {delayed("2d"), nil},
		"a pause in days":                     {paused("2d"), list{`warning switch-back .*"2d".*write 48h0m0s$`}},
		"a pause with a fraction":             {paused("1.5h", installation("", "")), nil},
		"a pause after a migration":           {paused("12h", migrated), list{`db-a would shrink without a pause`}},
		"a pause that rollout-operator keeps": {paused("12h, "+prepares, migrated), nil},
	}.run(t, CheckSwitchBack)
}

func TestAConfigMapWithTheLedgersName(t *testing.T) {
	named := func(metadata, rest string) list { return list{zoneA, object("v1", "ConfigMap", metadata, rest)} }
	const ledger = `data: {ledger.json: '{"version": 1}'}`
	cases{
		"with other data": {named("echelon-db", "data: {a: b}"),
			list{`error ledger ConfigMap/echelon-db: the ledger of group db .*someone else's`}},
		"empty, and Helm's": {named("echelon-db, labels: {app.kubernetes.io/managed-by: Helm}", ""),
			list{`not labelled as Echelon's`}},
		"empty, with an owner": {named("echelon-db, ownerReferences: [{kind: App, name: x}]", ""),
			list{`not labelled as Echelon's`}},
		"immutable":   {named("echelon-db", ledger+"\nimmutable: true"), list{`is immutable`}},
		"corrupt":     {named("echelon-db", "data: {ledger.json: x}"), list{`is corrupt`}},
		"a ledger":    {named("echelon-db", ledger), nil},
		"of no group": {named("echelon-web", "data: {a: b}"), nil},
		"of a budget that spans groups": {
			append(named("echelon-db.zpdb", "data: {a: b}"), strings.Replace(zoneB, "rollout-group: db", "a: b", 1),
				strings.Replace(zoneBudget("db", ""), "{rollout-group: db}", "{}", 1)),
			list{`the ledger of budget db`}},
	}.run(t, CheckLedger)
}
