#!/usr/bin/env bash
# management-cluster.sh NUMBER: a management cluster with Cluster API and this provider installed.
# Each number has ports and files of its own.
source "$(dirname "$0")/../common.sh"
require_lab

export PORT_OFFSET=$((($1 - 1) * 100)) SUFFIX=
if (($1 > 1)); then SUFFIX=-$1; fi
export KUBECONFIG=$LAB_DIR/admin$SUFFIX.kubeconfig LAB_MANAGER_KUBECONFIG=$LAB_DIR/manager$SUFFIX.kubeconfig

rm -rf "$LAB_DIR/etcd$SUFFIX"
"$LAB_SOURCE/run/api-server.sh"
"$LAB_SOURCE/run/clusterctl-init.sh"
"$LAB_SOURCE/run/controllers.sh" route-webhooks
"$LAB_SOURCE/run/controllers.sh" start
