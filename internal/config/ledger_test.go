package config_test

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestLedgerLabelsAreParsedAndChecked(t *testing.T) {
	c, err := parse("-ledger.labels=team=storage, example.com/tier=")
	require.NoError(t, err)
	require.Equal(t, map[string]string{"team": "storage", "example.com/tier": ""}, c.LedgerLabels)
	for text, says := range map[string]string{
		"team":                           "has no value",
		"a b=c":                          "is not a label's key",
		"a=b c":                          "is not a label's value",
		"a=b,a=c":                        "is given twice",
		"app.kubernetes.io/managed-by=x": "Echelon sets",
	} {
		_, err := parse("-ledger.labels=" + text)
		require.ErrorContains(t, err, says)
	}
}
