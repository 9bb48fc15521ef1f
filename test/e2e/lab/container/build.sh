#!/usr/bin/env bash
# Builds the Dockerfile with buildah, on base images made here, and unpacks the result for run.sh.
source "$(dirname "$0")/../common.sh"
source "$LAB_SOURCE/cache.sh"
"$LAB_SOURCE/tools/install.sh"
become_root "$@"

bases=$CACHE/base-images-$(cache_key "$(rustc --version)" container/base-images.sh)
cached "$bases" "$LAB_SOURCE/container/base-images.sh" "$bases"

storage=$(mktemp -d "$CACHE/buildah.XXXXXX")
trap 'rm -rf "$storage"' EXIT
export BUILDAH_ISOLATION=chroot
buildah() { command buildah --root "$storage/root" --runroot "$storage/run" --storage-driver vfs "$@"; }

for base in build runtime; do
  container=$(buildah from scratch)
  buildah add --quiet "$container" "$bases/$base.tar" /
  buildah config --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$container"
  buildah commit --quiet --rm "$container" "localhost/$base" >&2
done
buildah build --pull-never --tag localhost/capi-libvirt \
  --build-arg BUILD_IMAGE=localhost/build --build-arg RUNTIME_IMAGE=localhost/runtime "$CHECKOUT" >&2

rm -rf "$CONTAINER_DIR"
mkdir -p "$CONTAINER_DIR"
buildah inspect --type image localhost/capi-libvirt | jq .OCIv1.config >"$CONTAINER_DIR/config.json"
cp -a "$(buildah mount "$(buildah from --pull-never localhost/capi-libvirt)")" "$CONTAINER_DIR/root"
say "the image takes $(du -sm "$CONTAINER_DIR/root" | cut -f1) MiB, unpacked"
