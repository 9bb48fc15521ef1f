#!/usr/bin/env bash
# host.sh VERB NAME [ARGUMENT...]: powers a lab's hosts, and injects their faults.
source "$(dirname "$0")/../common.sh"
require_lab

(($# >= 2)) || die "usage: lab host VERB NAME; 'lab help' lists the verbs"
verb=$1 name=$2 dir=$LAB_DIR/hosts/$2
shift 2
[[ $name =~ ^[a-z0-9][a-z0-9-]{0,39}$ ]] || die "a host's name is up to 40 of a-z, 0-9 and '-', not '$name'"
[[ $verb == exec || $verb == shape || $# == 0 ]] || die "unexpected argument: $1"
POLL_SECONDS=0.02
# QEMU and the account capi have to reach the host's files.
umask 022

is_running() { [[ -s $dir/pid && -e /proc/$(<"$dir/pid") ]]; }
require_running() { is_running || die "host $name is not running"; }
uplink() { echo "host$(cut -d. -f4 "$dir/address")"; }
on_host() { nsenter --target "$(<"$dir/pid")" --net --mount --uts --ipc --pid "$@"; }
ask_libvirtd() { timeout 60 virsh --quiet --connect "qemu+tcp://$(<"$dir/address")/system" "$@"; }
signal_libvirtd() { on_host kill "-$1" "$(<"$dir/run/libvirtd.pid")"; }

connect_network() {
  local address
  address=$(<"$dir/address")
  ip -batch - <<LINKS
netns add $name
link add $(uplink) type veth peer name eth0 netns $name
link set $(uplink) master lab0 up
LINKS
  # The MAC follows from the address, so that neighbours' caches stay true.
  ip -netns "$name" -batch - <<LINKS
link set lo up
link add br0 address 02:00:00:00:00:${address##*.} type bridge
link set eth0 master br0 up
address add $address/24 dev br0
link set br0 up
LINKS
}

start_libvirtd() {
  on_host env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin libvirtd --daemon --listen \
    </dev/null >>"$LAB_DIR/logs/hosts/$name/init.log" 2>&1 9>&- ||
    die "libvirtd did not start on $name: $(tail -n 3 "$LAB_DIR/logs/hosts/$name"/{init,libvirtd}.log)"
  wait_for 60 "libvirtd on $name" ask_libvirtd capabilities
}

create() {
  [[ -e $dir/created ]] && return
  remove
  "$LAB_SOURCE/host/create.sh" "$name"
}

start() {
  # Probing QEMU takes seconds, so the first host's findings serve the rest.
  local shared=$LAB_DIR/qemu-capabilities own=$dir/cache/qemu/capabilities
  is_running && return
  stop
  create
  if [[ -d $shared ]]; then cp -rT "$shared" "$own"; fi

  mkdir "$dir/run"
  connect_network
  daemon "hosts/$name/init" \
    nsenter --net="/run/netns/$name" unshare --mount --uts --ipc --pid --fork --kill-child --mount-proc \
    "$LAB_SOURCE/host/init.sh" "$name" 9>&-
  wait_for 30 "host $name to boot (see logs/hosts/$name/init.log)" test -e "$dir/run/booted"
  pgrep --parent "$(<"$LAB_DIR/pids/hosts/$name/init")" >"$dir/pid"
  start_libvirtd

  if [[ ! -d $shared ]]; then
    cp -rT "$own" "$dir/capabilities"
    mv -T "$dir/capabilities" "$shared" 2>/dev/null || [[ -d $shared ]]
  fi
}

stop() {
  # The cable first: in a power cut, no peer is told that its connection closed.
  if [[ -e /run/netns/$name ]]; then
    ip link delete "$(uplink)"
    ip netns delete "$name"
  fi
  if is_running; then end_process "host $name" "$(<"$dir/pid")"; fi
  rm -rf "$dir"/{pid,run}
}

remove() {
  stop
  if mountpoint -q "$dir/pool"; then umount --lazy "$dir/pool"; fi
  rm -rf "$dir"
}

# libvirtd 9.0 can die as it wakes to calls whose clients have left. On a real host, systemd then starts it again.
thaw_libvirtd() {
  signal_libvirtd CONT
  ask_libvirtd version >/dev/null || start_libvirtd
}

restart_libvirtd() {
  local pid
  if [[ -e $dir/run/libvirtd.pid ]]; then
    pid=$(<"$dir/run/libvirtd.pid")
    on_host kill -CONT "$pid"
    on_host kill -TERM "$pid"
    wait_for 60 "libvirtd on $name to end" on_host test ! -e "/proc/$pid"
  fi
  start_libvirtd
}

# shape RTT_MS [KBIT]: puts a slow cable between the host's bridge and its uplink, until the power is cut.
shape() {
  local round_trip=${1-} rate=${2-0} wire=$dir/run/wire.pid
  [[ $round_trip =~ ^[0-9]+$ && $rate =~ ^[0-9]+$ && $# -le 2 ]] || die "usage: lab host shape NAME RTT_MS [KBIT]"
  if [[ -e $wire ]]; then
    on_host kill -KILL "$(<"$wire")"
    wait_for 60 "the old cable of $name to end" on_host test ! -e "/proc/$(<"$wire")"
    rm "$wire"
    ip -netns "$name" link delete wire0
    ip -netns "$name" link set eth0 master br0
  fi
  [[ $round_trip != 0 || $rate != 0 ]] || return 0

  on_host /usr/bin/python3 "$LAB_SOURCE/host/wire.py" "$round_trip" "$rate" \
    </dev/null >"$wire" 2>>"$LAB_DIR/logs/hosts/$name/init.log" 9>&-
  ip -netns "$name" -batch - <<LINKS
link add wire0 up type bridge
link set eth0 master wire0
link set far0 master wire0 up
link set near0 master br0 up
LINKS
}

if [[ $verb != exec ]]; then
  exec 9>"/run/host-$name.lock"
  flock 9
fi

case $verb in
  create) create ;;
  start) start ;;
  stop)
    [[ -d $dir ]] || die "there is no host $name"
    stop
    ;;
  remove) remove ;;
  restart-libvirtd) require_running; restart_libvirtd ;;
  freeze) require_running; signal_libvirtd STOP ;;
  thaw) require_running; thaw_libvirtd ;;
  partition) require_running; ip link set "$(uplink)" nomaster ;;
  rejoin) require_running; ip link set "$(uplink)" master lab0 ;;
  shape) require_running; shape "$@" ;;
  exec) require_running; on_host "$@" ;;
  *) die "unknown verb '$verb'; 'lab help' lists them" ;;
esac
