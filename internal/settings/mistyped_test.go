package settings_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/settings"
)

func TestThousandsOfUnknownKeysAreCountedAndHideNoMistakeThatBlocks(t *testing.T) {
	annotations := map[string]string{"rollout-max-unavailabel": "2"}
	alone := settings.Parse(nil, annotations).Problems
	require.Len(t, alone, 1)
	for i := range 8000 {
		annotations[fmt.Sprint("echelon.dev/unknown-", i)] = "x"
	}
	problems := settings.Parse(nil, annotations).Problems
	require.Len(t, problems, 22)
	require.Equal(t, alone[0], problems[20])
	require.Contains(t, problems[21].Message, "metadata has 7980 more unknown keys")
	require.Equal(t, settings.BlocksNothing, problems[21].Blocks)
}
