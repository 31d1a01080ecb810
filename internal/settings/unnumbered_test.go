package settings_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/settings"
)

func TestAKindWithoutStablePodsReportsWhatItCannotHonour(t *testing.T) {
	type keys = map[string]string
	for name, tc := range map[string]struct {
		labels, annotations keys
		podsKnown           bool
		want                string
		blocks              settings.Effect
	}{
		"a delay": {nil, keys{settings.KeyDelay: "1h"}, true, "which pod leaves",
			settings.BlocksScaling | settings.BlocksDownscale},
		"a preparation": {keys{settings.KeyPrepare: "true"}, nil, true, "which pod leaves",
			settings.BlocksScaling | settings.BlocksDownscale},
		"a soak":                    {nil, keys{settings.KeySoak: "5m"}, true, "has no effect", settings.BlocksNothing},
		"a step without a selector": {nil, keys{settings.KeyDownStep: "1"}, false, "no selector", settings.BlocksScaling},
	} {
		problems := settings.ParseUnnumbered(settings.Unnumbered{Kind: "Pool", PodsKnown: tc.podsKnown},
			tc.labels, tc.annotations).Problems
		require.Len(t, problems, 1, name)
		require.Contains(t, problems[0].Message, tc.want, name)
		require.Equal(t, tc.blocks, problems[0].Blocks, name)
	}
	require.Empty(t, settings.ParseUnnumbered(settings.Unnumbered{Kind: "Pool", PodsKnown: true},
		keys{settings.KeyPrepare: "false"},
		keys{settings.KeyDownStep: "1", settings.KeyLeader: "a"}).Problems,
		"a switch that is off asks for nothing, and a step needs only a selector")
}
