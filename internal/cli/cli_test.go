package cli

import (
	"encoding/json"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/cli-runtime/pkg/genericiooptions"

	"echelon.dev/echelon/internal/cli/view"
	"echelon.dev/echelon/internal/lint"
	"echelon.dev/echelon/test/statustest"
)

// run runs a command line against an API server that refuses connections.
func run(t *testing.T, stdin string, args ...string) (code int, stdout, stderr string) {
	t.Helper()
	gone := httptest.NewServer(nil)
	gone.Close()
	streams, in, out, errOut := genericiooptions.NewTestIOStreams()
	in.WriteString(stdin)
	code = Run(t.Context(), append([]string{"--kubeconfig=" + os.DevNull, "--server=" + gone.URL}, args...), streams)
	return code, out.String(), errOut.String()
}

func TestMistakesOnTheCommandLine(t *testing.T) {
	for args, wantError := range map[string]string{
		"stauts":                 "Did you mean this?\nstatus",
		"status a b":             "status takes the name of one group; see kubectl echelon status --help",
		"status -o wide":         "write json or yaml",
		"wait":                   "wait takes the name of one group",
		"wait db --timeout=10":   `missing unit in duration "10"`,
		"wait db --timeout=-1s":  "--timeout is negative",
		"pause":                  "pause takes the names of groups or zones",
		"pause db -A":            "unknown shorthand flag",
		"can-evict prod/db-0":    "give the namespace with -n",
		"can-evict node":         "lacks a name",
		"can-evict sts/db":       "can-evict takes pods or nodes",
		"lint -f -":              "found no Kubernetes object in -",
		"status":                 "listing StatefulSets: ",
		"wait db":                "connection refused",
		"status --\x1b[2Jwatch":  `\x1b[2Jwatch`,
		"status --context=other": "context: other",
	} {
		code, stdout, stderr := run(t, "", strings.Fields(args)...)
		require.Equal(t, ExitError, code, args)
		require.Empty(t, stdout, args)
		require.Contains(t, stderr, wantError, args)
	}
}

func TestLintNeedsNoCluster(t *testing.T) {
	files, err := filepath.Glob(examples + "/*.yaml")
	require.NoError(t, err)
	require.NotEmpty(t, files)
	for _, example := range files {
		code, stdout, _ := run(t, "", "lint", "-f", example)
		require.Equal(t, ExitYes, code, stdout)
	}

	const manifest = "apiVersion: apps/v1\nkind: StatefulSet\n" +
		"spec: {serviceName: db, updateStrategy: {type: OnDelete}}\n" +
		"metadata:\n  name: \"db\\e[2J\"\n  labels: {rollout-group: db}\n"
	const warning = `stdin:1: warning: StatefulSet/db\x1b[2J: spec.serviceName: ` +
		"the Service db is not among these manifests, and without it the pods have no DNS names; " +
		"add a headless Service of that name [service]\n0 errors and 1 warning in 1 object\n"
	for args, want := range map[string]int{"lint -f -": ExitYes, "lint - --strict": ExitNo} {
		code, stdout, stderr := run(t, manifest, strings.Fields(args)...)
		require.Equal(t, want, code)
		require.Equal(t, warning, stdout+stderr)
	}

	code, stdout, _ := run(t, manifest+"  annotations: {rollout-max-unavailable: x}",
		"lint", "-R", "-f", "-", "-o", "JSON", "-n", "prod")
	require.Equal(t, ExitNo, code)
	var result lint.Result
	require.NoError(t, json.Unmarshal([]byte(stdout), &result))
	require.Equal(t, lint.Origin{File: "stdin", Line: 1, Namespace: "prod", Kind: "StatefulSet", Name: "db\x1b[2J"},
		result.Findings[0].Origin)
}

func TestWatchOutputFitsTheTerminal(t *testing.T) {
	var frame strings.Builder
	require.NoError(t, screen{view.Style{Width: 80}, 10}.redraw(&frame, statustest.Report(), false))
	require.Equal(t, 9, strings.Count(frame.String(), "\n"))
	require.Contains(t, frame.String(), "prod/ingester  Blocked")
	require.Contains(t, frame.String(), "more lines; name one group")
}
