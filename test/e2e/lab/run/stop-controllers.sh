#!/usr/bin/env bash
# Leaves only the API server, for the rest of the lab's life.
source "$(dirname "$0")/../common.sh"
require_lab

kubectl delete mutatingwebhookconfigurations,validatingwebhookconfigurations --all >/dev/null
for name in capi capi-kubeadm-bootstrap capi-kubeadm-control-plane capi-ipam-in-cluster kube-controller-manager; do
  end_daemon "$name"
done
