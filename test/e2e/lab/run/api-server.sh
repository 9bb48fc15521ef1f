#!/usr/bin/env bash
# etcd and kube-apiserver, and the administrator's kubeconfig.
source "$(dirname "$0")/../common.sh"
require_lab
pki=$LAB_DIR/pki

umask 077
token=$(openssl rand -hex 16)
echo "$token,admin,admin,system:masters" >"$pki/tokens$SUFFIX.csv"
"$LAB_SOURCE/run/kubeconfig.sh" "$token" >"$KUBECONFIG"

"$LAB_SOURCE/run/etcd.sh" start
"$LAB_SOURCE/run/kube-apiserver.sh" start
