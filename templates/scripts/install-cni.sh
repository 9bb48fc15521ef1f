#!/bin/sh
# Applies the manifest of the cluster's CNI, on the node that has run `kubeadm init`.
# clusterctl would fill in a variable written with braces, so none is.
set -eu
[ -f /run/kubeadm/kubeadm.yaml ] || exit 0
curl --fail --silent --show-error --location --retry 5 --output /run/cni.yaml --url "$(cat /etc/kubernetes/cni-url)"
# The endpoint is away for a moment while kube-vip restarts, and a custom resource has to wait for its definition.
for _ in $(seq 30); do
  kubectl --kubeconfig /etc/kubernetes/admin.conf apply --server-side --filename /run/cni.yaml && exit
  sleep 10
done
echo "the CNI could not be applied" >&2
exit 1
