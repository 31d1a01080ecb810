package e2e

import (
	"bytes"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/settings"
	bed "echelon.dev/echelon/test/testbed"
)

func TestProgramsFromGoInstallWorkWithoutTheirSource(t *testing.T) {
	n := namespace(t)
	clone, bin := cloneProject(t), t.TempDir()
	commit := runIn(t, clone, "git", "rev-parse", "HEAD")[:12]
	// These are the settings of make build, so the packages come from the build cache.
	runIn(t, clone, "env", "GOBIN="+bin, "CGO_ENABLED=0", "nice", "go", "install", "-trimpath",
		"-tags=grpcnotrace", "./cmd/...")
	require.NoError(t, os.RemoveAll(clone))

	run := func(program string, args ...string) string {
		return runIn(t, bin, append([]string{"env", "-i", "HOME=" + bin, "./" + program}, args...)...)
	}
	for program, flag := range map[string]string{"echelon": "-version", "kubectl-echelon": "--version"} {
		require.Regexp(t, program+` v\S+-`+commit+` \(go`, run(program, flag))

		// This machine's time zone files would hide their absence from the program.
		content, err := os.ReadFile(filepath.Join(bin, program))
		require.NoError(t, err)
		require.True(t, bytes.Contains(content, []byte("Pacific/Chatham")), "%s has no time zones built in", program)
	}

	zone := n.Zone("db", "a", 1, bed.Annotation(settings.KeyWindow, "Mon 09:00-17:00 Pacific/Chatham"))
	bed.Zones{zone}.Settled()
	require.Contains(t, run("kubectl-echelon", "status", "--kubeconfig="+n.Kubeconfig, "-n", n.Name), "/db  Settled")
	require.Contains(t, run("kubectl-echelon", "lint", "-f", bed.Path("testdata", "examples", "zones.yaml")), "0 errors")

	operator := n.Run(bed.Launch{Binary: filepath.Join(bin, "echelon")}).AwaitReady()
	for path, file := range map[string]string{
		"/status":          "page.html",
		"/status/page.css": "page.css",
		"/status/page.js":  "page.js",
	} {
		want, err := os.ReadFile(bed.Path("internal", "page", "assets", file))
		require.NoError(t, err)
		code, body := operator.Get(path)
		require.Equal(t, http.StatusOK, code, path)
		require.Equal(t, string(want), body, path)
	}
	bed.Await(t, "the page's data has the zone", func() bool {
		_, report := operator.Get("/status.json")
		return strings.Contains(report, zone.Name)
	})
}
