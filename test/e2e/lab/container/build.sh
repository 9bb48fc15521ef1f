#!/usr/bin/env bash
# Runs `make release` on base images made here, and unpacks its image archive for run.sh.
source "$(dirname "$0")/../common.sh"
source "$LAB_SOURCE/cache.sh"
"$LAB_SOURCE/tools/install.sh"
become_root "$@"

bases=$CACHE/base-images-$(cache_key "$(rustc --version)" container/base-images.sh)
cached "$bases" "$LAB_SOURCE/container/base-images.sh" "$bases"

storage=$(mktemp -d "$CACHE/buildah.XXXXXX")
trap 'rm -rf "$storage"' EXIT
export BUILDAH_ISOLATION=chroot CONTAINERS_STORAGE_CONF=$storage/storage.conf
printf '%s\n' '[storage]' 'driver = "vfs"' "graphroot = \"$storage/root\"" "runroot = \"$storage/run\"" >"$CONTAINERS_STORAGE_CONF"

for base in build runtime; do
  container=$(buildah from scratch)
  buildah add --quiet "$container" "$bases/$base.tar" /
  buildah config --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$container"
  buildah commit --quiet --rm "$container" "localhost/$base" >&2
done

rm -rf "$CONTAINER_DIR"
MAKEFLAGS='' make -C "$CHECKOUT" release DIST="$CONTAINER_DIR/dist" \
  BUILD_FLAGS="--pull-never --build-arg BUILD_IMAGE=localhost/build --build-arg RUNTIME_IMAGE=localhost/runtime" >&2

# What runs must come from the archive alone.
buildah rmi --all --force >&2
archives=("$CONTAINER_DIR"/dist/*-image.tar)
container=$(buildah from --quiet "oci-archive:${archives[0]}")
buildah inspect --type container "$container" | jq .OCIv1.config >"$CONTAINER_DIR/config.json"
cp -a "$(buildah mount "$container")" "$CONTAINER_DIR/root"
say "the image takes $(du -sm "$CONTAINER_DIR/root" | cut -f1) MiB, unpacked"
