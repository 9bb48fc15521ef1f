#!/usr/bin/env bash
# root-file-system.sh ROOT: Debian with cloud-init, containerd and kubeadm.
source "$(dirname "$0")/../common.sh"
source "$LAB_SOURCE/cache.sh"
root=$1

packages=(
  linux-image-cloud-amd64 tiny-initramfs systemd-sysv udev dbus kmod procps iproute2 busybox-static
  cloud-init cloud-guest-utils e2fsprogs fdisk netplan.io qemu-guest-agent
  containerd containernetworking-plugins iptables keepalived ca-certificates curl openssh-server sudo
)
# The machine's own APT settings carry its proxy, if it has one.
apt-config dump | grep -E '^Acquire::https?::' >apt.conf || true
mmdebstrap --mode=root --variant=minbase --include="${packages[*]}" --aptopt=apt.conf \
  --dpkgopt='path-exclude=/usr/share/'{doc,man,locale}'/*' bookworm "$root"
rm -f "$root/etc/apt/apt.conf.d/99mmdebstrap"

cp -r --no-preserve=mode "$LAB_SOURCE/image/files/." "$root"
install "$KUBERNETES_DIR"/bin/{kubeadm,kubelet,kubectl} "$root/usr/bin"
mkdir -p "$root/etc/kubernetes/manifests"

# No udev in the initramfs: under emulation it costs many seconds.
chroot "$root" mktirfs -o /boot/initrd -m no -M no --include-modules=virtio_pci,virtio_blk "$(ls "$root/lib/modules")"
mv "$root"/boot/vmlinuz-* "$root/boot/vmlinuz"
rm -f "$root"/boot/initrd.img-* "$root"/{vmlinuz,initrd.img}*

chroot "$root" systemctl --quiet enable kubelet systemd-networkd
# sshd starts only when someone connects. The clones share its host keys, which would take minutes to make under emulation.
chroot "$root" systemctl --quiet disable ssh.service
chroot "$root" systemctl --quiet enable ssh.socket

# Under emulation each process costs up to a second, so start few.
chroot "$root" systemctl --quiet mask {apt-daily,apt-daily-upgrade,dpkg-db-backup,e2scrub_all,fstrim}.timer \
  {e2scrub_reap,getty-static,getty@tty1,modprobe@,ldconfig}.service \
  systemd-{binfmt,journal-flush,journal-catalog-update,logind,network-generator,pstore,random-seed}.service \
  systemd-{sysusers,update-utmp,update-utmp-runlevel}.service \
  {dev-hugepages,sys-fs-fuse-connections,sys-kernel-{config,debug,tracing}}.mount proc-sys-fs-binfmt_misc.automount
find "$root/lib/systemd/system-generators" -mindepth 1 \
  ! -name netplan ! -name systemd-fstab-generator ! -name systemd-getty-generator -delete
# In place of cloud-init's own generator.
ln -s /lib/systemd/system/cloud-init.target "$root/etc/systemd/system/multi-user.target.wants/"

# Nothing of the building machine's identity may reach the clones.
: >"$root/etc/machine-id"
: >"$root/etc/resolv.conf"
rm -f "$root/var/lib/dbus/machine-id"
echo localhost >"$root/etc/hostname"
