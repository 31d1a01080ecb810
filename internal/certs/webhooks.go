package certs

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	admissionclient "k8s.io/client-go/kubernetes/typed/admissionregistration/v1"
	"k8s.io/utils/ptr"

	"echelon.dev/echelon/internal/kube"
)

// LabelNamespace marks a webhook configuration as this operator's, and LabelInject asks for the operator's CA in it.
const (
	LabelNamespace = "grafana.com/namespace"
	LabelInject    = "grafana.com/inject-rollout-operator-ca"
)

// CAInjector watches this operator's admission webhook configurations, and injects the CA bundle into them. It is also
// the Prometheus collector of their failure policies.
type CAInjector struct {
	api         admissionclient.AdmissionregistrationV1Interface
	permissions *kube.Permissions
	log         *slog.Logger
	// needsInjection signals that a configuration may lack the CA bundle.
	needsInjection chan struct{}

	mu     sync.Mutex
	kinds  map[webhookKind]map[string]configuration // by name; a kind is absent until it has been listed
	bundle []byte
}

type webhookKind struct{ label, resource string }

var (
	validating = webhookKind{"ValidatingWebhook", "validatingwebhookconfigurations"}
	mutating   = webhookKind{"MutatingWebhook", "mutatingwebhookconfigurations"}
)

func (k webhookKind) permission(verbs string) kube.Permission {
	return kube.Permission{Verbs: verbs, Group: admissionv1.GroupName, Resource: k.resource}
}

type configuration struct {
	kind          webhookKind
	name, version string
	inject        bool
	webhooks      []webhook
}

type webhook struct {
	name   string
	policy *admissionv1.FailurePolicyType
	bundle []byte
}

func (c configuration) lacks(bundle []byte) bool {
	return c.inject && slices.ContainsFunc(c.webhooks, func(h webhook) bool { return !bytes.Equal(h.bundle, bundle) })
}

// NewCAInjector makes a CAInjector that knows of no webhook configuration yet.
func NewCAInjector(
	api admissionclient.AdmissionregistrationV1Interface, permissions *kube.Permissions, log *slog.Logger,
) *CAInjector {
	return &CAInjector{
		api:            api,
		permissions:    permissions,
		log:            log,
		needsInjection: make(chan struct{}, 1),
		kinds:          map[webhookKind]map[string]configuration{},
	}
}

// Watch watches the webhook configurations that are labelled with the namespace, until the context ends.
func (inj *CAInjector) Watch(ctx context.Context, namespace string) {
	selector := LabelNamespace + "=" + namespace
	var watches sync.WaitGroup
	watches.Go(func() {
		source := kube.From(inj.api.ValidatingWebhookConfigurations(), selector)
		watchKind(ctx, inj, validating, source, func(c *admissionv1.ValidatingWebhookConfiguration) (webhooks []webhook) {
			for _, w := range c.Webhooks {
				webhooks = append(webhooks, webhook{w.Name, w.FailurePolicy, w.ClientConfig.CABundle})
			}
			return webhooks
		})
	})
	source := kube.From(inj.api.MutatingWebhookConfigurations(), selector)
	watchKind(ctx, inj, mutating, source, func(c *admissionv1.MutatingWebhookConfiguration) (webhooks []webhook) {
		for _, w := range c.Webhooks {
			webhooks = append(webhooks, webhook{w.Name, w.FailurePolicy, w.ClientConfig.CABundle})
		}
		return webhooks
	})
	watches.Wait()
}

func watchKind[O interface {
	runtime.Object
	metav1.Object
}](ctx context.Context, inj *CAInjector, kind webhookKind, source kube.Source, webhooksOf func(O) []webhook) {
	kube.Watch[O, configuration]{
		Source:      source,
		Permission:  kind.permission("list watch"),
		Consequence: "no CA is injected into them, and their failure policies are not exported",
		Trim: func(o O) configuration {
			return configuration{kind, o.GetName(), o.GetResourceVersion(), o.GetLabels()[LabelInject] == "true", webhooksOf(o)}
		},
		Put: func(c configuration) {
			inj.edit(func() bool {
				inj.kinds[kind][c.name] = c
				return c.lacks(inj.bundle)
			})
		},
		Remove: func(c configuration) {
			inj.edit(func() bool {
				delete(inj.kinds[kind], c.name)
				return c.lacks(inj.bundle)
			})
		},
		Replace: func(all []configuration) {
			inj.edit(func() bool {
				inj.kinds[kind] = map[string]configuration{}
				for _, c := range all {
					inj.kinds[kind][c.name] = c
				}
				return true
			})
		},
	}.Run(ctx, inj.permissions)
}

func (inj *CAInjector) edit(change func() (signal bool)) {
	inj.mu.Lock()
	defer inj.mu.Unlock()
	if change() {
		select {
		case inj.needsInjection <- struct{}{}:
		default:
		}
	}
}

func (inj *CAInjector) all() (all []configuration, complete bool) {
	inj.mu.Lock()
	defer inj.mu.Unlock()
	for _, byName := range inj.kinds {
		all = slices.AppendSeq(all, maps.Values(byName))
	}
	return all, len(inj.kinds) == 2
}

// inject writes the CA bundle into the configurations that ask for it, and reports whether all of them now have it.
func (inj *CAInjector) inject(ctx context.Context, bundle []byte) (everywhere bool, err error) {
	inj.edit(func() bool {
		inj.bundle = bundle
		return false
	})
	all, complete := inj.all()
	for _, c := range all {
		if c.lacks(bundle) {
			if failed := inj.patch(ctx, c, bundle); failed != nil {
				err = errors.Join(err, fmt.Errorf("injecting the CA into %s/%s: %w", c.kind.resource, c.name, failed))
			}
		}
	}
	return complete && err == nil, err
}

// patch writes the CA bundle into one configuration. The resourceVersion is a precondition, because a JSON patch
// addresses the webhooks by position.
func (inj *CAInjector) patch(ctx context.Context, c configuration, bundle []byte) error {
	permission := c.kind.permission("patch")
	permission.Name = c.name
	if inj.permissions.Missing(ctx, permission) {
		return fmt.Errorf("grant the operator %s", permission)
	}
	type operation struct {
		Op    string `json:"op"`
		Path  string `json:"path"`
		Value any    `json:"value"`
	}
	operations := []operation{{"replace", "/metadata/resourceVersion", c.version}}
	for i := range c.webhooks {
		operations = append(operations, operation{"add", fmt.Sprintf("/webhooks/%d/clientConfig/caBundle", i), bundle})
	}
	body, err := json.Marshal(operations)
	if err != nil {
		return err
	}
	err = inj.api.RESTClient().Patch(types.JSONPatchType).Resource(c.kind.resource).Name(c.name).Body(body).Do(ctx).Error()
	switch {
	case err == nil:
		inj.log.Info("injected the CA", "resource", c.kind.resource, "name", c.name)
	case apierrors.IsConflict(err), apierrors.IsNotFound(err):
		return nil // The watch delivers that change, and signals if the bundle is still missing.
	case apierrors.IsForbidden(err):
		inj.permissions.RecordDenied(permission, "the API server does not trust the webhooks")
	}
	return err
}

var failurePolicy = prometheus.NewDesc("kube_validating_webhook_failure_policy",
	"1 for the failure policy that a webhook has, and 0 for the other.", []string{"type", "webhook", "policy"}, nil)

// ignoreGauge is the value of a webhook's series for the policy Ignore, by the policy that the webhook has.
var ignoreGauge = map[admissionv1.FailurePolicyType]float64{admissionv1.Ignore: 1, admissionv1.Fail: 0}

// Describe implements prometheus.Collector.
func (*CAInjector) Describe(descriptions chan<- *prometheus.Desc) { descriptions <- failurePolicy }

// Collect implements prometheus.Collector.
func (inj *CAInjector) Collect(metrics chan<- prometheus.Metric) {
	type series struct{ kind, webhook string }
	ignores := map[series]float64{}
	all, _ := inj.all()
	for _, c := range all {
		for _, w := range c.webhooks {
			s := series{c.kind.label, w.name}
			ignores[s] = max(ignores[s], ignoreGauge[ptr.Deref(w.policy, admissionv1.Fail)])
		}
	}
	for s, value := range ignores {
		metrics <- prometheus.MustNewConstMetric(failurePolicy, prometheus.GaugeValue, value, s.kind, s.webhook,
			string(admissionv1.Ignore))
		metrics <- prometheus.MustNewConstMetric(failurePolicy, prometheus.GaugeValue, 1-value, s.kind, s.webhook,
			string(admissionv1.Fail))
	}
}
