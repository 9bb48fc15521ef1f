#!/usr/bin/env bash
# image.sh BINARY MIRROR IMAGE: publishes the registrar's image, and one that has just what the driver runs on a node.
# The layer of the second is left as layer.tar.
# A release's image would take a release build, and most of a minute to unpack under emulation.
source "$(dirname "$0")/../common.sh"
source "$LAB_SOURCE/cache.sh"
source "$LAB_SOURCE/oci.sh"

install -D "$CSI_DIR/bin/csi-node-driver-registrar" registrar/registrar
publish "$2" any/sig-storage/csi-node-driver-registrar:v2.18.1 registrar '{"Entrypoint": ["/registrar"]}'

mkdir -p root/{dev,etc,proc,run,sys,tmp,usr/bin}
strip -o root/usr/bin/capi-libvirt "$1"
for tool in blkid e2fsck mkfs.ext4 mkfs.xfs mount resize2fs sh umount xfs_growfs; do
  cp "$(command -v "$tool")" root/usr/bin
done
cp /etc/mke2fs.conf root/etc
ldd root/usr/bin/* | grep -oP '/\S+(?= \(0x)' | sort -u | xargs cp --parents --target-directory root
publish "$2" "$3" root '{"Entrypoint": ["capi-libvirt"], "Env": ["PATH=/usr/bin"]}'
rm -r registrar root
