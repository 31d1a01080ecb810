package peer_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/peer"
)

func TestAKubeconfigIsReadWithoutQuotingIt(t *testing.T) {
	const good = `{clusters: [{name: c, cluster: {server: "https://127.0.0.1:1"}}],
		users: [{name: u, user: {token: s3cret}}],
		contexts: [{name: west, context: {cluster: c, user: u, namespace: db}}]}`
	for name, tt := range map[string]struct {
		text    string
		several bool
		want    string
	}{
		"good":                        {text: good},
		"not YAML":                    {text: "token: s3cret: [", want: "is not a kubeconfig"},
		"a value of the wrong type":   {text: "users: s3cret", want: "is not a kubeconfig"},
		"a context without a cluster": {text: strings.Replace(good, "cluster: c,", "cluster: d,", 1), want: `"west" has a`},
		"a namespace for several":     {text: good, several: true, want: `"west" has a namespace`},
	} {
		t.Run(name, func(t *testing.T) {
			reader := peer.KubeconfigReader{Path: filepath.Join(t.TempDir(), "peers"), SeveralNamespaces: tt.several}
			require.NoError(t, os.WriteFile(reader.Path, []byte("---\n"+strings.ReplaceAll(tt.text, "\t", " ")), 0o600))
			first, err := reader.Read()
			if tt.want != "" {
				require.ErrorContains(t, err, tt.want)
				require.NotContains(t, err.Error(), "s3cret")
				return
			}
			require.NoError(t, err)
			again, err := reader.Read()
			require.NoError(t, err)
			require.Same(t, first, again)
		})
	}
}
