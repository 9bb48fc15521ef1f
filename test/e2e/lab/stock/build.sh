#!/usr/bin/env bash
# build.sh MODULE: builds a stock host's disk unless it is cached.
source "$(dirname "$0")/../common.sh"
source "$LAB_SOURCE/stock/machine.sh" "${1-}"

# The namespaces take every mount and process of a step with them.
isolated() { as_root setpriv --pdeathsig KILL unshare --mount --pid --fork --kill-child --mount-proc "$@"; }

"$LAB_SOURCE/tools/debian.sh"
cached "$installed" isolated "$LAB_SOURCE/stock/install.sh" "$module" "$address" "$installed"
cached "$prepared" isolated --net "$LAB_SOURCE/stock/first-boot.sh" "$module"
