.PHONY: simulate simulate-groups

HISTORIES ?= $(if $(SEED),1,1000000)

simulate: ## A million simulated histories; HISTORIES=n for another count, SEED=n replays one
	CGO_ENABLED=0 go test ./test/simulation -v -count=1 -timeout=0 -run='^TestHistories$$' \
		-first=$(or $(SEED),1) -histories=$(HISTORIES) -without=$(WITHOUT) -failures=$(or $(FAILURES),3)

simulate-groups: ## The same for 200,000 histories with a RolloutGroup, whose seeds start at 1000000001
	$(MAKE) simulate SEED=$(or $(SEED),1000000001) \
		HISTORIES=$(if $(filter file,$(origin HISTORIES)),$(if $(SEED),1,200000),$(HISTORIES))
