#!/usr/bin/env bash
# install.sh MODULE ADDRESS DIR: Debian 13 with libvirt as it ships, as a disk, a kernel and keys in DIR.
source "$(dirname "$0")/../common.sh"
module=$1 address=$2 dir=$3

packages=(
  linux-image-cloud-amd64 tiny-initramfs systemd-sysv libpam-systemd udev dbus kmod procps openssh-server polkitd auditd
  libvirt-daemon-system qemu-system-x86 qemu-utils ovmf swtpm dnsmasq-base dmidecode
)
case $module in
  apparmor) packages+=(apparmor lvm2 libvirt-daemon-driver-storage-logical) ;;
  selinux) packages+=(selinux-policy-default policycoreutils selinux-utils) ;;
esac

umask 022
mkdir -p "$dir/work"
mount -t tmpfs work "$dir/work"
cd "$dir/work"
# The machine's own APT settings carry its proxy, if it has one.
apt-config dump | grep -E '^Acquire::https?::' >apt.conf || true
mmdebstrap --mode=root --variant=minbase --include="${packages[*]}" --aptopt=apt.conf \
  --dpkgopt='path-exclude=/usr/share/'{doc,man,locale}'/*' trixie root
rm -f root/etc/apt/apt.conf.d/99mmdebstrap

# What an installer asks for: a name, an address and the accounts.
echo "$module" >root/etc/hostname
printf '%s\n' "127.0.0.1 localhost" "$address $module" >root/etc/hosts
: >root/etc/resolv.conf
tr -d - </proc/sys/kernel/random/uuid >root/etc/machine-id
printf '%s\n' '[Match]' 'Name=en*' '[Network]' "Address=$address/24" >root/etc/systemd/network/uplink.network
chroot root systemctl --quiet enable systemd-networkd
# It would wait for two minutes, since the lab has no name server.
chroot root systemctl --quiet disable systemd-networkd-wait-online
chroot root useradd --create-home --groups libvirt capi

# authorize ACCOUNT HOME
authorize() {
  ssh-keygen -q -t ed25519 -N '' -C '' -f "$dir/$1.key"
  install -D -m 600 "$dir/$1.key.pub" "root$2/.ssh/authorized_keys"
  chroot root chown -R "$1:" "$2/.ssh"
}
authorize capi /home/capi
authorize root /root
for key in root/etc/ssh/ssh_host_*_key.pub; do echo "$address $(cut -d' ' -f1,2 "$key")"; done >"$dir/known_hosts"

# No udev in the initramfs: under emulation it costs many seconds.
chroot root mktirfs -o /boot/initrd -m no -M no --include-modules=virtio_pci,virtio_blk,ext4 "$(ls root/lib/modules)"
mv root/boot/initrd "$dir/initrd"
cp root/boot/vmlinuz-* "$dir/vmlinuz"

if [[ $module == selinux ]]; then
  sed -i 's/^SELINUX=.*/SELINUX=enforcing/' root/etc/selinux/config
  # Without these two, Debian's policy lets no emulated domain start, whoever defines it.
  echo 'namespaces = []' >>root/etc/libvirt/qemu.conf
  chroot root setsebool -P -N virt_use_execmem on
  chroot root setfiles -F /etc/selinux/default/contexts/files/file_contexts /
fi

mkfs.ext4 -q -E lazy_itable_init=0 -d root disk.raw 16G
qemu-img convert -f raw -O qcow2 disk.raw "$dir/disk.qcow2"
