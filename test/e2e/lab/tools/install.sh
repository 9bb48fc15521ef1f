#!/usr/bin/env bash
# Installs whatever the lab lacks.
source "$(dirname "$0")/../common.sh"
source "$LAB_SOURCE/cache.sh"
tools=$LAB_SOURCE/tools

[[ $(uname -sm) == "Linux x86_64" ]] || die "the lab needs Linux on x86-64"

"$tools/debian.sh"
cached "$UNPACKED_DIR" "$tools/unpack.sh" "$UNPACKED_DIR"
cached "$KUBERNETES_DIR" "$tools/conda.sh" "$KUBERNETES_DIR" \
  "kubernetes-server=$KUBERNETES_PIN" "kubernetes-client=$KUBERNETES_PIN"
cached "$ACTIONLINT_DIR" "$tools/conda.sh" "$ACTIONLINT_DIR" "actionlint=$ACTIONLINT_PIN"
cached "$ETCD_DIR" "$tools/go-build.sh" etcd "$ETCD_DIR"
cached "$CLUSTER_API_DIR" "$tools/go-build.sh" "cluster-api-$CLUSTER_API_PIN" "$CLUSTER_API_DIR"
cached "$IPAM_DIR" "$tools/go-build.sh" ipam "$IPAM_DIR"
case $QEMU_PIN in
  7) ;;
  10) cached "$QEMU_10_DIR" "$tools/qemu-10.sh" "$QEMU_10_DIR" ;;
  *) die "LAB_QEMU is 7 or 10, not '$QEMU_PIN'" ;;
esac
