.PHONY: dist dist-check manifests

# The recipes read these from the environment, so that the shell takes them as text.
dist: export VERSION ?=
dist: export DIST ?= dist
dist: export ARCHES ?= amd64,arm64
dist: export FIPS ?= true
manifests: export MANIFESTS ?= deploy/manifests/echelon.yaml

dist: ## Programs, images, the chart and checksums, into dist/; ARCHES=amd64 FIPS=false builds less
	CGO_ENABLED=0 go run -trimpath ./tools/dist -out="$$DIST" -version="$$VERSION" -arches="$$ARCHES" -fips="$$FIPS"

dist-check: ## The release's test with both architectures, FIPS and a build from an empty cache
	go test -race -count=1 -timeout=60m -v ./test/e2e -run='^TestARelease$$' -full-release

manifests: ## The plain manifests, from the chart
	helm=$$(scripts/tools.sh helm) && \
	text=$$("$$helm" template echelon deploy/chart --namespace=echelon --include-crds --set='namespaces={*}') && \
	printf '%s\n' '# Generated from deploy/chart by `make manifests`. Do not edit.' "$$text" >"$$MANIFESTS"
