package lint

import (
	"strings"
	"testing"
)

func TestWhatKeepsVolumesFromGrowingIsReported(t *testing.T) {
	const (
		asks, grows = "echelon.dev/volume-size: data=2Gi", `echelon.dev/grow-volumes: "true"`
		cannotGrow  = ` volume-claim StatefulSet/db-a: .*StorageClass disk lacks allowVolumeExpansion`
	)
	withClaims := func(annotations, class string) string {
		return zone{annotations: annotations, spec: "volumeClaimTemplates: [{metadata: {name: data}, " +
			"spec: {resources: {requests: {storage: 1Gi}}, " + class + "}}]"}.String()
	}
	class := func(meta, rest string) string { return object("storage.k8s.io/v1", "StorageClass", "disk"+meta, rest) }
	named, fixed := withClaims(asks, "storageClassName: disk"), class("", "")
	byDefault := class(`, annotations: {storageclass.kubernetes.io/is-default-class: "true"}`, "")
	operator := installation("", "")
	limited := strings.Replace(operator, `resources: ["*"], verbs: ["*"]`,
		`resources: [pods, statefulsets, statefulsets/status, configmaps, events], verbs: ["*"]`, 1)
	webhook := object("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "op",
		`webhooks: [{clientConfig: {service: {namespace: prod, path: /admission/grow-volumes}},
  rules: [{operations: [UPDATE], apiGroups: [apps], apiVersions: [v1], resources: [statefulsets]}]}]`)
	for name, test := range map[string]struct {
		check           Check
		manifests, want list
	}{
		"a class that can grow":     {CheckClaim, list{named, class("", "allowVolumeExpansion: true")}, nil},
		"a class that cannot":       {CheckClaim, list{named, fixed}, list{"error" + cannotGrow}},
		"a default that cannot":     {CheckClaim, list{withClaims(asks, ""), byDefault}, list{"warning" + cannotGrow}},
		"a class that is not known": {CheckClaim, list{named}, nil},
		"no size is asked for":      {CheckClaim, list{withClaims("", "storageClassName: disk"), fixed}, nil},
		"an unknown template": {CheckSetting, list{withClaims("echelon.dev/volume-size: wal=2Gi", "")},
			list{"error setting .*choose from data"}},
		"all permissions": {CheckPermissions, list{named, operator}, nil},
		"no permission on claims": {CheckPermissions, list{named, limited},
			list{"error rights .*lacks list, watch, patch on persistentvolumeclaims.*no volume grows"}},
		"the webhook": {CheckWebhook, list{withClaims(grows, ""), operator, webhook}, nil},
		"no webhook": {CheckWebhook, list{withClaims(grows, ""), operator},
			list{"warning webhook .*grow-volumes is not in effect"}},
	} {
		t.Run(name, func(t *testing.T) { requireMatching(t, test.want, findingsOf(t, test.check, test.manifests)) })
	}
}
