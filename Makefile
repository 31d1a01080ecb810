export GOFLAGS := -trimpath

.PHONY: build test demo lint fuzz clean

build: ## The programs, into bin/
	CGO_ENABLED=0 go build -o bin/ ./cmd/...

test: ## Every test; RUN=pattern picks some
	go test -race -timeout=20m $(if $(RUN),-run='$(RUN)') ./...

demo: build ## A local cluster that scales and rolls; KEEP=1 leaves it up
	@CGO_ENABLED=0 go run ./test/demo $(if $(KEEP),-keep)

lint: ## go vet and golangci-lint, on the tests too
	CGO_ENABLED=0 go vet ./...
	CGO_ENABLED=0 "$$(scripts/tools.sh golangci-lint)" run

fuzz: ## Each fuzz target, for FUZZTIME
	grep -rHoE --include='*_test.go' '^func Fuzz\w+' internal | while IFS=' :' read -r file _ target; do \
		go test "./$$(dirname $$file)" -run='^$$' -fuzz="^$$target\$$" -fuzztime=$(or $(FUZZTIME),30s) || exit; done

-include make/*.mk

clean:
	rm -rf bin dist
