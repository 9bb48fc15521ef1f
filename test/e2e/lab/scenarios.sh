#!/usr/bin/env bash
# scenarios.sh [FILTER...]: runs the scenarios that match in one lab, or with no filter all of them.
set -euo pipefail
here=$(dirname "$(realpath "$0")")

if (($#)); then
  # Through sed, so that two labs' output mixes only as whole lines.
  "$here/lab" run cargo test --locked --offline --test e2e -- --test-threads=1 "$@" 2>&1 | sed -u ''
  exit
fi

# These halves mostly wait, so they take a core each. A booted cluster needs both.
printf '%s\n' 'booted_guest images::' '--skip booted_ --skip images::' | xargs -P 2 -L 1 "$0"
"$0" booted_cluster
