#!/usr/bin/env bash
# Builds, unless they are cached, a cloud image with no Kubernetes in it and the mirrors that `image build` needs.
# It prints their folder.
source "$(dirname "$0")/../common.sh"
source "$LAB_SOURCE/cache.sh"

build() {
  mkdir -p "$CLOUD_IMAGE_DIR"
  # The namespaces take every mount and process of the build with them, gpg's agent too.
  as_root setpriv --pdeathsig KILL unshare --mount --pid --fork --kill-child --mount-proc \
    "$LAB_SOURCE/cloud-image/assemble.sh"
}

is_cached "$CLOUD_IMAGE_DIR" || "$LAB_SOURCE/tools/install.sh"
cached "$CLOUD_IMAGE_DIR" build
echo "$CLOUD_IMAGE_DIR"
