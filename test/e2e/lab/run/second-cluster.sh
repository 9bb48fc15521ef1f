#!/usr/bin/env bash
# Runs a second management cluster, prints "ready", and lasts until it is killed.
source "$(dirname "$0")/../common.sh"
require_lab

# As process 1 of a namespace, so that its servers end with it.
(($$ == 1)) || exec unshare --pid --fork --kill-child --mount-proc "$0"
"$LAB_SOURCE/run/management-cluster.sh" 2
echo ready
# No exec: this shell reaps the orphans.
sleep infinity
