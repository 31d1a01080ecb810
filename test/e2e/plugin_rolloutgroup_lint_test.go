package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/cli"
	bed "echelon.dev/echelon/test/testbed"
)

const demandingSpec = `quorum: true
topologyKey: topology.kubernetes.io/zone
checks:
  caughtUp: {http: {port: admin, secretName: login}}
  isLeader: {exec: {container: app, command: [/role]}}`

func TestLintSaysWhatALiveRolloutGroupLacks(t *testing.T) {
	n := namespace(t)
	n.Kubectl("create", "service", "clusterip", "kv", "--clusterip=None")
	n.Members("kv", 3)
	n.RolloutGroup("kv").Create(demandingSpec)
	findings := plugin(n, cli.ExitNo, "lint")
	require.Contains(t, findings, "the Secret login does not exist")
	require.Contains(t, findings, "exec or secretName do not run")

	n.Kubectl("create", "secret", "generic", "login", "--from-literal=token=swordfish")
	installChart(n, bed.Chart(), "")
	findings = plugin(n, cli.ExitNo, "lint")
	require.Contains(t, findings, "lacks create on pods/exec")
	require.Contains(t, findings, "cannot use the Secret login")

	n.Helm("rolloutGroups: {exec: true, secrets: [login]}", "upgrade", "echelon", bed.Chart(), "--reuse-values")
	bed.Await(t, "lint finds nothing", func() bool {
		run := startPlugin(n, "lint", "--strict")
		code := run.exit()
		t.Log(run.out.String())
		return code == cli.ExitYes
	})
}

func TestLintFindsNothingInTheRecipesBesideTheChart(t *testing.T) {
	n := namespace(t)
	manifests := n.Helm("rolloutGroups: {exec: true, secrets: [elasticsearch-checks, openbao-checks, rabbitmq-checks]}",
		"template", "echelon", bed.Chart(), "--include-crds")
	release := filepath.Join(t.TempDir(), "release.yaml")
	require.NoError(t, os.WriteFile(release, []byte(manifests), 0o600))
	require.Contains(t, plugin(n, cli.ExitYes, "lint", "--strict", "-f", release, "-f", bed.Path("recipes")),
		"0 errors and 0 warnings")
}
