#!/usr/bin/env bash
# first-boot.sh MODULE: boots an installed host once, in a network namespace of its own, for what its administrator
# does by hand. The caches that this fills spare every later boot some minutes.
source "$(dirname "$0")/../common.sh"
source "$LAB_SOURCE/stock/machine.sh" "$1"

mkdir -p "$prepared"
qemu-img create -q -f qcow2 -F qcow2 -b "$installed/disk.qcow2" "$prepared/disk.qcow2"
ip -batch - <<LINKS
tuntap add $module mode tap
address add $SUBNET.1/24 dev $module
link set $module up
LINKS
"${qemu[@]}" -drive "file=$prepared/disk.qcow2,if=virtio,cache=unsafe" </dev/null >"$prepared/console.log" &
wait_for_ssh

# Debian ships no pool, and leaves its network inactive.
as_administrator bash -e <<'SCRIPT'
virsh --quiet 'pool-define-as default dir --target /var/lib/libvirt/images; pool-start default; pool-autostart default'
virsh --quiet 'net-start default; net-autostart default'
virsh capabilities >/dev/null
systemctl is-system-running --wait || systemctl --failed
systemd-run --quiet --on-active=1 systemctl poweroff
SCRIPT
wait $!
