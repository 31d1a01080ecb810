package config_test

import (
	"flag"
	"io"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/common/model"
	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/config"
)

// parse gives the one required flag first, so that the arguments can override it.
func parse(args ...string) (*config.Config, error) {
	return config.Parse(append([]string{"-kubernetes.namespace=prod"}, args...), io.Discard)
}

func defaults() *config.Config {
	return &config.Config{
		LogFormat: "logfmt", LogLevel: slog.LevelInfo, Port: 8001,
		Kubernetes: config.Kubernetes{
			Namespaces: []string{"prod"}, Home: "prod", ClusterDomain: "cluster.local.", Timeout: 5 * time.Minute, Burst: 10,
		},
		TLS: config.TLS{
			Port: 8443, Timeout: 10 * time.Second, SelfSigned: true, SecretName: "rollout-operator-self-signed-certificate",
			Org: "Grafana Labs", Lifetime: model.Duration(365 * 24 * time.Hour), InjectCA: true,
		},
		Validation: config.Validation{ExcludedPaths: []string{"admission/no-downscale", "admission/prepare-downscale"}},
		PodTimeout: 5 * time.Second, PollInterval: 5 * time.Second, ReadyTimePatchTimeout: 5 * time.Second,
		TrackerName:       "rollout-operator-zone-tracker",
		ApprovalKeySecret: "echelon-approval-key",
	}
}

func TestEachFlagChangesItsOwnSetting(t *testing.T) {
	type C = config.Config
	for args, change := range map[string]func(*C){
		"":                                   func(*C) {},
		"--log.format JSON -log.level=debug": func(c *C) { c.LogFormat, c.LogLevel = "json", slog.LevelDebug },
		"-prometheus.url=https://mimir/prometheus": func(c *C) { c.PrometheusURL = "https://mimir/prometheus" },
		"-dry-run":                            func(c *C) { c.DryRun = true },
		"-leader-elect":                       func(c *C) { c.LeaderElect = true },
		"-server.port=80 -server.address=::1": func(c *C) { c.Port, c.Address = 80, "::1" },
		"-pods.client-timeout=1.5m":           func(c *C) { c.PodTimeout = 90 * time.Second },
		"-reconcile.interval=1s":              func(c *C) { c.PollInterval = time.Second },
		"-reconcile.interval=0":               func(c *C) { c.PollInterval = 100 * time.Millisecond },

		"-zpdb.pod-ready-annotation-patch-timeout=1s": func(c *C) { c.ReadyTimePatchTimeout = time.Second },
		"-use-zone-tracker=true -zone-tracker.config-map-name=zones": func(c *C) {
			c.UseTracker, c.TrackerName = true, "zones"
		},
		"-zone-tracker.config-map-name=": func(c *C) { c.TrackerName = "" },

		"-kubernetes.api-url=https://localhost":                 func(c *C) { c.Kubernetes.URL = "https://localhost" },
		"-kubernetes.config-file=kubeconfig":                    func(c *C) { c.Kubernetes.ConfigFile = "kubeconfig" },
		"-kubernetes.cluster-domain=Corp.Example":               func(c *C) { c.Kubernetes.ClusterDomain = "corp.example" },
		"-kubernetes.client-timeout=1m":                         func(c *C) { c.Kubernetes.Timeout = time.Minute },
		"-kubernetes.client-qps=2.5 -kubernetes.client-burst=1": func(c *C) { c.Kubernetes.QPS, c.Kubernetes.Burst = 2.5, 1 },
		"-kubernetes.client-qps=-1 -kubernetes.client-burst=0":  func(c *C) { c.Kubernetes.QPS, c.Kubernetes.Burst = -1, 0 },

		"-server-tls.enabled -server-tls.port=443 -server-tls.request-timeout=3s": func(c *C) {
			c.TLS.Enabled, c.TLS.Port, c.TLS.Timeout = true, 443, 3*time.Second
		},
		"-server-tls.enabled -server-tls.port=0 -server.port=0": func(c *C) {
			c.TLS.Enabled, c.TLS.Port, c.Port = true, 0, 0
		},
		"-server-tls.enabled -server-tls.self-signed-cert.dns-name=Echelon.prod.svc. " +
			"-server-tls.self-signed-cert.expiration=2w": func(c *C) {
			c.TLS.Enabled, c.TLS.DNSName, c.TLS.Lifetime = true, "Echelon.prod.svc.", model.Duration(14*24*time.Hour)
		},
		"-server-tls.enabled -server-tls.self-signed-cert.dns-name=::1": func(c *C) {
			c.TLS.Enabled, c.TLS.DNSName = true, "::1"
		},
		"-server-tls.enabled -server-tls.self-signed-cert.dns-name=*.prod.svc": func(c *C) {
			c.TLS.Enabled, c.TLS.DNSName = true, "*.prod.svc"
		},
		"-server-tls.self-signed-cert.secret-name=tls -server-tls.self-signed-cert.org=Us": func(c *C) {
			c.TLS.SecretName, c.TLS.Org = "tls", "Us"
		},
		"-server-tls.enabled -server-tls.cert-file=c -server-tls.key-file=k " +
			"-server-tls.self-signed-cert.enabled=false -webhooks.update-ca-bundle=false": func(c *C) {
			c.TLS.Enabled, c.TLS.CertFile, c.TLS.KeyFile, c.TLS.SelfSigned, c.TLS.InjectCA = true, "c", "k", false, false
		},
		"-server-tls.self-signed-cert.enabled=false": func(c *C) { c.TLS.SelfSigned = false },
		"-server-tls.enabled -server-tls.client-ca-file=ca -server-tls.client-names=one,two": func(c *C) {
			c.TLS.Enabled, c.TLS.ClientCAFile, c.TLS.ClientNames = true, "ca", []string{"one", "two"}
		},

		"-server.cluster-validation.http.enabled -server.cluster-validation.http.soft-validation": func(c *C) {
			c.Validation.Enabled, c.Validation.Soft = true, true
		},
		"-server.cluster-validation.http.excluded-paths= " +
			"-server.cluster-validation.http.excluded-user-agents=^kube-,curl": func(c *C) {
			c.Validation.ExcludedPaths, c.Validation.ExcludedAgents = nil, []string{"^kube-", "curl"}
		},
	} {
		t.Run(args, func(t *testing.T) {
			want := defaults()
			change(want)
			got, err := parse(strings.Fields(args)...)
			require.NoError(t, err)
			require.Equal(t, want, got)
		})
	}
}

func TestNamespaces(t *testing.T) {
	for name, tc := range map[string]struct {
		given, givenHome string
		served           []string
		home             string
		several          bool
	}{
		"a single namespace is also the home namespace": {"prod", "", []string{"prod"}, "prod", false},
		"the first namespace of a list is the home namespace": {
			" test, prod,,test ", "", []string{"test", "prod"}, "test", true,
		},
		"a repeated namespace counts once":                        {"prod,prod", "", []string{"prod"}, "prod", false},
		"with * the home namespace is left to the operator's pod": {"*", "", []string{""}, "", true},
		"the home namespace need not be served":                   {"prod", "ops", []string{"prod"}, "ops", false},
	} {
		t.Run(name, func(t *testing.T) {
			c, err := parse("-kubernetes.namespace="+tc.given, "-kubernetes.home-namespace="+tc.givenHome)
			require.NoError(t, err)
			require.Equal(t, tc.served, c.Kubernetes.Namespaces)
			require.Equal(t, tc.home, c.Kubernetes.Home)
			require.Equal(t, tc.several, c.Kubernetes.MultiNamespace())
		})
	}
}

func TestInvalidConfigurationNamesTheFlag(t *testing.T) {
	const tls, files = "-server-tls.enabled ", "-server-tls.enabled -server-tls.self-signed-cert.enabled=false "
	for _, tc := range []struct{ others, invalid string }{
		{"", "-kubernetes.namespace="},
		{"", "-kubernetes.namespace=Prod"},
		{"", "-kubernetes.namespace=prod,*"},
		{"", "-kubernetes.home-namespace=a/b"},
		{"", "-kubernetes.cluster-domain="},
		{"", "-kubernetes.cluster-domain=other.example/"},
		{"-kubernetes.client-qps=1", "-kubernetes.client-burst=0"},
		{"", "-prometheus.url=prometheus:9090"},
		{"", "-prometheus.url=http://"},
		{"", "-log.format=xml"},
		{"", "-log.level=loud"},
		{"", "-server.port=65536"},
		{"", "-pods.client-timeout=0"},
		{"", "-reconcile.interval=-1s"},
		{"", "-zpdb.pod-ready-annotation-patch-timeout=0"},
		{"-use-zone-tracker", "-zone-tracker.config-map-name="},
		{"", "-server.cluster-validation.http.soft-validation=true"},
		{"", "-server.cluster-validation.http.excluded-user-agents=("},
		{tls, "-server-tls.port=-1"},
		{tls, "-server-tls.port=8001"},
		{tls, "-server-tls.request-timeout=0"},
		{tls, "-server-tls.client-names=apiserver"},
		{tls, "-server-tls.self-signed-cert.secret-name="},
		{tls, "-server-tls.self-signed-cert.expiration=1s"},
		{tls, "-server-tls.self-signed-cert.dns-name=https://echelon.prod.svc"},
		{tls, "-server-tls.self-signed-cert.dns-name=échelon.prod.svc"},
		{files + "-webhooks.update-ca-bundle=false -server-tls.key-file=k", "-server-tls.cert-file="},
		{files + "-server-tls.cert-file=c -server-tls.key-file=k", "-webhooks.update-ca-bundle=true"},
	} {
		t.Run(tc.invalid, func(t *testing.T) {
			_, err := parse(append(strings.Fields(tc.others), tc.invalid)...)
			name, _, _ := strings.Cut(tc.invalid, "=")
			require.ErrorContains(t, err, name+": ")
			require.NotContains(t, err.Error(), "\n", "one mistake makes one message")
			require.NotErrorAs(t, err, &config.UsageError{}, "it exits 1, not 2")
		})
	}
}

func TestEveryMistakeIsReportedAtOnce(t *testing.T) {
	_, err := parse("-log.level=loud", "-server.port=-1", "-kubernetes.namespace=")
	require.Error(t, err)
	require.Len(t, strings.Split(err.Error(), "\n"), 3)
}

func TestAFlagThatDoesNotParseShowsTheUsage(t *testing.T) {
	for _, arg := range []string{
		"-no-such-flag", "-server.port=http", "-pods.client-timeout=1d", "-server-tls.self-signed-cert.expiration=soon",
	} {
		var usage strings.Builder
		_, err := config.Parse([]string{arg}, &usage)
		require.ErrorAs(t, err, &config.UsageError{}, arg)
		require.Contains(t, usage.String(), "-kubernetes.namespace", arg)
	}
}

func TestABooleanFlagWithASeparateValueIsAnError(t *testing.T) {
	_, err := parse("-server-tls.enabled", "false", "-dry-run")
	require.ErrorContains(t, err, `the argument "false" is not a flag`)
}

func TestHelpAndVersionNeedNoNamespace(t *testing.T) {
	_, err := config.Parse([]string{"-h"}, io.Discard)
	require.ErrorIs(t, err, flag.ErrHelp)

	c, err := config.Parse([]string{"-version"}, io.Discard)
	require.NoError(t, err)
	require.True(t, c.Version)
}
