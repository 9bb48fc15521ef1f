#!/usr/bin/env bash
# qemu-10.sh DIR: the QEMU of Debian 12's backports, unpacked. A host lays DIR/usr over its own.
source "$(dirname "$0")/../common.sh"
dir=$1

umask 022
mkdir -p "$dir/apt/lists/partial"
cd "$dir/apt"
# APT gets lists of its own, so that the machine's sources stay as they are.
# shellcheck disable=SC2016
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Codename: bookworm' | tail -n 1)
echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror bookworm-backports main" >sources.list
apt=(
  apt-get -qq -o APT::Sandbox::User=root -o "Dir::Cache=$PWD" -o "Dir::State::Lists=$PWD/lists"
  -o "Dir::Etc::SourceList=$PWD/sources.list" -o Dir::Etc::SourceParts=-
)
"${apt[@]}" update
"${apt[@]}" download {qemu-system-x86,qemu-system-common,qemu-system-data,seabios}/bookworm-backports
for package in ./*.deb; do
  dpkg-deb --extract "$package" "$dir"
done
rm -r "$dir/apt"
