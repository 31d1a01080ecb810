// Package config parses and checks the operator's flags.
package config

import (
	"flag"
	"fmt"
	"io"
	"log/slog"
	"time"

	"github.com/prometheus/common/model"
)

// DefaultTracker is the zone tracker's usual ConfigMap.
const DefaultTracker = "rollout-operator-zone-tracker"

// Config holds the parsed flags.
type Config struct {
	Version     bool
	DryRun      bool
	LeaderElect bool

	LogFormat string
	LogLevel  slog.Level
	Address   string
	Port      int

	Kubernetes Kubernetes
	Cluster    Cluster
	TLS        TLS
	Validation Validation

	PodTimeout            time.Duration
	PollInterval          time.Duration
	ReadyTimePatchTimeout time.Duration
	LedgerLabels          map[string]string
	UseTracker            bool
	TrackerName           string
	// Workloads are the kinds besides StatefulSets whose objects can be zones.
	Workloads         []string
	ApprovalKeySecret string
	PrometheusURL     string
	Prometheus        PrometheusAccess
}

// Kubernetes says which cluster and namespaces are served.
type Kubernetes struct {
	// Namespaces are in the order given, without repeats. The list holds only "" when every namespace is served.
	Namespaces []string
	// Home is the namespace of the Lease and the certificate. It is empty if it has to be taken from the kubeconfig or
	// from the operator's pod.
	Home string

	URL, ConfigFile string
	ClusterDomain   string
	Timeout         time.Duration
	QPS             float64
	Burst           int
}

// MultiNamespace reports whether more than one namespace can be served.
func (k Kubernetes) MultiNamespace() bool { return len(k.Namespaces) > 1 || k.Namespaces[0] == "" }

// Cluster says which cluster this is, and how the others are reached.
type Cluster struct {
	Name string
	// Peers is the path of a kubeconfig with a context for each other cluster.
	Peers string
}

// TLS configures the webhooks' port.
type TLS struct {
	Enabled           bool
	Port              int
	Timeout           time.Duration
	CertFile, KeyFile string
	ClientCAFile      string
	ClientNames       []string

	SelfSigned               bool
	SecretName, DNSName, Org string
	Lifetime                 model.Duration
	InjectCA                 bool
}

// Validation configures the check of the X-Cluster header.
type Validation struct {
	Enabled, Soft  bool
	ExcludedPaths  []string
	ExcludedAgents []string
}

// UsageError is the error for a flag that does not exist or whose value does not parse. It has already been printed,
// together with the usage.
type UsageError struct{ error }

func (e UsageError) Unwrap() error { return e.error }

// rawFlags holds the text of the flags whose values are checked after parsing.
type rawFlags struct {
	level, namespaces, clientNames, paths, agents string
	ledgerLabels, workloads                       string
	headers, headerFiles                          []string
}

// Parse reads the arguments, without the program's name.
func Parse(args []string, usage io.Writer) (*Config, error) {
	c, raw := &Config{}, &rawFlags{}
	flags := c.flags(raw)
	flags.SetOutput(usage)
	if err := flags.Parse(args); err != nil {
		return nil, UsageError{err}
	}
	if c.Version {
		return c, nil
	}
	if flags.NArg() > 0 {
		return nil, fmt.Errorf("the argument %q is not a flag, and the flags after it would be ignored; "+
			"write -flag=value, also for true and false", flags.Arg(0))
	}
	return c, c.complete(raw)
}

func (c *Config) flags(raw *rawFlags) *flag.FlagSet {
	f := flag.NewFlagSet("echelon", flag.ContinueOnError)
	f.BoolVar(&c.Version, "version", false, "Print the version and exit.")
	f.BoolVar(&c.DryRun, "dry-run", false, "Decide and report, but write nothing, call no pod and admit everything.")
	f.BoolVar(&c.LeaderElect, "leader-elect", false,
		"Elect a leader on the Lease echelon. Needed for more than one replica.")
	f.StringVar(&c.LogFormat, "log.format", "logfmt", "logfmt or json.")
	f.StringVar(&raw.level, "log.level", "info", "debug, info, warn or error.")
	f.StringVar(&c.Address, "server.address", "", "Address that both ports listen on. Empty means every address.")
	f.IntVar(&c.Port, "server.port", 8001, "Port of /ready, /metrics, /status and /debug/pprof.")
	f.DurationVar(&c.PodTimeout, "pods.client-timeout", 5*time.Second, "Limit on one HTTP call to a pod.")
	f.DurationVar(&c.PollInterval, "reconcile.interval", 5*time.Second,
		"How often a reference is polled when it may not be watched.")
	f.DurationVar(&c.ReadyTimePatchTimeout, "zpdb.pod-ready-annotation-patch-timeout", 5*time.Second,
		"Limit on one write of a pod's ready-time annotation.")
	f.StringVar(&raw.ledgerLabels, "ledger.labels", "", "Labels to put on the ledgers' ConfigMaps: key=value,key=value.")
	f.BoolVar(&c.UseTracker, "use-zone-tracker", false, "Publish each downscale in a ConfigMap in place of an annotation.")
	f.StringVar(&c.TrackerName, "zone-tracker.config-map-name", DefaultTracker, "Name of that ConfigMap.")
	f.StringVar(&raw.workloads, "workloads", "",
		"Kinds besides StatefulSets whose objects can be zones, between commas, such as deployments.apps.")
	f.StringVar(&c.ApprovalKeySecret, "rollout-groups.key-secret", "echelon-approval-key",
		"Secret in the operator's namespace with the key that signs approved RolloutGroups. It is created when needed.")
	f.StringVar(&c.PrometheusURL, "prometheus.url", "", "Base URL of the Prometheus API that health queries are asked of.")
	c.Prometheus.flags(f, raw)

	f.StringVar(&c.Cluster.Name, "cluster.name", "", "This cluster's name, for groups that span clusters.")
	f.StringVar(&c.Cluster.Peers, "cluster.peers", "",
		"Path of a kubeconfig with a context for each other cluster, under its name. It is reloaded when it changes.")

	k := &c.Kubernetes
	f.StringVar(&raw.namespaces, "kubernetes.namespace", "",
		"Namespace to serve, a comma-separated list, or * for all. Required.")
	f.StringVar(&k.Home, "kubernetes.home-namespace", "",
		"Namespace of the Lease and the certificate. Defaults to the first one served, and with * to the operator's own.")
	f.StringVar(&k.URL, "kubernetes.api-url", "", "URL of the API server, outside a cluster.")
	f.StringVar(&k.ConfigFile, "kubernetes.config-file", "", "Path of a kubeconfig, outside a cluster.")
	f.StringVar(&k.ClusterDomain, "kubernetes.cluster-domain", "cluster.local.", "DNS domain in the pods' host names.")
	f.DurationVar(&k.Timeout, "kubernetes.client-timeout", 5*time.Minute,
		"Limit on one request to the API server, other than a watch.")
	f.Float64Var(&k.QPS, "kubernetes.client-qps", 0,
		"Requests per second to each API group, for the controller and for each webhook. 0 means no limit.")
	f.IntVar(&k.Burst, "kubernetes.client-burst", 10, "Requests that may exceed that rate at once.")

	tls := &c.TLS
	tls.Lifetime = model.Duration(365 * 24 * time.Hour)
	f.BoolVar(&tls.Enabled, "server-tls.enabled", false, "Serve the admission webhooks.")
	f.IntVar(&tls.Port, "server-tls.port", 8443, "Port of the webhooks.")
	f.DurationVar(&tls.Timeout, "server-tls.request-timeout", 10*time.Second,
		"Limit on one review. The decision gets 90% of it.")
	f.StringVar(&tls.CertFile, "server-tls.cert-file", "",
		"Serving certificate, reloaded when it changes. Needs the self-signed certificate and the CA update off.")
	f.StringVar(&tls.KeyFile, "server-tls.key-file", "", "Key of that certificate.")
	f.StringVar(&tls.ClientCAFile, "server-tls.client-ca-file", "",
		"Require a client certificate that one of these CAs signed.")
	f.StringVar(&raw.clientNames, "server-tls.client-names", "",
		"Comma-separated common names that such a certificate may have. Empty allows any.")
	f.BoolVar(&tls.SelfSigned, "server-tls.self-signed-cert.enabled", true, "Issue and renew the serving certificate.")
	f.StringVar(&tls.SecretName, "server-tls.self-signed-cert.secret-name", "rollout-operator-self-signed-certificate",
		"Secret that holds it.")
	f.StringVar(&tls.DNSName, "server-tls.self-signed-cert.dns-name", "",
		"Its DNS name. Defaults to rollout-operator.<home namespace>.svc.")
	f.StringVar(&tls.Org, "server-tls.self-signed-cert.org", "Grafana Labs", "Its organization.")
	f.Var(&tls.Lifetime, "server-tls.self-signed-cert.expiration", "Its lifetime, such as 90d.")
	f.BoolVar(&tls.InjectCA, "webhooks.update-ca-bundle", true,
		"Write the self-signed CA into the labelled webhook configurations.")

	const validation = "server.cluster-validation.http."
	f.BoolVar(&c.Validation.Enabled, validation+"enabled", false,
		"Answer 511 unless the X-Cluster header names the home namespace.")
	f.BoolVar(&c.Validation.Soft, validation+"soft-validation", false, "Only log and count such requests.")
	f.StringVar(&raw.paths, validation+"excluded-paths", "admission/no-downscale,admission/prepare-downscale",
		"Comma-separated paths that are not checked.")
	f.StringVar(&raw.agents, validation+"excluded-user-agents", "",
		"Comma-separated regular expressions for user agents that are not checked.")
	return f
}
