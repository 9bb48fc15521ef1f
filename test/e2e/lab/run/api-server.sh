#!/usr/bin/env bash
# etcd and kube-apiserver, and the administrator's kubeconfig.
source "$(dirname "$0")/../common.sh"
require_lab
pki=$LAB_DIR/pki
etcd=http://127.0.0.1:$((2379 + PORT_OFFSET))

umask 077
token=$(openssl rand -hex 16)
echo "$token,admin,admin,system:masters" >"$pki/tokens$SUFFIX.csv"
"$LAB_SOURCE/run/kubeconfig.sh" "$token" >"$KUBECONFIG"

daemon "etcd$SUFFIX" etcd --data-dir="$LAB_DIR/etcd$SUFFIX" --unsafe-no-fsync --log-level=warn \
  --listen-client-urls="$etcd" --advertise-client-urls="$etcd" --listen-peer-urls="http://127.0.0.1:$((2380 + PORT_OFFSET))"
wait_for 60 etcd curl -fsS "$etcd/health"

"$LAB_SOURCE/run/kube-apiserver.sh" start
