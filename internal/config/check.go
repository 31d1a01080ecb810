package config

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"
)

// minLifetime leaves time for the steps of a renewal.
const minLifetime = 10 * time.Second

type problems []error

// require records a problem with a flag unless ok is true.
func (errs *problems) require(ok bool, flag, format string, args ...any) {
	if !ok {
		*errs = append(*errs, fmt.Errorf("-%s: %s", flag, fmt.Sprintf(format, args...)))
	}
}

func (errs *problems) name(flag, name string, check func(string) []string) {
	errs.require(len(check(name)) == 0, flag, "%q is not a valid name; use lower-case letters, digits and dashes", name)
}

func (errs *problems) port(flag string, port int) {
	errs.require(port >= 0 && port <= 65535, flag, "%d is not a port; write a number up to 65535", port)
}

func (errs *problems) positive(flag string, d time.Duration) {
	errs.require(d > 0, flag, "%s is too short; write a duration above zero, such as 5s", d)
}

// url checks an HTTP URL. Its message does not repeat the address, which may hold a password.
func (errs *problems) url(flag, address, example string) {
	u, err := url.Parse(address)
	errs.require(err == nil && (u.Scheme == "http" || u.Scheme == "https") && u.Host != "",
		flag, "it is not an HTTP URL; write one such as %s", example)
}

// splitList splits at commas, and drops spaces, empty items and repeats.
func splitList(text string) (items []string) {
	for item := range strings.SplitSeq(text, ",") {
		item = strings.TrimSpace(item)
		if item != "" && !slices.Contains(items, item) {
			items = append(items, item)
		}
	}
	return items
}

// complete fills in the settings that follow from the flags, and reports every problem at once.
func (c *Config) complete(raw *rawFlags) error {
	errs := &problems{}
	c.Workloads = splitList(strings.ToLower(raw.workloads))
	for _, kind := range c.Workloads {
		errs.require(len(validation.IsDNS1123Subdomain(kind)) == 0, "workloads",
			"%q is not a kind; write its resource and its API group, such as deployments.apps", kind)
	}
	c.LogFormat = strings.ToLower(strings.TrimSpace(c.LogFormat))
	errs.require(c.LogFormat == "logfmt" || c.LogFormat == "json",
		"log.format", "%q is not a format; write logfmt or json", c.LogFormat)
	errs.require(c.LogLevel.UnmarshalText([]byte(strings.TrimSpace(raw.level))) == nil,
		"log.level", "%q is not a level; write debug, info, warn or error", raw.level)
	errs.port("server.port", c.Port)
	errs.positive("pods.client-timeout", c.PodTimeout)
	errs.positive("zpdb.pod-ready-annotation-patch-timeout", c.ReadyTimePatchTimeout)
	errs.require(c.PollInterval >= 0, "reconcile.interval", "%s is negative; write a duration such as 5s", c.PollInterval)
	c.PollInterval = max(c.PollInterval, 100*time.Millisecond)
	c.PrometheusURL = strings.TrimSpace(c.PrometheusURL)
	if c.PrometheusURL != "" {
		errs.url("prometheus.url", c.PrometheusURL, "http://prometheus.monitoring:9090")
	}
	c.Prometheus.complete(errs, c.PrometheusURL, raw)
	c.LedgerLabels = parseLedgerLabels(errs, raw.ledgerLabels)
	if c.UseTracker {
		errs.name("zone-tracker.config-map-name", c.TrackerName, validation.IsDNS1123Subdomain)
	}
	c.Cluster.Name, c.Cluster.Peers = strings.TrimSpace(c.Cluster.Name), strings.TrimSpace(c.Cluster.Peers)
	if c.Cluster.Name != "" {
		errs.name("cluster.name", c.Cluster.Name, validation.IsDNS1123Label)
	}
	c.Kubernetes.complete(errs, splitList(raw.namespaces))
	c.TLS.ClientNames = splitList(raw.clientNames)
	if c.TLS.Enabled {
		c.TLS.check(errs)
		errs.require(c.TLS.Port != c.Port || c.Port == 0, "server-tls.port", "%d is -server.port too; choose another", c.Port)
	}
	v := &c.Validation
	v.ExcludedPaths, v.ExcludedAgents = splitList(raw.paths), splitList(raw.agents)
	errs.require(v.Enabled || !v.Soft, "server.cluster-validation.http.soft-validation",
		"it needs -server.cluster-validation.http.enabled")
	for _, pattern := range v.ExcludedAgents {
		_, err := regexp.Compile(pattern)
		errs.require(err == nil, "server.cluster-validation.http.excluded-user-agents", "%v", err)
	}
	return errors.Join(*errs...)
}

func (k *Kubernetes) complete(errs *problems, namespaces []string) {
	const flag = "kubernetes.namespace"
	k.Namespaces, k.Home = namespaces, strings.TrimSpace(k.Home)
	if k.Home != "" {
		errs.name("kubernetes.home-namespace", k.Home, validation.IsDNS1123Label)
	}
	switch {
	case len(namespaces) == 0:
		errs.require(false, flag, "it is required; name a namespace, several with commas, or * for all")
	case slices.Contains(namespaces, "*"):
		errs.require(len(namespaces) == 1, flag, "* stands for every namespace; give it alone, or list the namespaces")
		k.Namespaces = []string{""}
	default:
		for _, namespace := range namespaces {
			errs.name(flag, namespace, validation.IsDNS1123Label)
		}
		if k.Home == "" {
			k.Home = namespaces[0]
		}
	}
	k.ClusterDomain = strings.ToLower(strings.TrimSpace(k.ClusterDomain))
	errs.require(len(validation.IsDNS1123Subdomain(strings.TrimSuffix(k.ClusterDomain, "."))) == 0,
		"kubernetes.cluster-domain", "%q is not a DNS domain; write one such as cluster.local.", k.ClusterDomain)
	errs.require(k.QPS <= 0 || k.Burst >= 1, "kubernetes.client-burst", "%d lets no request through; write 1 or more",
		k.Burst)
}

func (tls *TLS) check(errs *problems) {
	errs.port("server-tls.port", tls.Port)
	errs.positive("server-tls.request-timeout", tls.Timeout)
	errs.require(tls.ClientCAFile != "" || len(tls.ClientNames) == 0, "server-tls.client-names",
		"it needs -server-tls.client-ca-file")
	if tls.SelfSigned {
		errs.name("server-tls.self-signed-cert.secret-name", tls.SecretName, validation.IsDNS1123Subdomain)
		errs.require(isCertificateName(strings.TrimSpace(tls.DNSName)), "server-tls.self-signed-cert.dns-name",
			"%q is not a DNS name; write the Service's, such as echelon.default.svc", tls.DNSName)
		errs.require(time.Duration(tls.Lifetime) >= minLifetime, "server-tls.self-signed-cert.expiration",
			"%s leaves no time to renew the certificate; write %s or more", tls.Lifetime, minLifetime)
		return
	}
	errs.require(tls.CertFile != "" && tls.KeyFile != "",
		"server-tls.cert-file", "it is required, with -server-tls.key-file, when the self-signed certificate is off")
	errs.require(!tls.InjectCA, "webhooks.update-ca-bundle", "only the self-signed CA can be injected; set it to false")
}

// isCertificateName reports whether a certificate can carry the name. An empty name stands for the default.
func isCertificateName(name string) bool {
	domain := strings.ToLower(strings.TrimSuffix(strings.TrimPrefix(name, "*."), "."))
	return name == "" || net.ParseIP(name) != nil || len(validation.IsDNS1123Subdomain(domain)) == 0
}
