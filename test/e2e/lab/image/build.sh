#!/usr/bin/env bash
# Builds the golden image unless it is cached, and prints its path.
source "$(dirname "$0")/../common.sh"
source "$LAB_SOURCE/cache.sh"

build() {
  mkdir -p "$IMAGE_DIR"
  # The namespaces take every mount and process of the build with them.
  as_root setpriv --pdeathsig KILL unshare --mount --pid --fork --kill-child --mount-proc \
    "$LAB_SOURCE/image/assemble.sh"
}

"$LAB_SOURCE/tools/install.sh"
cached "$IMAGE_DIR" build
echo "$IMAGE_DIR/golden.qcow2"
