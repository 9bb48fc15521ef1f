#!/usr/bin/env bash
# cli-packages.sh VERSION FOLDER: builds the command, and writes it to FOLDER as an archive and as a Debian package.
# Both carry FOLDER's clusterctl repository, which `up` installs from.
set -euo pipefail
umask 022
version=${1#v} folder=$(realpath "$2")
cd "$(dirname "$0")/.."

binary=$(cargo build --locked --release --bin capi-libvirt --message-format=json-render-diagnostics |
  jq -r 'select(.target.name == "capi-libvirt").executable // empty')
architecture=$(dpkg --print-architecture)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

install "$binary" "$work"
install -m 644 LICENSE "$work"
install -D -m 644 -t "$work/infrastructure-libvirt/v$version" "$folder/infrastructure-libvirt/v$version"/*
tar -C "$work" --owner=0 --group=0 -czf "$folder/capi-libvirt-$version-linux-$architecture.tar.gz" \
  capi-libvirt LICENSE infrastructure-libvirt

cd "$work"
install -D -t root/usr/bin capi-libvirt
ln -s capi-libvirt root/usr/bin/kubectl-libvirt
install -D -m 644 LICENSE root/usr/share/doc/capi-libvirt/copyright
mkdir root/usr/share/capi-libvirt
cp -r infrastructure-libvirt root/usr/share/capi-libvirt
./capi-libvirt completions bash | install -D -m 644 /dev/stdin root/usr/share/bash-completion/completions/capi-libvirt

# dpkg-shlibdeps insists on this file, although it needs nothing from it.
mkdir debian root/DEBIAN
: >debian/control
libraries=$(dpkg-shlibdeps -O capi-libvirt)
cat >root/DEBIAN/control <<CONTROL
Package: capi-libvirt
Version: ${version/-/\~}
Architecture: $architecture
Maintainer: The cluster-api-provider-libvirt project
Section: admin
Priority: optional
Depends: ${libraries#shlibs:Depends=}, ca-certificates, openssh-client
Description: command line of the Cluster API provider for libvirt
 It registers hosts and images, moves machines, and says why a cluster is stuck.
CONTROL
dpkg-deb --root-owner-group -Zxz --build root "$folder/capi-libvirt_${version}_$architecture.deb"
