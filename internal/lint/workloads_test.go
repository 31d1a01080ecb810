package lint

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func (z zone) as(apiVersion, kind string) string {
	return strings.NewReplacer("apiVersion: apps/v1", "apiVersion: "+apiVersion, "kind: StatefulSet", "kind: "+kind).
		Replace(z.String())
}

func (z zone) deployment() string { return z.as("apps/v1", "Deployment") }
func (z zone) kruise() string     { return z.as("apps.kruise.io/v1beta1", "StatefulSet") }
func (z zone) pool() string       { return z.as("example.com/v1", "Pool") }

func poolDefinition(subresources string) string {
	return object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "pools.example.com", `spec: {group: example.com,
  names: {kind: Pool, plural: pools}, versions: [{storage: true, subresources: {`+subresources+`}}]}`)
}

const leaderIs = "grafana.com/rollout-downscale-leader: "

func TestALeaderZoneOfAnotherKind(t *testing.T) {
	follower := zone{name: "db-b", annotations: leaderIs + "db-a"}.String()
	deployments := installation("-workloads=deployments.apps", "")
	cases{
		"of a listed kind":    {list{zone{}.deployment(), follower, deployments}, nil},
		"without an operator": {list{zone{}.pool(), zone{name: "db-c"}.String(), follower}, nil},
		"misspelt": {list{zone{name: "db-z"}.deployment(), follower, deployments},
			list{`error leader StatefulSet/db-b: .*name one of deployments.apps/db-z`}},
		"of a kind that is not listed": {list{zone{}.pool(), zone{name: "db-c"}.String(), follower, deployments},
			list{`error leader StatefulSet/db-b`}},
		"with a StatefulSet's name": {list{zoneA, zone{}.deployment(), follower, deployments},
			list{`error leader StatefulSet/db-b: .*may mean statefulset/db-a or deployments.apps/db-a`}},
	}.run(t, CheckLeader)
}

func TestTheSettingsOfAnotherKind(t *testing.T) {
	follows := zone{name: "db-b", annotations: leaderIs + "db-a"}
	prepared := zone{name: "db-b", labels: prepares, annotations: mirrors + onPort + `"8080"`}
	cases{
		"a setting that it cannot honour": {list{prepared.deployment()},
			list{`error setting Deployment/db-b: .*prepare-downscale.*which pod leaves`}},
		"the same with stable members": {list{prepared.kruise()}, nil},
		"a malformed range": {list{zone{spec: `reserveOrdinals: ["5-3"]`}.kruise()},
			list{`error setting StatefulSet/db-a: .*spec.reserveOrdinals has "5-3"`}},
		"no /scale": {list{zoneA, follows.pool(), poolDefinition("")},
			list{`error setting Pool/db-b: .*a Pool has no scale subresource; take the kind out`}},
		"an object that only has the group's label": {
			list{zoneA, zone{annotations: "rollout-max-unavailable: x"}.pool()}, nil},
	}.run(t, CheckSetting)
}

func TestAKindThatTheOperatorDoesNotRead(t *testing.T) {
	mirroring := zone{annotations: mirrors}.deployment()
	cases{
		"not listed": {list{mirroring, installation("", "")},
			list{`warning operator Deployment/db-a: .*add deployments.apps to its flag -workloads`}},
		"listed by its kind": {list{mirroring, installation("-workloads=Deployment", "")}, nil},
	}.run(t, CheckOperator)
}

func TestThePermissionsForAnotherKind(t *testing.T) {
	findings := strings.Join(findingsOf(t, CheckPermissions, list{zoneA,
		zone{name: "db-b", annotations: leaderIs + "db-a"}.pool(), installation("-workloads=pools.example.com",
			`{apiGroups: [example.com], resources: [pools, pools/scale], verbs: [get, list, watch]}`)}), "\n")
	require.Regexp(t, `error rights .*lacks patch on pools.*scale.*no zone of that kind is scaled; grant it`, findings)
	require.NotContains(t, findings, "count as down")
}

func TestALoopThroughAReferenceIsFound(t *testing.T) {
	mirrorsPool := strings.NewReplacer("name: db,", "name: db-b,", "ReplicaTemplate", "Pool",
		"rollout-operator.grafana.com/v1", "example.com/v1").Replace(mirrors)
	cases{"with a leader zone": {
		list{zone{annotations: mirrorsPool}.String(), zone{name: "db-b", annotations: leaderIs + "db-a"}.pool()},
		list{`error reference StatefulSet/db-a: .*db-a -> pools.example.com/db-b -> db-a`},
	}}.run(t, CheckReference)
}

func TestABudgetOverOtherKinds(t *testing.T) {
	pool := zone{name: "db-b", annotations: leaderIs + "db-a"}.pool()
	cases{
		"two with stable members": {list{zone{}.kruise(), zone{name: "db-b"}.kruise(), zoneBudget("db", "")}, nil},
		"one name in two kinds":   {list{zoneA, zone{spec: "reserveOrdinals: [0]"}.kruise(), zoneBudget("db", "")}, nil},
		"a selector": {
			list{zoneA, pool, poolDefinition("scale: {labelSelectorPath: .status.selector}"), zoneBudget("db", "")}, nil},
		"no selector": {list{zoneA, pool, poolDefinition("scale: {}"), zoneBudget("db", "")},
			list{`error budget Pool/db-b: .*set labelSelectorPath in its CRD`}},
	}.run(t, CheckBudget)
}

func TestAnAutoscalerOnAFollowerOfAnotherKind(t *testing.T) {
	cases{"a Deployment": {list{zone{annotations: mirrors}.deployment(), hpa("apps/v1", "Deployment", "db-a")},
		list{`error autoscaler .*aim the autoscaler at what the Deployment follows`}}}.run(t, CheckAutoscaler)
}
