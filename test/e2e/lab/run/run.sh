#!/usr/bin/env bash
# run.sh COMMAND...: the part of a lab that lives outside its namespaces.
# Every process, link and mount is inside them, and so ends with their init.
source "$(dirname "$0")/../common.sh"

(($#)) || die "usage: lab run COMMAND..."
"$LAB_SOURCE/tools/install.sh"
become_root "$@"

# A live lab holds a lock on its folder, so an unlocked one is a killed run's.
# The outer lock covers the moment between making a folder and locking it.
exec 8>/run/capi-libvirt-lab.lock
flock 8
for old in "$LAB_DIR_PREFIX"*; do
  if [[ -O $old && ! -L $old ]]; then flock --nonblock "$old" rm -rf "$old" || true; fi
done
LAB_DIR=$(mktemp -d "${LAB_DIR_PREFIX}XXXXXX")
exec 9<"$LAB_DIR"
flock 9
exec 8>&-
export LAB_DIR

clean_up() {
  local status=$? kept
  trap '' INT TERM HUP
  if [[ -n $(jobs -pr) ]]; then
    # Killing the init, not unshare, lets us wait until every process is gone.
    kill -KILL "$(pgrep --parent "$namespaces" || echo "$namespaces")" 2>/dev/null || true
    wait "$namespaces" 2>/dev/null || true
  fi
  if ((status != 0)) && [[ -z ${interrupted-} ]]; then
    kept=/tmp/capi-libvirt-lab-logs.${LAB_DIR##*.}
    mv -T "$LAB_DIR/logs" "$kept"
    chown -R "${SUDO_UID:-0}" "$kept"
    say "failed with status $status; the logs are in $kept"
  fi
  rm -rf "$LAB_DIR"
}
trap clean_up EXIT
trap 'interrupted=1; exit 130' INT
trap 'exit 143' TERM HUP

mkdir -m 700 "$LAB_DIR/logs"
# In the background, since bash runs no trap while a foreground command lasts.
setpriv --pdeathsig KILL \
  unshare --net --mount --ipc --pid --fork --kill-child --mount-proc \
  "$LAB_SOURCE/run/init.sh" "$@" <&0 9<&- &
namespaces=$!
echo "$namespaces" >"$LAB_DIR/pid"
wait "$namespaces"
