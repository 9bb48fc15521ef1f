#!/usr/bin/env bash
# unpack.sh DIR: programs whose Debian packages would start services or change the boot if installed.
source "$(dirname "$0")/../common.sh"
dir=$1

mkdir -p "$dir/bin"
cd "$dir"
as_root apt-get update -qq
apt-get download -qq -o APT::Sandbox::User=root busybox-static cloud-init docker-registry ignition nginx openssh-server \
  prometheus
for package in ./*.deb; do
  dpkg-deb --extract "$package" root
  rm "$package"
done

ln -s ../root/{bin/busybox,usr/bin/{docker-registry,prometheus,promtool},usr/sbin/{nginx,sshd},usr/lib/dracut/modules.d/30ignition/ignition} bin/
# Debian's own Python is the one that has PyYAML and cloud-init's libraries.
ln -s /usr/bin/python3 bin/python3
cat >bin/cloud-init <<'WRAPPER'
#!/bin/sh
root=$(dirname "$0")/../root
PYTHONPATH=$root/usr/lib/python3/dist-packages exec /usr/bin/python3 -B "$root/usr/bin/cloud-init" "$@"
WRAPPER
chmod +x bin/cloud-init
