VERSION := v$(shell sed -n '/^version = /{s/.*"\(.*\)"/\1/p;q}' Cargo.toml)
# No image is published: build the Dockerfile, push it, and name it here.
IMAGE ?= example.com/capi-libvirt:$(VERSION)
DIST ?= dist
KUSTOMIZE ?= kubectl kustomize

LAB := test/e2e/lab/lab
RELEASE := $(DIST)/infrastructure-libvirt/$(VERSION)
SCRIPTS = .ci/run $(LAB) $(shell find test/e2e/lab -name '*.sh')

SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.NOTPARALLEL:
.PHONY: help demo test unit e2e lint generate release tools image cargo

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9]+:.*## / {printf "  %-9s %s\n", $$1, $$2}' Makefile

demo: cargo image ## Make a real cluster in the lab; KEEP=1 leaves it up
	cargo build --locked
	KEEP=$(KEEP) $(LAB) run test/e2e/lab/demo.sh "$${CARGO_TARGET_DIR:-target}/debug/capi-libvirt"

test: unit e2e ## Run all the tests

unit: cargo tools ## Run the tests that need no lab
	cargo test --locked

# Built first, since nothing can be downloaded inside the lab.
e2e: cargo image ## Run the scenarios in the lab; SCENARIO=name picks some
	cargo test --locked --test e2e --no-run
	test/e2e/lab/scenarios.sh $(SCENARIO)

lint: cargo tools ## Check formatting, clippy and shellcheck
	cargo fmt --check
	cargo clippy --locked --all-targets --test e2e -- -D warnings
	shellcheck --external-sources --source-path=SCRIPTDIR:test/e2e/lab $(SCRIPTS)

generate: cargo ## Rewrite the generated files from the Rust types
	UPDATE_GENERATED=1 cargo test --test generated

release: ## Write a clusterctl repository to dist/; IMAGE=name sets the manager's image
	rm -rf "$(RELEASE)"
	mkdir -p "$(RELEASE)"
	$(KUSTOMIZE) config/default | sed 's|image: example.com/capi-libvirt:.*|image: $(IMAGE)|' \
		> "$(RELEASE)/infrastructure-components.yaml"
	cp metadata.yaml config/instance-types.yaml templates/*.yaml "$(RELEASE)"
	for flavor in templates/*/; do \
		$(KUSTOMIZE) --load-restrictor LoadRestrictionsNone "$$flavor" \
			> "$(RELEASE)/cluster-template-$$(basename "$$flavor").yaml"; \
	done

tools: ## Install the lab's pinned tools and the libraries that the build needs
	@$(LAB) tools

image: tools ## Build the lab's golden image
	@$(LAB) image

cargo:
	@command -v cargo >/dev/null || { \
		echo "cargo was not found: install Rust $$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml) or later with rustup" >&2; \
		exit 1; }
