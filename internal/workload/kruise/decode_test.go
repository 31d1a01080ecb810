package kruise

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

func decoded(t *testing.T, annotations, spec string) *workload.Workload {
	t.Helper()
	object, err := yaml.YAMLToJSON([]byte(`{metadata: {name: a, labels: {rollout-group: db}, annotations: {` +
		annotations + `}}, spec: {replicas: 3, serviceName: db, selector: {matchLabels: {name: a}}, ` + spec + `}}`))
	require.NoError(t, err)
	w, _, err := Decode("prod", object)
	require.NoError(t, err)
	return w
}

const onDelete = "updateStrategy: {type: OnDelete}, "

func TestTheMembersFollowReserveOrdinals(t *testing.T) {
	for reserved, want := range map[string][]int{
		`null`:                {0, 1, 2},
		`[1]`:                 {0, 2, 3},
		`[4, "0-2", 1]`:       {3, 5, 6},
		`["2-2147483646", 0]`: {1, 2147483647, 2147483648},
	} {
		w := decoded(t, "", onDelete+"reserveOrdinals: "+reserved)
		require.Equal(t, "statefulsets.apps.kruise.io/a", w.Name)
		require.Empty(t, w.Problems, reserved)
		require.Equal(t, want, slices.Collect(w.All), reserved)
	}
}

func TestUnknownMembersStopTheScalingAndNameTheFix(t *testing.T) {
	for spec, want := range map[string]string{
		`reserveOrdinals: [-1]`:             `spec.reserveOrdinals has "-1"`,
		`reserveOrdinals: ["5-3"]`:          "write a list such as 1,3-5",
		`reserveOrdinals: ["0-9999999999"]`: `spec.reserveOrdinals has "0-9999999999"`,
		`ordinals: {start: 2}`:              "remove spec.ordinals",
	} {
		problem := decoded(t, "", onDelete+spec).BlockingProblem(settings.BlocksScaling)
		require.NotNil(t, problem, spec)
		require.Contains(t, problem.Message, want)
	}
}

func TestWithoutOnDeleteAnObjectIsOnlyScaled(t *testing.T) {
	w := decoded(t, settings.KeyDecommissionURL+`: "http://pod/leave", `+settings.KeyDesiredReserved+`: "2"`,
		"reserveOrdinals: [1]")
	require.True(t, w.Unnumbered)
	require.Equal(t, "name=a", w.PodSelector.String())
	require.Equal(t, workload.Ordinals{Replicas: 3, Reserved: "1"}, w.Numbering(), "the guards still see a pod leave")
	require.Contains(t, w.ProblemWith(settings.KeyDecommissionURL).Message, "set spec.updateStrategy.type to OnDelete")
	require.Contains(t, w.ProblemWith(settings.KeyDesiredReserved).Message, "is OnDelete; remove it")
}

func TestAPatchWritesSingleOrdinalsAsNumbers(t *testing.T) {
	for reserved, want := range map[settings.OrdinalSet]string{"1,3-5": `[1, "3-5"]`, "": "null"} {
		body, err := encode(workload.Patch{
			Metadata: workload.PatchMetadata{ResourceVersion: "7"},
			Spec:     workload.PatchSpec{Replicas: new(2), Reserved: &reserved},
		})
		require.NoError(t, err)
		require.JSONEq(t, `{"metadata": {"resourceVersion": "7"}, "spec": {"replicas": 2, "reserveOrdinals": `+want+`}}`,
			string(body))
	}
}
