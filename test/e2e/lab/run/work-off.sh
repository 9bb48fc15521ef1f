#!/usr/bin/env bash
# work-off.sh BINARY QUEUE NAME...: runs each of the scenarios that no other lab has claimed in the folder QUEUE.
# With SPARE, it begins one only when the machine has idle CPU.
source "$(dirname "$0")/../common.sh"
require_lab
binary=$1 queue=$2 status=0

# The labs look in turn, or all would begin in the same gap.
has_idle_cpu() { (($(flock "$queue" vmstat 2 2 | awk 'END {print $15}') >= 8)); }

# A booted cluster fails if it is starved.
has_room() {
  local booted=("$queue"/*booted_cluster*/running)
  [[ -z ${SPARE-} && ${#booted[@]} == 0 ]] || has_idle_cpu
}

for name in "${@:3}"; do
  until [[ -e $queue/$name ]] || has_room; do :; done
  mkdir -m 777 "$queue/$name" 2>/dev/null || continue
  touch "$queue/$name/running"
  began=$SECONDS
  if output=$("$binary" --exact "$name" 2>&1) && [[ $output == *" 1 passed"* ]]; then
    touch "$queue/$name/passed"
    printf 'ok     %4d s  %s\n' $((SECONDS - began)) "${name#scenarios::}"
  else
    status=1
    # The summary repeats this, since the end of a long output may be all that is kept of it.
    { echo "FAILED ${name#scenarios::}" && grep -m1 -A12 'panicked at' <<<"$output" | cut -c1-400; } >"$queue/$name/failed" || true
    printf 'FAILED %4d s  %s\n%s\n' $((SECONDS - began)) "${name#scenarios::}" "$output"
  fi
  rm "$queue/$name/running"
done
exit $status
