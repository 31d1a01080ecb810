package cli

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"sigs.k8s.io/yaml"
)

func shown(t *testing.T, as format, text string) (raw, parsed string) {
	t.Helper()
	streams, _, out, _ := genericiooptions.NewTestIOStreams()
	require.NoError(t, show(&app{IOStreams: streams, format: as}, map[string][]string{"texts": {text}}, nil))
	var result map[string][]string
	if as == asJSON {
		require.NoError(t, json.Unmarshal(out.Bytes(), &result))
	} else {
		require.NoError(t, yaml.Unmarshal(out.Bytes(), &result))
	}
	return out.String(), result["texts"][0]
}

func TestDataOutputEscapesHiddenCharactersAndKeepsTheirValue(t *testing.T) {
	for _, as := range []format{asJSON, asYAML} {
		for _, text := range []string{
			"a\u009d", "\u009b2J", "a\u202eb", "a\x7f\x1b\r", "a\u2028b\nc\u0085", "\U000e0041\ufeff", "é盔 \"\\u202e\"",
		} {
			raw, parsed := shown(t, as, text)
			require.False(t, strings.ContainsFunc(raw, isHidden), "%q", raw)
			require.Equal(t, text, parsed)
		}
	}
}

func TestDataOutputTruncatesAHugeField(t *testing.T) {
	for _, as := range []format{asJSON, asYAML} {
		_, parsed := shown(t, as, strings.Repeat(`"盔`, 50_000))
		require.Equal(t, strings.Repeat(`"盔`, maxFieldSize/4)+"...", parsed)
	}
}
