package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"

	bed "echelon.dev/echelon/test/testbed"
)

const secretName = "rollout-operator-self-signed-certificate"

// served makes a new connection, and returns the certificate that the operator presents.
func served(t *testing.T, operator *bed.Operator) *x509.Certificate {
	t.Helper()
	//nolint:gosec // the certificate is what is being examined
	dialer := tls.Dialer{Config: &tls.Config{InsecureSkipVerify: true}}
	connection, err := dialer.DialContext(t.Context(), "tcp", "127.0.0.1:"+operator.TLSPort)
	require.NoError(t, err)
	defer func() { _ = connection.Close() }()
	return connection.(*tls.Conn).ConnectionState().PeerCertificates[0] //nolint:forcetypeassert // a tls.Dialer's
}

func storeCertificate(t *testing.T, n *bed.Namespace, secretName, name string) *x509.Certificate {
	t.Helper()
	chain, key, err := cert.GenerateSelfSignedCertKey(name, nil, nil)
	require.NoError(t, err)
	parsed, err := cert.ParseCertsPEM(chain)
	require.NoError(t, err)
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: secretName},
		Data:       map[string][]byte{"ca": chain, "cert": chain, "key": key},
	}
	_, err = n.Kube.CoreV1().Secrets(n.Name).Create(t.Context(), secret, metav1.CreateOptions{})
	require.NoError(t, err)
	return parsed[0]
}

func TestTwoReplicasRenewTheCertificateWithoutAFailedRequest(t *testing.T) {
	n := namespace(t)
	zone := n.Zone("db", "a", 1)
	launch := bed.Launch{Flags: []string{
		"-server-tls.enabled", "-server-tls.self-signed-cert.expiration=45s", "-leader-elect",
	}}
	replicas := []*bed.Operator{n.Run(launch), n.Run(launch)}
	n.Admit(nil, replicas[0].AwaitReady(), replicas[1].AwaitReady())
	first := served(t, replicas[0])

	what := "every request is answered, and every new connection would be trusted"
	bed.Hold(t, time.Until(first.NotAfter)+2*time.Second, what, func() bool {
		require.NoError(t, zone.Patch(bed.Nested("metadata.annotations.at", time.Now().String())))
		for _, replica := range replicas {
			leaf := served(t, replica)
			hooks, err := n.Kube.AdmissionregistrationV1().MutatingWebhookConfigurations().
				Get(t.Context(), n.Name, metav1.GetOptions{})
			require.NoError(t, err)
			roots, err := cert.NewPoolFromBytes(hooks.Webhooks[0].ClientConfig.CABundle)
			require.NoError(t, err)
			_, err = leaf.Verify(x509.VerifyOptions{DNSName: n.ServiceName(), Roots: roots})
			require.NoError(t, err)
		}
		return true
	})
	require.Greater(t, replicas[1].Metric("echelon_certificate_expiry_timestamp_seconds"), float64(first.NotAfter.Unix()))
}

func TestAStoredCertificateIsReusedAndItsCAKeptInjected(t *testing.T) {
	n := namespace(t)
	stored := storeCertificate(t, n, secretName, n.ServiceName())
	operator := n.Start("-server-tls.enabled")
	var failures atomic.Int32
	operator.Inject(func(r bed.Request) bed.Fault {
		if r.Method == http.MethodPatch && failures.Add(1) <= 3 {
			return bed.Refuse
		}
		return bed.Deliver
	})
	n.Admit(nil, operator)
	require.Equal(t, stored, served(t, operator))
	require.Empty(t, operator.Requests(func(r bed.Request) bool {
		return r.Writes() && strings.Contains(r.Path, "/secrets")
	}))

	n.Kubectl("patch", "validatingwebhookconfiguration", n.Name, "--type=json",
		`-p=[{"op": "remove", "path": "/webhooks/1/clientConfig/caBundle"}, `+
			`{"op": "replace", "path": "/webhooks/1/failurePolicy", "value": "Ignore"}]`)
	bed.Await(t, "the CA is put back", func() bool {
		bundle := "-o=jsonpath={.webhooks[1].clientConfig.caBundle}"
		return n.Kubectl("get", "validatingwebhookconfiguration", n.Name, bundle) != ""
	})
	series := `kube_validating_webhook_failure_policy{policy="Ignore",` +
		`type="ValidatingWebhook",webhook="pod-eviction.` + n.Name + `.example.com"}`
	require.InDelta(t, 1, operator.Metric(series), 0)
	requireSilence(t, operator)
}

func TestAStoredCertificateWithAnotherNameIsReplaced(t *testing.T) {
	n := namespace(t)
	storeCertificate(t, n, secretName, "elsewhere.example.com")
	require.Equal(t, []string{n.ServiceName()}, served(t, n.Start("-server-tls.enabled")).DNSNames)
}

func TestABrokenSecretIsNamedAndLeftAlone(t *testing.T) {
	n := namespace(t)
	n.Kubectl("create", "secret", "generic", secretName, "--from-literal=cert=x")
	operator := n.Run(bed.Launch{Flags: []string{"-server-tls.enabled"}})
	require.Equal(t, 1, operator.Wait())
	require.Contains(t, operator.Log(), secretName+": key ca is missing")
	require.Empty(t, operator.Requests(bed.Request.Writes))
}

func TestCertificateFilesAreReloaded(t *testing.T) {
	n := namespace(t)
	flags, _ := n.CertificateFlags()
	operator := n.Start(flags...)
	first := served(t, operator)

	require.NoError(t, os.Truncate(strings.TrimPrefix(flags[len(flags)-1], "-server-tls.key-file="), 0))
	operator.AwaitLog("cannot be reloaded")
	require.Equal(t, first, served(t, operator))
	n.CertificateFlags()
	bed.Await(t, "the new certificate is served", func() bool { return !served(t, operator).Equal(first) })
}
