# Without gRPC's debug pages, nothing calls methods by name, so the linker can drop a fifth of the operator.
export GOFLAGS := -trimpath -tags=grpcnotrace

# KUBERNETES=1.x.y runs test, demo, soak and bench on that release. scripts/kubernetes-version has the default.
export KUBERNETES

.PHONY: build tools test demo soak bench lint fuzz clean

build: ## The programs, into bin/
	CGO_ENABLED=0 go build -o bin/ ./cmd/...

tools: ## The programs that the tests run, into .tools/ where the machine lacks them
	@for tool in etcd kube-apiserver kube-controller-manager kubectl helm prometheus promtool chromium; do \
		scripts/tools.sh $$tool >/dev/null || exit; done

# A test installs what it needs by itself, so a few picked tests need not wait for every tool.
test: $(if $(RUN),,tools) ## Every test; RUN=pattern picks some
	@# Go's test cache cannot see the programs that these tests build and run, hence -count=1.
	go test -race -count=1 -vet=off -timeout=20m -run='$(RUN)' $$(go list ./... | grep -v -e /simulation -e /deadends)
	@# The models run each case on one goroutine at a time, so -race would find nothing there and cost eightfold.
	CGO_ENABLED=0 go test -vet=off -run='$(RUN)' ./test/simulation ./test/deadends

demo: build ## A local cluster that scales and rolls; KEEP=1 leaves it up
	@CGO_ENABLED=0 go run ./test/demo $(if $(KEEP),-keep)

soak: ## Rollouts, drains and scaling under faults, for SOAK
	go test -race -timeout=0 -count=1 -v ./test/e2e -run='^TestSoak$$' -soak=$(or $(SOAK),10m)

bench: ## Each figure beside its floor; RUN=pattern picks some
	CGO_ENABLED=0 go test -timeout=0 ./test/bench -bench='$(or $(RUN),.)' -benchtime=1x

lint: ## go vet and golangci-lint, on the tests too
	CGO_ENABLED=0 go vet -tags cluster,grpcnotrace ./...
	CGO_ENABLED=0 "$$(scripts/tools.sh golangci-lint)" run

fuzz: ## Each fuzz target, for FUZZTIME
	grep -rHoE --include='*_test.go' '^func Fuzz\w+' internal | while IFS=' :' read -r file _ target; do \
		go test "./$$(dirname $$file)" -run='^$$' -fuzz="^$$target\$$" -fuzztime=$(or $(FUZZTIME),30s) || exit; done

-include make/*.mk

clean:
	rm -rf bin dist
