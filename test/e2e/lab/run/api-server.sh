#!/usr/bin/env bash
# etcd and kube-apiserver, and the administrator's kubeconfig.
source "$(dirname "$0")/../common.sh"
require_lab
pki=$LAB_DIR/pki
etcd=http://127.0.0.1:$((2379 + PORT_OFFSET)) port=$((6443 + PORT_OFFSET))

umask 077
token=$(openssl rand -hex 16)
echo "$token,admin,admin,system:masters" >"$pki/tokens$SUFFIX.csv"
"$LAB_SOURCE/run/kubeconfig.sh" "$token" >"$KUBECONFIG"

daemon "etcd$SUFFIX" etcd --data-dir="$LAB_DIR/etcd$SUFFIX" --unsafe-no-fsync --log-level=warn \
  --listen-client-urls="$etcd" --advertise-client-urls="$etcd" --listen-peer-urls="http://127.0.0.1:$((2380 + PORT_OFFSET))"
wait_for 60 etcd curl -fsS "$etcd/health"

daemon "kube-apiserver$SUFFIX" kube-apiserver \
  --secure-port="$port" \
  --etcd-servers="$etcd" \
  --advertise-address="$SUBNET.1" \
  --service-cluster-ip-range=10.96.0.0/24 \
  --tls-cert-file="$pki/tls.crt" \
  --tls-private-key-file="$pki/tls.key" \
  --token-auth-file="$pki/tokens$SUFFIX.csv" \
  --service-account-issuer=https://kubernetes.default.svc \
  --service-account-key-file="$pki/service-accounts.key" \
  --service-account-signing-key-file="$pki/service-accounts.key" \
  --authorization-mode=RBAC \
  --enable-admission-plugins=OwnerReferencesPermissionEnforcement \
  --audit-policy-file="$LAB_SOURCE/run/audit-policy.yaml" \
  --audit-log-path="$LAB_DIR/logs/audit$SUFFIX.log"
POLL_SECONDS=0.2 wait_for 120 kube-apiserver curl -fsS --cacert "$pki/ca.crt" "https://127.0.0.1:$port/readyz"
