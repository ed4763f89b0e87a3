# The everyday commands. docs/testing.md explains them, and .ci/run has everything that CI runs.

# PACKAGES narrows a test run, as in: make test-all PACKAGES=./outbox
PACKAGES ?= ./...
MODULES := . bench internal/testing/deployments internal/testing/browser examples/brokers

# .ci/run installs the linter beside the servers. Without that copy, the one on the PATH is used.
DBLOCK_SERVERS ?= /opt/dblock
GOLANGCI_LINT ?= $(firstword $(wildcard $(DBLOCK_SERVERS)/lint/bin/golangci-lint) golangci-lint)

.PHONY: test test-all test-slow race lint bench

# The quick tests, on SQLite.
test:
	go test $(PACKAGES)

# The quick tests, on every engine. Leases are real, so one package at a time keeps a small machine from starving them.
test-all:
	DBLOCK_TEST_ENGINES=all go test -p 1 $(PACKAGES)

# Every test on every engine, with the soaks, loads, clusters and old server versions.
test-slow:
	DBLOCK_TEST_ENGINES=all DBLOCK_TEST_SLOW=1 go test -p 1 -timeout 30m $(PACKAGES)

# The race detector, on all but the loads, the soak and the mixed fleet.
race:
	DBLOCK_TEST_ENGINES=sqlite,postgres DBLOCK_TEST_SLOW=1 go test -race -p 1 -skip '^TestLoad' \
		$$(go list $(PACKAGES) | grep -v -e /soak -e /release)

lint:
	for module in $(MODULES); do (cd $$module && $(GOLANGCI_LINT) run ./... && go vet ./...) || exit 1; done

# The packages' own benchmarks, on the engines in DBLOCK_TEST_ENGINES. The bench module compares dblock with its peers.
bench:
	go test -p 1 -run '^$$' -bench . $(PACKAGES)
