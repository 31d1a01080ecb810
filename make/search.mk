.PHONY: search

search: ## The search for dead ends; ONLY=zones or groups, ORDERS=all, EVERY=n samples, CASE=name replays one
	CGO_ENABLED=0 go test ./test/deadends -v -count=1 -timeout=0 -run='^TestEveryCase' \
		-every=$(or $(EVERY),1) -every-order=$(if $(filter all,$(ORDERS)),true,false) \
		-part=$(or $(PART),0) -only=$(ONLY) -case='$(CASE)'
