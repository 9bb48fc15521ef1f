#!/bin/sh
# Runs in the VM of `capi-libvirt image build`: installs Kubernetes, and erases all that is particular to this VM.
# The proxy and the mirrors are kept in memory, because a deleted file's blocks would stay in the image.
set -eu
here=$(dirname "$0")
mkdir "$here/seed"
mount -o ro LABEL=cidata "$here/seed"
setting() { sed -n "s/^$1=//p" "$here/seed/settings"; }
marker=$(setting marker) version=$(setting version) proxy=$(setting proxy)
apt_mirror=$(setting apt_mirror) registry_mirror=$(setting registry_mirror)
KUBERNETES_MIRROR=$(setting kubernetes_mirror)
export KUBERNETES_MIRROR HOME=/root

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

if [ -n "$proxy" ]; then
  no_proxy=$(setting no_proxy)
  export http_proxy="$proxy" https_proxy="$proxy" no_proxy
  printf '%s\n' "HTTP_PROXY=$proxy" "HTTPS_PROXY=$proxy" "NO_PROXY=$no_proxy" >"$here/proxy.env"
  mkdir -p /run/systemd/system/containerd.service.d
  printf '%s\n' '[Service]' "EnvironmentFile=$here/proxy.env" >/run/systemd/system/containerd.service.d/proxy.conf
fi

sources=/etc/apt/sources.list.d
mkdir -p "$sources" "$here/sources"
if [ -n "$apt_mirror" ]; then
  # shellcheck source=/dev/null
  . /etc/os-release
  components=main
  [ "$ID" != ubuntu ] || components="main universe"
  printf 'deb %s %s %s\n' "$apt_mirror" "$VERSION_CODENAME" "$components" \
    "$apt_mirror" "$VERSION_CODENAME-updates" "$components" >"$here/sources/mirror.list"
  [ ! -e /etc/apt/sources.list ] || mount --bind /dev/null /etc/apt/sources.list
else
  cp -a "$sources/." "$here/sources"
fi
mount --bind "$here/sources" "$sources"

step "installing containerd and Kubernetes $version"
sh "$here/install-kubernetes.sh" "$version"

step "pulling the control plane's images"
# containerd's own choice of a sandbox image is another, which each node would have to pull.
sandbox=$(kubeadm config images list --kubernetes-version "$version" | grep /pause:)
sed -i -E -e "s#^( *sandbox(_image)? = ).*#\1'$sandbox'#" \
  -e "s#^( *config_path = )(\"\"|'')#\1'/etc/containerd/certs.d'#" /etc/containerd/config.toml
if [ -n "$registry_mirror" ]; then
  mkdir -p /etc/containerd/certs.d "$here/registries/registry.k8s.io"
  printf '[host."%s"]\ncapabilities = ["pull", "resolve"]\n' "$registry_mirror" >"$here/registries/registry.k8s.io/hosts.toml"
  mount --bind "$here/registries" /etc/containerd/certs.d
fi
systemctl restart containerd
kubeadm config images pull --kubernetes-version "$version"

step "sealing the image"
systemctl stop kubelet containerd
apt-get clean
rm -rf /var/lib/apt/lists/*
umount "$sources"
sed 's#] [^ ]*/core:/#] https://pkgs.k8s.io/core:/#' "$here/sources/kubernetes.list" >"$sources/kubernetes.list"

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
outcome='done'
