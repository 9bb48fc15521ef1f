#!/bin/sh
# Runs in the VM of `capi-libvirt image build`: installs Kubernetes, and erases all that is particular to this VM.
set -eu
here=$(dirname "$0")
setting() { sed -n "s/^$1=//p" /etc/kubernetes/node-settings; }
marker=$(setting marker) version=$(setting version) apt_mirror=$(setting apt_mirror)
KUBERNETES_MIRROR=$(setting kubernetes_mirror) no_proxy=$(setting no_proxy)
export KUBERNETES_MIRROR no_proxy HOME=/root

# The command follows these lines on the console.
step() { echo "$marker: $*"; }
outcome=failed
finish() {
  step "$outcome"
  journalctl --sync || true
  systemctl poweroff
}
trap finish EXIT

step "checking the distribution"
command -v apt-get >/dev/null || { echo "the image has no apt-get; it must be Debian or Ubuntu" >&2; exit 1; }
sh "$here/set-up-node.sh"

# The image's own sources come back at the end, since the mirror is only for the build.
if [ -n "$apt_mirror" ]; then
  mkdir "$here/apt"
  find /etc/apt -maxdepth 1 -name 'sources.list*' -exec mv -t "$here/apt" {} +
  mkdir /etc/apt/sources.list.d
  # shellcheck source=/dev/null
  . /etc/os-release
  components=main
  [ "$ID" != ubuntu ] || components="main universe"
  printf 'deb %s %s %s\n' "$apt_mirror" "$VERSION_CODENAME" "$components" \
    "$apt_mirror" "$VERSION_CODENAME-updates" "$components" >/etc/apt/sources.list
fi

step "installing containerd and Kubernetes $version"
sh "$here/install-kubernetes.sh" "$version"

step "pulling the control plane's images"
# containerd's own choice of a sandbox image is another, which each node would have to pull.
sandbox=$(kubeadm config images list --kubernetes-version "$version" | grep /pause:)
sed -i -E "s#^( *sandbox(_image)? = ).*#\1\"$sandbox\"#" /etc/containerd/config.toml
sh "$here/set-up-node.sh"
kubeadm config images pull --kubernetes-version "$version"

step "sealing the image"
systemctl stop kubelet containerd
if [ -n "$apt_mirror" ]; then
  rm /etc/apt/sources.list
  cp -a "$here/apt/." /etc/apt
fi
sed -i 's#] [^ ]*/core:/#] https://pkgs.k8s.io/core:/#' /etc/apt/sources.list.d/kubernetes.list
apt-get clean
rm -rf /var/lib/apt/lists/* /etc/containerd/certs.d/*
rm -f /etc/kubernetes/node-settings /etc/kubernetes/proxy.env /etc/systemd/system/containerd.service.d/proxy.conf \
  /root/.curlrc /etc/apt/apt.conf.d/95proxy

cloud-init clean --logs --seed
# It saves a new seed when it stops.
systemctl stop systemd-random-seed.service
journalctl --relinquish-var
rm -rf /var/log/journal/* /var/lib/dhcp/*
rm -f /etc/ssh/ssh_host_* /etc/netplan/50-cloud-init.yaml /var/lib/systemd/random-seed /var/lib/dbus/machine-id
# Clones with one machine ID would ask DHCP for the same address.
if mountpoint -q /etc/machine-id; then umount /etc/machine-id; fi
: >/etc/machine-id
echo localhost >/etc/hostname
# ext4 frees the blocks of a deleted file only once its journal is written.
sync
fstrim /
outcome=sealed
