package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kstatus "sigs.k8s.io/cli-utils/pkg/kstatus/status"
)

func TestTheRolloutGroupSchemaChecksOnlyTypesAndSizes(t *testing.T) {
	n := namespace(t)
	create := func(name, spec string) error { return n.RolloutGroup(name).TryCreate(spec, metav1.DryRunAll) }
	for _, check := range []string{
		`{http: {port: 2379, scheme: https, headers: {Accept: text/plain}}, expect: {status: 200}, from: Peers}`,
		`{http: {port: admin, method: POST, body: "{}", secretName: login}, expect: {status: [200, 204]}}`,
		`{exec: {container: app, command: [/bin/check, --all]}, timeout: 30s}`,
		`{query: up, expect: {body: "("}}`,
	} {
		for _, name := range []string{"safeToStop", "caughtUp", "isLeader", "stepDown"} {
			require.NoError(t, create("db", "checks: {"+name+": "+check+"}"))
		}
	}
	for spec, says := range map[string]string{
		`quorum: "yes"`: "spec.quorum",
		`checks: {caughtUp: {http: {path: /health}}}`:                    "spec.checks.caughtUp.http.port: Required",
		`checks: {stepDown: {exec: {container: app}}}`:                   "spec.checks.stepDown.exec.command: Required",
		`checks: {isLeader: {expect: {code: 200}}}`:                      `unknown field "spec.checks.isLeader.expect.code"`,
		`checks: {caughtUp: {query: ` + strings.Repeat("a", 5000) + `}}`: "spec.checks.caughtUp.query: Too long",
	} {
		require.ErrorContains(t, create("db", spec), says)
	}
	require.NoError(t, create(strings.Repeat("a", 63), "{}"))
	require.ErrorContains(t, create(strings.Repeat("a", 64), "selector: null"), "metadata.name: Too long")
}

func TestARolloutGroupThatEchelonHasNotSeenIsInProgress(t *testing.T) {
	n := namespace(t)
	object := n.RolloutGroup("db").Create("quorum: true").Get()
	result, err := kstatus.Compute(object)
	require.NoError(t, err)
	require.Equal(t, kstatus.InProgressStatus, result.Status)
	health, _ := argoHealth(t, object.Object)
	require.Equal(t, "Progressing", health)
}
