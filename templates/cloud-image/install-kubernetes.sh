#!/bin/sh
# install-kubernetes.sh VERSION: containerd, kubeadm and the kubelet, on a Debian or Ubuntu cloud image.
# clusterctl would fill in a variable written with braces, so none is.
set -eu
version=$(echo "$1" | sed 's/^v//')
packages=https://pkgs.k8s.io/core:/stable:/v$(echo "$version" | cut -d. -f1,2)/deb
export DEBIAN_FRONTEND=noninteractive
apt() { apt-get --yes -o DPkg::Lock::Timeout=600 -o Acquire::Retries=5 "$@"; }

printf '%s\n' overlay br_netfilter >/etc/modules-load.d/kubernetes.conf
modprobe --all overlay br_netfilter
printf '%s = 1\n' net.ipv4.ip_forward net.bridge.bridge-nf-call-iptables net.bridge.bridge-nf-call-ip6tables \
  >/etc/sysctl.d/99-kubernetes.conf
sysctl --quiet --load /etc/sysctl.d/99-kubernetes.conf

apt update
apt install ca-certificates containerd curl qemu-guest-agent
systemctl start qemu-guest-agent

# Upstream's defaults, since Debian's look for CNI plugins where no CNI installs them.
mkdir -p /etc/containerd /etc/apt/keyrings
containerd config default | sed 's/SystemdCgroup = false/SystemdCgroup = true/' >/etc/containerd/config.toml
systemctl restart containerd

curl --fail --silent --show-error --location --retry 5 --output /etc/apt/keyrings/kubernetes.asc "$packages/Release.key"
echo "deb [signed-by=/etc/apt/keyrings/kubernetes.asc] $packages/ /" >/etc/apt/sources.list.d/kubernetes.list
apt update
apt install "kubeadm=$version-*" "kubelet=$version-*" "kubectl=$version-*"
apt-mark hold kubeadm kubelet kubectl
