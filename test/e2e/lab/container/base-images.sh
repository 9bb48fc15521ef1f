#!/usr/bin/env bash
# base-images.sh DIR: stand-ins for the Dockerfile's two base images, as DIR/runtime.tar and DIR/build.tar.
source "$(dirname "$0")/../common.sh"
dir=$1

mkdir -p "$dir"
cd "$dir"
# The machine's own APT settings and CAs carry its proxy, if it has one.
apt-config dump | grep -E '^Acquire::https?::' >apt.conf || true
debian() { mmdebstrap --mode=root --variant=apt --aptopt=apt.conf "${@:2}" trixie "$1"; }

debian runtime.tar --dpkgopt='path-exclude=/usr/share/'{doc,man,locale}'/*' --include=passwd
debian build.tar --include=ca-certificates,gcc,libc6-dev,make \
  --customize-hook="sync-in $(rustc --print sysroot)/bin /usr/local/bin" \
  --customize-hook="sync-in $(rustc --print sysroot)/lib /usr/local/lib" \
  --customize-hook='upload /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt'
