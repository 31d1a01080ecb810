package lint

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/test/project"
	"echelon.dev/echelon/test/surface"
)

func TestTheNamesOfTheChecksStayAndAreDocumented(t *testing.T) {
	manual, err := os.ReadFile(project.Path("docs", "cli.md"))
	require.NoError(t, err)
	var names []string
	for _, check := range Checks() {
		require.Contains(t, string(manual), "\n| `"+string(check)+"` |")
		names = append(names, string(check))
	}
	surface.Pin(t, "lint-checks", names)
}
