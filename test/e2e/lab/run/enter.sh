#!/usr/bin/env bash
# enter.sh [COMMAND...]: runs COMMAND, or a shell, in a running lab.
source "$(dirname "$0")/../common.sh"

(($#)) || set -- "${SHELL:-bash}"
if [[ -f ${LAB_DIR-}/environment ]]; then exec "$@"; fi
become_root "$@"

running=()
for dir in "$LAB_DIR_PREFIX"*; do
  [[ -O $dir && ${LAB_DIR:-$dir} == "$dir" ]] || continue
  flock --nonblock "$dir" true || running+=("$dir")
done
((${#running[@]} > 0)) || die "no lab is running${LAB_DIR:+ in $LAB_DIR}"
((${#running[@]} == 1)) || die "set LAB_DIR to one of: ${running[*]}"
dir=${running[0]}

init_pid() { pgrep --parent "$(<"$dir/pid")"; }
is_ready() { [[ -e /proc/$(init_pid)/root$dir/ready ]]; }
POLL_SECONDS=0.5 wait_for 180 "the lab in $dir" is_ready

# shellcheck disable=SC2016
exec nsenter --target "$(init_pid)" --net --mount --ipc --pid \
  bash -c 'source "$1/environment" && cd "$2" && exec "${@:3}"' lab "$dir" "$PWD" "$@"
