#!/usr/bin/env bash
# run.sh COMMAND...: runs COMMAND with the pinned tools first on its path, outside any lab.
source "$(dirname "$0")/../common.sh"
source "$LAB_SOURCE/cache.sh"
PATH=$TOOLS_PATH:$PATH exec "$@"
