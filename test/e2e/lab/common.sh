# shellcheck shell=bash disable=SC2034
# Sourced first by every script of the lab.
set -euo pipefail
shopt -s inherit_errexit nullglob

LAB_SOURCE=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
CHECKOUT=${LAB_SOURCE%/test/e2e/lab}
[[ :$PATH: == *:/usr/sbin:* ]] || PATH=$PATH:/usr/sbin:/sbin

# Ranges reserved for documentation, so that none is a real machine's address.
SUBNET=198.51.100
SUBNET6=2001:db8:
LAB_DIR_PREFIX=/tmp/capi-libvirt-lab.

say() { echo "lab: $*" >&2; }

die() {
  say "$@"
  exit 1
}

# wait_for SECONDS WHAT COMMAND...
wait_for() {
  local limit=$1 what=$2 deadline=$((SECONDS + $1)) output
  shift 2
  until output=$("$@" 2>&1); do
    ((SECONDS < deadline)) || die "waited $limit s for $what${output:+: $output}"
    sleep "${POLL_SECONDS:-0.05}"
  done
}

as_root() {
  if ((EUID == 0)); then
    "$@"
  else
    command -v sudo >/dev/null || die "this needs root, and sudo is not installed"
    # HOME and PATH lead to the user's cache and Rust toolchain.
    sudo --preserve-env env "HOME=$HOME" "PATH=$PATH" "$@"
  fi
}

# become_root "$@": starts the calling script again as root, if need be.
become_root() {
  ((EUID != 0)) || return 0
  as_root "$0" "$@"
  exit
}

require_lab() {
  [[ -f ${LAB_DIR-}/environment ]] || die "this works only inside a lab: use 'lab run' or 'lab enter'"
}

# daemon NAME COMMAND...: in a session of its own, out of the reach of Ctrl-C.
daemon() {
  mkdir -p "$(dirname "$LAB_DIR/pids/$1")"
  # shellcheck disable=SC2016
  setsid --fork bash -c 'echo $$ >"$0" && exec "$@"' "$LAB_DIR/pids/$1" "${@:2}" </dev/null >>"$LAB_DIR/logs/$1.log" 2>&1
}

# end_process NAME PID
end_process() {
  kill -KILL "$2"
  wait_for 60 "$1 to end" test ! -e "/proc/$2"
}

end_daemon() { end_process "$1" "$(<"$LAB_DIR/pids/$1")"; }
