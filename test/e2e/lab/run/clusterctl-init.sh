#!/usr/bin/env bash
# Installs Cluster API and this provider with clusterctl, from local repositories.
source "$(dirname "$0")/../common.sh"
source "$LAB_SOURCE/cache.sh"
require_lab

# provider NAME TYPE FOLDER
provider() {
  local components=("$3"/*/*-components.yaml)
  echo "  - {name: $1, type: $2, url: \"${components[0]}\"}"
}

exec >"$LAB_DIR/logs/clusterctl-init.log"
# Without MAKEFLAGS, so that the options of an outer make do not reach this one.
MAKEFLAGS='' make -C "$CHECKOUT" release DIST="$LAB_DIR/repository"

mkdir -p "$XDG_CONFIG_HOME/cluster-api"
{
  echo 'CLUSTER_TOPOLOGY: "true"'
  echo 'EXP_KUBEADM_BOOTSTRAP_FORMAT_IGNITION: "true"'
  echo 'providers:'
  provider cluster-api CoreProvider "$CLUSTER_API_DIR/repository/cluster-api"
  provider kubeadm BootstrapProvider "$CLUSTER_API_DIR/repository/bootstrap-kubeadm"
  provider kubeadm ControlPlaneProvider "$CLUSTER_API_DIR/repository/control-plane-kubeadm"
  provider in-cluster IPAMProvider "$IPAM_DIR/repository/ipam-in-cluster"
  provider libvirt InfrastructureProvider "$LAB_DIR/repository/infrastructure-libvirt"
} >"$XDG_CONFIG_HOME/cluster-api/clusterctl.yaml"

kubectl create -f "$LAB_SOURCE/run/cert-manager-stubs.yaml"
kubectl wait --for=condition=Established -f "$LAB_SOURCE/run/cert-manager-stubs.yaml"
clusterctl init --infrastructure libvirt --ipam in-cluster 2>&1 ||
  die "clusterctl init failed: $(tail -n 5 "$LAB_DIR/logs/clusterctl-init.log")"

umask 077
token=$(kubectl create token capi-libvirt-controller-manager --namespace capi-libvirt-system --duration 720h)
"$LAB_SOURCE/run/kubeconfig.sh" "$token" >"$LAB_MANAGER_KUBECONFIG"
