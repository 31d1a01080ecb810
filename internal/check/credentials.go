package check

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"echelon.dev/echelon/internal/reason"
)

// SecretsFrom returns a Client.Secret that reads the Secret for each check, so that a rotation takes effect.
func SecretsFrom(core coreclient.SecretsGetter) func(context.Context, string, string) (map[string][]byte, error) {
	return func(ctx context.Context, namespace, name string) (map[string][]byte, error) {
		secret, err := core.Secrets(namespace).Get(ctx, name, metav1.GetOptions{})
		if apierrors.IsForbidden(err) {
			return nil, fmt.Errorf("that %w; it needs get on the Secret, which the chart grants with rolloutGroups.secrets",
				reason.ErrForbidden)
		}
		if err != nil {
			return nil, err
		}
		return secret.Data, nil
	}
}

// authenticate adds the credentials of a Secret to a request, and returns the settings for TLS.
func (c *Client) authenticate(
	ctx context.Context, pod Pod, secretName string, request *http.Request,
) (*tls.Config, error) {
	// Without a CA the certificate is not verified, as in a probe of the kubelet. With one, verify does that.
	config := &tls.Config{InsecureSkipVerify: true, ServerName: pod.host} //nolint:gosec // see above
	if secretName == "" {
		return config, nil
	}
	data, err := c.Secret(ctx, pod.Namespace, secretName)
	if err != nil {
		return nil, fmt.Errorf("cannot read Secret %s: %w", secretName, err)
	}
	unusable := func(cause string) error { return fmt.Errorf("cannot use Secret %s: %s", secretName, cause) }
	// A value that was written with echo ends in a line break.
	text := func(key string) string { return strings.TrimRight(string(data[key]), "\r\n") }
	used := false
	if token := strings.TrimSpace(text("token")); token != "" {
		if !httpguts.ValidHeaderFieldValue(token) {
			return nil, unusable("its token is not one line of text")
		}
		request.Header.Set("Authorization", "Bearer "+token)
		used = true
	} else if text("username")+text("password") != "" {
		request.SetBasicAuth(text("username"), text("password"))
		used = true
	}
	if text("tls.crt")+text("tls.key") != "" {
		pair, err := tls.X509KeyPair(data["tls.crt"], data["tls.key"])
		if err != nil {
			return nil, unusable("its tls.crt and tls.key are not a matching pair in PEM")
		}
		config.Certificates, used = []tls.Certificate{pair}, true
	}
	if text("ca.crt") != "" {
		roots := x509.NewCertPool()
		if !roots.AppendCertsFromPEM(data["ca.crt"]) {
			return nil, unusable("its ca.crt holds no certificate in PEM")
		}
		config.VerifyConnection = func(state tls.ConnectionState) error { return verify(state, roots, pod, request.Host) }
		used = true
	}
	if !used {
		return nil, unusable("it has none of the keys username, password, token, ca.crt, tls.crt and tls.key")
	}
	return config, nil
}

var errUntrusted = errors.New("does not trust the pod's certificate; it has to be valid, " +
	"signed by the Secret's ca.crt, and name the pod's IP, the pod's or its Service's DNS name, " +
	"or the check's Host header")

// verify accepts a certificate for any of the names that a pod goes by. Few certificates name a pod's IP.
func verify(state tls.ConnectionState, roots *x509.CertPool, pod Pod, hostHeader string) error {
	leaf, intermediates := state.PeerCertificates[0], x509.NewCertPool()
	for _, certificate := range state.PeerCertificates[1:] {
		intermediates.AddCert(certificate)
	}
	if _, err := leaf.Verify(x509.VerifyOptions{Roots: roots, Intermediates: intermediates}); err != nil {
		return errUntrusted
	}
	names := []string{pod.IP, (&url.URL{Host: hostHeader}).Hostname()}
	for _, name := range []string{pod.host, pod.service} {
		// The search path of a pod's resolver lets a name end after the Service, the namespace or "svc".
		for ; name != "" && name != pod.Name; name = name[:max(0, strings.LastIndexByte(name, '.'))] {
			names = append(names, name)
		}
	}
	if !slices.ContainsFunc(names, func(name string) bool { return name != "" && leaf.VerifyHostname(name) == nil }) {
		return errUntrusted
	}
	return nil
}
