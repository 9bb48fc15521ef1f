#!/usr/bin/env bash
# stock.sh VERB NAME [COMMAND...]: a stock host in a lab.
source "$(dirname "$0")/../common.sh"
require_lab
source "$LAB_SOURCE/stock/machine.sh" "${2-}"
dir=$LAB_DIR/stock/$name

start() {
  is_cached "$prepared" || die "there is no stock host $module: run 'lab stock build $module' outside the lab"
  [[ ! -e $dir ]] || die "the stock host $name is running already"
  mkdir -p "$dir"
  echo "$address" >"$dir/address"
  sed "s/^[^ ]*/$address/" "$installed/known_hosts" >"$dir/known_hosts"
  cp "$installed/capi.key" "$dir/ssh-privatekey"
  qemu-img create -q -f qcow2 -F qcow2 -b "$prepared/disk.qcow2" "$dir/disk.qcow2"
  ip tuntap add "$name" mode tap
  ip link set "$name" master lab0 up
  daemon "stock-$name" "${qemu[@]}" -drive "file=$dir/disk.qcow2,if=virtio,cache=unsafe"
  wait_for_ssh
}

remove() {
  [[ -e $dir ]] || return 0
  if [[ -e /proc/$(<"$LAB_DIR/pids/stock-$name") ]]; then end_daemon "stock-$name"; fi
  ip link delete "$name"
  rm -r "$dir"
}

case $1 in
  start) start ;;
  remove) remove ;;
  exec) as_administrator "${@:3}" ;;
  *) die "unknown verb '$1'; 'lab help' lists them" ;;
esac
