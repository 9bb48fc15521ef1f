#!/bin/sh
# Runs once in the VM of `capi-libvirt up`, and makes it a cluster of one node.
set -eu
marker=$(sed -n 's/^marker=//p' /etc/kubernetes/node-settings)
export HOME=/root

# The command follows these lines on the console.
step() { echo "$marker: $*"; }
outcome=failed
trap 'step "$outcome"' EXIT

step "setting up the node"
sh /etc/kubernetes/set-up-node.sh

step "starting the control plane"
kubeadm init --config /etc/kubernetes/kubeadm.yaml --skip-token-print
sync
outcome='done'
