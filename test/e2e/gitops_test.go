package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/workload"
	bed "echelon.dev/echelon/test/testbed"
)

// Argo CD and Flux do not run here. This makes the requests that they make.
func TestApplyingTheGitOpsExampleAgainLeavesTheReplicasAlone(t *testing.T) {
	t.Parallel()
	manifests := bed.Path("testdata", "examples", "gitops", "zones.yaml")
	for name, flags := range map[string][]string{
		"client-side": {"--field-manager=argocd-controller"},
		"server-side": {"--field-manager=kustomize-controller", "--server-side"},
	} {
		t.Run(name, func(t *testing.T) {
			n := namespace(t)
			run := func(verb string) string { return n.Kubectl(append([]string{verb, "-f", manifests}, flags...)...) }
			n.StartGuarding()
			run("apply")
			zones := n.Existing("store-zone-a", "store-zone-b", "store-zone-c")
			asked := func() string { return n.Kubectl("get", "replicatemplate", "store", "-o=jsonpath={.spec.replicas}") }
			bed.Await(t, "the HPA has set its minimum", func() bool { return asked() == "2" })
			n.Kubectl("scale", "replicatemplate", "store", "--replicas=3")
			bed.Await(t, "the zones follow", zones.At(3))
			zones.Settled()
			observer := zones.Observe()

			require.Empty(t, run("diff"), "a dry run shows no drift")
			require.NotContains(t, run("apply"), "Warning")
			require.True(t, zones.At(3)())
			require.Equal(t, "3", asked())
			require.Empty(t, observer.Damage().Order)
			require.Contains(t, n.Kubectl("get", "statefulset", zones[0].Name, "--show-managed-fields",
				`-o=jsonpath={.metadata.managedFields[?(@.manager=="`+workload.FieldManager+`")].fieldsV1.f:spec}`), "f:replicas")
		})
	}
}
