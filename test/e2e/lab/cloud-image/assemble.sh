#!/usr/bin/env bash
# Makes debian.qcow2, and the folder mirror with all that the image lacks.
source "$(dirname "$0")/../common.sh"
source "$LAB_SOURCE/cache.sh"

(($$ == 1)) || die "only 'lab cloud-image' may start this"
trap 'exit 130' INT TERM
umask 022
mkdir "$CLOUD_IMAGE_DIR/scratch"
mount -t tmpfs -o size=6G,mode=755 scratch "$CLOUD_IMAGE_DIR/scratch"
cd "$CLOUD_IMAGE_DIR/scratch"

export GNUPGHOME=$PWD/gpg
mkdir -m 700 "$GNUPGHOME"
gpg --quiet --batch --passphrase '' --quick-generate-key lab ed25519 sign never

packages=(
  linux-image-cloud-amd64 tiny-initramfs systemd-sysv udev dbus kmod procps iproute2
  cloud-init cloud-guest-utils e2fsprogs fdisk netplan.io ca-certificates curl netbase openssh-server sudo
)
lacking=(containerd qemu-guest-agent iptables containernetworking-plugins busybox-static)
# The machine's own APT settings carry its proxy, if it has one.
apt-config dump | grep -E '^Acquire::https?::' >apt.conf || true
mkdir debs
mmdebstrap --mode=root --variant=apt --include="${packages[*]}" --aptopt=apt.conf \
  --dpkgopt='path-exclude=/usr/share/'{doc,man,locale}'/*' \
  --customize-hook="chroot \"\$1\" sh -c 'apt-get clean && apt-get -y --download-only --no-install-recommends install ${lacking[*]}'" \
  --customize-hook='sync-out /var/cache/apt/archives debs' bookworm root
rm -f root/etc/apt/apt.conf.d/99mmdebstrap
gpg --export >root/etc/apt/trusted.gpg.d/lab.gpg

# cloud-init keeps Debian's own settings, but has no other source, so that no guest probes a metadata address.
echo 'datasource_list: [NoCloud, None]' >root/etc/cloud/cloud.cfg.d/99-lab.cfg
# An RSA key takes minutes under emulation.
echo 'ssh_genkeytypes: [ed25519]' >>root/etc/cloud/cloud.cfg.d/99-lab.cfg
chroot root mktirfs -o /boot/initrd -m no -M no --include-modules=virtio_pci,virtio_blk "$(ls root/lib/modules)"
mv root/boot/vmlinuz-* root/boot/vmlinuz
rm -f root/boot/initrd.img-* root/{vmlinuz,initrd.img}* root/var/lib/dbus/machine-id root/etc/ssh/ssh_host_*
chroot root systemctl --quiet enable systemd-networkd
: >root/etc/machine-id
: >root/etc/resolv.conf
echo localhost >root/etc/hostname
cp "$LAB_SOURCE/image/files/etc/hosts" root/etc/hosts

"$LAB_SOURCE/image/disk.sh" root disk.raw
qemu-img convert -f raw -O qcow2 disk.raw "$CLOUD_IMAGE_DIR/debian.qcow2"
"$LAB_SOURCE/cloud-image/packages.sh" debs "$CLOUD_IMAGE_DIR/mirror"
"$LAB_SOURCE/cloud-image/registry.sh" debs "$CLOUD_IMAGE_DIR/mirror"

cd /
umount --lazy "$CLOUD_IMAGE_DIR/scratch"
rmdir "$CLOUD_IMAGE_DIR/scratch"
