package display_test

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/display"
)

func TestAUsersTextIsEscapedForTerminals(t *testing.T) {
	for text, want := range map[string]string{
		`say "é"`: `say "é"`, "a\nb": `a\nb`, "\x1b[2J": `\x1b[2J`, "\xff": `\xff`,
	} {
		require.Equal(t, want, display.Printable(text), strconv.Quote(text))
	}
}
