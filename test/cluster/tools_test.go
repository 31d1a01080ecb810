//go:build cluster

package cluster

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/settings"
)

// tool is a way to deploy an application. Forcing means that it takes fields over from other managers.
type tool func(a *application, force bool) error

func helmUpgrade(a *application, force bool) error {
	_, err := a.try(a.valuesFile(), "helm", "upgrade", "--install", a.group, applicationChart, "--values=-",
		"--server-side=true", "--force-conflicts="+strconv.FormatBool(force))
	return err
}

func serverSideApply(a *application, force bool) error {
	_, err := a.try(a.manifest(), "kubectl", "apply", "--filename=-",
		"--server-side", "--force-conflicts="+strconv.FormatBool(force))
	return err
}

func clientSideApply(a *application, _ bool) error {
	_, err := a.try(a.manifest(), "kubectl", "apply", "--filename=-")
	return err
}

func replace(a *application, _ bool) error {
	if _, err := a.try("", "kubectl", "get", "service", a.group); err != nil {
		_, err = a.try(a.manifest(), "kubectl", "create", "--filename=-")
		return err
	}
	_, err := a.try(a.manifest(), "kubectl", "replace", "--filename=-")
	return err
}

// This follows the section "Helm and kubectl" of docs/guide-gitops.md.
func TestDeployingAManifestThatStatesReplicasCostsNoPod(t *testing.T) {
	t.Parallel()
	n := install(t, "tools", tested)
	for name, c := range map[string]struct {
		deploy    tool
		conflicts bool
	}{
		"helm":        {helmUpgrade, true},
		"server-side": {serverSideApply, true},
		"apply":       {clientSideApply, false},
		"replace":     {replace, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			store := n.in(t).application(name, values{
				Mirror: true, Replicas: 1, Annotations: map[string]string{settings.KeyOwner: "enforce"},
			})
			store.setReference(2)
			require.NoError(t, c.deploy(store, false))
			store.awaitSize(2)
			store.requireNoWriteHarmed()

			removed := store.observe()
			redeploy := func(step string, force bool, size int) {
				t.Helper()
				store.values.Annotations["step"] = step
				require.NoError(t, c.deploy(store, force), step)
				require.Equal(t, []int{size, size, size}, store.replicas(t), step)
				stored := store.kubectl("get", "statefulset", store.zone("zone-c"),
					"--output=jsonpath={.metadata.annotations.step}")
				require.Equal(t, step, stored, "the rest of the manifest is stored")
			}
			if c.conflicts {
				require.ErrorContains(t, c.deploy(store, false), ".spec.replicas", "Echelon manages the field")
			}
			redeploy("with fewer replicas than the target", true, 2)
			redeploy("once more, without force", false, 2)
			store.values.Replicas = 4
			redeploy("with more replicas than the target", true, 2)
			store.values.Replicas = 0
			redeploy("with the field taken out", false, 2)

			store.setReference(3)
			store.awaitSize(3)
			redeploy("without the field, after Echelon has scaled", false, 3)
			removed.requireNone(5 * time.Second)
			assert.Empty(t, store.status(t).Reasons)
			store.requireNoWriteHarmed()
		})
	}
}
