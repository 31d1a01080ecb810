package lint

import (
	"strings"
	"testing"
)

func TestWhichZonesNeedAPauseBetweenTheirDownscales(t *testing.T) {
	const (
		flushes = onPort + `"8080", `
		delays  = `grafana.com/rollout-delayed-downscale: 1h, ` +
			`grafana.com/rollout-prepare-delayed-downscale-url: "http://pod:8080/x", `
		pause   = prepares + ", grafana.com/min-time-between-zones-downscale: "
		warning = `warning zone-pause StatefulSet/db-a: ` +
			`label grafana.com/min-time-between-zones-downscale is missing from db-a, db-b, so`
	)
	both := func(labels, annotations string) list {
		return list{zone{labels: labels, annotations: annotations}.String(),
			zone{name: "db-b", labels: labels, annotations: annotations}.String()}
	}
	withoutPause := both(prepares, mirrors+delays+flushes)
	for name, test := range map[string]struct{ zones, want list }{
		"zones that flush after a delay":     {withoutPause, list{warning}},
		"zones that flush without a delay":   {both(prepares, mirrors+flushes), list{warning}},
		"zones with a pause":                 {both(pause+"10m", mirrors+delays+flushes), nil},
		"zones that say they need none":      {both(pause+"0s", mirrors+delays+flushes), nil},
		"one zone's pause serves for a pair": {list{withoutPause[0], both(pause+"10m", mirrors+flushes)[1]}, nil},
		"zones that only have a delay":       {both("", mirrors+delays), list{warning}},
		"zones that are scaled by hand":      {both(prepares, flushes), nil},
		"a single zone":                      {withoutPause[:1], nil},
		"a pause between zones given as an annotation": {
			both(prepares, mirrors+flushes+"grafana.com/min-time-between-zones-downscale: 1h"),
			list{`error setting StatefulSet/db-a`, `error setting StatefulSet/db-b`}},
	} {
		t.Run(name, func(t *testing.T) {
			requireMatching(t, test.want, run(t, strings.Join(append(list{selected, service}, test.zones...), "\n---\n")))
		})
	}
}

func TestAReferenceHasOneAutoscaler(t *testing.T) {
	const target = "scaleTargetRef: {apiVersion: rollout-operator.grafana.com/v1, kind: ReplicaTemplate, name: db}"
	scaledObject := func(metadata, spec string) string {
		return object("keda.sh/v1alpha1", "ScaledObject", metadata, "spec: {"+target+", "+spec+"}")
	}
	plain, keda := hpa("rollout-operator.grafana.com/v1", "ReplicaTemplate", "db"), scaledObject("k", "")
	adopting := func(name string) string {
		return scaledObject(`k, annotations: {scaledobject.keda.sh/transfer-hpa-ownership: "true"}`,
			"advanced: {horizontalPodAutoscalerConfig: {name: "+name+"}}")
	}
	owned := strings.Replace(plain, "{name: h",
		"{name: h, ownerReferences: [{kind: ScaledObject, name: k, controller: true}]", 1)
	const warning = `warning autoscaler ScaledObject/k: .*HorizontalPodAutoscaler/h scales ReplicaTemplate/db too`
	for name, test := range map[string]struct{ autoscalers, want list }{
		"an HPA and a ScaledObject": {list{plain, keda}, list{warning}},
		"two ScaledObjects": {list{keda, scaledObject("l", "")},
			list{`warning autoscaler ScaledObject/l: .*ScaledObject/k scales`}},
		"the HPA that KEDA made":                     {list{owned, keda}, nil},
		"an HPA that KEDA is to take over":           {list{plain, adopting("h")}, nil},
		"a ScaledObject that adopts a different HPA": {list{plain, adopting("other")}, list{warning}},
		"autoscalers of different targets":           {list{hpa("apps/v1", "Deployment", "db"), keda}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			requireMatching(t, test.want,
				run(t, strings.Join(append(list{mirroringZone, selected, service}, test.autoscalers...), "\n---\n")))
		})
	}
}
