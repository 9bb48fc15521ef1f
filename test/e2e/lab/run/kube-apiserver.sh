#!/usr/bin/env bash
# kube-apiserver.sh start|stop: etcd keeps the objects in between.
source "$(dirname "$0")/../common.sh"
require_lab
: "${PORT_OFFSET:=0}" "${SUFFIX:=}"
pki=$LAB_DIR/pki etcd=http://127.0.0.1:$((2379 + PORT_OFFSET)) port=$((6443 + PORT_OFFSET))

case ${1-} in
  start) ;;
  stop)
    end_daemon "kube-apiserver$SUFFIX"
    exit
    ;;
  *) die "usage: lab api-server start|stop" ;;
esac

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
  --enable-admission-plugins=OwnerReferencesPermissionEnforcement --allow-privileged \
  --audit-policy-file="$LAB_SOURCE/run/audit-policy.yaml" \
  --audit-log-path="$LAB_DIR/logs/audit$SUFFIX.log"
POLL_SECONDS=0.2 wait_for 120 kube-apiserver curl -fsS --cacert "$pki/ca.crt" "https://127.0.0.1:$port/readyz"
