#!/usr/bin/env bash
# unpack.sh DIR: programs whose Debian packages would start services if installed.
source "$(dirname "$0")/../common.sh"
dir=$1

mkdir -p "$dir/bin"
cd "$dir"
as_root apt-get update -qq
apt-get download -qq -o APT::Sandbox::User=root cloud-init openssh-server
for package in ./*.deb; do
  dpkg-deb --extract "$package" root
  rm "$package"
done

ln -s ../root/usr/sbin/sshd bin/sshd
# Debian's own Python is the one that has PyYAML and cloud-init's libraries.
ln -s /usr/bin/python3 bin/python3
cat >bin/cloud-init <<'WRAPPER'
#!/bin/sh
root=$(dirname "$0")/../root
PYTHONPATH=$root/usr/lib/python3/dist-packages exec /usr/bin/python3 -B "$root/usr/bin/cloud-init" "$@"
WRAPPER
chmod +x bin/cloud-init
