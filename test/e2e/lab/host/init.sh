#!/usr/bin/env bash
# init.sh NAME: process 1 of a host. Gives it its own file system and starts sshd and virtlogd.
source "$(dirname "$0")/../common.sh"
require_lab
name=$1

(($$ == 1)) || die "only 'lab host start' may start this"
sshd=$(realpath "$(command -v sshd)")
cd "$LAB_DIR/hosts/$name"
hostname "$name"

# If libvirtd finds cgroups that it cannot use, it kills its guests on a restart.
umount --lazy /sys
mount -t sysfs sysfs /sys

# Overlays let us add files and mount points without touching the machine's.
mkdir -p scratch
mount -t tmpfs scratch scratch
for top in etc var; do
  mkdir -p "scratch/$top"/{upper,work}
  mount -t overlay -o "lowerdir=/$top,upperdir=scratch/$top/upper,workdir=scratch/$top/work" "$top" "/$top"
done
cp --remove-destination etc/{passwd,group,shadow,hosts,machine-id} /etc/

bind() { mount --bind --mkdir "$@"; }
bind etc/libvirt /etc/libvirt
bind etc/pki/qemu /etc/pki/qemu
bind etc/ssh /etc/ssh
bind lib /var/lib/libvirt
bind pool /var/lib/libvirt/images
bind cache /var/cache/libvirt
bind "$LAB_DIR/logs/hosts/$name" /var/log/libvirt
bind home /var/home/capi
bind run /run

if [[ -e $LAB_DIR/qemu ]]; then
  mount -t overlay -o "lowerdir=$LAB_DIR/qemu/usr:/usr" usr /usr
  # It would fail on the modules of the machine's own QEMU.
  bind "$LAB_DIR/qemu/usr/lib/x86_64-linux-gnu/qemu" /usr/lib/x86_64-linux-gnu/qemu
fi

# The machine's own numbers for these accounts are not the host's.
chown -R tss /var/lib/swtpm-localca
if [[ -e /dev/kvm ]]; then
  cp -a /dev/kvm scratch/kvm
  chown root:kvm scratch/kvm
  chmod 660 scratch/kvm
  mount --bind scratch/kvm /dev/kvm
fi

env -i /usr/sbin/virtlogd --daemon
mkdir -m 755 /run/sshd
"$sshd" -E /var/log/libvirt/sshd.log
touch /run/booted

# No exec: this shell reaps the orphans.
sleep infinity
