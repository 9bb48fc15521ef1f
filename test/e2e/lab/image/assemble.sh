#!/usr/bin/env bash
# Runs the steps of the image's build, in a scratch folder in memory.
source "$(dirname "$0")/../common.sh"
source "$LAB_SOURCE/cache.sh"
steps=$LAB_SOURCE/image

(($$ == 1)) || die "only 'lab image' may start this"
trap 'exit 130' INT TERM
umask 022

mkdir "$IMAGE_DIR/scratch"
mount -t tmpfs -o size=6G,mode=755 scratch "$IMAGE_DIR/scratch"
cd "$IMAGE_DIR/scratch"

"$steps/root-file-system.sh" root
unshare --net --mount --pid --fork "$steps/container-images.sh" root
"$steps/disk.sh" root disk.raw
qemu-img convert -f raw -O qcow2 disk.raw "$IMAGE_DIR/golden.qcow2"

cd /
umount --lazy "$IMAGE_DIR/scratch"
rmdir "$IMAGE_DIR/scratch"
