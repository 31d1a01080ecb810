package peer

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/reason"
)

// Kubeconfig holds the way to each other cluster. It is never changed.
type Kubeconfig struct {
	text      []byte
	endpoints map[string]endpoint
}

type endpoint struct {
	server    *url.URL
	transport http.RoundTripper
	// namespace is the context's, or "".
	namespace string
}

// KubeconfigReader reads the file of -cluster.peers.
type KubeconfigReader struct {
	Path string
	// SeveralNamespaces refuses a context with a namespace, which could stand for only one of those that are served.
	SeveralNamespaces bool
	// Configure adjusts the client of each context. It is optional.
	Configure func(*rest.Config) error

	last *Kubeconfig
}

// Read returns the same Kubeconfig for as long as the file stays the same. No error quotes the file, which holds
// credentials. The client reads a token or a certificate that the file only names again by itself.
func (r *KubeconfigReader) Read() (*Kubeconfig, error) {
	text, err := os.ReadFile(r.Path)
	if err != nil {
		return nil, fmt.Errorf("-cluster.peers: %w", err)
	}
	if r.last != nil && bytes.Equal(text, r.last.text) {
		return r.last, nil
	}
	config, err := clientcmd.LoadFromFile(r.Path)
	if err != nil || clientcmd.ResolveLocalPaths(config) != nil {
		return nil, fmt.Errorf("-cluster.peers: %s is not a kubeconfig; check it with kubectl config view", r.Path)
	}
	next := &Kubeconfig{text: text, endpoints: map[string]endpoint{}}
	for _, name := range slices.Sorted(maps.Keys(config.Contexts)) {
		if next.endpoints[name], err = r.endpointOf(config, name); err != nil {
			return nil, fmt.Errorf("-cluster.peers: the context %q %w", display.Truncate(name), err)
		}
	}
	r.last = next
	return next, nil
}

func (r *KubeconfigReader) endpointOf(config *clientcmdapi.Config, name string) (endpoint, error) {
	e := endpoint{namespace: config.Contexts[name].Namespace}
	if e.namespace != "" && r.SeveralNamespaces {
		return e, errors.New("has a namespace, which cannot stand for several; remove it, or serve one namespace")
	}
	unusable := errors.New("has a cluster or a user that is missing or invalid; try it with kubectl --context")
	api, err := clientcmd.NewNonInteractiveClientConfig(*config, name, &clientcmd.ConfigOverrides{}, nil).ClientConfig()
	if err != nil {
		return e, unusable
	}
	if r.Configure != nil {
		if err := r.Configure(api); err != nil {
			return e, err
		}
	}
	if e.server, _, err = rest.DefaultServerUrlFor(api); err != nil {
		return e, unusable
	}
	if e.transport, err = rest.TransportFor(api); err != nil {
		return e, unusable
	}
	return e, nil
}

func noContext(cluster string) *group.ClusterError {
	return group.NewClusterError(cluster, reason.ClusterUnreachable,
		"has no context in the operator's -cluster.peers (chart value clusters.peersSecret); add one under that name")
}

// send sends a request to the server that the file names now, with the credentials that it has now.
func (k *Kubeconfig) send(cluster string, request *http.Request) (*http.Response, error) {
	e, found := k.endpoints[cluster]
	if !found {
		return nil, noContext(cluster)
	}
	request = request.Clone(request.Context())
	request.Host, request.URL.Scheme, request.URL.Host = "", e.server.Scheme, e.server.Host
	request.URL.Path, request.URL.RawPath = strings.TrimSuffix(e.server.Path, "/")+request.URL.Path, ""
	return e.transport.RoundTrip(request)
}
