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
	require.Equal(t, alone[0], problems[1])
	require.Contains(t, problems[0].Message, "metadata has 8001 keys")
	require.Equal(t, settings.BlocksNothing, problems[0].Blocks)
}
