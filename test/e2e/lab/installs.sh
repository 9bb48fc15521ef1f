#!/usr/bin/env bash
# Installs the binary with cargo, from a package archive and from a git URL, for the scenario that runs both.
source "$(dirname "$0")/common.sh"
source "$LAB_SOURCE/cache.sh"

target=$(realpath "${CARGO_TARGET_DIR:-$CHECKOUT/target}")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
rm -rf "$INSTALLS_DIR"
cd "$work"

# Unoptimized and in the checkout's target folder, which has the dependencies built. Cargo would
# take the checkout's own build of this crate for the one to install, and later the reverse.
forget() { cargo clean --quiet --manifest-path "$CHECKOUT/Cargo.toml" --target-dir "$target" --package cluster-api-provider-libvirt; }
install() {
  forget
  cargo install --locked --debug --target-dir "$target" --root "$INSTALLS_DIR/$1" "${@:2}"
  forget
}

cargo package --locked --no-verify --allow-dirty --manifest-path "$CHECKOUT/Cargo.toml" --target-dir .
tar -xzf package/*.crate
install package --path cluster-api-provider-libvirt-*
install git --git "file://$CHECKOUT" cluster-api-provider-libvirt
