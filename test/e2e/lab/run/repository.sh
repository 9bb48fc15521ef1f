#!/usr/bin/env bash
# This provider's release files, and a clusterctl configuration in which every provider is local.
source "$(dirname "$0")/../common.sh"
source "$LAB_SOURCE/cache.sh"
require_lab

# provider NAME TYPE FOLDER
provider() {
  local components=("$3"/*/*-components.yaml)
  echo "  - {name: $1, type: $2, url: \"${components[0]}\"}"
}

# Without MAKEFLAGS, so that the options of an outer make do not reach this one.
MAKEFLAGS='' make -C "$CHECKOUT" repository DIST="$LAB_DIR/repository" >"$LAB_DIR/logs/release.log"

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
