#!/usr/bin/env bash
# packages.sh DEBS MIRROR: signed repositories, as MIRROR/debian from the packages in DEBS, and as MIRROR/kubernetes
# from the pinned programs. The second has the layout and the package names of Kubernetes' own.
source "$(dirname "$0")/../common.sh"
source "$LAB_SOURCE/cache.sh"
debs=$(realpath "$1") mirror=$2

# sign FOLDER OPTION...
sign() { apt-ftparchive "${@:2}" release "$1" | gpg --batch --clearsign >"$1/InRelease"; }

mkdir -p "$mirror/debian/pool"
cp "$debs"/*.deb "$mirror/debian/pool"
for suite in bookworm bookworm-updates; do
  mkdir -p "$mirror/debian/dists/$suite/main/binary-amd64"
  (cd "$mirror/debian" && apt-ftparchive packages pool >"dists/$suite/main/binary-amd64/Packages")
  sign "$mirror/debian/dists/$suite" -o "APT::FTPArchive::Release::Codename=$suite" \
    -o APT::FTPArchive::Release::Components=main
done

kubernetes=$mirror/kubernetes/core:/stable:/v${KUBERNETES_PIN%.*}/deb
mkdir -p "$kubernetes" {kubeadm,kubelet,kubectl,kubernetes-cni}/DEBIAN

# pack NAME DEPENDENCIES: the folder NAME becomes a package, uncompressed since the guest is emulated.
pack() {
  printf '%s\n' "Package: $1" "Version: $KUBERNETES_PIN-1.1" "Architecture: amd64" "Depends: $2" \
    "Maintainer: lab" "Description: $1" >"$1/DEBIAN/control"
  dpkg-deb -Znone --build "$1" "$kubernetes"
}

for program in kubeadm kubelet kubectl; do
  install -D -t "$program/usr/bin" "$KUBERNETES_DIR/bin/$program"
done
install -D -m 644 -t kubelet/lib/systemd/system "$LAB_SOURCE/cloud-image/kubelet.service"
mkdir -p kubelet/etc/kubernetes/manifests kubernetes-cni/opt/cni/bin
printf '#!/bin/sh\nsystemctl enable kubelet\n' | install /dev/stdin kubelet/DEBIAN/postinst
dpkg-deb --extract "$debs"/containernetworking-plugins_*.deb plugins
cp plugins/usr/lib/cni/{bridge,host-local,loopback} kubernetes-cni/opt/cni/bin
pack kubeadm libc6
pack kubectl libc6
pack kubernetes-cni libc6
pack kubelet "iptables, kubernetes-cni"

(cd "$kubernetes" && apt-ftparchive packages . >Packages)
sign "$kubernetes"
gpg --armor --export >"$kubernetes/Release.key"
