VERSION := v$(shell sed -n '/^version = /{s/.*"\(.*\)"/\1/p;q}' Cargo.toml)
# No image is published: build the Dockerfile, push it, and name it here.
IMAGE ?= example.com/capi-libvirt:$(VERSION)
DIST ?= dist
KUSTOMIZE ?= kubectl kustomize

LAB := test/e2e/lab/lab
RUN_SCENARIOS := test/e2e/lab/scenarios.sh
LONG_PARTS := simulation container installs operator csi image-build up stock cluster-api-1.13 qemu-10 soak others
RELEASE := $(DIST)/infrastructure-libvirt/$(VERSION)
SCRIPTS = .ci/run $(LAB) $(shell find release templates test/e2e/lab -name '*.sh')

SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.NOTPARALLEL:
.PHONY: help demo test test-long bench unit e2e lint generate release repository image-archive cli-packages tools image cargo scenarios $(addprefix long-,$(LONG_PARTS))

help: ## List the targets
	@awk -F ':.*## ' '/^[-a-z0-9]+:.*## / {printf "  %-10s %s\n", $$1, $$2}' Makefile

demo: cargo image ## Make a real cluster in the lab; KEEP=1 leaves it up
	cargo build --locked
	KEEP=$(KEEP) $(LAB) run test/e2e/lab/demo.sh "$${CARGO_TARGET_DIR:-target}/debug/capi-libvirt"

test: unit e2e ## Run all the tests

test-long: $(addprefix long-,$(or $(PARTS),$(LONG_PARTS))) ## Run what is too slow for CI; PARTS="stock soak" picks some

long-simulation: cargo tools
	SEEDS=1000..10000 cargo test --locked --test simulation every_history
	SEEDS=1000100..1002000 cargo test --locked --test simulation every_history

long-container: scenarios
	$(LAB) container build
	$(RUN_SCENARIOS) long::the_container_image long::the_released_command --nocapture

long-installs: scenarios
	test/e2e/lab/installs.sh
	cargo test --locked --test e2e --no-run
	$(RUN_SCENARIOS) long::binaries_that_cargo_installed --nocapture

long-operator: scenarios
	$(LAB) operator build
	$(RUN_SCENARIOS) operator::long:: --nocapture

long-csi: scenarios
	$(LAB) csi build
	$(RUN_SCENARIOS) csi::long:: --nocapture

long-image-build: scenarios
	$(LAB) cloud-image
	$(RUN_SCENARIOS) image_build::long:: --nocapture

long-up: scenarios
	$(LAB) container build
	$(LAB) management build
	$(RUN_SCENARIOS) scenarios::up::long:: --nocapture

long-stock: scenarios
	$(LAB) stock build apparmor
	$(LAB) stock build selinux
	$(RUN_SCENARIOS) stock::long:: --nocapture

long-cluster-api-1.13: scenarios
	LAB_CLUSTER_API=1.13 $(RUN_SCENARIOS) contract:: clusterctl:: rollouts:: --skip long::

long-qemu-10: scenarios
	LAB_QEMU=10 $(RUN_SCENARIOS) booted_migration:: scenarios::migration:: tuning:: --nocapture --skip scenarios::migration::long::

long-soak: scenarios
	$(RUN_SCENARIOS) soak::long:: --nocapture

long-others: scenarios
	$(RUN_SCENARIOS) long:: --nocapture \
		--skip long::the_container_image --skip long::the_released_command --skip long::binaries_that_cargo_installed \
		--skip stock::long:: --skip soak::long:: --skip operator::long:: --skip image_build::long:: --skip scenarios::up::long:: \
		--skip csi::long:: --skip booted_migration::

long-%:
	@echo "'$*' is not one of the parts: $(LONG_PARTS)" >&2; exit 2

bench: cargo image ## Measure the release build beside its baselines; PARTS="latency scale" picks some
	$(LAB) fio build
	cargo bench --locked --bench bench --no-run
# At its usual limit, an API server with 10,000 machines does little but collect garbage.
	LAB_GO_MEMORY=8GiB $(LAB) run cargo bench --locked --offline --bench bench -- $(PARTS)

unit: cargo tools ## Run the tests that need no lab
	cargo test --locked

e2e: scenarios ## Run the scenarios in the lab; SCENARIO=name picks some
	$(RUN_SCENARIOS) $(SCENARIO)

# Built first, since nothing can be downloaded inside the lab.
scenarios: cargo image
	cargo test --locked --test e2e --no-run

lint: cargo tools ## Check formatting, clippy, shellcheck and actionlint
	cargo fmt --check
	cargo clippy --locked --all-targets --test e2e -- -D warnings
# The tests turn the feature `testing` on, so the product is checked once more as it is released.
	cargo clippy --locked -- -D warnings
	shellcheck --external-sources --source-path=SCRIPTDIR:test/e2e/lab $(SCRIPTS)
	$(LAB) tool actionlint

generate: cargo ## Rewrite the generated files from the Rust types
	UPDATE_GENERATED=1 cargo test --test generated

release: repository image-archive cli-packages ## Write all of a release to dist/; IMAGE=name names the manager's image

repository: ## Write only the files that clusterctl installs from
	rm -rf "$(RELEASE)"
	mkdir -p "$(RELEASE)"
	$(KUSTOMIZE) config/default | sed 's|image: example.com/capi-libvirt:.*|image: $(IMAGE)|' \
		> "$(RELEASE)/infrastructure-components.yaml"
	cp metadata.yaml config/instance-types.yaml "$(RELEASE)"
	templates/render.sh "$(RELEASE)" $(KUSTOMIZE)

image-archive:
	mkdir -p "$(DIST)"
	buildah build $(BUILD_FLAGS) --tag "$(IMAGE)" .
	buildah push --quiet "$(IMAGE)" "oci-archive:$(DIST)/capi-libvirt-$(VERSION:v%=%)-image.tar:$(IMAGE)"

cli-packages: cargo repository
	release/cli-packages.sh $(VERSION) "$(DIST)"

tools: ## Install the lab's pinned tools and the libraries that the build needs
	@$(LAB) tools

image: tools ## Build the lab's golden image
	@$(LAB) image

cargo:
	@command -v cargo >/dev/null || { \
		echo "cargo was not found: install Rust $$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml) or later with rustup" >&2; \
		exit 1; }
