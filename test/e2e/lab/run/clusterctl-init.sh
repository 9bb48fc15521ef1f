#!/usr/bin/env bash
# Installs Cluster API and this provider with clusterctl, from local repositories.
source "$(dirname "$0")/../common.sh"
require_lab

log=$LAB_DIR/logs/clusterctl-init$SUFFIX.log
exec >"$log"
kubectl create -f "$LAB_SOURCE/run/cert-manager-stubs.yaml"
kubectl wait --for=condition=Established -f "$LAB_SOURCE/run/cert-manager-stubs.yaml"
clusterctl init --infrastructure libvirt --ipam in-cluster 2>&1 ||
  die "clusterctl init failed: $(tail -n 5 "$log")"

umask 077
token=$(kubectl create token capi-libvirt-controller-manager --namespace capi-libvirt-system --duration 720h)
"$LAB_SOURCE/run/kubeconfig.sh" "$token" >"$LAB_MANAGER_KUBECONFIG"
