VERSION := v$(shell sed -n '/^version = /{s/.*"\(.*\)"/\1/p;q}' Cargo.toml)
# No image is published: build the Dockerfile, push it, and name it here.
IMAGE ?= example.com/capi-libvirt:$(VERSION)
DIST ?= dist
KUSTOMIZE ?= kubectl kustomize

LAB := test/e2e/lab/lab
RELEASE := $(DIST)/infrastructure-libvirt/$(VERSION)
SCRIPTS = .ci/run $(LAB) $(shell find test/e2e/lab tests templates -name '*.sh')

SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.NOTPARALLEL:
.PHONY: help demo test test-long bench unit e2e lint generate release tools image cargo

help: ## List the targets
	@awk -F ':.*## ' '/^[-a-z0-9]+:.*## / {printf "  %-9s %s\n", $$1, $$2}' Makefile

demo: cargo image ## Make a real cluster in the lab; KEEP=1 leaves it up
	cargo build --locked
	KEEP=$(KEEP) $(LAB) run test/e2e/lab/demo.sh "$${CARGO_TARGET_DIR:-target}/debug/capi-libvirt"

test: unit e2e ## Run all the tests

test-long: cargo image ## Run what is too slow for CI: the container image, the installs, long faults, the soak and more
	tests/model/simulation/teeth.sh
	$(LAB) container build
	test/e2e/lab/installs.sh
	cargo test --locked --test e2e --no-run
	test/e2e/lab/scenarios.sh long:: --nocapture

bench: cargo tools ## Measure the release build beside its baselines; PARTS="latency scale" picks some
	cargo bench --locked --bench bench --no-run
	$(LAB) run cargo bench --locked --offline --bench bench -- $(PARTS)

unit: cargo tools ## Run the tests that need no lab
	cargo test --locked

# Built first, since nothing can be downloaded inside the lab.
e2e: cargo image ## Run the scenarios in the lab; SCENARIO=name picks some
	cargo test --locked --test e2e --no-run
	test/e2e/lab/scenarios.sh $(SCENARIO)

lint: cargo tools ## Check formatting, clippy, shellcheck and actionlint
	cargo fmt --check
	cargo clippy --locked --all-targets --test e2e -- -D warnings
	shellcheck --external-sources --source-path=SCRIPTDIR:test/e2e/lab $(SCRIPTS)
	$(LAB) tool actionlint

generate: cargo ## Rewrite the generated files from the Rust types
	UPDATE_GENERATED=1 cargo test --test generated

release: ## Write a clusterctl repository to dist/; IMAGE=name sets the manager's image
	rm -rf "$(RELEASE)"
	mkdir -p "$(RELEASE)"
	$(KUSTOMIZE) config/default | sed 's|image: example.com/capi-libvirt:.*|image: $(IMAGE)|' \
		> "$(RELEASE)/infrastructure-components.yaml"
	cp metadata.yaml config/instance-types.yaml templates/*.yaml "$(RELEASE)"
	render() { $(KUSTOMIZE) --load-restrictor LoadRestrictionsNone "$$2" > "$(RELEASE)/$$1-$$(basename "$$2").yaml"; }; \
	for flavor in templates/*/kustomization.yaml; do render cluster-template "$$(dirname "$$flavor")"; done; \
	for class in templates/classes/*; do render clusterclass "$$class"; done

tools: ## Install the lab's pinned tools and the libraries that the build needs
	@$(LAB) tools

image: tools ## Build the lab's golden image
	@$(LAB) image

cargo:
	@command -v cargo >/dev/null || { \
		echo "cargo was not found: install Rust $$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml) or later with rustup" >&2; \
		exit 1; }
