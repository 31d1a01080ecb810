package status_test

import (
	"os"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/reason"
)

func TestEveryCodeHasATroubleshootingEntry(t *testing.T) {
	page, err := os.ReadFile("../../docs/troubleshooting.md")
	require.NoError(t, err)
	var entries []reason.Code
	section := ""
	for _, match := range regexp.MustCompile(`(?m)^(###?) (\w+)\n\n[^#\s]`).FindAllStringSubmatch(string(page), -1) {
		if match[1] == "##" {
			section = match[2]
			continue
		}
		code := reason.Code(match[2])
		entries = append(entries, code)
		require.Equal(t, code.Warning(), section == "Faults", "%s is under %s", code, section)
		require.Equal(t, code.Next() == "", section == "Changes", "%s is under %s", code, section)
	}
	require.ElementsMatch(t, reason.Codes(), entries)
}
